"""Expected information and first-order bias for the design of each dataset of a problem."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.inference.bounds import why_unsettled
from jaxest.inference.information import (
    Parametrised,
    Scores,
    entries_at,
    logliks_of,
    moves_support,
    row_scores,
    sum_over_rows,
)
from jaxest.model.datasets import HIGH, INTERVAL, LEFT, LOW, RIGHT, Y
from jaxest.model.expectation import CENSOR_ABOVE, CENSOR_BELOW, RESOLUTIONS, Row
from jaxest.model.likelihood import covariates_of
from jaxest.numerics.linalg import solve_positive

_BARTLETT = 1e-3  # How far the mean curvature may be from the information, relatively, for a smooth density.


class Cumulants(NamedTuple):
    """Expectations at θ for one dataset, or with a leading axis for several.

    Attributes
    ----------
    information, covariance
        The expected information about θ, and its inverse, which is NaN if there is none.
    adjustment
        What Firth adds to the score in θ, so that the parameters lose their first-order bias on their own scale.
    bias
        That bias, for each entry of the parameters.
    mass, moves_support, is_smooth, has_common_limits
        Whether the rest can be trusted.
    resolution
        That of the expectations.
    """

    information: Any
    covariance: Any
    mass: Any
    moves_support: Any
    has_common_limits: Any
    resolution: Any
    adjustment: Any = None
    bias: Any = None
    is_smooth: Any = True


def cumulants(
    problem: Problem, theta: np.ndarray, index: np.ndarray, purpose: str, with_bias: bool = False
) -> Cumulants:
    """Return the expectations for some datasets, or raise if ``purpose`` does not apply to the model or the data."""
    refuse_unsuitable(problem, purpose)
    source = Parametrised(problem.model, problem.space)
    run = lambda rows, resolution: problem.run(
        _kernel, theta[rows], index[rows], (source, resolution, with_bias), lanes=1, fast_sums=False
    )
    found = run(slice(None), 1)
    if found.moves_support.any():
        raise ValueError(f"{purpose} does not apply, as the support depends on a parameter. Use fit.bootstrap().")
    if not found.has_common_limits.all():
        raise ValueError(
            f"{purpose} needs each row's censoring limit, which the data show only if all of a dataset's rows have the "
            "same one. Use the observed information, or jx.information with a censoring scheme."
        )
    for resolution in RESOLUTIONS[1:]:
        if (failed := np.isnan(found.information).any(axis=(1, 2))).any():
            for old, new in zip(jax.tree.leaves(found), jax.tree.leaves(run(failed, resolution)), strict=True):
                old[failed] = new
    if len(theta) and np.isnan(found.information).any(axis=(1, 2)).all():
        raise ValueError(f"{purpose} needs expectations under the model, but {why_unsettled(found.mass[0])}")
    if not found.is_smooth.all():
        raise ValueError(f"{purpose} needs a log-density without kinks in the parameters. Use fit.bootstrap().")
    return found


def refuse_unsuitable(problem: Problem, purpose: str, may_simulate: bool = False) -> None:
    """Raise unless each row's expectations can be summed or integrated, or simulated if they need not be exact."""
    if problem.model.is_joint or (problem.model.event_shape and not may_simulate):
        raise ValueError(
            f"{purpose} needs independent scalar observations. For arrays, jx.information simulates the information "
            "and states its error, and fit.bootstrap() estimates the bias."
        )
    if problem.integers or not problem.space.size:
        raise ValueError(f"{purpose} needs parameters to estimate, all continuous. Give whole numbers in fixed=.")
    if INTERVAL in problem.datasets.columns and problem.datasets.columns[INTERVAL].any():
        raise ValueError(
            f"{purpose} needs every inspection time, which interval-censored data do not show. "
            "Use the observed information, or jx.information with jx.censoring.Inspections."
        )


def _kernel(objective: Objective, block: Block, theta: Array, *static: Any) -> Cumulants:
    return in_block(block, theta, *static)


