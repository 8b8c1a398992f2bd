"""The likelihood of one term, and of two."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.estimators.fit_result import Fit
from jaxest.inference.interval import DEFAULT_LEVEL, choose, tail_probabilities
from jaxest.plot import style
from jaxest.plot.choices import ends_of, free_terms, locate, require_single, the_one, value_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 201


def likelihood(
    fit: Fit,
    term: str | None = None,
    *,
    level: float = DEFAULT_LEVEL,
    height: float | None = None,
    values: Any = None,
    log: bool = False,
    wald: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot a term's relative likelihood, maximised over any other parameters, with its interval shaded.

    Parameters
    ----------
    fit : Fit
        For one dataset.
    term : str, optional
    level : float
        The coverage of the profile interval.
    height : float, optional
        Mark instead where the relative likelihood is at least this, such as 0.15.
    values : array, optional
        Where to evaluate it; by default, down to about 1% of the maximum. A whole-number parameter needs them, and
        has no interval.
    log : bool
        Show the log of the relative likelihood.
    wald : bool
        Add the normal approximation behind Wald's interval.
    ax : matplotlib.axes.Axes, optional
    """
    require_single(fit, Fit, "jx.fit")
    term = the_one("term", term, free_terms(fit))
    is_profile, estimate = len(free_terms(fit)) > 1, value_of(fit, term, fit.params)
    name = f"relative {'profile ' * is_profile}{'log-' * log}likelihood"
    scale = np.errstate(divide="ignore")(np.log) if log else np.asarray
    if fit.problem.integers:
        if values is None or is_profile:
            raise ValueError(
                f"{fit.problem.integers[0]!r} is a whole number. Give values=, and hold all else with fixed=."
            )
        heights = scale(fit.relative_likelihood(**{term: np.asarray(values)}))
        ax = style.axes(ax)
        ax.plot(values, heights, "o", color=style.BLUE, markersize=3)
        return style.finish(ax, term, name)

    if height is None:
        intervals, label = fit.interval(level, method="profile"), f"{style.percent(level)} interval"
    else:
        intervals, label = fit.likelihood_interval(height), f"{style.percent(height)} likelihood interval"
    low, high = ends_of(fit, term, intervals)
    marks = np.array([low, estimate, high])
    marks = marks[np.isfinite(marks)]
    if values is None:
        values = _reaching(fit.profile(term, points=_POINTS).values, marks)
    values = np.union1d(values, marks[(np.min(values) <= marks) & (marks <= np.max(values))])
    heights = scale(fit.profile(term, values).relative_likelihood)

    ax = style.axes(ax)
    floor = np.min(heights, where=np.isfinite(heights), initial=-1.0) if log else 0.0
    ax.plot(values, heights, color=style.BLUE)
    inside = (low <= values) & (values <= high)
    ax.fill_between(values, floor, heights, inside, color=style.BLUE, label=label, **style.SHADE)
    if np.isfinite(estimate):
        ax.vlines(estimate, floor, scale(1.0), label="estimate", **style.GUIDE)
    if wald and (se := value_of(fit, term, fit.se)) > 0:
        normal = scale(np.exp(-(((values - estimate) / se) ** 2) / 2))
        ax.plot(values, normal, "--", color=style.RED, linewidth=1.1, label="normal approximation")
    ax.set_ylim(floor, scale(1.0) + 0.04 * (scale(1.0) - floor))
    ax.set_yticks([tick for tick in ax.get_yticks() if floor <= tick <= scale(1.0)])
    return style.finish(ax, term, name, is_filled=True)


def contour(
    fit: Fit,
    x: str | None = None,
    y: str | None = None,
    *,
    levels: Sequence[float] = (0.5, 0.8, 0.95, 0.99),
    path: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the joint confidence regions of two terms, and the steps that led to the maximum.

    Parameters
    ----------
    fit : Fit
        For one dataset.
    x, y : str, optional
        The terms, which may be left out if there are only two. Any others are maximised over.
    levels : sequence of float
        The coverage of each region.
    path : bool
        Whether to draw ``fit.history()``.
    ax : matplotlib.axes.Axes, optional
    """
    require_single(fit, Fit, "jx.fit")
    terms = free_terms(fit)
    if len(terms) < 2:
        raise ValueError(f"Contours need two estimated terms, and the fit has {terms}. Use jx.plot.likelihood.")
    if x is None and y is None and len(terms) == 2:
        x, y = terms
    x = the_one("x", x, terms)
    y = choose("y", y, terms) if y else the_one("y", None, (term for term in terms if term != x))
    # The likelihood ratio's root is nearly a cone, so straight lines between the nodes follow it well.
    radii = {math.sqrt(-2 * math.log(sum(tail_probabilities(level)))): level for level in sorted(np.ravel(levels))}
    region = fit.region(x, y, max(radii.values()), points=81)
    radius = np.sqrt(-2 * np.log(np.clip(region.relative_likelihood, 1e-100, 1)))

    ax = style.axes(ax)
    for edge in radii:
        ax.contourf(region.x, region.y, radius, [-1, edge], colors=style.BLUE, alpha=0.1)
    lines = ax.contour(region.x, region.y, radius, list(radii), colors=style.BLUE, linewidths=0.9)
    if path:
        history, method = fit.history(), "scoring" if fit.is_scored else "Newton"
        steps = [history[name].reshape(len(history[name]), -1)[:, at] for name, at in (locate(fit, x), locate(fit, y))]
        ax.plot(*steps, "o-", color=style.RED, markersize=3, linewidth=1, label=f"{method} steps")
        ax.plot(steps[0][0], steps[1][0], "s", color=style.RED, markerfacecolor="white", label="start")
    ax.plot(*(value_of(fit, term, fit.params) for term in (x, y)), "+", color=style.INK, markersize=9, label="estimate")
    ax.use_sticky_edges = False
    ax.autoscale_view()
    ax.clabel(lines, fmt={edge: style.percent(level) for edge, level in radii.items()}, fontsize="x-small")
    return style.finish(ax, x, y)


def _reaching(grid: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Stretch a grid over an interval at a level so high that it ends further out."""
    return np.linspace(np.min(marks, initial=grid[0]), np.max(marks, initial=grid[-1]), len(grid))
