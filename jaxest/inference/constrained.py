"""Maximise the likelihood with coordinates held, or with a function of them pulled towards a value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine import newton
from jaxest.engine.block import Block
from jaxest.engine.nonsmooth import rounded
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.verdict import Maximum, Role
from jaxest.inference.goals import Functions

_STEPS = 200
_LEVEL = 1e-9
_SOFTNESSES = 10.0 ** -np.arange(1, 10)
_FAR_OUT = 100.0
_NUDGE = 1e-7
_STIFFNESS = 400.0  # The penalty's curvature, in units of the distance to be moved.

# Takes a problem, starts, free coordinates and positions among the searches; returns θ, value, is_sure and more.
_Solve = Callable[[Problem, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, ...]]


class Point(NamedTuple):
    """A constrained maximum; unless it ``is_sure``, its value is only a lower bound."""

    theta: np.ndarray
    value: np.ndarray
    is_sure: np.ndarray


class Pull(NamedTuple):
    """Which ``entry`` of a goal to pull to an ``aim`` that is about ``reach`` away, against the profile's ``slope``."""

    goal: Functions
    entry: np.ndarray
    aim: np.ndarray
    reach: np.ndarray
    slope: np.ndarray


def hold(problem: Problem, maximum: Maximum, index: np.ndarray, held: np.ndarray, starts: list[np.ndarray]) -> Point:
    """Maximise over the coordinates that are not ``held``, from each of several starts, and keep the best."""

    def solve(problem: Problem, start: np.ndarray, free: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        solution = problem.solve(start, index[rows], free & ~held[rows], _STEPS, level=_LEVEL)
        return solution.theta, solution.value, _has_finished(solution)

    theta, value, is_sure = _maximise(solve, problem, maximum, index, ~held, starts)
    return Point(theta, value, is_sure | held.all(axis=1))


def pull(
    problem: Problem, maximum: Maximum, index: np.ndarray, towards: Pull, moves: np.ndarray, starts: list[np.ndarray]
) -> tuple[np.ndarray, Point]:
    """Return a point of a function's profile near an aim, and the function there; it depends on what ``moves``.

    A quadratic penalty misses its aim a little, but its maximiser is exactly the constrained one where it lands.
    """
    scale = towards.reach / np.sqrt(_STIFFNESS)
    centre, static = towards.aim - towards.slope * scale**2, (towards.goal, tuple(problem.space.is_curved.tolist()))

    def solve(problem: Problem, start: np.ndarray, free: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        inputs = (start, free, towards.entry[rows], centre[rows], scale[rows])
        return problem.run(_maximise_penalised, inputs, index[rows], static, label="profiling")

    theta, value, is_sure, goal = _maximise(solve, problem, maximum, index, ~moves, starts)
    return goal, Point(theta, value + ((goal - centre) / scale) ** 2 / 2, is_sure)


def near_edge(theta: np.ndarray) -> np.ndarray:
    """Replace infinite coordinates with finite ones at which a likelihood with a finite limit has reached it."""
    return np.nan_to_num(theta, nan=np.nan, neginf=-_FAR_OUT, posinf=_FAR_OUT)


def values_or_limits(problem: Problem, theta: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the log-likelihood at each θ; at an edge, its limit, which is infinite if it is still changing."""
    far = near_edge(theta)
    value, halfway = problem.values(np.stack([far, np.where(np.isinf(theta), far / 2, far)], axis=1), index).T
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(value - halfway) > 1, np.copysign(np.inf, value - halfway), value)


def neighbours(problem: Problem, theta: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the log-likelihood just below and just above each coordinate, as ``(datasets, p, 2)``."""
    count, size = theta.shape
    nudges = np.eye(size)[:, None] * np.array([[-_NUDGE], [_NUDGE]]) * (1 + np.abs(theta))[:, None, None]
    return problem.values((theta[:, None, None] + nudges).reshape(count, -1, size), index).reshape(count, size, 2)


def _maximise(
    solve: _Solve, problem: Problem, maximum: Maximum, index: np.ndarray, may_stay: np.ndarray, starts: list[np.ndarray]
) -> list[np.ndarray]:
    """Return the outputs of ``solve`` from the start that does best.

    Newton's method cannot move a coordinate that is at a kink or a wall, so those that ``may_stay`` are left there,
    and it is then checked that their place is still the best.
    """
    roles, count = maximum.roles[index], len(index)
    stuck = np.isin(roles, (Role.WALL, Role.KINK)) & may_stay
    rows = np.tile(np.arange(count), len(starts))
    tried = solve(problem, np.concatenate(np.where(stuck, maximum.anchor[index], starts)), ~stuck[rows], rows)
    merit = np.where(np.isnan(tried[1]), -np.inf, tried[1]) + 1e-8 * tried[2]
    outputs = [output[merit.reshape(len(starts), count).argmax(axis=0) * count + np.arange(count)] for output in tried]
    theta, _, is_sure, *_ = outputs

    is_sure &= stuck.sum(axis=1) <= 1  # Among several, one at a time may gain nothing where a joint move would.
    if (rows := np.flatnonzero(is_sure & stuck.any(axis=1))).size:
        here = problem.values(theta[rows, None], index[rows])[:, 0]
        around = neighbours(problem, theta[rows], index[rows])[stuck[rows]].max(axis=1)
        is_sure[rows] = around <= here + 1e-12 * (1 + np.abs(here))
    if (rows := np.flatnonzero(~is_sure & (roles == Role.KINK).any(axis=1))).size:
        for whole, part in zip(outputs, _over_kinks(solve, problem, maximum.anchor, theta[rows], rows), strict=True):
            whole[rows] = part
    return outputs


def _over_kinks(solve: _Solve, problem: Problem, anchor: np.ndarray, theta: np.ndarray, rows: np.ndarray) -> Any:
    """Follow the maximum of the rounded likelihood until the rounding no longer shows."""
    for softness in _SOFTNESSES:
        theta, *rest = solve(rounded(problem, softness, anchor, True), theta, np.ones(theta.shape, bool), rows)
    return theta, *rest


def _maximise_penalised(
    objective: Objective, block: Block, inputs: tuple[Array, ...], goal: Functions, is_curved: tuple[bool, ...]
) -> tuple[Array, ...]:
    start, free, entry, centre, scale = inputs
    prepared = objective.prepare(block)

    def penalised(theta: Array) -> newton.Local:
        local = objective.local(theta, prepared)
        shape = goal.shape_at(block.given, entry, theta, local.information)
        miss, gradient = (shape.value - centre) / scale, shape.gradient / scale
        return local._replace(
            value=local.value - miss**2 / 2,
            score=local.score - miss * gradient,
            information=local.information + gradient[:, None] * gradient + miss / scale * shape.hessian,
            noise=local.noise + jnp.abs(miss * shape.value / scale) * newton.EPSILON,
        )

    solution = newton.maximise(penalised, start.T, newton.Controls(_STEPS, free.T, np.array(is_curved), level=_LEVEL))
    reached = goal.shape_at(block.given, entry, solution.theta, None).value
    return solution.theta.T, solution.value, _has_finished(solution), reached


def _has_finished(solution: newton.Solution) -> Any:
    """A slope that flattens out towards an edge has no maximum to converge to, but its height is known."""
    return (solution.converged | (solution.decrement < 10 * _LEVEL + solution.noise)) & (solution.value > -np.inf)
