"""ArviZ's convergence diagnostics, guarded against the chains that fool them."""

from typing import NamedTuple

import numpy as np

from jaxest.engine.threads import run_all
from jaxest.estimators.bayes.belief import chunks

MAX_R_HAT = 1.05
MIN_ESS = 100


class Diagnostics(NamedTuple):
    """Rank-normalised split R-hat, and the bulk and tail effective sample sizes; NaN for a chain that never moved."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    """Return the diagnostics of draws ``(dataset, chain, draw, *shape)``, each of shape ``(dataset, *shape)``."""
    series = _series(draws)
    figures = np.full((3, len(series)), np.nan)
    has_moved = np.isfinite(series).all(axis=(1, 2)) & (np.ptp(series, axis=2) > 0).all(axis=1)

    def fill(rows: np.ndarray) -> None:
        figures[:, rows] = _figures(series[rows])

    run_all(fill, chunks(np.flatnonzero(has_moved), series[:1].size), "Diagnosing")
    return Diagnostics(*figures.reshape(3, len(draws), *draws.shape[3:]))


def looks_doubtful(draws: np.ndarray) -> np.ndarray:
    """Return which datasets may fail `diagnose`, from a single pass over draws ``(dataset, chain, draw, term)``."""
    halves = _halves(_series(draws))
    with np.errstate(all="ignore"):
        within, total = halves.var(axis=2).mean(axis=1), halves.var(axis=(1, 2))
        step = np.mean(np.diff(halves, axis=2) ** 2, axis=(1, 2)) / (2 * total)  # One minus the autocorrelation.
        is_fine = (total < MAX_R_HAT * within) & (halves[:1].size * step / 2 > 2 * MIN_ESS)
    return ~is_fine.reshape(len(draws), -1).all(axis=1)


def _series(draws: np.ndarray) -> np.ndarray:
    return np.moveaxis(draws, (1, 2), (-2, -1)).reshape(-1, *draws.shape[1:3])


def _halves(series: np.ndarray) -> np.ndarray:
    count, chains, length = series.shape
    return series[..., length % 2 :].reshape(count, 2 * chains, length // 2)


def _figures(series: np.ndarray) -> list[np.ndarray]:
    from arviz_stats.base import array_stats

    # ArviZ takes tiny numbers for constants, and gives no R-hat for one chain.
    series = (series - series[:, :1, :1]) / np.ptp(series, axis=(1, 2), keepdims=True)
    return [
        array_stats.rhat(_halves(series) if series.shape[1] == 1 else series),
        array_stats.ess(series),
        array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
    ]
