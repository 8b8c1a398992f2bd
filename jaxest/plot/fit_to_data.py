"""A fit against its data: density, distribution function and quantiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from jaxest.estimators.fit_result import Fit
from jaxest.inference.interval import DEFAULT_LEVEL, tail_probabilities
from jaxest.plot import style
from jaxest.plot.bins import edges_for, extent
from jaxest.plot.empirical import Cells
from jaxest.plot.fitted import Fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 500
_MOST_COUNTS = 100  # Beyond this span, counts share bars.
_MOST_DOTS = 1_000


def density(fit: Fit, *, bins: Any = None, seed: int | None = 0, ax: Axes | None = None) -> Axes:
    """Plot the fitted density over a histogram of the data, or the fitted probabilities over bars of counts.

    With censoring, the bars hold the mass of the Kaplan–Meier or Turnbull estimate, and the legend gives the share
    that is off the plot. A fit with covariates shows its quantile residuals against the standard normal.

    Parameters
    ----------
    fit : Fit
        For one dataset of independent scalar observations.
    bins : int or array, optional
        The number of bars, or their edges.
    seed : int, optional
        For the residuals of counts, which are randomised.
    ax : matplotlib.axes.Axes, optional
    """
    fitted = Fitted.of(fit, seed)
    cells, ends = fitted.sample.cells(), fitted.sample.finite_ends
    is_closed = np.isfinite(cells.lower) & np.isfinite(cells.upper)
    cells = Cells(*(part[is_closed] for part in cells))
    low, high = extent(cells.upper, cells.mass) if fitted.sample.is_exact.all() else (ends.min(), ends.max())
    has_bar_each = fitted.is_discrete and bins is None and high - low < _MOST_COUNTS
    if has_bar_each:
        edges = np.arange(low - 0.5, high + 1)
    elif bins is None and not fitted.sample.is_exact.any() and 1 < len(np.unique(ends)) < _MOST_COUNTS:
        edges = np.unique(ends)  # The data come grouped.
    else:
        count = fitted.sample.weights.sum() * cells.mass.sum()
        edges = edges_for(low, high, count, bins, is_whole=fitted.is_discrete)
    shares = _shares(cells, edges - 0.5 * (fitted.is_discrete & (edges % 1 == 0.5)))
    grid = edges[1:] - 0.5 if has_bar_each else _grid(edges[0], edges[-1], fitted.is_discrete)
    curve, bars = fitted.density(grid), shares / np.diff(edges)

    ax = style.axes(ax)
    label = fitted.sample.estimator + (f" ({1 - shares.sum():.1%} off the plot)" if shares.sum() < 0.9995 else "")
    ax.bar(edges[:-1], bars, np.diff(edges), align="edge", color=style.PALE, edgecolor="white", lw=0.5, label=label)
    ax.plot(grid, curve, "o" if has_bar_each else "-", color=style.BLUE, markersize=4, label=fitted.name)
    # A pole, as a gamma density may have at zero, would flatten everything else.
    ax.set_ylim(0, 1.05 * max(bars.max(), np.nanmin([np.nanmax(curve), 2 * bars.max() or np.nanmedian(curve)])))
    if has_bar_each:
        ax.locator_params("x", integer=True)
    return style.finish(ax, fitted.quantity, "probability" if fitted.is_discrete else "density", is_filled=True)


def ecdf(fit: Fit, *, seed: int | None = 0, ax: Axes | None = None) -> Axes:
    """Plot the fitted distribution function over the empirical one: with censoring, Kaplan–Meier's or Turnbull's.

    Ticks mark right-censored values. Where the data say only that mass lies in an interval, the line slopes across it.
    The arguments are those of `density`.
    """
    fitted = Fitted.of(fit, seed)
    sample, cells = fitted.sample, fitted.sample.cells()
    low, high = sample.finite_ends.min(), sample.finite_ends.max()
    after = np.cumsum(cells.mass)
    x, heights = np.column_stack([cells.lower, cells.upper]), np.column_stack([after - cells.mass, after])
    heights = np.where(x == np.inf, heights[:, :1], np.where(x == -np.inf, heights[:, 1:], heights)).ravel()
    x = x.clip(low, high).ravel()
    grid = _grid(low, high, fitted.is_discrete)
    curve = fitted.cdf(grid)

    ax = style.axes(ax)
    ax.plot([low, *x, high], heights[[0, *range(len(x)), -1]], color=style.INK, linewidth=1, label=sample.estimator)
    if (limits := np.unique(sample.lower[sample.upper == np.inf])).size:
        ax.plot(limits, np.interp(limits, x, heights), "|", color=style.INK, label="censored")
    ax.plot(grid, curve, color=style.BLUE, drawstyle="steps-post" if fitted.is_discrete else None, label=fitted.name)
    ax.set_ylim(bottom=0)
    return style.finish(ax, fitted.quantity, "cumulative probability")


def qq(fit: Fit, *, level: float = DEFAULT_LEVEL, seed: int | None = 0, ax: Axes | None = None) -> Axes:
    """Plot the data's quantiles against the fit's. With censoring, those of the Kaplan–Meier or Turnbull estimate.

    A complete continuous sample gets a pointwise band at ``level``. The band takes the fit as known, so it is wider
    than the scatter of a right model. The other arguments are those of `density`.
    """
    below, above = tail_probabilities(level)
    fitted = Fitted.of(fit, seed)
    sample, cells = fitted.sample, fitted.sample.cells()
    after, n = np.cumsum(cells.mass), round(sample.weights.sum())
    is_complete = sample.estimator == "data" and n > 0
    if is_complete:
        ranks = _thinned(n) + 1
        probabilities = (ranks - 0.5) / n
        observed = cells.upper[np.searchsorted(after, probabilities).clip(max=len(after) - 1)]
    else:
        # At a value the estimate jumps, and the middle of the jump stands for it; at an interval's end it is known.
        probabilities = after - cells.mass / 2 * (cells.lower == cells.upper)
        known = np.flatnonzero(np.isfinite(cells.upper) & (probabilities < 1 - 1e-9))
        known = known[_thinned(len(known))]
        probabilities, observed = probabilities[known], cells.upper[known]
    if not observed.size:
        raise ValueError("The data are too heavily censored to fix any quantile. Use jx.plot.ecdf.")
    expected = fitted.quantile(probabilities)

    ax = style.axes(ax)
    if is_complete and not fitted.is_discrete:
        low, high = (fitted.quantile(special.betaincinv(ranks, n + 1 - ranks, p)) for p in (below, 1 - above))
        label = f"{style.percent(level)} pointwise band"
        ax.fill_between(expected, low, high, color=style.BLUE, label=label, **style.SHADE)
    ax.plot(expected[[0, -1]], expected[[0, -1]], color=style.BLUE, linewidth=1)
    ax.plot(expected, observed, "o", color=style.INK, markersize=2.5, label=sample.estimator)
    return style.finish(ax, f"{'fitted' if fitted.name == 'fit' else fitted.name} quantile", fitted.quantity)


def _grid(low: float, high: float, is_discrete: bool) -> np.ndarray:
    grid = np.linspace(low, high, _POINTS)
    return np.unique(np.round(grid).clip(np.ceil(low), np.floor(high))) if is_discrete else grid


def _shares(cells: Cells, edges: np.ndarray) -> np.ndarray:
    """The mass in each bar; an interval's is spread evenly over it."""
    is_point = cells.lower == cells.upper
    lower, upper, mass = (part[~is_point] for part in cells)
    spread = np.clip((edges[:, None] - lower) / (upper - lower), 0, 1) @ mass
    # Bars include their upper edge, as intervals do, hence the mirror.
    return np.histogram(-cells.upper[is_point], -edges[::-1], weights=cells.mass[is_point])[0][::-1] + np.diff(spread)


def _thinned(count: int) -> np.ndarray:
    """Positions among many ordered values: every one in the tails, and fewer towards the middle."""
    if count <= _MOST_DOTS:
        return np.arange(count)
    half = np.round(np.geomspace(1, count / 2, _MOST_DOTS // 2)).astype(int)
    return np.union1d(half - 1, count - half)
