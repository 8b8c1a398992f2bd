"""A fit's data, and the distribution that they should follow if the model is right."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxest.distributions import catalogue
from jaxest.engine.status import Status
from jaxest.estimators.fit_result import Fit
from jaxest.inference.targets import Target
from jaxest.model.arguments import seed_sequence
from jaxest.model.binding import covariate_names
from jaxest.model.datasets import WEIGHTS
from jaxest.model.expectation import declared_ends
from jaxest.model.inversion import invert
from jaxest.model.likelihood import provided
from jaxest.model.model import Model
from jaxest.plot.choices import require_single
from jaxest.plot.empirical import Sample

Curve = Callable[[np.ndarray], np.ndarray]

_TABLE = special.ndtr(np.linspace(-5, 5, 2001))  # Probabilities at which a model without tails is inverted.
_MOST_RANDOMISED = 10_000_000


class Fitted(NamedTuple):
    """A sample with its fitted distribution, which is conditional on the widest of its truncation ranges."""

    sample: Sample
    cdf: Curve
    density: Curve
    is_discrete: bool
    quantity: str
    name: str

    @classmethod
    def of(cls, fit: Fit, seed: int | None) -> Fitted:
        """Return the response or, where each row has a distribution of its own, the normal quantile residuals."""
        require_single(fit, Fit, "jx.fit")
        model, rows = fit.problem.model, fit.problem.datasets.rows(0)
        if model.is_joint or model.event_shape:
            raise ValueError("This plot needs independent scalar observations, and the model has none.")
        if fit.status == Status.NO_MAXIMUM:
            raise ValueError(f"There is no fitted distribution to plot. {fit.reason()}")
        if WEIGHTS in rows:
            rows = {key: column[rows[WEIGHTS] > 0] for key, column in rows.items()}
        covariates = {name: rows[name] for name in covariate_names(fit.problem.datasets)}
        sample, law = Sample.of(rows), _Law(model, fit._anchors() | covariates)
        if not covariates:
            return cls(sample, law.cdf, law.density, law.is_discrete, "y", "fit")._within_truncation()
        normal = lambda z: np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        residuals = _residuals(sample, law, seed)
        return cls(residuals, special.ndtr, normal, False, "quantile residual", "standard normal")._within_truncation()

    def quantile(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the least value at which the distribution function reaches each probability."""
        low, high = self.sample.finite_ends.min(), self.sample.finite_ends.max()
        reach = (high - low or abs(high) or 1.0) * 2.0 ** np.arange(200)
        grid = np.concatenate([low - reach[::-1], high + reach])
        after = np.searchsorted(np.fmax.accumulate(self.cdf(grid)), probabilities).clip(1, len(grid) - 1)
        low, high = grid[after - 1], grid[after]
        for _ in range(50):
            middle = (low + high) / 2
            is_reached = self.cdf(middle) >= probabilities
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        return np.round(high) if self.is_discrete else high

    def _within_truncation(self) -> Fitted:
        low, high = self.sample.low.min(), self.sample.high.max()
        below, top = self.cdf(np.array([low, high]))
        return self._replace(
            cdf=lambda y: np.clip((self.cdf(y) - below) / (top - below), 0, 1),
            density=lambda y: self.density(y) * ((low < y) & (y <= high)) / (top - below),
        )


