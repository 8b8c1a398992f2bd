"""The Cramér-Rao bound at each point of a study."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxest.inference.bounds import cramer_rao
from jaxest.studies.grid import Point, terms_of


class Bounds(NamedTuple):
    """The least variance for each term, or why there is none."""

    variances: dict[str, float]
    note: str = ""


def bounds_at(points: Sequence[Point], known: Collection[str]) -> list[Bounds]:
    """Return the bounds at each point, for estimators that know some parameters."""
    found: dict[Point, Bounds] = {}
    groups: dict[object, list[Point]] = {}
    for point in points:
        if point.model is None:
            found[point] = Bounds({}, "The data come from a generator, so the model's bound does not apply.")
        elif point.has_prior:
            found[point] = Bounds({}, "The truth is drawn from a prior, and the bound is for one fixed truth.")
        else:
            groups.setdefault((_unit(point), point.model), []).append(point)
    for group in groups.values():
        found |= dict(zip(group, _together(group, known), strict=True))
    return [found[point] for point in points]


def _unit(point: Point) -> int:
    """The number of observations to find the bound for: one, if all are alike, which then serves every n."""
    return point.n if point.covariates or point.censoring or point.truncation else 1


def _together(points: Sequence[Point], known: Collection[str]) -> list[Bounds]:
    """Points that share a unit are one batch; if it is refused, halve it to find which."""
    first = points[0]
    truth = {name: np.stack([point.truth[name] for point in points]) for name in first.truth}
    try:
        bound = cramer_rao(
            first.model,
            {name: value for name, value in truth.items() if name not in known},
            _unit(first),
            fixed={name: value for name, value in truth.items() if name in known},
            covariates=first.covariates,
            censoring=first.censoring,
            truncation=first.truncation,
        )
    except ValueError as refusal:
        if len(points) == 1:
            return [Bounds({}, str(refusal))]
        half = len(points) // 2
        return _together(points[:half], known) + _together(points[half:], known)
    variances = bound.variance | (bound.derive(**first.derive).variance if first.derive else {})
    columns = {term: variances[name][entry] for term, name, entry in terms_of(variances)}
    return [
        Bounds({term: float(column[row]) * _unit(point) / point.n for term, column in columns.items()})
        for row, point in enumerate(points)
    ]
