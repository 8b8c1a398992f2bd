"""Jeffreys' prior: the root of the determinant of the expected information."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxest.inference.information import row_information, sum_over_rows
from jaxest.model.binding import covariate_names
from jaxest.model.datasets import HIGH, LOW, WEIGHTS, Datasets
from jaxest.model.model import Model
from jaxest.model.origin import INTERVAL, LEFT, RIGHT
from jaxest.model.space import Space
from jaxest.numerics.special import trigamma

Known = tuple[list[Any], list[list[Any]]]  # A distribution's arguments, and its information about them.

_SINGULAR = 1e-14  # A smaller share of a coordinate's information, given the others, is rounding.
_EXTREME = np.pi**2 / 6 + (1 - np.euler_gamma) ** 2


def _location_scale(location: float, scale: float, both: float = 0.0) -> Callable[[Any], Known]:
    return lambda d: ([d.loc, d.scale], [[x / d.scale**2 for x in row] for row in ((location, both), (both, scale))])


def _beta(d: Any) -> Known:
    a, b = (jnp.asarray(x, float) for x in (d.concentration1, d.concentration0))
    both = -trigamma(a + b)
    return [a, b], [[trigamma(a) + both, both], [both, trigamma(b) + both]]


def _gamma(d: Any) -> Known:
    shape, rate = jnp.asarray(d.concentration, float), d.rate
    return [shape, rate], [[trigamma(shape), -1 / rate], [-1 / rate, shape / rate**2]]


def _weibull(d: Any) -> Known:
    shape, scale, both = d.concentration, d.scale, (np.euler_gamma - 1) / d.scale
    return [shape, scale], [[_EXTREME / shape**2, both], [both, (shape / scale) ** 2]]


def _by_probs(d: Any) -> Known:
    return [d.probs], [[getattr(d, "total_count", 1) / (d.probs * (1 - d.probs))]]


def _by_logits(d: Any) -> Known:
    return [d.logits], [[getattr(d, "total_count", 1) * jax.nn.sigmoid(d.logits) * jax.nn.sigmoid(-d.logits)]]


# A sampler asks for the prior thousands of times, and a numerical expectation takes milliseconds.
CLOSED_FORMS: dict[type, Callable[[Any], Known]] = {
    dist.BernoulliLogits: _by_logits,
    dist.BernoulliProbs: _by_probs,
    dist.Beta: _beta,
    dist.BinomialLogits: _by_logits,
    dist.BinomialProbs: _by_probs,
    dist.Cauchy: _location_scale(0.5, 0.5),
    dist.Exponential: lambda d: ([d.rate], [[1 / d.rate**2]]),
    dist.Gamma: _gamma,
    dist.GeometricProbs: lambda d: ([d.probs], [[1 / (d.probs**2 * (1 - d.probs))]]),
    dist.Gumbel: _location_scale(1, _EXTREME, np.euler_gamma - 1),
    dist.Laplace: _location_scale(1, 1),
    dist.Logistic: _location_scale(1 / 3, (3 + np.pi**2) / 9),
    dist.LogNormal: _location_scale(1, 2),
    dist.Normal: _location_scale(1, 2),
    dist.Poisson: lambda d: ([d.rate], [[1 / d.rate]]),
    dist.Uniform: lambda d: ([d.high - d.low], [[1 / (d.high - d.low) ** 2]]),
    dist.Weibull: _weibull,
}


def check(model: Model, datasets: Datasets) -> None:
    """Raise unless the model and the data determine the expected information."""
    remedy = "Give the prior as distributions, or as a function such as prior=lambda scale: -jnp.log(scale)."
    if model.is_joint:
        raise ValueError(
            f"prior='jeffreys' needs the information in one observation, which a joint model lacks. {remedy}"
        )
    if any(datasets.columns[flag].any() for flag in (LEFT, RIGHT, INTERVAL) if flag in datasets.columns):
        raise ValueError(
            "prior='jeffreys' is not determined by censored data: the expected information depends on when the "
            f"other observations would have been censored. {remedy}"
        )


def designs(datasets: Datasets) -> dict[str, np.ndarray]:
    """Return each dataset's covariates, truncation and row shares, padded to one length; none if all rows agree."""
    names = [*covariate_names(datasets), *(name for name in (LOW, HIGH) if name in datasets.columns)]
    if not names:
        return {}
    shape, columns = (datasets.count, int(datasets.lengths.max())), {WEIGHTS: np.ones(1)}
    for name in {*names, WEIGHTS} & datasets.columns.keys():
        own_shape = datasets.columns[name].shape[2 if datasets.offsets is None else 1 :]
        columns[name] = np.empty(shape + own_shape)
        datasets.fill(name, slice(None), columns[name])
    weights = columns.pop(WEIGHTS) * (np.arange(shape[1]) < datasets.lengths[:, None])
    columns |= {name: np.broadcast_to(x.astype(float), (shape[0], *x.shape)) for name, x in datasets.shared.items()}
    # A row that does not count may hold NaN, so a row that does stands in for it.
    stand_ins = (
        np.arange(shape[0])[:, None],
        np.where(weights > 0, np.arange(shape[1]), weights.argmax(axis=1)[:, None]),
    )
    columns = {name: column[stand_ins] for name, column in columns.items()}
    if all((column == column[:, :1]).all() for column in columns.values()):
        return {name: column[:, :1] for name, column in columns.items()} | {WEIGHTS: np.ones((shape[0], 1))}
    return columns | {WEIGHTS: weights / weights.sum(axis=1, keepdims=True).clip(1e-300)}


def log_density(
    model: Model, space: Space, theta: Array, params: Mapping[str, Any], design: Mapping[str, Any]
) -> Array:
    """Return the log-density of θ, from the information in an average row of one dataset's `designs`."""
    params_at = lambda theta: {**params, **space.constrain(theta)}
    rows = {name: column for name, column in design.items() if name != WEIGHTS}

    def of_row(row: Mapping[str, Any]) -> Array:
        at = lambda theta: model.distribution({**params_at(theta), **row})
        if model.is_bare or LOW in row or HIGH in row or (known := CLOSED_FORMS.get(type(at(theta)))) is None:
            return row_information(model, params_at, theta, row)
        slopes = jax.jacfwd(lambda theta: jnp.array(known(at(theta))[0], float))(theta)
        return slopes.T @ jnp.array(known(at(theta))[1], float) @ slopes

    information = sum_over_rows(of_row, rows, design.get(WEIGHTS, jnp.ones(1)))
    pivots = jnp.diag(jnp.linalg.cholesky(information))
    return jnp.where(jnp.all(pivots**2 > _SINGULAR * jnp.diag(information)), jnp.sum(jnp.log(pivots)), -jnp.inf)
