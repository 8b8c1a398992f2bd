"""The checked inputs of closed-form intervals: sizes, means, sums of squares and counts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxest.engine.warning import warn
from jaxest.model.arrays import Ragged, as_numbers, first_true
from jaxest.model.datasets import WEIGHTS, Datasets, Y
from jaxest.model.layout import sum_by_dataset
from jaxest.model.origin import subscript


class Summary(NamedTuple):
    """Each dataset's size, mean and sum of squares about the mean; NaN where the dataset is invalid."""

    n: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """The unbiased estimate of the variance."""
        return self.squares / (self.n - 1)


def refuse(invalid: np.ndarray, reason: Callable[[tuple[int, ...]], str]) -> np.ndarray:
    """Return NaN for invalid datasets and 1 for the others, with a warning; a single invalid dataset raises."""
    if np.any(invalid):
        first = first_true(invalid)
        if not first:
            raise ValueError(reason(first))
        where = first[0] if len(first) == 1 else first
        warn(f"{np.sum(invalid):,} of {invalid.size:,} datasets get NaN. The first is dataset {where}: {reason(first)}")
    return np.where(invalid, np.nan, 1.0)


def summarise(sample: Datasets, name: str, at_least: int) -> Summary:
    """Summarise a sample that needs ``at_least`` observations in each dataset."""
    shape, n = sample.batch_shape, sample.n_obs

    def reason(position: tuple[int, ...]) -> str:
        index = int(np.ravel_multi_index(position, shape)) if shape else 0
        return f"In {name}: {sample.fault(index) or f'At least {at_least} observations are needed, not {n[index]:g}.'}"

    def spread(values: np.ndarray) -> np.ndarray:
        return values[:, None] if sample.offsets is None else np.repeat(values, sample.lengths)

    def total(values: np.ndarray) -> np.ndarray:
        weights = sample.columns.get(WEIGHTS)
        return sum_by_dataset(values if weights is None else np.where(weights > 0, weights * values, 0), sample.lengths)

    valid = refuse((sample.faulty() | (n < at_least)).reshape(shape), reason)
    y = np.asarray(sample.columns[Y], float)
    with np.errstate(all="ignore"):  # Only in invalid datasets.
        rough = total(y) / n
        mean = rough + total(y - spread(rough)) / n  # The second pass makes a constant's mean exact.
        squares = total((y - spread(mean)) ** 2)
    return Summary(*(valid * values.reshape(shape) for values in (n, mean, squares)))


def require_variation(spread: np.ndarray) -> np.ndarray:
    """Return an estimated spread, refusing 0, which would give an interval of no width."""
    return spread * refuse(spread == 0, lambda _: "The data are constant, so their variance cannot be estimated.")


def checked(name: str, value: Any, kind: str, pooled: bool = False) -> np.ndarray:
    """Return numbers of one kind, and `refuse` the others. Each is a dataset, or each row is if they are ``pooled``."""
    numbers = as_numbers(value, name)
    if isinstance(numbers, Ragged):
        raise ValueError(f"{name} has rows of unequal length. Pass a number, or an array with one per dataset.")
    array = np.ma.filled(numbers.astype(float), np.nan)
    allowed, needed = {
        "finite": (True, "a finite number"),
        "positive": (array > 0, "a positive number"),
        "non-negative": (array >= 0, "a number, 0 or more"),
        "count": ((array >= 0) & (array == np.round(array)), "a whole number, 0 or more"),
    }[kind]
    invalid = ~(np.isfinite(array) & allowed)
    refuse(
        invalid.any(axis=-1) if pooled and array.ndim else invalid,
        lambda _: f"{subscript(name, first_true(invalid))} = {array[first_true(invalid)]:g} must be {needed}.",
    )
    return np.where(invalid, np.nan, array)


def line_up(**arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """Broadcast arrays with one number per dataset, naming them if their shapes do not agree."""
    try:
        return np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"{name} {np.shape(array)}" for name, array in arrays.items())
        raise ValueError(f"The batch shapes do not line up: {shapes}. Pass a number, or one per dataset.") from None
