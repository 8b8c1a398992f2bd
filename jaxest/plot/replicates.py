"""The distribution of an estimate over simulated or resampled datasets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.engine.statistic import UNNAMED
from jaxest.estimators.bootstrap_result import Bootstrap
from jaxest.inference.interval import DEFAULT_LEVEL
from jaxest.plot import style
from jaxest.plot.bins import edges_for, extent
from jaxest.plot.choices import ends_of, locate, require_single, series_at, the_one, value_of
from jaxest.studies.result import ANSWERS, Series, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ATOMS = 40  # With no more distinct values than this, each gets a stem.
_METHOD_NAMES = {"bca": "BCa"}


def sampling(
    study: Study,
    term: str | None = None,
    *,
    point: int | None = None,
    studentized: bool = False,
    bins: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each estimator's sampling distribution. The legend gives the share that failed or is off the plot.

    Parameters
    ----------
    study : Study
        Simulated or exact. If its truths come from a prior, the errors are shown.
    term : str, optional
    point : int, optional
        The design point, as in the summary; needed if there are several.
    studentized : bool
        Show (estimate − truth) / se against the standard normal, for the estimators that report an se.
    bins : int or array, optional
        The number of bars, or their edges.
    ax : matplotlib.axes.Axes, optional
    """
    found = series_at(study, term, point)
    term, truth = found[0].keys["term"], found[0].truth
    if studentized:
        found = [series for series in found if np.isfinite(series.se).any()] or found
    is_error = studentized or np.ptp(truth) > 0
    samples = {series.keys["estimator"]: _usable(series, is_error, studentized) for series in found}
    values, weights = map(np.concatenate, zip(*samples.values(), strict=True))
    if not values.size:
        raise ValueError(f"No replication has a usable {'standard error' if studentized else 'estimate'} of {term}.")
    edges = _edges(values, weights, len(values), bins)
    has_atoms = bins is None and not studentized and all(_is_lumpy(*sample) for sample in samples.values())

    ax = style.axes(ax)
    for number, (name, (values, weights)) in enumerate(samples.items()):
        look = style.series_style(number)
        shares = np.histogram(values, edges, weights=weights)[0]
        label = style.literal(name) + _left_out(weights.sum(), weights.sum() if has_atoms else shares.sum())
        if has_atoms:
            atoms, mass = _atoms(values, weights)
            ax.vlines(atoms, 0, mass, linewidth=1, **look)
            ax.plot(atoms, mass, style.MARKERS[number % len(style.MARKERS)], color=look["color"], ms=4, label=label)
        else:
            _draw_histogram(ax, shares / np.diff(edges), edges, len(samples) > 2, label=label, **look)
    if studentized:
        z = np.linspace(min(edges[0], -3), max(edges[-1], 3), 200)
        ax.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), label="standard normal", **style.GUIDE)
    else:
        ax.axvline(0 if is_error else truth[0], label="truth", **style.GUIDE)
    ax.set_ylim(bottom=0)
    quantity = "studentized estimate of" if studentized else "error in" if is_error else "estimate of"
    return style.finish(ax, f"{quantity} {term}, n = {found[0].keys['n']}", "probability" if has_atoms else "density")


def bootstrap(
    result: Bootstrap,
    term: str | None = None,
    *,
    level: float = DEFAULT_LEVEL,
    method: str | None = None,
    bins: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the bootstrap distribution of a term, with the estimate and its interval.

    Parameters
    ----------
    result : Bootstrap
        For one dataset.
    term : str, optional
    level, method
        As for ``result.interval``.
    bins : int or array, optional
        The number of bars, or their edges.
    ax : matplotlib.axes.Axes, optional
    """
    require_single(result, Bootstrap, "jx.bootstrap or fit.bootstrap")
    term = the_one("term", term, result.terms)
    name, entry = locate(result, term)
    values = result.replicates[name].reshape(result.resamples, -1)[:, entry]
    values = values[np.isfinite(values)]
    if not values.size:
        raise ValueError(f"No resample has a finite {term}. {result.reason()}")
    ends = ends_of(result, term, result._intervals_by_name(level, method=method))
    edges = _edges(values, None, len(values), bins)
    shares = np.histogram(values, edges)[0] / result.resamples

    ax = style.axes(ax)
    label = f"{result.resamples:,} resamples" + _left_out(len(values) / result.resamples, shares.sum())
    ax.stairs(shares / np.diff(edges), edges, fill=True, color=style.PALE, label=label)
    ax.vlines(
        value_of(result, term, result.params), 0, np.max(shares / np.diff(edges)), label="estimate", **style.GUIDE
    )
    kind = f" {_METHOD_NAMES.get(method, method)}" if method else ""
    ax.plot(ends, [0, 0], "|-", color=style.BLUE, lw=2.5, ms=12, mew=2, label=f"{style.percent(level)}{kind} interval")
    ax.set_ylim(bottom=-0.05 * ax.get_ylim()[1])
    return style.finish(ax, "statistic" if term == UNNAMED else term, "density", is_filled=True)


def _draw_histogram(ax: Axes, heights: np.ndarray, edges: np.ndarray, is_crowded: bool, **look: Any) -> None:
    """The sides of many estimators' bars would hide each other, so their tops are joined instead."""
    if is_crowded:
        ax.plot((edges[:-1] + edges[1:]) / 2, heights, linewidth=1.3, **look)
    else:
        ax.stairs(heights, edges, fill=True, color=look["color"], alpha=0.1)
        ax.stairs(heights, edges, linewidth=1.3, **look)


def _usable(series: Series, is_error: bool, is_studentized: bool) -> tuple[np.ndarray, np.ndarray]:
    """The values to show, and the probability of each."""
    with np.errstate(all="ignore"):
        values = (series.estimate - is_error * series.truth) / (series.se if is_studentized else 1)
    weights = np.full(len(values), 1 / len(values)) if series.probabilities is None else series.probabilities
    is_used = series.is_used(ANSWERS) & np.isfinite(values) & (weights > 0)
    return values[is_used], weights[is_used]


def _atoms(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that differ by more than rounding, and their weights."""
    if not values.size:
        return values, weights
    _, first, places = np.unique(np.round(values / (np.ptp(values) or 1), 7), return_index=True, return_inverse=True)
    return values[first], np.bincount(places, weights)


def _is_lumpy(values: np.ndarray, weights: np.ndarray) -> bool:
    mass = _atoms(values, weights)[1]
    return np.sort(mass)[-_MOST_ATOMS:].sum() >= 0.999 * mass.sum()


def _edges(values: np.ndarray, weights: np.ndarray | None, count: int, bins: Any) -> np.ndarray:
    """Where values are evenly spaced, as means of counts are, each bar gets equally many of them."""
    (low, high), atoms = extent(values, weights), _atoms(values, np.ones(len(values)))[0]
    if np.ndim(bins) or not 1 < len(atoms) < len(values) / 2:
        return edges_for(low, high, count, bins)
    step = np.diff(atoms).min()
    return low + step * edges_for(0, round((high - low) / step), count, bins, is_whole=True)


def _left_out(usable: float, shown: float) -> str:
    shares = {"failed": 1 - usable, "off the plot": usable - shown}
    notes = [f"{share:.1%} {what}" for what, share in shares.items() if share >= 0.0005]
    return f" ({', '.join(notes)})" if notes else ""
