"""Exact intervals, by inverting a pivot: a function of the data and one parameter whose distribution is known."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from scipy import special

from jaxest.engine.block import Block
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.warning import warn
from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails, choose, tail_probabilities
from jaxest.inference.summaries import refuse
from jaxest.model.datasets import HIGH, LOW, MASKS, Y
from jaxest.model.likelihood import covariates_of
from jaxest.model.model import Model

# The search runs over u, which is θ if that is a log or a logit, and arcsinh θ otherwise.
_REACH = 80.0
_GRID = _REACH * np.sinh(np.linspace(-4, 4, 41)) / np.sinh(4)
_FINE_GRID = np.linspace(-2, 3, len(_GRID))  # Around the interval, in units of its width.
_HALVINGS = 56
_ROUNDING = 1e-9


class _Inverted(NamedTuple):
    theta: Any  # Where the pivot equals each quantile; infinite if it is not reached.
    rises: Any
    falls: Any
    is_impossible: Any


def pivot(
    function: Callable[[Any, Any], Any],
    y: Any,
    distribution: Any,
    *,
    constraint: constraints.Constraint = constraints.real,
    level: float = DEFAULT_LEVEL,
    side: str = "two-sided",
    tails: Tails | None = None,
) -> Interval:
    """Return the exact interval from a pivot of your own.

    Parameters
    ----------
    function : callable
        ``function(y, theta)`` is the pivot for one dataset, written in JAX. It must be monotone in ``theta``, which
        is checked on a grid.
    y : sample
    distribution : frozen SciPy distribution
        The pivot's distribution; its parameters may have one value per dataset.
    constraint : numpyro.distributions.constraints.Constraint
        The range of ``theta``.

    Examples
    --------
    >>> pivot(lambda y, rate: 2 * rate * y.sum(), y, stats.chi2(2 * len(y)), constraint=constraints.positive)
    """
    tails = tail_probabilities(level, side, tails)
    if not (hasattr(distribution, "ppf") and hasattr(distribution, "isf")):
        raise TypeError(f"distribution={distribution!r} must be a frozen SciPy distribution, such as stats.chi2(20).")

    def scalar_pivot(y: Array, theta: Array) -> Array:
        if jnp.ndim(value := function(y, theta)):
            raise ValueError(f"function returned shape {jnp.shape(value)}; a pivot is one number for a whole dataset.")
        return value

    model = Model.joint(scalar_pivot, {"theta": constraint})
    problem = Problem.of(model, y).with_rows(lambda params, row: model.log_density(row[Y], params))
    shape = problem.datasets.batch_shape

    def quantiles(below: float, above: float) -> np.ndarray:
        found = np.array([distribution.ppf(below), distribution.isf(above)])
        if found.shape[1:] not in ((), shape) or np.isnan(found).any():
            raise ValueError(f"distribution must have valid parameters, with shape () or the batch's {shape}.")
        return np.broadcast_to(found.reshape(2, -1), (2, problem.datasets.count))

    return _invert(problem, quantiles, tails, "The pivot")


def cdf_pivot(
    model: Any,
    data: Any,
    *,
    fixed: Mapping[str, Any] | None = None,
    method: str = "cdf",
    level: float = DEFAULT_LEVEL,
    side: str = "two-sided",
    tails: Tails | None = None,
) -> Interval:
    """Return the exact interval for the one free parameter of a continuous model, from its cdf F.

    Both −2 Σ log F(y) and −2 Σ log(1 − F(y)) are chi-square on 2n degrees of freedom. F must be monotone in the
    parameter, which is checked on a grid for every observation.

    Parameters
    ----------
    model : Model or NumPyro distribution class
    data : sample
        Neither censored nor truncated.
    fixed : dict, optional
        The values of the other parameters.
    method : {"cdf", "survival"}
        Which of the two pivots to use. For an exponential rate ``"survival"`` is the classical interval.
    """
    tails = tail_probabilities(level, side, tails)
    upper = choose("method", method, ("cdf", "survival")) == "survival"
    problem = Problem.of(model, data, fixed)
    model, datasets = problem.model, problem.datasets
    if any(key in datasets.columns for key in (*MASKS, LOW, HIGH)):
        raise ValueError("The cdf of censored or truncated data is not uniform. Use jx.fit(...).interval().")
    if model.is_joint or model.event_shape or (model.is_bare and not (model.logcdf or model.logsf)):
        raise ValueError("cdf_pivot needs the cdf of one scalar observation; give it as jx.Model(..., logcdf=).")
    if free := [name for name, param in model.params.items() if param.is_integer and name not in (fixed or {})]:
        raise ValueError(
            f"cdf_pivot needs a continuous parameter, but {free[0]!r} is a whole number. Put it in fixed=."
        )

    def log_tail(params: Mapping[str, Array], row: Mapping[str, Array]) -> Array:
        values = {**params, **covariates_of(row)}
        if model.is_discrete(values):
            raise ValueError("The cdf of a discrete model is not uniform. Use jx.intervals.proportion or poisson_rate.")
        is_valid = jnp.all(jnp.array([True, *model.argument_conditions(values)]))
        return jnp.where(is_valid, model.log_tail(row[Y], values, upper), jnp.nan)

    def quantiles(below: float, above: float) -> np.ndarray:  # Of Σ log F, which is minus a gamma variable.
        return -np.array([special.gammainccinv(datasets.n_obs, below), special.gammaincinv(datasets.n_obs, above)])

    return _invert(problem.with_rows(log_tail), quantiles, tails, "The cdf", of_tails=True)


def _invert(
    problem: Problem, quantiles: Callable[[float, float], np.ndarray], tails: Tails, what: str, of_tails: bool = False
) -> Interval:
    space, datasets, shape = problem.space, problem.datasets, problem.datasets.batch_shape
    if space.size != 1:
        raise ValueError(f"A pivot bounds one scalar, but {list(space.params)} are free. Hold the others with fixed=.")
    (name,) = space.params
    natural = lambda theta: space.natural(np.reshape(theta, (-1, 1)))[name].ravel()
    turn = np.sign(np.diff(natural([0.0, 1.0])))[0]
    tails = tails if turn > 0 else (tails[1], tails[0])
    if_rising, if_falling = quantiles(*tails).T, quantiles(*tails[::-1]).T[:, ::-1]
    found = problem.run(_bisect, (if_rising, if_falling), static=(of_tails, bool(space.is_curved[0])), fast_sums=False)

    flat = lambda position: int(np.ravel_multi_index(position, shape)) if shape else 0
    impossible = (
        "An observation is outside the support for every value of the parameter. Remove it, or change the model."
    )
    is_valid = refuse(
        (datasets.faulty() | found.is_impossible).reshape(shape), lambda at: datasets.fault(flat(at)) or impossible
    ).ravel()
    not_monotone = f"{what} is not monotone in {name}, or does not depend on it, so it gives no interval."
    is_valid *= refuse(((found.rises == found.falls) & (is_valid == 1)).reshape(shape), lambda _: not_monotone).ravel()
    low, high = (
        np.where(tail, theta, edge) for theta, tail, edge in zip(found.theta.T, tails, (-np.inf, np.inf), strict=True)
    )
    is_empty = ((low == np.inf) | (high == -np.inf)) & (is_valid == 1)
    if is_empty.any():
        whose = f"For {is_empty.sum():,} of {is_empty.size:,} datasets the" if shape else "The"
        warn(
            f"{whose} confidence set is empty, so its ends are NaN: no value of {name} makes the pivot ordinary. "
            f"Check the model and the range of {name}."
        )
    ends = [(natural(end) * np.where(is_empty, np.nan, is_valid)).reshape(shape)[()] for end in (low, high)]
    return Interval(*ends[:: int(turn)])


def _bisect(
    objective: Objective, block: Block, quantiles: tuple[Array, Array], of_tails: bool, is_log: bool
) -> _Inverted:
    to_theta = (lambda u: u) if is_log else jnp.sinh

    def invert(given: Any, columns: Any, weights: Array, if_rising: Array, if_falling: Array) -> _Inverted:
        def terms(u: Array) -> Array:
            row = lambda row: objective.row(to_theta(u)[None], given, row)
            rows = {**columns, **block.shared}
            return jnp.where(weights > 0, jax.vmap(row)(rows), 0) if of_tails else row(rows)[None]

        def total(values: Array) -> Array:
            return (weights * values).sum() if of_tails else values[0]

        def survey(seen: Any, u: Array) -> tuple[Any, Array]:
            """Carry each term's last value, and whether it has risen and fallen."""
            last, rises, falls = seen
            values = terms(u)
            now = jnp.exp(values) if of_tails else jnp.arcsinh(values)
            change = (now - last) / _ROUNDING
            return (jnp.where(jnp.isnan(now), last, now), rises | (change > 1), falls | (change < -1)), total(values)

        unseen = jnp.full(len(weights) if of_tails else 1, jnp.nan)
        (last, rises, falls), totals = jax.lax.scan(survey, (unseen, unseen > 0, unseen > 0), _GRID)
        is_impossible = of_tails and (~rises & ~falls & (weights > 0) & ((last == 0) | (last == 1))).any()
        sign, wanted = jnp.where(rises.any(), 1, -1), jnp.where(rises.any(), if_rising, if_falling)
        low = jnp.where(sign * totals < sign * wanted[:, None], _GRID, -jnp.inf).max(axis=1)
        high = jnp.where(sign * totals >= sign * wanted[:, None], _GRID, jnp.inf).min(axis=1)

        def halve(_: Any, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bracket[0] + bracket[1]) / 2
            is_below = sign * jax.vmap(lambda u: total(terms(u)))(middle) < sign * wanted
            return jnp.where(is_below, middle, bracket[0]), jnp.where(is_below, bracket[1], middle)

        ends = jax.lax.fori_loop(0, _HALVINGS, halve, (jnp.fmax(low, -_REACH), jnp.fmin(high, _REACH)))[1]
        near = ends[0] + _FINE_GRID * (ends[1] - ends[0])
        (_, rises, falls), _ = jax.lax.scan(survey, (unseen, rises, falls), jnp.sort(jnp.clip(near, -_REACH, _REACH)))
        theta = jnp.where(jnp.isinf(low), low, jnp.where(jnp.isinf(high), high, to_theta(ends)))
        return _Inverted(theta, rises.any(), falls.any(), jnp.asarray(is_impossible))

    return jax.vmap(invert)(block.given, block.columns, block.weights(), *quantiles)
