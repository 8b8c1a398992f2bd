"""Families that NumPyro lacks, as NumPyro distributions."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.util import promote_shapes

from jaxest.distributions import bounded, positive
from jaxest.distributions.composite import log_density_everywhere
from jaxest.distributions.family import Family
from jaxest.distributions.summaries import EULER, logit
from jaxest.numerics.special_logs import expm1_ratio, polynomial

_ZETA = (1.6449340668482264, 1.2020569031595942, 1.0823232337111381, 1.03692775514337, 1.0173430619844492)  # ζ(2), ...


class _Addition(Distribution):
    """A distribution whose density and tails are those of its `family`."""

    family: ClassVar[type[Family]]
    scale: Array
    concentration: Array

    def __init__(self, validate_args: bool | None, **arguments: ArrayLike) -> None:
        for name, value in zip(arguments, promote_shapes(*arguments.values()), strict=True):
            setattr(self, name, value)
        super().__init__(lax.broadcast_shapes(*map(jnp.shape, arguments.values())), validate_args=validate_args)

    def log_prob(self, value: ArrayLike) -> Array:
        return log_density_everywhere(self.family(self), jnp.asarray(value, float))

    def cdf(self, value: ArrayLike) -> Array:
        return jnp.exp(self.family(self).log_tail(jnp.asarray(value, float), upper=False))

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return self.icdf(jax.random.uniform(key, sample_shape + self.batch_shape, minval=jnp.finfo(float).tiny))

    def _bend(self, reduced: Array) -> Array:
        """scale (exp(concentration x) - 1) / concentration, also at the ends of the support, where x is infinite."""
        is_end = jnp.isinf(reduced)
        finite = jnp.where(is_end, 0.0, reduced)
        end = jnp.where(reduced * self.concentration < 0, self._finite_end(), reduced)
        return jnp.where(is_end, end, self.scale * finite * expm1_ratio(self.concentration * finite))

    def _finite_end(self) -> Array:
        return -self.scale / jnp.where(self.concentration == 0, 1.0, self.concentration)


def _log_gamma_slope(x: Array) -> Array:
    """log Γ(1 - x) / x, which is Euler's constant at zero."""
    is_small = jnp.abs(x) < 0.005
    away = jnp.where(is_small, 0.5, x)
    series = polynomial(x, [EULER, *(zeta / k for k, zeta in enumerate(_ZETA, 2))])
    return jnp.where(is_small, series, lax.lgamma(1 - away) / away)


class GeneralizedExtremeValue(_Addition):
    """The limit of maxima, with cdf exp(-(1 + ξ (y - loc) / scale) ** (-1 / ξ)).

    Parameters
    ----------
    loc, scale : array_like
        Location and positive scale.
    concentration : array_like
        The shape ξ: positive for a heavy upper tail, zero for the Gumbel, negative for an upper end.
        SciPy's `genextreme` has c = -ξ.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}  # noqa: RUF012
    reparametrized_params = ["loc", "scale", "concentration"]  # noqa: RUF012
    family = bounded.GeneralizedExtremeValue
    loc: Array

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        concentration: ArrayLike = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Constraint:
        end = self.loc + self._finite_end()
        low, high = jnp.where(self.concentration > 0, end, -jnp.inf), jnp.where(self.concentration < 0, end, jnp.inf)
        return constraints.open_interval(low, high)

    def icdf(self, q: ArrayLike) -> Array:
        return self.loc + self._bend(-jnp.log(-jnp.log(q)))

    @property
    def mean(self) -> Array:
        xi = jnp.asarray(self.concentration, float)
        return jnp.where(xi < 1, self.loc + self._bend(_log_gamma_slope(xi)), jnp.inf)

    @property
    def variance(self) -> Array:
        xi = jnp.asarray(self.concentration, float)
        is_small = jnp.abs(xi) < 0.002
        away = jnp.where(is_small, 0.25, xi)
        # (log Γ(1 - 2ξ) - 2 log Γ(1 - ξ)) / ξ²
        series = polynomial(xi, [zeta * (2**k - 2) / k for k, zeta in enumerate(_ZETA, 2)])
        gap = jnp.where(is_small, series, (lax.lgamma(1 - 2 * away) - 2 * lax.lgamma(1 - away)) / away**2)
        variance = self.scale**2 * jnp.exp(2 * lax.lgamma(1 - xi)) * gap * expm1_ratio(gap * xi**2)
        return jnp.broadcast_to(jnp.where(xi < 0.5, variance, jnp.inf), self.batch_shape)


class GeneralizedPareto(_Addition):
    """The limit of excesses over a high threshold, with survival function (1 + ξ y / scale) ** (-1 / ξ) for y >= 0.

    Parameters
    ----------
    scale : array_like
        Positive scale.
    concentration : array_like
        The shape ξ: positive for a heavy tail, zero for the exponential, negative for an upper end.
    """

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.real}  # noqa: RUF012
    reparametrized_params = ["scale", "concentration"]  # noqa: RUF012
    family = bounded.GeneralizedPareto

    def __init__(
        self, scale: ArrayLike = 1.0, concentration: ArrayLike = 0.0, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Constraint:
        return constraints.interval(0.0, jnp.where(self.concentration < 0, self._finite_end(), jnp.inf))

    def icdf(self, q: ArrayLike) -> Array:
        return self._bend(-jnp.log1p(-jnp.asarray(q)))

    @property
    def mean(self) -> Array:
        xi = jnp.asarray(self.concentration, float)
        return jnp.where(xi < 1, self.scale / (1 - xi), jnp.inf)

    @property
    def variance(self) -> Array:
        xi = jnp.asarray(self.concentration, float)
        return jnp.where(xi < 0.5, self.mean**2 / (1 - 2 * xi), jnp.inf)


class LogLogistic(_Addition):
    """A lifetime whose log is logistic, with cdf 1 / (1 + (y / scale) ** -concentration).

    Parameters
    ----------
    scale : array_like
        The median.
    concentration : array_like
        Positive shape; moments exist below this order.
    """

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}  # noqa: RUF012
    reparametrized_params = ["scale", "concentration"]  # noqa: RUF012
    family = positive.LogLogistic
    support = constraints.positive

    def __init__(self, scale: ArrayLike, concentration: ArrayLike, *, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale=scale, concentration=concentration)

    def icdf(self, q: ArrayLike) -> Array:
        return self.scale * jnp.exp(logit(jnp.asarray(q)) / self.concentration)

    def _moment(self, order: int) -> Array:
        return jnp.where(self.concentration > order, self.scale**order / jnp.sinc(order / self.concentration), jnp.inf)

    @property
    def mean(self) -> Array:
        return self._moment(1)

    @property
    def variance(self) -> Array:
        return jnp.where(self.concentration > 2, self._moment(2) - self._moment(1) ** 2, jnp.inf)
