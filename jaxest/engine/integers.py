"""Integer parameters: a search over whole numbers, with the continuous parameters maximised at each."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxest.engine.problem import Problem
from jaxest.engine.search import response_quantiles
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum

_MOST_ENUMERATED = 256
_FARTHEST = 2.0**24  # Beyond this many steps from the data, neighbouring values differ by rounding alone.
_LADDER = np.concatenate([[0.0], 2.0 ** np.arange(25)])
_DATASETS_AT_ONCE = 256

# Maximises a problem that has no integer parameters, given which of the original datasets it holds.
Inner = Callable[[Problem, np.ndarray], Maximum]


def maximise(problem: Problem, inner: Inner) -> Maximum:
    """Return the maximum over integer and continuous parameters. An integer that runs away is infinite in ``given``."""
    count = problem.datasets.count
    held = dataclasses.replace(problem, integers=())
    best = {name: np.empty(count) for name in problem.integers}
    is_edge, runs_away = np.zeros(count, bool), {name: np.zeros(count) for name in problem.integers}
    for index in np.array_split(np.arange(count), -(-count // _DATASETS_AT_ONCE)):
        search = _Search(held, problem.integers, index, inner)
        for _ in range(1 if len(best) == 1 else 4):
            for name in best:
                is_at_edge, runs_away[name][index] = search.along(name)
                search.edges[name] = is_at_edge
        for name in best:
            best[name][index] = search.current[name]
        is_edge[index] = np.any(list(search.edges.values()), axis=0)

    found = inner(dataclasses.replace(held, given={**problem.given, **best}), np.arange(count))
    found.status[is_edge & (found.status == Status.CONVERGED)] = Status.BOUNDARY
    is_lost = np.any(list(runs_away.values()), axis=0) & (found.status != Status.INVALID_DATA)
    found.status[is_lost], found.theta[is_lost], found.covariance[is_lost] = Status.NO_MAXIMUM, np.nan, np.nan
    for name, values in best.items():
        best[name] = np.where(runs_away[name] != 0, np.copysign(np.inf, runs_away[name]), values)
        best[name][np.isnan(found.value)] = np.nan
    return dataclasses.replace(found, given={**problem.given, **best})


def first_guess(problem: Problem, names: tuple[str, ...], index: np.ndarray) -> dict[str, np.ndarray]:
    """Return values that span the data. Of a pair, the first is more likely a lower end and the last an upper one."""
    low, high = _whole_range(problem, index)
    return {name: np.clip(high if name == names[-1] else low, *problem.model.params[name].ends) for name in names}


def _whole_range(problem: Problem, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = response_quantiles(problem, index, np.array([0.0, 1.0])).T
    return np.floor(low), np.ceil(high)


class _Search:
    def __init__(self, problem: Problem, names: tuple[str, ...], index: np.ndarray, inner: Inner) -> None:
        self.problem, self.index, self.inner = problem, index, inner
        self.edges: dict[str, np.ndarray] = {}
        self.low, self.high = _whole_range(problem, index)
        self.current = first_guess(problem, names, index)

    def heights(self, name: str, values: np.ndarray) -> np.ndarray:
        """The profile log-likelihood at ``values``, (m, K); -inf where it is not defined."""
        least, most = self.problem.model.params[name].ends
        rows, columns = np.nonzero((values >= least) & (values <= most))
        taken = self.problem.take(self.index[rows])
        given = {**taken.given, **{other: x[rows] for other, x in self.current.items()}, name: values[rows, columns]}
        heights = np.full(values.shape, -np.inf)
        if rows.size:
            heights[rows, columns] = self.inner(dataclasses.replace(taken, given=given), self.index[rows]).value
        return np.where(np.isnan(heights), -np.inf, heights)

    def along(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Move one parameter to its best value. Return whether that is at an edge, and which way it runs away."""
        (least, most), rows = self.problem.model.params[name].ends, np.arange(len(self.index))
        if most - least < _MOST_ENUMERATED:
            values = np.tile(np.arange(least, most + 1), (len(rows), 1))
        else:
            inside = np.rint(np.linspace(self.low, self.high, 9).T)
            bottom = np.full((len(rows), 1), least if abs(least) < _FARTHEST else 0.0) + _LADDER[:8]
            values = np.concatenate([self.low[:, None] - _LADDER, inside, self.high[:, None] + _LADDER, bottom], axis=1)
            values = np.sort(np.clip(values, least, most), axis=1)
        heights = self.heights(name, values)
        top = heights.max(axis=1)
        is_level = lambda column: (
            (np.abs(values[:, column] - self.high) >= _FARTHEST) & (heights[:, column] >= top - 1e-6)
        )
        runs_away = np.where(np.isfinite(top), np.where(is_level(-1), 1.0, np.where(is_level(0), -1.0, 0.0)), 0.0)
        while True:
            best = values[rows, heights.argmax(axis=1)]
            below = np.where(values < best[:, None], values, -np.inf).max(axis=1)
            above = np.where(values > best[:, None], values, np.inf).min(axis=1)
            below, above = (np.where(np.isfinite(end) & (runs_away == 0), end, best) for end in (below, above))
            if np.all((best - below <= 1) & (above - best <= 1)):
                break
            values = np.rint(
                np.concatenate([np.linspace(below, best, 5).T, np.linspace(best, above, 5).T[:, 1:]], axis=1)
            )
            heights = self.heights(name, values)
        self.current[name] = best
        return np.isneginf(self.heights(name, best[:, None] + np.array([-1.0, 1.0])).min(axis=1)), runs_away
