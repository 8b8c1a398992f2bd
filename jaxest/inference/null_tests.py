"""Likelihood-ratio, score and Wald tests of fixed values, for a flat batch of fits."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxest.engine.block import Block
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.verdict import Role
from jaxest.inference import wald, walls
from jaxest.inference.hypotheses import Held, quadratic_form
from jaxest.inference.information import Parametrised, row_information, sum_over_rows
from jaxest.inference.profile import Profiler
from jaxest.model.datasets import HIGH, LOW, MASKS
from jaxest.model.likelihood import covariates_of

ON_AN_EDGE = (
    "The null is on an edge of the parameters' range, where chi-square does not apply. Give resamples= to calibrate "
    "the likelihood ratio by the parametric bootstrap."
)
AT_A_WALL = (
    "The null fixes a moving end of the support, where chi-square does not apply. Give resamples= to calibrate the "
    "likelihood ratio by the parametric bootstrap."
)
NO_INFORMATION = "The information matrix is not positive definite at the null. Use the likelihood-ratio test."
NO_ERROR = "A tested parameter has no standard error; see .reason(). Use the likelihood-ratio test."


class Null:
    """The fits under a null hypothesis, and the tests that compare them with the full fits.

    Each test returns its statistics and p-values, and leaves the reasons for NaN in ``profiler.troubles``.
    """

    def __init__(self, profiler: Profiler, held: Held) -> None:
        self.profiler, self.problem, self.held = profiler, profiler.problem, held
        self.coordinates, self.values = held.coordinates(profiler.space)
        self.df = int(self.coordinates.sum())
        self.index = np.arange(len(held.values))
        self.edges = np.isinf(self.values).sum(axis=1)
        self.walls = (profiler.maximum.roles[:, self.coordinates] == Role.WALL).any(axis=1)

    def fit(self) -> tuple[np.ndarray, np.ndarray]:
        """Return θ at each null's maximum, and the likelihood-ratio statistic."""
        point = self.profiler.held_maximum(self.index, self.coordinates, self.values)
        return point.theta, np.maximum(2 * (self.profiler.maximum.value - point.value), 0)

    def likelihood_ratio(self) -> tuple[np.ndarray, np.ndarray]:
        """Compare twice the drop in log-likelihood with chi-square, or with its known replacement at an edge."""
        theta, statistic = self.fit()
        p_value = special.chdtrc(self.df, statistic)
        rows = np.flatnonzero(self.edges)
        if rows.size:
            p_value[rows] = p_value_at_edge(self.df, statistic[rows])
            self._refuse(p_value, rows[(self.edges[rows] > 1) | ~self._is_identified(theta, rows)], ON_AN_EDGE)
        rows = np.flatnonzero(self.walls)
        if rows.size:
            sides = walls.open_sides(self.problem, self.profiler.maximum, rows)
            p_value[rows] = np.exp(-statistic[rows] / 2 * walls.shrinkage(self.problem, rows))
            self._refuse(p_value, rows[np.isnan(sides).any(axis=1) | (self.df > 1)], AT_A_WALL)
        return statistic, p_value

    def score(self) -> tuple[np.ndarray, np.ndarray]:
        """Measure the score at the null by the expected information, or the observed one if that cannot be had."""
        theta, ratio = self.fit()
        local = self.problem.local(theta)
        information = _expected_information(self.problem, theta, local.information)
        # A coordinate that is at an edge or a wall under the null has no usable score, and is as good as known.
        is_used = self.coordinates | (
            (self.profiler.maximum.roles != Role.WALL)
            & (np.abs(np.einsum("mii->mi", information)) > 1e-9 * self.profiler.space.is_curved)
        )
        information = np.where(is_used[:, :, None] & is_used[:, None], information, np.eye(theta.shape[1]))
        statistic = quadratic_form(np.where(self.coordinates, local.score, 0), information, theta.shape[1])
        statistic[np.isnan(ratio)] = np.nan
        return self._by_chi_square(statistic, NO_INFORMATION)

    def wald(self, estimates: Mapping[str, np.ndarray], cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measure the distance from the estimates to the null by their covariance, on the natural scale."""
        mask, names = self.held.mask, tuple(self.profiler.space.params)
        entries = wald.entry_positions(estimates, names)[mask]
        with np.errstate(invalid="ignore"):
            distance = wald.flatten(estimates)[:, entries] - self.held.values[:, mask]
        return self._by_chi_square(quadratic_form(distance, cov[:, entries][:, :, entries], self.df), NO_ERROR)

    def _by_chi_square(self, statistic: np.ndarray, if_missing: str) -> tuple[np.ndarray, np.ndarray]:
        p_value = special.chdtrc(self.df, statistic)
        for is_refused, reason in (
            (self.edges, ON_AN_EDGE),
            (self.walls, AT_A_WALL),
            (np.isnan(statistic), if_missing),
        ):
            self._refuse(p_value, np.flatnonzero(is_refused), reason)
        return statistic, p_value

    def _is_identified(self, theta: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Whether the other parameters still matter under the null; a component of weight 0 leaves its own adrift."""
        curvatures = np.einsum("mii->mi", self.problem.local(theta[rows], rows).information)
        return (np.abs(curvatures[:, ~self.coordinates]) > 1e-25).all(axis=1)

    def _refuse(self, p_value: np.ndarray, rows: np.ndarray, reason: str) -> None:
        p_value[rows] = np.nan
        self.profiler.note(rows, reason)


def p_value_at_edge(df: int, statistic: np.ndarray) -> np.ndarray:
    """Return the p-value for a null at one edge: half of the estimates would pass it, and lose a degree of freedom."""
    fewer = special.chdtrc(df - 1, statistic) if df > 1 else 0.0
    return np.where(statistic < 1e-8, 1.0, (special.chdtrc(df, statistic) + fewer) / 2)


def _expected_information(problem: Problem, theta: np.ndarray, observed: np.ndarray) -> np.ndarray:
    model = problem.model
    is_censored = any(key in problem.datasets.columns for key in MASKS)
    if is_censored or model.is_joint or model.event_shape or (model.is_bare and model.support is None):
        return observed
    expected = problem.run(
        _sum_information, theta, static=(Parametrised(model, problem.space),), lanes=1, fast_sums=False
    )
    return np.where(np.isfinite(expected).all(axis=(1, 2), keepdims=True), expected, observed)


def _sum_information(objective: Objective, block: Block, theta: Array, form: Parametrised) -> Array:
    def of_dataset(theta: Array, given: Any, columns: Any, weights: Array) -> Array:
        rows = {**columns, **block.shared}
        designs = covariates_of(rows) | {key: rows[key] for key in (LOW, HIGH) if key in rows}
        return sum_over_rows(
            lambda row: row_information(form.model, form.params_at(given), theta, row), designs, weights
        )

    return jax.vmap(of_dataset)(theta, block.given, block.columns, block.weights())
