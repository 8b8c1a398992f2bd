"""What jaxest knows of a NumPyro distribution `d` of one observation `y`: density, support, tails, start, sampler."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint

from jaxest.distributions import (
    additions,
    bounded,
    composite,
    counts,
    mixtures,
    multivariate,
    positive,
    real_line,
    transformed,
)
from jaxest.distributions.family import Family, Mean, Shape
from jaxest.distributions.signatures import (
    build,
    event_ndim,
    is_family,
    parameter_shapes,
    refuse_censoring_wrapper,
    signature,
)

__all__ = [
    "argument_conditions",
    "argument_constraints",
    "argument_values",
    "build",
    "describe_support",
    "draw",
    "event_ndim",
    "has_tails",
    "is_discrete",
    "is_family",
    "log_cdf",
    "log_density",
    "log_probability_between",
    "log_survival",
    "parameter_shapes",
    "signature",
    "starting_arguments",
    "support_conditions",
    "uniqueness",
]

_FAMILIES: dict[type, Any] = {
    dist.Cauchy: real_line.Cauchy,
    dist.Gumbel: real_line.Gumbel,
    dist.Laplace: real_line.Laplace,
    dist.Logistic: real_line.Logistic,
    dist.Normal: real_line.Normal,
    dist.StudentT: real_line.StudentT,
    dist.VonMises: real_line.VonMises,
    dist.Chi2: positive.Chi2,
    dist.Exponential: positive.Exponential,
    dist.Gamma: positive.Gamma,
    dist.HalfCauchy: positive.HalfCauchy,
    dist.HalfNormal: positive.HalfNormal,
    dist.InverseGamma: positive.InverseGamma,
    dist.LogNormal: positive.LogNormal,
    dist.Weibull: positive.Weibull,
    additions.LogLogistic: positive.LogLogistic,
    dist.Beta: bounded.Beta,
    dist.BetaProportion: bounded.BetaProportion,
    dist.Pareto: bounded.Pareto,
    dist.Uniform: bounded.Uniform,
    additions.GeneralizedExtremeValue: bounded.GeneralizedExtremeValue,
    additions.GeneralizedPareto: bounded.GeneralizedPareto,
    dist.BernoulliLogits: counts.Bernoulli,
    dist.BernoulliProbs: counts.Bernoulli,
    dist.BetaBinomial: counts.BetaBinomial,
    dist.BinomialLogits: counts.Binomial,
    dist.BinomialProbs: counts.Binomial,
    dist.GammaPoisson: counts.GammaPoisson,
    dist.GeometricLogits: counts.Geometric,
    dist.GeometricProbs: counts.Geometric,
    dist.NegativeBinomial2: counts.NegativeBinomial2,
    dist.NegativeBinomialLogits: counts.NegativeBinomialLogits,
    dist.NegativeBinomialProbs: counts.NegativeBinomialProbs,
    dist.Poisson: counts.Poisson,
    dist.CategoricalLogits: multivariate.Categorical,
    dist.CategoricalProbs: multivariate.Categorical,
    dist.Dirichlet: multivariate.Dirichlet,
    dist.MultinomialLogits: multivariate.Multinomial,
    dist.MultinomialProbs: multivariate.Multinomial,
    dist.MultivariateNormal: multivariate.MultivariateNormal,
    dist.ExpandedDistribution: composite.Wrapper,
    dist.Independent: composite.Independent,
    dist.MaskedDistribution: composite.Masked,
    dist.MixtureGeneral: mixtures.MixtureGeneral,
    dist.MixtureSameFamily: mixtures.MixtureSameFamily,
    dist.LeftTruncatedDistribution: composite.Truncated,
    dist.LeftTruncatedGamma: composite.Truncated,
    dist.RightTruncatedDistribution: composite.Truncated,
    dist.RightTruncatedGamma: composite.Truncated,
    dist.TwoSidedTruncatedDistribution: composite.Truncated,
    dist.TwoSidedTruncatedGamma: composite.Truncated,
    dist.ZeroInflatedLogits: composite.ZeroInflated,
    dist.ZeroInflatedPoisson: composite.ZeroInflated,
    dist.ZeroInflatedProbs: composite.ZeroInflated,
}


def _family(d: Distribution) -> Family:
    refuse_censoring_wrapper(type(d))
    for cls in type(d).__mro__:
        if family := _FAMILIES.get(cls):
            return family(d, _family) if issubclass(family, composite.Composite) else family(d)
        if cls is dist.TransformedDistribution and transformed.is_monotone(d):
            return transformed.Transformed(d, _family)
        if {"log_prob", "support"} & vars(cls).keys():  # A subclass that redefines these is another family.
            break
    return Family(d)


def _for_each(d: Distribution, y: ArrayLike, value: Array) -> Array:
    """`value` with the shape that `d.log_prob(y)` has, also where a formula does not involve `y`."""
    observations = jnp.shape(y)[: jnp.ndim(y) - len(d.event_shape)]
    return jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), observations, d.batch_shape))


def log_density(d: Distribution, y: ArrayLike) -> Array:
    """The log-density, for valid arguments and `y` in the support, closed ends included. Nothing is masked."""
    return _for_each(d, y, _family(d).log_density(jnp.asarray(y, float)))


def support_conditions(d: Distribution, y: ArrayLike) -> list[Array]:
    """Simple comparisons that all hold if and only if the finite value `y` is in the support."""
    return _family(d).support_conditions(jnp.asarray(y, float))


def argument_conditions(d: Distribution) -> list[Array]:
    """Scalar comparisons that all hold if and only if the finite arguments of `d` are valid."""
    return [jnp.all(condition) if jnp.ndim(condition) else condition for condition in _family(d).argument_conditions()]


def describe_support(d: Distribution) -> str:
    """The support as a plural noun phrase, such as "whole numbers >= 0"."""
    return _family(d).describe_support()


def is_discrete(d: Distribution) -> bool:
    """Whether the support consists of whole numbers."""
    return bool(d.support.is_discrete)


class Uniqueness(NamedTuple):
    """When a likelihood is known to have one maximum.

    Attributes
    ----------
    is_log_concave, common
        Whether it has in a sample, and in a regression of any arguments but those that must be common to all rows.
    floors
        For another family, the least values at which to hold some arguments for a sample to have one, if its scale is
        estimated; or None.
    """

    is_log_concave: bool
    common: tuple[str, ...]
    floors: Mapping[str, float] | None


def uniqueness(d: Distribution) -> Uniqueness:
    """What is known about the number of maxima."""
    family = _family(d)
    return Uniqueness(family.is_log_concave, family.common_arguments, family.floors_for_one_maximum)


def has_tails(d: Distribution) -> bool:
    """Whether `log_cdf` and `log_survival` are available; if not, they raise a ValueError."""
    return _family(d).has_tails


def log_cdf(d: Distribution, y: ArrayLike) -> Array:
    """log P(Y <= y) for any `y`, infinite ones included."""
    return _for_each(d, y, _family(d).log_tail(jnp.asarray(y, float), upper=False))


def log_survival(d: Distribution, y: ArrayLike) -> Array:
    """log P(Y > y) for any `y`, infinite ones included."""
    return _for_each(d, y, _family(d).log_tail(jnp.asarray(y, float), upper=True))


def log_probability_between(d: Distribution, low: ArrayLike, high: ArrayLike) -> Array:
    """log P(low < Y <= high), accurate in either tail."""
    return _family(d).log_probability_between(jnp.asarray(low, float), jnp.asarray(high, float))


def starting_arguments(d: Distribution, y: ArrayLike, mean: Mean, is_event: Array | bool = True) -> dict[str, Array]:
    """Values near the maximum-likelihood estimate for the arguments of `d`; empty if none are known.

    `mean(expression)` is the weighted average over the dataset of an expression in the one observation `y`,
    which is right-censored unless `is_event`.
    A wrapper, such as a truncated or zero-inflated distribution, also has the arguments of its base.
    """
    family = _family(d)
    return dict(zip(family.arguments, family.close_start(jnp.asarray(y, float), mean, is_event), strict=True))


def argument_values(d: Distribution) -> dict[str, Array]:
    """The values in `d` of the arguments that `starting_arguments` estimates."""
    return _family(d).argument_values()


def argument_constraints(d: Distribution) -> dict[str, Constraint]:
    """The constraints of the arguments that `starting_arguments` estimates."""
    return _family(d).argument_constraints()


def draw(d: Distribution, rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Independent draws of shape `shape + d.event_shape`, from a `d` whose concrete arguments broadcast to `shape`."""
    return _family(d).draw(rng, tuple(shape))
