"""Check what a figure was given, and pick the one term, dataset or design point that it shows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.engine.status import Status
from jaxest.estimators.result import Result
from jaxest.estimators.tables import by_term
from jaxest.inference.interval import Interval, choose
from jaxest.studies.grid import grid_columns
from jaxest.studies.result import Series, Study

if TYPE_CHECKING:
    from jaxest.estimators.fit_result import Fit


def the_one(argument: str, value: Any, allowed: Iterable[Any]) -> Any:
    """Return ``value``, which may be None if there is nothing to choose."""
    allowed = list(dict.fromkeys(allowed))
    if value is None and len(allowed) > 1:
        raise ValueError(f"Give {argument}=, one of {', '.join(map(repr, allowed))}.")
    return allowed[0] if value is None else choose(argument, value, allowed)


def require(result: Any, kind: type, maker: str) -> None:
    """Refuse what is not a result of this kind."""
    if not isinstance(result, kind):
        raise TypeError(f"This plot takes the result of {maker}, not a {type(result).__name__}.")


def require_single(result: Any, kind: type, maker: str) -> None:
    """Refuse what is not a result of this kind for one valid dataset."""
    require(result, kind, maker)
    if result.batch_shape:
        raise ValueError(
            f"This plot shows one dataset, but the batch has shape {result.batch_shape}. Select one, as in "
            "result[0] or result.loc[label]; jx.plot.forest shows many."
        )
    if result.status == Status.INVALID_DATA:
        raise ValueError(f"There is nothing to plot. {result.reason()}")


def free_terms(fit: Fit) -> list[str]:
    """Return the terms that were estimated."""
    is_free = {
        name: np.full(np.shape(value), name in fit.problem.space.params or name in fit.problem.integers)
        for name, value in fit.params.items()
    }
    return [term for term, free in zip(fit.terms, by_term(fit, is_free)[0], strict=True) if free]


def locate(result: Result, term: str) -> tuple[str, int]:
    """Return a term's parameter, and its flat position in that parameter."""
    sizes = {name: np.size(value) for name, value in result.params.items()}
    return [(name, entry) for name, size in sizes.items() for entry in range(size)][result.terms.index(term)]


def value_of(result: Result, term: str, values: Mapping[str, Any]) -> float:
    """Return one dataset's entry for a term, from arrays laid out like ``params``."""
    name, entry = locate(result, term)
    return float(np.ravel(values[name])[entry])


def ends_of(result: Result, term: str, intervals: Mapping[str, Interval]) -> tuple[float, float]:
    """Return the ends of one dataset's interval for a term."""
    name, entry = locate(result, term)
    low, high = (float(np.ravel(end)[entry]) for end in intervals[name])
    return low, high


def series_at(study: Study, term: str | None, point: int | None, estimator: str | None = None) -> list[Series]:
    """Return each estimator's answers for one term at one design point."""
    require(study, Study, "jx.study or jx.exact_study")
    if point is None and len(study.points) > 1:
        first = ", ".join(f"{key}={value:g}" for key, value in grid_columns(study.points)[0].items())
        raise ValueError(
            f"The study has {len(study.points)} design points. Give point=, as in the summary's column of that name; "
            f"the first is {first}."
        )
    found = list(study._series(estimator, point))
    term = the_one("term", term, (series.keys["term"] for series in found))
    return [series for series in found if series.keys["term"] == term]
