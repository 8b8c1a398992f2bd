"""An estimator's performance along a study's grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from jaxest.inference.interval import DEFAULT_LEVEL, choose, tail_probabilities
from jaxest.plot import style
from jaxest.plot.choices import require, the_one
from jaxest.studies.result import Study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_NAMES = {
    "bias": "bias",
    "variance": "variance",
    "mse": "mean squared error",
    "efficiency": "efficiency",
    "mean_se": "mean standard error",
    "coverage": "coverage",
    "width": "mean interval width",
}
_OF_INTERVALS = ("coverage", "width")
_BOUNDED = ("variance", "mse")
_MOST_MARKED = 12


def performance(
    study: Study,
    term: str | None = None,
    *,
    measure: str = "mse",
    against: str | None = None,
    level: float = DEFAULT_LEVEL,
    ax: Axes | None = None,
) -> Axes:
    """Plot a measure of each estimator against the sample size or a true value, with Monte Carlo bands.

    Variance and mean squared error come with the Cramér–Rao bound where it applies, and coverage with its nominal
    value. If the grid varies in other ways too, each of those settings gets its own line.

    Parameters
    ----------
    study : Study
    term : str, optional
    measure : {"mse", "bias", "variance", "efficiency", "mean_se", "coverage", "width"}
        A column of ``study.summary()``.
    against : str, optional
        ``"n"``, or a term whose truth varies; needed if several things vary.
    level : float
        The pointwise coverage of the bands.
    ax : matplotlib.axes.Axes, optional
    """
    require(study, Study, "jx.study or jx.exact_study")
    choose("measure", measure, _NAMES)
    z = -special.ndtri(tail_probabilities(level)[0])
    table = study.summary(efficiency=measure in (*_BOUNDED, "efficiency"))
    term = the_one("term", term, table["term"])
    design = [key for key in table if key == "n" or key.startswith("true_")]
    varied = {key.removeprefix("true_"): key for key in design if table[key].nunique() > 1} or {"n": "n"}
    against = the_one("against", against, varied)
    x, others = varied[against], [key for key in varied.values() if key != varied[against]]
    table = table[table["term"] == term].sort_values(x, kind="stable")
    lines = ["estimator", *others]
    if measure not in _OF_INTERVALS:
        table = table.drop_duplicates(["estimator", "point"])
    elif table["interval"].nunique() > 1:
        lines.insert(1, "interval")
    if table[measure].isna().all():
        why = " ".join(study.bound_notes) if measure == "efficiency" else "See study.summary()."
        raise ValueError(f"The study has no {measure} for {term}. {why}")

    ax = style.axes(ax)
    for number, (keys, rows) in enumerate(table.dropna(subset=measure).groupby(lines, sort=False)):
        look, value, error = style.series_style(number), rows[measure], z * rows[f"{measure}_mcse"]
        marker = style.MARKERS[number % len(style.MARKERS)] if len(rows) <= _MOST_MARKED else None
        ax.plot(rows[x], value, marker=marker, markersize=4, linewidth=1.3, label=_label(lines, keys), **look)
        ax.fill_between(rows[x], value - error, value + error, color=look["color"], **style.SHADE)
    _draw_reference(ax, study, table, measure, x, others)
    if against == "n" and table[x].max() >= 3 * table[x].min():
        _use_log_scales(ax, np.unique(table[x]), measure in _BOUNDED and (table[measure].dropna() > 0).all())
    return style.finish(ax, "sample size" if against == "n" else f"true {against}", f"{_NAMES[measure]}: {term}")


def _label(columns: list[str], keys: Any) -> str:
    words = (
        key if column in ("estimator", "interval") else f"{column.removeprefix('true_')} = {key:g}"
        for column, key in zip(columns, keys, strict=True)
    )
    return style.literal(", ".join(map(str, words)))


def _draw_reference(ax: Axes, study: Study, table: pd.DataFrame, measure: str, x: str, others: list[str]) -> None:
    """What a perfect estimator would achieve."""
    if measure == "coverage":
        ax.axhline(1 - sum(tail_probabilities(**study.procedures[0].interval_options)), label="nominal", **style.GUIDE)
    elif measure in ("bias", "efficiency"):
        ax.axhline(float(measure == "efficiency"), **style.GUIDE)
    elif measure in _BOUNDED:
        # An estimator that is told some parameters has a lower bound than the others.
        groups = table.dropna(subset="bound").groupby(["estimator", *others])
        curves = dict.fromkeys((tuple(rows[x]), tuple(rows["bound"])) for _, rows in groups)
        for number, curve in enumerate(curves):
            ax.plot(*curve, label=None if number else "Cramér–Rao bound", **style.GUIDE)


def _use_log_scales(ax: Axes, sizes: np.ndarray, is_power_law: bool) -> None:
    ax.set_xscale("log")
    if len(sizes) <= _MOST_MARKED:
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.set_xticks([], minor=True)
    if is_power_law:
        ax.set_yscale("log", nonpositive="mask")
        low, high = ax.get_ylim()
        ax.locator_params("y", subs=(1, 2, 5) if high < 100 * low else (1,))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params("y", which="minor", labelleft=False)
