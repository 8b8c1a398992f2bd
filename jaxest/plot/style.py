"""What all figures share: new axes, colours, and text that is shown as it was written."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes and markers do the same for grey print.
COLOURS = BLUE, RED, *_ = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
INK, GREY, PALE = "#222222", "#777777", "#D4D4D4"
MARKERS = "os^Dv"
_DASHES = ("-", "--", "-.", (0, (4, 1, 1, 1, 1, 1)), (0, (8, 2)))

GUIDE: dict[str, Any] = {"color": INK, "linestyle": ":", "linewidth": 1.1}
SHADE: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
WIDTH, HEIGHT = 5.0, 3.4


def axes(ax: Axes | None, height: float = HEIGHT) -> Axes:
    """Return ``ax``, or the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('Plots need matplotlib. Run: pip install "jaxest[plot]"') from error
    return plt.subplots(figsize=(WIDTH, height), layout="constrained")[1]


def series_style(number: int) -> dict[str, Any]:
    """Return the colour and the dashes of one of several lines."""
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def literal(text: Any) -> str:
    """Keep matplotlib from reading ``$…$`` as mathematics, or a leading underscore as "not in the legend"."""
    text = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def percent(level: float) -> str:
    """Return 0.95 as "95%"."""
    return f"{100 * level:g}%"


def finish(ax: Axes, xlabel: str, ylabel: str, is_filled: bool = False) -> Axes:
    """Name the axes and add the legend: in a free corner or, if the drawing leaves none, in room made above it."""
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_xscale() == "linear":
        ax.locator_params("x", nbins=6)
    if entries := len(ax.get_legend_handles_labels()[1]):
        place: dict[str, Any] = {}
        if is_filled:
            bottom, top = ax.get_ylim()
            ax.set_ylim(bottom, top + (top - bottom) * 0.1 * math.ceil(entries / 2))
            place = {"loc": "upper center", "ncols": 2, "borderaxespad": 0, "columnspacing": 1}
        ax.legend(frameon=False, fontsize="small", **place)
    return ax
