"""Design matrices from formulas, through formulaic."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from jaxest.model.arrays import looks_like_number, table_numbers
from jaxest.model.cleaning import stripped
from jaxest.model.origin import show


def design_matrix(table: pd.DataFrame, formula: str, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the matrix of a one-sided formula, and its columns' names.

    It is built once for the whole table, so that every group has the same columns. A term is NaN in the rows where
    one of its variables is missing.
    """
    try:
        import formulaic
    except ImportError as error:
        raise ImportError(f"The formula {formula!r} needs formulaic: pip install 'jaxest[formula]'.") from error

    where = f"covariates[{name!r}] = {formula!r}"
    rows = table.reset_index(drop=True)
    try:
        parsed = formulaic.Formula(formula)
        if not isinstance(parsed, formulaic.SimpleFormula) or len(parsed) == 0:
            raise ValueError(f"{where} must have terms on the right only, as in '~ a + b'. Name the response with y=.")
        _refuse_numbers_as_text(table, parsed, name)
        matrix = _evaluate(parsed, rows)
        # Only now are the variables known; a transform such as center(x) must not see their missing values.
        is_missing = rows[[column for column in rows.columns if column in matrix.model_spec.variables]].isna()
        is_complete = ~is_missing.any(axis=1).to_numpy()
        if not is_complete.any():
            raise ValueError(f"{where} has no row in which all of {list(is_missing.columns)} are given. Fill them in.")
        if not is_complete.all():
            matrix = _evaluate(parsed, rows[is_complete])
    except formulaic.errors.FormulaicError as error:
        raise ValueError(f"{where} cannot be built from the columns {list(table.columns)}: {error}") from error
    if len(undefined := rows.index[is_complete].difference(matrix.index)):
        cells = {column: rows[column].iloc[undefined[:1]].tolist()[0] for column in is_missing.columns}
        raise ValueError(
            f"{where} is undefined in row {show(table.index[undefined[0]])}, which has {cells}. "
            "Change the formula, or remove the row."
        )

    values = np.zeros((len(table), matrix.shape[1]))
    values[is_complete] = matrix.to_numpy(float)
    for term, columns in matrix.model_spec.term_slices.items():
        variables = [column for column in is_missing.columns if column in matrix.model_spec.term_variables[term]]
        # A category with one level has no column of its own to mark.
        values[is_missing[variables].any(axis=1).to_numpy(), columns if columns.stop > columns.start else ...] = np.nan
    return values, tuple(map(str, matrix.columns))


def _evaluate(formula: Any, rows: pd.DataFrame) -> Any:
    rows = rows.copy(deep=False)
    for name, column in rows.select_dtypes(exclude="number").items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            # A level that never occurs would be a column of zeros, whose coefficient cannot be estimated.
            rows[name] = column.cat.remove_unused_categories()
        else:
            rows[name] = stripped(column).infer_objects()
    with np.errstate(all="ignore"):  # Values that are not finite are reported with their rows.
        return formula.get_model_matrix(rows, output="pandas", na_action="drop")


def _refuse_numbers_as_text(table: pd.DataFrame, formula: Any, name: str) -> None:
    """Refuse a number column that formulaic would take for a category, unless C(column) asks for that."""
    factors = [factor for term in formula for factor in term.factors if not factor.expr.startswith("C(")]
    for variable in {str(variable) for factor in factors for variable in factor.required_variables}:
        if variable in table.columns and pd.api.types.is_string_dtype(table[variable].dtype):
            values = table[variable].dropna()
            if 2 * sum(looks_like_number(str(value)) for value in values) > len(values):
                table_numbers(table[variable], name)
