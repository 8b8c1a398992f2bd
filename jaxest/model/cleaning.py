"""What spreadsheets leave in a table, and that means nothing: empty rows, blank cells and stray spaces."""

from __future__ import annotations

import re
import unicodedata

import numpy as np
import pandas as pd

# Spaces, and the invisible characters that exports leave: NUL, the zero-width space and the byte-order mark.
_PADDING = re.compile(r"^[\s\0\u200b\ufeff]+|[\s\0\u200b\ufeff]+$")


def _as_it_looks(text: str) -> str:
    return _PADDING.sub("", unicodedata.normalize("NFC", text))


def stripped(column: pd.Series) -> pd.Series:
    """Make texts that look the same equal, or a group or level would split in two unseen. Blanks become missing."""
    if column.dtype.kind != "O":
        return column
    texts = {value for value in column.to_numpy() if isinstance(value, str)}
    changes = {text: plain or np.nan for text in texts if (plain := _as_it_looks(text)) != text or not plain}
    return column.map(lambda value: changes.get(value, value)) if changes else column


def with_stripped_headings(frame: pd.DataFrame) -> pd.DataFrame:
    """Let a column whose heading has stray spaces go by its plain name as well."""
    headings = {_as_it_looks(name): i for i, name in enumerate(frame.columns) if isinstance(name, str)}
    aliases = {name: frame.iloc[:, i].array for name, i in headings.items() if name not in frame.columns}
    return frame.assign(**aliases) if aliases else frame


def without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have a value in any column."""
    empty = np.arange(len(frame))
    # Number columns are the quickest to test, and the first usually rules out every row.
    for position in np.argsort([not pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], kind="stable"):
        empty = empty[stripped(frame.iloc[empty, position]).isna().to_numpy()]
        if len(empty) == 0:
            return frame
    return frame.iloc[np.delete(np.arange(len(frame)), empty)]
