"""Starting points for models that bring none: values suggested by the data, ranked by the objective."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxest.engine.blocks import buckets
from jaxest.engine.candidates import CHOICES, LEVELS, RATES, SCALES, Candidates
from jaxest.engine.newton import Solution
from jaxest.engine.problem import Problem
from jaxest.engine.threads import run_all
from jaxest.model.datasets import WEIGHTS, Y
from jaxest.model.devices import DeviceColumn, library_of, to_few_sizes

SAME_HEIGHT = 1e-6  # Log-likelihoods closer than this belong to one maximum.
_LONGEST_SWEPT_VECTOR = 12
_VALUES_IN_CACHE, _VALUES_ON_A_DEVICE = 1 << 17, 1 << 20


def climbs(problem: Problem, index: np.ndarray, starts: np.ndarray, **options: Any) -> Solution:
    """Return the solution from each of K starts, (m, K, p), with arrays that lead with (m, K)."""
    count, tries, size = starts.shape
    solution = problem.solve(starts.reshape(count * tries, size), np.repeat(index, tries), **options)
    return Solution(*(x.reshape(count, tries, *x.shape[1:]) for x in solution))


def response_quantiles(problem: Problem, index: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return order statistics of each dataset's response, (m, levels), without regard to the size of weights."""
    found = np.zeros((len(index), len(levels)))

    def read(positions: np.ndarray, y: np.ndarray) -> None:
        xp = library_of(y)
        y = xp.sort(y, axis=1)
        has_gaps = xp.isnan(y[:, -1]).any()  # NaN sorts last.
        counts = np.asarray(xp.count_nonzero(~xp.isnan(y), axis=1)) if has_gaps else np.array([y.shape[1]])
        ranks = np.rint(np.maximum(counts - 1, 0)[:, None] * levels).astype(int)
        found[positions] = xp.take_along_axis(y, ranks, axis=1)

    for_responses(problem, index, read)
    return np.nan_to_num(found, copy=False)


def for_responses(problem: Problem, index: np.ndarray, read: Callable[[np.ndarray, np.ndarray], None]) -> None:
    """Call ``read`` on all cores, with positions in ``index`` and those datasets' responses, flat and NaN for no value.

    Responses on an accelerator stay there, and their positions may repeat.
    """
    datasets, parts = problem.datasets, []
    is_resident = isinstance(datasets.columns[Y], DeviceColumn)
    for length, positions in buckets(datasets, index, is_padded=datasets.offsets is not None):
        positions = np.arange(len(index)) if positions is None else positions
        step = max(1, (_VALUES_ON_A_DEVICE if is_resident else _VALUES_IN_CACHE) // length)
        parts += [(length, positions[first : first + step]) for first in range(0, len(positions), step)]

    def work(task: tuple[int, np.ndarray]) -> None:
        length, part = task[0], to_few_sizes(task[1]) if is_resident else task[1]
        y = datasets.filled(Y, index[part], np.empty((len(part), length, *datasets.event_shape)))
        if WEIGHTS in datasets.columns:
            weights = datasets.filled(WEIGHTS, index[part], np.empty((len(part), length)))
            y = library_of(y).where(weights.reshape(weights.shape + (1,) * (y.ndim - 2)) == 0, np.nan, y)
        if (lengths := datasets.lengths[index[part], None]).min() < length:
            y[np.arange(length) >= lengths] = np.nan
        read(part, y.reshape(len(part), length * math.prod(datasets.event_shape)))

    run_all(work, parts, "reading")


class Search:
    """Candidate values of each coordinate, for some datasets. Every dataset is searched as it would be alone."""

    def __init__(self, problem: Problem, index: np.ndarray) -> None:
        self.problem, self.index, space = problem, index, problem.space
        candidates = Candidates(response_quantiles(problem, index, LEVELS))
        self.choices = np.empty((len(index), CHOICES, space.size))
        self.is_swept, self.is_size = np.ones((2, space.size), bool)
        for name, where in space.slices.items():
            self.choices[:, :, where] = candidates.for_parameter(space, name)
            self.is_size[where] = sum(space.params[name].has_ends) == 1
            self.is_swept[where] = where.stop - where.start <= _LONGEST_SWEPT_VECTOR

    def points(self, known: np.ndarray, count: int) -> np.ndarray:
        """Return ``count`` combinations of the candidates, (m, count, p), that keep what is not NaN in ``known``."""
        size, rng = self.problem.space.size, np.random.default_rng(0)
        # The likelier candidates come first, and are drawn more often.
        picks = (CHOICES * rng.random((count, size)) ** 2).astype(int)
        for name, where in self.problem.space.slices.items():
            if self.problem.space.params[name].size > 2:  # Coefficients are best begun at zero.
                picks[:, where] *= (
                    rng.random(picks[:, where].shape) < (np.arange(count)[:, None] % 4) / 3 * self.is_swept[where]
                )
        # Sizes are often of one kind, such as a mixture's rates; a stray unit would switch a component off.
        for first, kind in enumerate((RATES, SCALES), 1):
            picks[first::4] = np.where(self.is_size, rng.choice(kind, picks[first::4].shape), picks[first::4])
        picks[0] = 0
        if np.count_nonzero(is_open := np.isnan(known).any(axis=0)) == 1:
            picks[:, is_open] = np.arange(count)[:, None] % CHOICES
        return np.where(np.isnan(known)[:, None], self.choices[:, picks, np.arange(size)], known[:, None])

    def best(self, points: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Return the points at these ``ranks`` among each dataset's different ones, where 0 is the best."""
        values = self.problem.values(points, self.index)
        order = np.argsort(-values, axis=1, kind="stable")
        ranked = np.take_along_axis(values, order, axis=1)
        is_repeat = np.concatenate(
            [np.zeros((len(order), 1), bool), ranked[:, 1:] == ranked[:, :-1]], axis=1
        ) | np.isinf(ranked)
        chosen = np.argsort(is_repeat, axis=1, kind="stable")[:, ranks]
        chosen = np.where(np.take_along_axis(is_repeat, chosen, axis=1), 0, chosen)
        return np.take_along_axis(points, np.take_along_axis(order, chosen, axis=1)[..., None], axis=1)

    def swept(self, point: np.ndarray, known: np.ndarray, sweeps: int = 2) -> np.ndarray:
        """Return ``point``, (m, p), with each unknown coordinate in turn moved to its best candidate."""
        for k in np.tile(np.flatnonzero(np.isnan(known).any(axis=0) & self.is_swept), sweeps):
            points = np.repeat(point[:, None], CHOICES, axis=1)
            points[:, 1:, k] = self.choices[:, :-1, k]
            if self.problem.space.is_curved[k]:  # A scale may be any distance from the data's own.
                points[:, -10:, k] = point[:, k, None] + np.array([-32, -16, -8, -4, -2, 2, 4, 8, 16, 32])
            points[:, :, k] = np.where(np.isnan(known[:, k, None]), points[:, :, k], known[:, k, None])
            point = points[np.arange(len(point)), np.argmax(self.problem.values(points, self.index), axis=1)]
        return point
