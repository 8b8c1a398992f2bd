"""Summaries of results for the terminal and for notebooks."""

from __future__ import annotations

import html
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxest.engine.status import Status
from jaxest.estimators.selection import describe
from jaxest.estimators.tables import by_term

if TYPE_CHECKING:
    from jaxest.estimators.result import Result

_MOST_TERMS = 40
_QUANTILES = {"min": 0.0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1.0}
_TEXT_WIDTH = 100


class Summary(NamedTuple):
    """A heading, a table whose first row is its header and first column its labels, and lines below it."""

    title: str
    rows: list[list[str]]
    notes: list[str]


def summarise(result: Result) -> Summary:
    """Return the estimates of one dataset, or their spread over a batch."""
    terms = result.terms
    title, rows, notes = _summarise_batch(result) if result.batch_shape else _summarise_dataset(result)
    facts = [f"{name} {_format_fact(value)}" for name, value in result._facts().items()]
    hidden = [f"and {len(terms) - _MOST_TERMS:,} more terms; see .to_frame()"] if len(terms) > _MOST_TERMS else []
    labelled = [[label, *row] for label, row in zip(["", *terms], rows, strict=False)]
    return Summary(title, labelled, hidden + ([", ".join(facts)] if facts else []) + notes)


def count_by_status(status: np.ndarray) -> str:
    """Return a phrase such as ``"98 CONVERGED, 2 BOUNDARY"``."""
    counts = np.bincount(np.ravel(status))
    return ", ".join(f"{count:,} {Status(code).name}" for code, count in enumerate(counts) if count)


def as_text(summary: Summary) -> str:
    """Lay out a summary in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*summary.rows, strict=True)]
    table = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in summary.rows]
    return "\n".join([summary.title, *table, *(textwrap.fill(note, _TEXT_WIDTH) for note in summary.notes)])


def as_html(summary: Summary) -> str:
    """Lay out a summary as an HTML table, with all text escaped."""

    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    header, *rows = summary.rows
    body = "".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows)
    table = f"<table><thead><tr>{cells('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    return f"<div>{cells('strong', [summary.title])}{table}{cells('p', summary.notes)}</div>"


def _summarise_dataset(result: Result) -> Summary:
    status = Status(int(result.status))
    columns = {name: by_term(result, values)[0, :_MOST_TERMS] for name, values in result._columns().items()}
    formatted = [
        list(map(_format_estimate, values, columns["se"]) if name == "estimate" else map(_format_number, values))
        for name, values in columns.items()
    ]
    group = "" if result.labels is None else f", {describe(result, 0)}"
    rows = [list(columns), *map(list, zip(*formatted, strict=True))]
    return Summary(f"{result._title()}{group}: {status.name}", rows, [result.reason()] if status else [])


def _summarise_batch(result: Result) -> Summary:
    status = np.ravel(result.status)
    # Estimates at an edge are answers; the others without a maximum are not.
    answered = (status == Status.CONVERGED) | (status == Status.BOUNDARY)
    estimates, errors = (by_term(result, values).T[:_MOST_TERMS] for values in (result.params, result.se))
    rows = [[*_QUANTILES, "median se"]]
    for estimate, se in zip(estimates, errors, strict=True):
        typical_se = _quantiles(se[answered], [0.5])[0]
        spread = _quantiles(estimate[answered], list(_QUANTILES.values()))
        rows.append([*(_format_estimate(value, typical_se) for value in spread), _format_number(typical_se)])
    grid = f" ({' × '.join(map(str, result.batch_shape))})" if len(result.batch_shape) > 1 else ""
    title = f"{result._title()}, {status.size:,} datasets{grid}: {count_by_status(status)}"
    left_out = f"The table leaves out the {np.count_nonzero(~answered):,} without an answer; see .reason(index)."
    return Summary(title, rows, [] if answered.all() else [left_out])


def _quantiles(values: np.ndarray, probabilities: list[float]) -> np.ndarray:
    known = values[~np.isnan(values)]
    if not known.size:
        return np.full(len(probabilities), np.nan)
    return np.quantile(known, probabilities, method="nearest")  # Interpolation would turn inf into NaN.


def _format_number(value: float, digits: int = 4) -> str:
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _format_estimate(value: float, se: float) -> str:
    """Show at least four digits, and enough to reach the second digit of the standard error."""
    if not (0 < se < abs(value) < np.inf):
        return _format_number(value)
    return _format_number(value, int(np.clip(np.floor(np.log10(abs(value))) - np.floor(np.log10(se)) + 2, 4, 16)))


def _format_fact(value: Any) -> str:
    if isinstance(value, str):
        return value
    values = np.ravel(value)
    low, high = (_format_number(end, digits=7) for end in _quantiles(values, [0.0, 1.0]))
    return low if low == high else f"{low} to {high}"
