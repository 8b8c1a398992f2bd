"""Many intervals, one above another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.engine.status import Status
from jaxest.estimators.result import Result
from jaxest.estimators.selection import dataset_labels
from jaxest.inference.interval import DEFAULT_LEVEL, Interval
from jaxest.model.arguments import check_count
from jaxest.plot import style
from jaxest.plot.choices import require, series_at, the_one
from jaxest.studies.result import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ROWS = 1_000
_MOST_NAMED = 60
_ROW_HEIGHT = 0.19


def forest(
    result: Result,
    term: str | None = None,
    *,
    level: float = DEFAULT_LEVEL,
    method: str | None = None,
    sort: bool = False,
    log: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot a term's estimate and interval in each dataset of a batch, or each term of a single dataset.

    A dataset without an ordinary answer is red, with its status beside its name. An arrow marks an infinite end.

    Parameters
    ----------
    result : Result
        Of any estimator, for up to 1,000 datasets. Up to 60 are named.
    term : str, optional
    level, method
        As for ``result.interval``.
    sort : bool
        Order the rows by their estimates.
    log : bool
        Use a logarithmic axis.
    ax : matplotlib.axes.Axes, optional
    """
    require(result, Result, "an estimator, such as jx.fit")
    if not 0 < (count := np.size(result.status)) <= MOST_ROWS:
        raise ValueError(f"A forest shows 1 to {MOST_ROWS:,} datasets, not {count:,}. Select some, as in result[:50].")
    if result.batch_shape or term is not None:
        term = the_one("term", term, result.terms)
    table = result.to_frame(level, method=method)
    table = table if term is None else table[table["term"] == term]
    table = table.assign(name=_dataset_names(result) if result.batch_shape else table["term"].astype(str))
    table = table.sort_values("estimate", kind="stable") if sort else table
    estimate, low, high = table[["estimate", "low", "high"]].to_numpy(float).T
    if log and np.any(table[["estimate", "low"]] < 0):
        raise ValueError("log=True needs estimates and intervals that are not negative. Leave it out.")
    is_troubled = (table["status"] != Status.CONVERGED.name).to_numpy()

    ax = style.axes(ax, height=0.9 + _ROW_HEIGHT * min(len(table), _MOST_NAMED))
    ax.set_xscale("log" if log else "linear")
    is_named = len(table) <= _MOST_NAMED
    _draw_rows(ax, estimate, Interval(low, high), is_troubled, is_named)
    names = [
        f"{name} ({status})" if troubled else name
        for name, status, troubled in zip(table["name"], table["status"], is_troubled, strict=True)
    ]
    ax.set_yticks(np.arange(len(table) * is_named), list(map(style.literal, names * is_named)), fontsize="small")
    ax.tick_params("y", length=0)
    rows = "" if is_named else f"{len(table):,} rows" + f", {is_troubled.sum():,} troubled" * bool(is_troubled.any())
    return style.finish(ax, f"{term or 'estimate'}, with {style.percent(level)} interval", rows)


def ladder(
    study: Study,
    term: str | None = None,
    *,
    estimator: str | None = None,
    interval: str | None = None,
    point: int | None = None,
    replications: int = 50,
    ax: Axes | None = None,
) -> Axes:
    """Plot the intervals of a study's first replications, with those that miss the truth in red.

    Parameters
    ----------
    study : Study
        A simulated one. If its truths come from a prior, each is subtracted.
    term, estimator, interval, point : optional
        As in the summary's columns; each is needed if the study has several.
    replications : int
        How many to show.
    ax : matplotlib.axes.Axes, optional
    """
    check_count("replications", replications)
    found = {series.keys["estimator"]: series for series in series_at(study, term, point, estimator)}
    series = found[the_one("estimator", estimator, found)]
    if series.probabilities is not None:
        raise ValueError("An exact study has no replications. Use jx.plot.performance(study, measure='coverage').")
    if None in series.intervals:
        raise ValueError(f"{series.keys['estimator']!r} has no intervals. Give jx.study(..., intervals=).")
    ends = series.intervals[the_one("interval", interval, series.intervals)]
    estimate, low, high, truth = (values[:replications] for values in (series.estimate, *ends, series.truth))
    misses, is_missing = (high < truth) | (low > truth), np.isnan(low) | np.isnan(high)
    shift = truth * (is_error := np.ptp(series.truth) > 0)

    ax = style.axes(ax)
    ax.axvline(0 if is_error else truth[0], **style.GUIDE)
    _draw_rows(ax, estimate - shift, Interval(low - shift, high - shift), misses, is_roomy=False)
    ax.set_yticks([])
    count = f"{np.sum(~misses & ~is_missing):,} of {np.sum(~is_missing):,} intervals cover"
    count += f"; {is_missing.sum():,} failed" * bool(is_missing.any())
    return style.finish(ax, "error in " * bool(is_error) + series.keys["term"], count)


def _dataset_names(result: Result) -> list[str]:
    labels = dataset_labels(result)
    keys = np.ndindex(result.batch_shape) if labels is None else labels
    return [", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]


def _draw_rows(ax: Axes, estimate: np.ndarray, ends: Interval, is_flagged: np.ndarray, is_roomy: bool) -> None:
    """Draw from the top down. Ends that the axis cannot reach become arrows at its edge."""
    values, rows = np.stack([estimate, *ends]), np.arange(len(estimate))
    is_shown = np.isfinite(values) & (values > 0 if ax.get_xscale() == "log" else True)
    ax.update_datalim(np.column_stack([values[is_shown], np.zeros(is_shown.sum())]))
    ax.autoscale_view()
    left, right = ax.get_xlim()
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.3, -0.7))
    low, high = np.clip(ends, left, right)
    # Crowded lines merge, and would hide the estimates.
    width, opacity = 1.3 if is_roomy else 0.9, 1.0 if len(rows) <= _MOST_NAMED else 0.3
    for chosen, colour, marker in ((~is_flagged, style.BLUE, "o"), (is_flagged, style.RED, "D")):
        look: dict[str, Any] = {"color": colour, "markersize": 4 if is_roomy else 2, "linestyle": "none"}
        ax.hlines(rows[chosen], low[chosen], high[chosen], colour, linewidth=width, alpha=opacity)
        ax.plot(estimate[chosen & is_shown[0]], rows[chosen & is_shown[0]], marker=marker, **look)
        for is_open, edge, arrow in ((ends.low < left, left, "<"), (ends.high > right, right, ">")):
            if (at := rows[chosen & is_open]).size:
                ax.plot(np.full(len(at), edge), at, marker=arrow, clip_on=False, **look)
