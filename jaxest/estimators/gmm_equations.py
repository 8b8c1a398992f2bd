"""The block function of the generalised method of moments."""

import enum
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.newton import EPSILON, Controls, maximise
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.estimators.least_squares import gauss_newton, product, sandwich
from jaxest.inference.information import Parametrised
from jaxest.model.functions import ByName
from jaxest.model.model import Model, Values
from jaxest.numerics.linalg import diagonal_of, solve_positive

_STEPS = 1_000
_TOLERANCE = 1e-16  # Over-identified, Gauss-Newton converges only linearly, so its last step does not square the error.
_SETTLED = 1e-14  # The squared change of the iterated estimates, in standard errors.
_FIRST_ROUNDS = 2  # The second knows the spread near the solution, and so how close is close enough.


class Outcome(enum.IntEnum):
    """How the search ended for a dataset."""

    SOLVED = 0
    UNDEFINED = 1
    FLAT = 2
    REDUNDANT = 3
    UNSETTLED = 4


class Conditions(Model):
    """Moment conditions in the guise of a model, so that data are bound to them and compiled code is found alike."""

    def __init__(self, fn: Callable[..., Any], params: Mapping[str, Any], event_shape: Any) -> None:
        if "y" not in ByName(fn, "conditions").names:
            raise ValueError("conditions must take the observation as `y`, as in lambda y, mu: y - mu.")
        super().__init__(fn, params, event_shape=event_shape)

    def fingerprint(self) -> Hashable | None:
        return self._fingerprint_of_parts()

    def at(self, values: Values) -> Array:
        """Return the conditions for one row, as a vector."""
        return jnp.hstack([jnp.ravel(part) for part in jax.tree.leaves(self.fn(values))]).astype(float)

    def log_density(self, y: Any, values: Values) -> Array:
        return -jnp.sum(self.at({**values, "y": y}) ** 2)


def count_conditions(problem: Problem) -> int:
    """Return the number of conditions."""
    theta, given, columns, shared = problem.objective.signature
    source, cache = Parametrised(problem.model, problem.space), problem.objective.cache
    if count_conditions not in cache:
        cache[count_conditions] = jax.eval_shape(
            lambda *values: _of_row(source, *values), theta, given, columns | shared
        ).size
    return cache[count_conditions]


def _of_row(source: Parametrised, theta: Array, given: Values, row: Values) -> Array:
    row = {name: value for name, value in row.items() if not name.startswith("#")}
    return source.model.at({**source.params_at(given)(theta), **row})  # type: ignore[attr-defined]


class _Round(NamedTuple):
    number: Array
    theta: Array
    weight: Array  # With which θ was found.
    spread: Array  # The covariance of the mean conditions at θ.
    criterion: Array
    outcome: Array
    is_done: Array


def solve(objective: Objective, block: Block, inputs: tuple[Array, ...], source: Parametrised) -> tuple[Array, ...]:
    """Return θ, its sandwich covariance, the criterion and the `Outcome`, from a start, a weight and a limit."""
    start, first_weight, reweightings = (jnp.moveaxis(x, 0, -1) for x in inputs)
    counted, n = block.counted(), block.weights().sum(axis=1)
    shares, identity = block.weights() / n[:, None], np.eye(len(first_weight))[:, :, None]

    def rows(theta: Array, given: Values, columns: Values, counted: Array) -> Array:
        found = jax.vmap(lambda row: _of_row(source, theta, given, row), out_axes=1)({**columns, **block.shared})
        return jnp.where(counted, found, 0.0)

    def mean_and_slopes(theta: Array) -> tuple[Array, Array]:
        def one(theta: Array, shares: Array, *dataset: Any) -> Any:
            return jax.jacfwd(lambda t: ((rows(t, *dataset) * shares).sum(axis=1),) * 2, has_aux=True)(theta)

        return jax.vmap(one, (1, 0, 0, 0, 0), -1)(theta, shares, block.given, block.columns, counted)[::-1]

    def spread_at(theta: Array) -> Array:
        values = jax.vmap(rows, (1, 0, 0, 0))(theta, block.given, block.columns, counted)
        return jnp.einsum("bil,bjl->ijb", values * shares[:, None], values) / n

    def next_round(last: _Round) -> _Round:
        variances = diagonal_of(last.spread)
        optimal, sizes = solve_positive(last.spread, variances), jnp.sqrt(n * variances)
        is_first = last.number < _FIRST_ROUNDS
        variances = jnp.where(variances > 0, variances, 1.0)
        # The first weight is scaled to put the criterion in standard errors. If it cannot matter, each condition is.
        scaled = first_weight / (diagonal_of(first_weight) * variances).mean(axis=0)
        weight = jnp.where(is_first, scaled if len(scaled) > len(start) else identity / variances, optimal.inverse)
        # Steps that gain less than the criterion's rounding still move the estimates, so no ground counts as level.
        controls = Controls(_STEPS, is_curved=source.space.is_curved, tolerance=_TOLERANCE, level=0.0)
        found = maximise(lambda theta: gauss_newton(*mean_and_slopes(theta), sizes, weight), last.theta, controls)

        cases = [~is_first & ~optimal.is_positive, found.converged, ~jnp.isfinite(found.value)]
        outcome = jnp.select(cases, [Outcome.REDUNDANT, Outcome.SOLVED, Outcome.UNDEFINED], Outcome.UNSETTLED)
        moved = ((found.theta - last.theta) ** 2 - (4 * EPSILON * last.theta) ** 2) / diagonal_of(found.covariance)
        is_settled = ~is_first & (reweightings > 1) & (moved.max(axis=0) < _SETTLED)
        is_last = last.number + 1 >= _FIRST_ROUNDS + reweightings
        is_done = is_last | is_settled | ((outcome != Outcome.SOLVED) & (last.number > 0))
        outcome = jnp.where((outcome == Outcome.SOLVED) & is_last & (reweightings > 1), Outcome.UNSETTLED, outcome)
        new = found.theta, weight, spread_at(found.theta), -2 * found.value, outcome, is_done
        return _Round(last.number + 1, *(jnp.where(last.is_done, *pair) for pair in zip(last[1:], new, strict=True)))

    blank = jnp.zeros(block.size)
    first = _Round(jnp.array(0), start, first_weight, spread_at(start), blank, blank.astype(int), blank > 0)
    last = jax.lax.while_loop(lambda state: ~state.is_done.all(), next_round, first)
    slopes = mean_and_slopes(last.theta)[1]
    weighted = product(slopes.swapaxes(0, 1), last.weight)
    curvature = solve_positive(product(weighted, slopes), start)
    outcome = jnp.where((last.outcome == Outcome.UNSETTLED) & ~curvature.is_positive, Outcome.FLAT, last.outcome)
    covariance = sandwich(product(curvature.inverse, weighted), last.spread)
    return last.theta.T, jnp.moveaxis(covariance, -1, 0), last.criterion, outcome
