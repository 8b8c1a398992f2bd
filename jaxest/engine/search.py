"""Starting points for models that bring none: values suggested by the data, ranked by the objective."""

from collections.abc import Iterator

import numpy as np

from jaxest.engine.blocks import buckets
from jaxest.engine.problem import Problem
from jaxest.model.datasets import WEIGHTS, Y

_LEVELS = np.array([0.5, 0.25, 0.75, 0.1, 0.9, 0.0, 1.0, 0.37, 0.63, 0.17, 0.83, 0.03, 0.97, 0.44, 0.56, 0.31, 0.69])
_CHOICES = 32
_LONGEST_SWEPT_VECTOR = 12
_VALUES_AT_ONCE = 1 << 20


def response_quantiles(problem: Problem, index: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return order statistics of each dataset's response, (m, levels), without regard to the size of weights."""
    found = np.zeros((len(index), len(levels)))
    for positions, y in responses(problem, index):
        y.sort(axis=1)
        last = np.maximum(np.count_nonzero(~np.isnan(y), axis=1) - 1, 0)
        found[positions] = np.take_along_axis(y, np.rint(last[:, None] * levels).astype(int), axis=1)
    return np.nan_to_num(found)


def responses(problem: Problem, index: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions in ``index`` with a copy of those datasets' responses, flattened and with NaN for no value."""
    datasets = problem.datasets
    for length, positions in buckets(datasets, index, is_padded=datasets.offsets is not None):
        positions = np.arange(len(index)) if positions is None else positions
        for part in np.array_split(positions, 1 + len(positions) * length // _VALUES_AT_ONCE):
            y, weights = np.empty((len(part), length, *datasets.event_shape)), np.ones((len(part), length))
            datasets.fill(Y, index[part], y)
            if WEIGHTS in datasets.columns:
                datasets.fill(WEIGHTS, index[part], weights)
            y[(weights == 0) | (np.arange(length) >= datasets.lengths[index[part], None])] = np.nan
            yield part, y.reshape(len(part), length * int(np.prod(datasets.event_shape)))


class Search:
    """Candidate values of each coordinate, for some datasets. Every dataset is searched as it would be alone."""

    def __init__(self, problem: Problem, index: np.ndarray) -> None:
        self.problem, self.index, space = problem, index, problem.space
        quantiles = response_quantiles(problem, index, _LEVELS)
        middle, low, high = (quantiles[:, k] for k in (0, 5, 6))
        size = np.where(middle != 0, np.abs(middle), np.where(high > low, (high - low) / 4, 1.0))
        spread = np.where(
            quantiles[:, 2] > quantiles[:, 1],
            0.75 * (quantiles[:, 2] - quantiles[:, 1]),
            np.where(high > low, (high - low) / 4, size),
        )
        one, reach = np.ones(len(index)), np.maximum(np.abs(low), np.abs(high))
        beyond = [low - spread, high + spread, low - 0.1 * spread, high + 0.1 * spread]
        places = [
            0 * one,
            *quantiles.T[:5],
            0.1 * one,
            beyond[0],
            np.log(size),
            beyond[1],
            -0.1 * one,
            one,
            *quantiles.T[5:],
            *beyond[2:],
            -one,
            0.5 * one,
            -np.log(size),
            np.log(spread),
            1 / size,
            -middle,
        ]
        sizes = [
            one,
            spread,
            size,
            1 / size,
            2 * one,
            0.5 * spread,
            1.1 * reach + spread,
            0.5 * one,
            spread**2,
            0.5 * np.abs(low),
            5 * one,
            1 / spread,
            0.2 * spread,
            3 * spread,
            0.1 * one,
            30 * one,
        ]
        shares = np.array([0.0, 1.0, -1.0, 0.4, -0.4, 2.5, -2.5, 5.0]) * one[:, None]
        places, sizes = np.stack(places, 1), np.stack(sizes, 1)
        self.choices = np.empty((len(index), _CHOICES, space.size))
        self.is_swept = np.ones(space.size, bool)
        for name, param in space.params.items():
            where, (least, most) = space.slices[name], param.ends
            has_least, has_most = np.isfinite(least).all(), np.isfinite(most).all()
            if not param.is_interval:
                free = np.tile(shares, 4)[..., None]
                if not space.is_curved[where.start]:  # An ordered vector begins with a place.
                    free = np.where(space.is_curved[where], free, places[..., None])
            else:
                column = lambda values: values.reshape(-1, *(1,) * len(param.shape))
                if has_least and has_most:
                    by_share = least + (most - least) / (1 + np.exp(-column(np.tile(shares, 4))))
                    inside = (
                        (column(places) > least)
                        & (column(places) < most)
                        & (column(np.arange(places.size) % _CHOICES) >= 8)
                    )
                    natural = np.where(inside, column(places), by_share)
                elif has_least or has_most:
                    # A bounded location, such as a mean that must be positive, is tried at the data's quantiles too.
                    offsets = column(
                        np.concatenate([sizes, np.abs(quantiles[:, 1:] - np.max(least if has_least else most))], 1)
                    )
                    natural = least + offsets if has_least else most - offsets
                else:
                    natural = column(places)
                free = space.free(name, np.broadcast_to(natural, (len(natural), *param.shape))).reshape(
                    len(index), _CHOICES, -1
                )
            self.choices[:, :, where] = np.where(np.isfinite(free), free, free[:, :1])
            self.is_swept[where] = where.stop - where.start <= _LONGEST_SWEPT_VECTOR

    def points(self, known: np.ndarray, count: int) -> np.ndarray:
        """Return ``count`` combinations of the candidates, (m, count, p), that keep what is not NaN in ``known``."""
        size, rng = self.problem.space.size, np.random.default_rng(0)
        # The likelier candidates come first, and are drawn more often.
        picks = (_CHOICES * rng.random((count, size)) ** 2).astype(int)
        for name, where in self.problem.space.slices.items():
            if self.problem.space.params[name].size > 2:  # Coefficients are best begun at zero.
                picks[:, where] *= (
                    rng.random(picks[:, where].shape) < (np.arange(count)[:, None] % 4) / 3 * self.is_swept[where]
                )
        picks[0] = 0
        if np.count_nonzero(is_open := np.isnan(known).any(axis=0)) == 1:
            picks[:, is_open] = np.arange(count)[:, None] % _CHOICES
        return np.where(np.isnan(known)[:, None], self.choices[:, picks, np.arange(size)], known[:, None])

    def best(self, points: np.ndarray, count: int) -> np.ndarray:
        """Return the ``count`` best different points of each dataset, the best first."""
        values = self.problem.values(points, self.index)
        order = np.argsort(-values, axis=1, kind="stable")
        ranked = np.take_along_axis(values, order, axis=1)
        is_repeat = np.concatenate(
            [np.zeros((len(order), 1), bool), ranked[:, 1:] == ranked[:, :-1]], axis=1
        ) | np.isinf(ranked)
        chosen = np.argsort(is_repeat, axis=1, kind="stable")[:, :count]
        chosen = np.where(np.take_along_axis(is_repeat, chosen, axis=1), 0, chosen)
        return np.take_along_axis(points, np.take_along_axis(order, chosen, axis=1)[..., None], axis=1)

    def swept(self, point: np.ndarray, known: np.ndarray, sweeps: int = 2) -> np.ndarray:
        """Return ``point``, (m, p), with each unknown coordinate in turn moved to its best candidate."""
        for k in np.tile(np.flatnonzero(np.isnan(known).any(axis=0) & self.is_swept), sweeps):
            points = np.repeat(point[:, None], _CHOICES, axis=1)
            points[:, 1:, k] = self.choices[:, :-1, k]
            if self.problem.space.is_curved[k]:  # A scale may be any distance from the data's own.
                points[:, -10:, k] = point[:, k, None] + np.array([-32, -16, -8, -4, -2, 2, 4, 8, 16, 32])
            points[:, :, k] = np.where(np.isnan(known[:, k, None]), points[:, :, k], known[:, k, None])
            point = points[np.arange(len(point)), np.argmax(self.problem.values(points, self.index), axis=1)]
        return point
