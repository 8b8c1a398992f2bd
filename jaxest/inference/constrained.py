"""Maximise the likelihood with coordinates held, or with a function of them pulled towards a value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine import newton
from jaxest.engine.block import Block
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.verdict import Maximum, Role
from jaxest.inference.goals import Functions

_STEPS = 200
_LEVEL = 1e-9
_NUDGE = 1e-7
_STIFFNESS = 400.0  # The penalty's curvature, in units of the distance to be moved.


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
    stuck = _is_stuck(maximum, index) & ~held

    def solve(start: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        solution = problem.solve(start, index[rows], free=~(held | stuck)[rows], steps=_STEPS, level=_LEVEL)
        return solution.theta, solution.value, _has_finished(solution)

    point = Point(*_best_of(solve, starts, stuck, maximum.anchor[index]))
    is_sure = point.is_sure & _stays_stuck(problem, index, point, stuck) | held.all(axis=1)
    return Point(point.theta, point.value, is_sure)


def pull(
    problem: Problem, maximum: Maximum, index: np.ndarray, towards: Pull, moves: np.ndarray, starts: list[np.ndarray]
) -> tuple[np.ndarray, Point]:
    """Return a point of a function's profile near an aim, and the function there; it depends on what ``moves``.

    A quadratic penalty misses its aim a little, but its maximiser is exactly the constrained one where it lands.
    """
    stuck = _is_stuck(maximum, index) & ~moves
    scale = towards.reach / np.sqrt(_STIFFNESS)
    centre = towards.aim - towards.slope * scale**2

    def solve(start: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        inputs = (start, ~stuck[rows], towards.entry[rows], centre[rows], scale[rows])
        return problem.run(
            _maximise_penalised, inputs, index[rows], static=(towards.goal, tuple(problem.space.is_curved.tolist()))
        )

    theta, value, is_sure, goal = _best_of(solve, starts, stuck, maximum.anchor[index])
    point = Point(theta, value + ((goal - centre) / scale) ** 2 / 2, is_sure)
    return goal, point._replace(is_sure=is_sure & _stays_stuck(problem, index, point, stuck))


def neighbours(problem: Problem, theta: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the log-likelihood just below and just above each coordinate, as ``(datasets, p, 2)``."""
    count, size = theta.shape
    nudges = np.eye(size)[:, None] * np.array([[-_NUDGE], [_NUDGE]]) * (1 + np.abs(theta))[:, None, None]
    return problem.values((theta[:, None, None] + nudges).reshape(count, -1, size), index).reshape(count, size, 2)


def _is_stuck(maximum: Maximum, index: np.ndarray) -> np.ndarray:
    return np.isin(maximum.roles[index], (Role.WALL, Role.KINK))


def _stays_stuck(problem: Problem, index: np.ndarray, point: Point, stuck: np.ndarray) -> np.ndarray:
    """Newton's method cannot move a coordinate at a kink or a wall, so check that its place is still the best."""
    # Among several, one at a time may gain nothing where a joint move would.
    stays = stuck.sum(axis=1) <= 1
    rows = np.flatnonzero(stays & stuck.any(axis=1))
    if rows.size:
        value = point.value[rows]
        around = neighbours(problem, point.theta[rows], index[rows])[stuck[rows]].max(axis=1)
        stays[rows] = around <= value + 1e-12 * (1 + np.abs(value))
    return stays


def _best_of(
    solve: Callable[..., tuple[np.ndarray, ...]], starts: list[np.ndarray], stuck: np.ndarray, anchor: np.ndarray
) -> list[np.ndarray]:
    """Return the outputs of ``solve`` (θ, value, whether it converged, ...) from the start that does best."""
    count = len(anchor)
    stacked = np.where(stuck, anchor, starts).reshape(-1, anchor.shape[1])
    outputs = solve(stacked, np.tile(np.arange(count), len(starts)))
    merit = np.nan_to_num(outputs[1], nan=-np.inf, neginf=-np.inf) + 1e-8 * outputs[2]
    best = merit.reshape(len(starts), count).argmax(axis=0) * count + np.arange(count)
    return [output[best] for output in outputs]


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
