"""What makes one dataset invalid whatever the model, and the words for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxest.model.arrays import any_in_row, first_true
from jaxest.model.origin import HIGH, INTERVAL, LEFT, LOW, MASKS, RIGHT, UPPER, WEIGHTS, Y, show

_FILL_OR_DROP = "Fill it in, or pass missing='drop' to jx.Data to leave such rows out."
_OPEN_END = " An open end is written as -inf or inf."
_TRUNCATED = "so it could not have been observed. Correct the value or the truncation."


class Rule(NamedTuple):
    """Entries of column `key` that are wrong, by themselves or beside column `other`, whose cell fills `complaint`."""

    key: str
    is_broken: np.ndarray
    complaint: str
    other: str | None = None


def _rules(columns: Mapping[str, np.ndarray]) -> Iterator[Rule]:
    y = columns[Y]
    for key, values in columns.items():
        if key in MASKS or values.dtype.kind != "f":
            continue
        yield Rule(key, np.isnan(values), "is missing. " + _FILL_OR_DROP)
        if key not in (LOW, HIGH):
            yield Rule(key, np.isinf(values), "is not finite. Correct it, or leave the row out.")
    if WEIGHTS in columns:
        yield Rule(WEIGHTS, columns[WEIGHTS] < 0, "is negative. Weights are frequencies: pass 0 or more.")
    if UPPER in columns:
        yield Rule(Y, columns[INTERVAL] & (columns[UPPER] < y), "is above {}. Put the lower end first.", UPPER)
    if LOW in columns and HIGH in columns:
        yield Rule(LOW, columns[LOW] >= columns[HIGH], "is not below {}. Pass truncation=(low, high).", HIGH)
    if LOW in columns:
        yield Rule(Y, y < columns[LOW], "is below the truncation point ({}), " + _TRUNCATED, LOW)
    if HIGH in columns:
        yield Rule(Y, y > columns[HIGH], "is above the truncation point ({}), " + _TRUNCATED, HIGH)


def counted_rows(columns: Mapping[str, np.ndarray], rows_shape: tuple[int, ...]) -> np.ndarray:
    """Return which rows count: those of weight 0 may hold anything."""
    return columns[WEIGHTS] != 0 if WEIGHTS in columns else np.ones(rows_shape, bool)


def broken_rows(columns: Mapping[str, np.ndarray], rows_shape: tuple[int, ...]) -> np.ndarray:
    """Return which rows break a rule. Columns must broadcast to `rows_shape`, followed by their own axes."""
    is_broken = np.zeros(rows_shape, bool)
    for rule in _rules(columns):
        is_broken |= any_in_row(rule.is_broken, len(rows_shape))
    return is_broken & counted_rows(columns, rows_shape)


def explain(rows: Mapping[str, np.ndarray], cell: Callable[..., str], has_intervals: bool) -> str | None:
    """Return a sentence on the first broken row of one dataset; ``cell(key, row, entry)`` names a cell."""
    is_broken = broken_rows(rows, rows[Y].shape[:1])
    if not is_broken.any():
        return None
    (row,) = first_true(is_broken)
    rule = next(rule for rule in _rules(rows) if rule.is_broken[row].any())
    entry = first_true(rule.is_broken[row])
    value = rows[rule.key][row][entry]
    other = f"{cell(rule.other, row, ())} = {show(rows[rule.other][row])}" if rule.other else ""
    sentence = f"{cell(rule.key, row, entry)} = {show(value)} {rule.complaint.format(other)}"
    is_end = rule.key in (LOW, HIGH) or (has_intervals and rule.key in (Y, UPPER))
    if is_end and np.isnan(value):
        return sentence + _OPEN_END
    if rule.key == Y and np.isinf(value) and not has_intervals and RIGHT not in rows and LEFT not in rows:
        return sentence + " For a value beyond a known limit, pass that limit and mark it as censored."
    return sentence
