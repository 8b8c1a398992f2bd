"""What spreadsheets leave in a table, and that means nothing: empty rows, blank cells and stray spaces."""

from __future__ import annotations

import numpy as np
import pandas as pd


def stripped(column: pd.Series) -> pd.Series:
    """Remove spaces around text, which would split a group or a level in two unseen. Blank text becomes missing."""
    if column.dtype.kind != "O" or pd.api.types.infer_dtype(column) not in ("string", "mixed", "categorical"):
        return column
    texts = {value for value in column.to_numpy() if isinstance(value, str)}
    changes = {text: text.strip() or np.nan for text in texts if text != text.strip() or not text}
    return column.astype(object).replace(changes) if changes else column


def without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have a value in any column."""
    empty = np.arange(len(frame))
    # Number columns are the quickest to test, and the first usually rules out every row.
    for position in np.argsort([not pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], kind="stable"):
        empty = empty[stripped(frame.iloc[empty, position]).isna().to_numpy()]
        if len(empty) == 0:
            return frame
    return frame.iloc[np.delete(np.arange(len(frame)), empty)]
