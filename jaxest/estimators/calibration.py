"""Calibrate a likelihood ratio by the parametric bootstrap: how often do data simulated under the null exceed it?"""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxest.engine.maximum import find_maximum
from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum
from jaxest.engine.warning import warn
from jaxest.estimators import refits
from jaxest.inference.null_tests import Null
from jaxest.inference.profile import Profiler
from jaxest.model import reweighting
from jaxest.model.binding import covariate_names
from jaxest.model.censoring import Scheme
from jaxest.model.datasets import Datasets

_TIE = 1e-6  # Statistics this close are equal, as they often are for counts.


@dataclasses.dataclass(frozen=True)
class Calibration:
    """How to simulate: the number of datasets for each null, their censoring, and the seed."""

    resamples: int
    censoring: Scheme | None
    seed: int | None

    def of_values(self, null: Null, theta: np.ndarray, statistic: np.ndarray) -> np.ndarray:
        """Return p-values for a null that holds some coordinates, and whose maximum is at ``theta``."""

        def ratios(datasets: Datasets, index: np.ndarray) -> np.ndarray:
            problem, full = _fit_afresh(null.problem, datasets, index)
            held = Profiler(problem, full).held_maximum(np.arange(len(index)), null.coordinates, null.values[index])
            return 2 * (full.value - held.value)

        return self._p_values(null.problem, dataclasses.replace(null.profiler.maximum, anchor=theta), ratios, statistic)

    def of_fits(self, full: Problem, null: Problem, at: Maximum, statistic: np.ndarray) -> np.ndarray:
        """Return p-values for a smaller model, whose maximum is ``at``."""

        def ratios(datasets: Datasets, index: np.ndarray) -> np.ndarray:
            design = reweighting.one_row_each(full.datasets.take(index))  # The full model has its own covariates.
            recorded = {key: x for key, x in datasets.columns.items() if key not in covariate_names(datasets)}
            covariates = {key: x for key, x in design.columns.items() if key in covariate_names(design)}
            large = _fit_afresh(full, dataclasses.replace(design, columns=recorded | covariates), index)[1]
            small = refits.refit(null, at, datasets, index)[1]
            is_fitted = np.maximum(large.status, small.status) < Status.INVALID_DATA
            return np.where(is_fitted, 2 * (large.value - small.value), np.nan)

        return self._p_values(null, at, ratios, statistic)

    def _p_values(
        self, problem: Problem, at: Maximum, ratios: Callable[[Datasets, np.ndarray], np.ndarray], statistic: np.ndarray
    ) -> np.ndarray:
        if len(statistic) * self.resamples > refits.MOST_REPLICATES:
            raise ValueError(
                f"resamples={self.resamples:,} per dataset pass the limit of {refits.MOST_REPLICATES:,}. Use fewer."
            )
        index = np.flatnonzero(~np.isnan(statistic))
        maker = refits.simulator(problem, at, index, self.censoring)
        analyse = lambda datasets, index: ratios(datasets, index)[:, None]
        simulated = refits.over_resamples(problem, index, self.resamples, maker, analyse, 1, self.seed)[..., 0]
        if failed := np.isnan(simulated[index]).sum():
            warn(
                f"{failed:,} of {index.size * self.resamples:,} simulated datasets could not be fitted. They count "
                "against rejecting the null, so the p-value may be too large."
            )
        as_large = ~(simulated < statistic[:, None] - _TIE)
        return np.where(np.isnan(statistic), np.nan, (1 + as_large.sum(axis=1)) / (1 + self.resamples))


def _fit_afresh(problem: Problem, datasets: Datasets, index: np.ndarray) -> tuple[Problem, Maximum]:
    """The full fit's estimate may be far from data simulated under the null, so it is not the start."""
    problem = problem.on(datasets, {name: value[index] for name, value in problem.given.items()})
    return problem, find_maximum(problem)
