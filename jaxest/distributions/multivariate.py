"""Families with vector arguments: categories, compositions and the multivariate normal."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import xlogy
from numpy.random import Generator

from jaxest.distributions.conditions import all_over
from jaxest.distributions.family import Chances, Family, Mean, Shape, Univariate
from jaxest.distributions.summaries import positive_or
from jaxest.numerics.special_logs import LOG_SQRT_2PI, log_weighted_sum_exp


class Categories(Chances):
    """Families made of independent trials that each fall in one of several categories."""

    def _log_probs(self) -> Array:
        (logits,) = self.floats("logits")
        return logits - log_weighted_sum_exp(jnp.ones_like(logits), logits)[..., None]

    def probs(self) -> Array:
        return jnp.exp(self._log_probs()) if self.has_logits else self.floats()[0]

    def log_chance(self, counts: Array) -> Array:
        if self.has_logits:
            return jnp.sum(jnp.where(counts == 0, 0.0, counts * self._log_probs()), axis=-1)
        return jnp.sum(xlogy(counts, self.probs()), axis=-1)

    def from_counts(self, mean_counts: Array) -> tuple[Array, ...]:
        shares = positive_or(mean_counts / positive_or(jnp.sum(mean_counts, axis=-1, keepdims=True), 1.0), 1e-3)
        probs = shares / jnp.sum(shares, axis=-1, keepdims=True)
        return (jnp.log(probs) if self.has_logits else probs,)


class Categorical(Categories, Univariate):
    def _labels(self) -> np.ndarray:
        return np.arange(jnp.shape(getattr(self.d, self.arguments[0]))[-1], dtype=float)

    def _indicators(self, y: Array) -> Array:
        return (y[..., None] == self._labels()).astype(float)

    def log_density(self, y: Array) -> Array:
        return self.log_chance(self._indicators(y))

    def tail_inside(self, y: Array, upper: bool) -> Array:
        return jnp.log(jnp.sum(jnp.where((self._labels() > y[..., None]) == upper, self.probs(), 0.0), axis=-1))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return self.from_counts(mean(self._indicators(y)))

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        cumulative = np.cumsum(np.asarray(self.probs()), axis=-1)
        return np.sum(rng.random((*shape, 1)) * cumulative[..., -1:] >= cumulative[..., :-1], axis=-1)


class Multinomial(Categories):
    def log_density(self, y: Array) -> Array:
        (n,) = self.floats("total_count")
        return self.log_chance(y) + (lax.lgamma(n + 1) - jnp.sum(lax.lgamma(y + 1), axis=-1))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return self.from_counts(mean(y))

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.multinomial(np.asarray(self.d.total_count, np.int64), np.asarray(self.probs()), shape)


class Dirichlet(Family):
    arguments = ("concentration",)
    is_log_concave = True

    def support_conditions(self, y: Array) -> list[Array]:
        return [*all_over([y > 0], 1), *super().support_conditions(y)]

    def log_density(self, y: Array) -> Array:
        (a,) = self.floats()
        return jnp.sum((a - 1) * jnp.log(y), axis=-1) + (lax.lgamma(jnp.sum(a, axis=-1)) - jnp.sum(lax.lgamma(a), -1))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        # The covariances of each share with its log sum to (categories - 1) / total concentration.
        centre = mean(y)
        covariance = jnp.sum(mean((y - centre) * jnp.log(y)), axis=-1, keepdims=True)
        return (centre * (y.shape[-1] - 1) / jnp.maximum(covariance, 1e-14),)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        # Gamma(a) is Gamma(a + 1) U^(1/a); in logs, so that small concentrations do not give 0 / 0.
        (a,), size = self.concrete(), shape + self.d.event_shape
        logs = np.log(rng.standard_gamma(a + 1, size)) - rng.standard_exponential(size) / a
        shares = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return shares / shares.sum(axis=-1, keepdims=True)


class MultivariateNormal(Family):
    is_log_concave = True

    def __init__(self, d: object) -> None:
        super().__init__(d)
        given = [name for name in ("covariance_matrix", "precision_matrix") if vars(d).get(name) is not None]
        self.arguments = ("loc", given[0] if given else "scale_tril")

    def _diagonal(self) -> Array:
        return jnp.diagonal(self.floats("scale_tril")[0], axis1=-2, axis2=-1)

    def argument_conditions(self) -> list[Array]:
        return [self._diagonal() > 0]  # The factor of a matrix that is not positive definite is NaN.

    def log_density(self, y: Array) -> Array:
        loc, factor = self.floats("loc", "scale_tril")
        # The inverse factor involves no data, so it is computed once and not solved for at each observation.
        whitening = solve_triangular(factor, jnp.broadcast_to(jnp.eye(factor.shape[-1]), factor.shape), lower=True)
        z = jnp.sum(whitening * (y - loc)[..., None, :], axis=-1)
        return -0.5 * jnp.sum(z**2, axis=-1) - jnp.sum(jnp.log(self._diagonal()) + LOG_SQRT_2PI, axis=-1)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        loc = mean(y)
        covariance = mean((y - loc)[..., :, None] * (y - loc)[..., None, :])
        ridge = positive_or(1e-10 * mean((y - loc) ** 2), 1.0)  # Collinear data still start inside the constraint.
        covariance = covariance + ridge[..., None] * jnp.eye(y.shape[-1])
        spellings = {"precision_matrix": jnp.linalg.inv, "scale_tril": jnp.linalg.cholesky}
        return loc, spellings[self.arguments[1]](covariance) if self.arguments[1] in spellings else covariance

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        loc, factor = self.concrete("loc", "scale_tril")
        return loc + np.einsum("...ij,...j->...i", factor, rng.standard_normal(shape + self.d.event_shape))
