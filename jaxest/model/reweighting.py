"""Resample rows, or leave them out, by changing their weights, which are frequencies."""

from dataclasses import replace

import numpy as np

from jaxest.model.arrays import first_rows
from jaxest.model.datasets import WEIGHTS, Datasets


def frequencies(datasets: Datasets, index: int) -> np.ndarray:
    """Return how many observations each row of one dataset stands for."""
    if WEIGHTS not in datasets.columns:
        return np.ones(datasets.lengths[index], int)
    first = None if datasets.offsets is None else datasets.offsets[index]
    return _whole(datasets.columns[WEIGHTS][index if first is None else slice(first, first + datasets.lengths[index])])


def resampled(datasets: Datasets, index: np.ndarray, rng: np.random.Generator) -> Datasets:
    """Return one bootstrap resample of the dataset at each entry of the sorted ``index``."""
    parts = []
    for position, count in zip(*np.unique(index, return_counts=True), strict=True):
        own = frequencies(datasets, position)
        rows, total = len(own), own.sum()
        if total > 8 * rows:
            parts.append(rng.multinomial(total, own / total, count))
            continue
        drawn = rng.integers(total, size=(count, total))  # Counting these is quicker than a multinomial draw.
        drawn = drawn if (own == 1).all() else np.repeat(np.arange(rows), own)[drawn]
        drawn += rows * np.arange(count)[:, None]
        parts.append(np.bincount(drawn.ravel(), minlength=count * rows))
    return _weighted(datasets, index, parts)


def left_out(
    datasets: Datasets, count: int, index: np.ndarray, numbers: np.ndarray, rng: np.random.Generator
) -> Datasets:
    """Return datasets without one observation of the row in ``numbers``.

    A dataset of more than ``count`` rows loses a random share 1/count of its observations instead.
    """
    parts = []
    for position in np.unique(index):
        own, rows = frequencies(datasets, position), numbers[index == position, None]
        if len(own) <= count:
            parts.append(np.maximum(own - (np.arange(len(own)) == rows), 0))
        else:
            parts.append(own - rng.binomial(own, 1 / count, (len(rows), len(own))))
    return _weighted(datasets, index, parts)


def _weighted(datasets: Datasets, index: np.ndarray, parts: list[np.ndarray]) -> Datasets:
    weights = np.concatenate([part.ravel() for part in parts])
    return datasets.take(index).with_columns(
        {WEIGHTS: weights.reshape(len(index), -1) if datasets.offsets is None else weights}
    )


def one_row_each(datasets: Datasets) -> Datasets:
    """Return the datasets with each row repeated as often as its weight says, and no weights."""
    if WEIGHTS not in datasets.columns:
        return datasets
    weights = _whole(np.ravel(datasets.columns[WEIGHTS]))
    rows, lengths = np.repeat(np.arange(len(weights)), weights), datasets.n_obs.astype(int)
    axes = 2 if datasets.offsets is None else 1
    columns = {key: column.reshape(-1, *column.shape[axes:])[rows] for key, column in datasets.columns.items()}
    columns |= {name: array[rows % len(array)] for name, array in datasets.shared.items()}
    del columns[WEIGHTS]
    offsets = None if (lengths == lengths[0]).all() else first_rows(lengths)
    if offsets is None:
        columns = {key: column.reshape(len(lengths), lengths[0], *column.shape[1:]) for key, column in columns.items()}
    return replace(datasets, columns=columns, shared={}, lengths=lengths, offsets=offsets, origin=None, positions=None)


def _whole(weights: np.ndarray) -> np.ndarray:
    if (is_odd := ~((weights >= 0) & (weights == np.floor(weights)))).any():
        raise ValueError(
            f"The weight {weights[is_odd][0]:g} is not a frequency, so the number of observations to draw is unknown. "
            "Use whole numbers as weights."
        )
    return weights.astype(int)