def in_block(block: Block, theta: Array, source: Parametrised, resolution: int, with_bias: bool) -> Cumulants:
    """Return the expectations for each dataset of a block at θ, (B, p), in JAX."""

    def one(theta: Array, given: Row, columns: Row, weights: Array) -> Cumulants:
        limits, has_common_limits = _censoring_limits(columns, weights > 0)
        designs = covariates_of({**columns, **block.shared}) | {k: columns[k] for k in (LOW, HIGH) if k in columns}
        params_at = source.params_at(given)
        scores_of = lambda design: row_scores(source.model, params_at, theta, {**design, **limits}, resolution)
        if not designs:
            scores_of = functools.partial(lambda scores, _: scores, scores_of({}))

        def first(design: Row) -> Any:
            scores = scores_of(design)
            moves = moves_support(source.model, params_at, theta, {**design, **limits}, scores.outcomes)
            return scores.information, scores.outcomes.mass, moves

        information, mass, moves = sum_over_rows(first, designs, weights)
        covariance = _inverse(information)
        found = Cumulants(information, covariance, mass / weights.sum(), moves.any(), has_common_limits, resolution)
        if not with_bias:
            return found

        def third(design: Row) -> Any:
            scores = scores_of(design)
            logliks = logliks_of(source.model, params_at, {**design, **limits}, scores.outcomes.rows)
            return _adjustment(scores, _trace_of_curvature(logliks, theta, covariance), covariance)

        adjustment, discrepancy = sum_over_rows(third, designs, weights)
        adjustment, bias = _on_natural_scale(source, theta, found, adjustment)
        return found._replace(adjustment=adjustment, bias=bias, is_smooth=~(jnp.abs(discrepancy) > _BARTLETT))

    return jax.vmap(one)(theta, block.given, block.columns, block.weights())


def _adjustment(scores: Scores, curvatures: Array, covariance: Array) -> tuple[Array, Array]:
    """Firth's E[(U'CU + tr CH) U] / 2; and E[U'CU + tr CH], which is zero unless a kink hides some curvature."""
    terms = scores.outcomes.probabilities * (((scores.values @ covariance) * scores.values).sum(axis=1) + curvatures)
    return terms @ scores.values / 2, terms.sum()


def _on_natural_scale(source: Parametrised, theta: Array, found: Cumulants, adjustment: Array) -> tuple[Array, Array]:
    """A curved map from θ to the parameters adds a bias of its own."""
    entries = functools.partial(entries_at, source.space)
    slopes, from_map = jax.jacfwd(entries)(theta), _trace_of_curvature(entries, theta, found.covariance) / 2
    in_theta = _inverse(slopes.T @ slopes) @ (slopes.T @ from_map)
    return adjustment - found.information @ in_theta, from_map - slopes @ (found.covariance @ adjustment)


def _trace_of_curvature(function: Callable[[Array], Array], theta: Array, covariance: Array) -> Array:
    """tr(CH) for the Hessian H of each of a function's values, without forming H."""
    slope = lambda theta, direction: jax.jvp(function, (theta,), (direction,))[1]
    along = lambda first, second: jax.jvp(lambda theta: slope(theta, first), (theta,), (second,))[1]
    return jax.vmap(along)(jnp.eye(len(theta)), covariance).sum(axis=0)


def _inverse(matrix: Array) -> Array:
    """NaN unless the matrix is positive definite."""
    found = solve_positive(matrix[..., None], matrix[0, :, None])
    return jnp.where(found.is_positive, found.inverse, jnp.nan)[..., 0]


def _censoring_limits(columns: Row, counted: Array) -> tuple[dict[str, Array], Array]:
    """The limits at which a dataset was censored, and whether its rows are consistent with one of each kind."""
    limits, is_common = {}, jnp.ones((), bool)
    for mask, name, sign in ((RIGHT, CENSOR_ABOVE, 1), (LEFT, CENSOR_BELOW, -1)):
        if mask in columns:
            limit = jnp.min(jnp.where(counted & columns[mask], sign * columns[Y], jnp.inf))
            limits[name], is_common = sign * limit, is_common & ~jnp.any(counted & (sign * columns[Y] > limit))
    return limits, is_common