class _Law:
    """The model at ``values``, each of which has a leading axis of 1 or of the rows at which it is evaluated."""

    def __init__(self, model: Model, values: Mapping[str, np.ndarray]) -> None:
        self.model, self.values = model, values
        first = {name: jnp.asarray(value[0]) for name, value in values.items()}
        self.is_discrete = model.is_discrete(first)
        self.has_tails = bool(model.logcdf or model.logsf) or (
            not model.is_bare and catalogue.has_tails(model.distribution(first))
        )
        self.count = max(map(len, values.values()))

    def density(self, y: np.ndarray) -> np.ndarray:
        return np.exp(self._log_density(y)[:, 0])

    def cdf(self, y: np.ndarray) -> np.ndarray:
        if self.has_tails:
            return np.exp(self._log_tails(y)[:, 0])
        tables = self._tables
        below = lambda y, table: np.interp(y + self.is_discrete / 2, table, _TABLE, left=0, right=1)
        y = np.floor(y) if self.is_discrete else y
        return below(y, tables[0]) if self.count == 1 else np.array(list(map(below, y, tables)))

    def normal_score(self, y: np.ndarray) -> np.ndarray:
        """Return the standard normal quantile of the cdf; an outlier stays finite."""
        if not self.has_tails:
            return np.where(np.isinf(y), y, special.ndtri(self.cdf(y).clip(_TABLE[0], _TABLE[-1])))
        below, above = self._log_tails(y).T
        return np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))

    @functools.cached_property
    def _log_density(self) -> Callable[..., np.ndarray]:
        return self._compiled(lambda y, at: provided(self.model.conditions(y, at), self.model.log_density(y, at)))

    @functools.cached_property
    def _log_tails(self) -> Callable[..., np.ndarray]:
        return self._compiled(lambda y, at: jnp.stack([self.model.log_tail(y, at, upper) for upper in (False, True)]))

    @functools.cached_property
    def _tables(self) -> np.ndarray:
        """Each row's quantiles at `_TABLE`."""
        ends = self._compiled(lambda _, at: jnp.array(declared_ends(self.model, at), float))(np.zeros(self.count))
        log_densities = lambda rows, y: self._log_density(y.ravel(), rows.repeat(y.shape[1])).reshape(y.shape)
        probabilities = np.broadcast_to(_TABLE, (self.count, len(_TABLE)))
        quantiles, log_mass = invert(log_densities, ends, probabilities, self.is_discrete, is_whole=True)
        if not np.all(np.abs(log_mass) < 1e-2):
            raise ValueError(
                "The fitted density does not total 1, so it cannot be laid over the data. Include its constants, "
                "and give jx.Model(..., support=). See jx.check_model."
            )
        return quantiles

    def _compiled(self, function: Callable[[Any, dict[str, Any]], Any]) -> Callable[..., np.ndarray]:
        shapes = {"y": ()} | {name: value.shape[1:] for name, value in self.values.items()}
        target = Target.of("The model", lambda y, **values: function(y, values), shapes)

        def evaluate(y: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
            rows = np.arange(len(y)) if rows is None else rows
            return target.evaluate({"y": y} | {name: value[rows % len(value)] for name, value in self.values.items()})

        return evaluate


def _residuals(sample: Sample, law: _Law, seed: int | None) -> Sample:
    """Dunn and Smyth's: a count takes a random place in its step of the distribution function."""
    residuals = sample.through(law.normal_score)
    if not law.is_discrete:
        return residuals
    # Each of the observations that a weighted row stands for has a place of its own.
    copies = np.where(sample.is_exact, np.ceil(sample.weights), 1).astype(int)
    if copies.sum() > _MOST_RANDOMISED:
        raise ValueError(f"The data have over {_MOST_RANDOMISED:,} observations to randomise. Use fit.frequencies().")
    lower, upper, low, high, weights, floor = (
        np.repeat(column, copies) for column in (*residuals, law.normal_score(sample.upper - 1))
    )
    is_exact, uniform = np.repeat(sample.is_exact, copies), np.random.default_rng(seed_sequence(seed)).random(len(low))
    side = np.where(floor > 0, -1, 1)  # The nearer tail keeps its digits.
    log_tail = np.logaddexp(
        np.log(uniform) + special.log_ndtr(side * floor), np.log1p(-uniform) + special.log_ndtr(side * upper)
    )
    lower, upper = np.where(is_exact, side * special.ndtri_exp(log_tail), [lower, upper])
    return Sample(lower, upper, low, high, weights / np.repeat(copies, copies))
