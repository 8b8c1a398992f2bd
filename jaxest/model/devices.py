"""Data that stay on an accelerator. On a CPU, NumPy's view of a JAX array is free, and none of this applies."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_REAL_KINDS = ("real floating", "integral", "bool")


def is_accelerator(device: Any) -> bool:
    """Return whether reading a device's memory from the host takes a copy."""
    return device.platform != "cpu"


def has_accelerator() -> bool:
    """Return whether JAX's default backend is an accelerator."""
    return is_accelerator(jax.local_devices()[0])


def is_resident(value: Any) -> bool:
    """Return whether ``value`` is an array of real numbers that one accelerator holds whole."""
    if not is_jax(value) or isinstance(value, jax.core.Tracer):
        return False
    first, *others = value.devices()
    is_there = has_accelerator() and is_accelerator(first) and not others  # Kernels are made for the default backend.
    return is_there and value.size > 1 and jnp.isdtype(value.dtype, _REAL_KINDS)


def is_jax(value: Any) -> bool:
    """Tell a JAX array. NumPy's are ruled out first, which is several times quicker."""
    return not isinstance(value, np.ndarray) and isinstance(value, jax.Array)


def library_of(*arrays: Any) -> Any:
    """Return jax.numpy if any of the arrays is JAX's, which NumPy would copy to the host, and otherwise NumPy."""
    return jnp if any(map(is_jax, arrays)) else np


def on_one_device(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values with all JAX arrays on the device of the first, and in dtypes that NumPy has too."""
    arrays = {key: value for key, value in values.items() if is_jax(value)}
    if not arrays:
        return values
    (home,) = next(iter(arrays.values())).devices()
    widened = lambda array: array.astype(np.float32) if array.dtype.kind == "V" else array
    return values | {key: widened(jax.device_put(array, home)) for key, array in arrays.items()}


def as_column(array: Any) -> Any:
    """Return an array of shape ``(datasets, rows, ...)`` as `Datasets` holds it."""
    if not is_jax(array):
        return array
    # An array that is not committed to its device would follow each call to the default one.
    return DeviceColumn(jax.device_put(array, array.device)) if is_resident(array) else np.asarray(array)


def as_stored(column: Any) -> Any:
    """Return a column as a plain array, NumPy's or JAX's, without moving it."""
    return column.gathered() if isinstance(column, DeviceColumn) else column


def to_few_sizes(index: np.ndarray) -> np.ndarray:
    """Repeat an index up to a power of two, as JAX compiles for each size."""
    return np.resize(index, 1 << (len(index) - 1).bit_length())


class DeviceColumn(NDArrayOperatorsMixin):
    """The datasets with these ``numbers`` in an ``array`` of shape ``(datasets, rows, ...)`` on an accelerator.

    The methods here work on the device. To all else it is a read-only NumPy array that is fetched on use, as a memory
    map is: an index of datasets fetches only those.
    """

    def __init__(self, array: jax.Array, numbers: np.ndarray | None = None) -> None:
        self._array, self._numbers = array, np.arange(len(array)) if numbers is None else numbers
        self.shape, self.dtype, self.ndim = (len(self._numbers), *array.shape[1:]), array.dtype, array.ndim
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def select(self, indices: Any) -> DeviceColumn:
        """Return some of the datasets, copying nothing."""
        return DeviceColumn(self._array, self._numbers[indices].reshape(-1))

    def gathered(self) -> jax.Array:
        """Return the column as a JAX array."""
        is_whole = np.array_equal(self._numbers, np.arange(len(self._array)))
        return self._array if is_whole else _gather(self._array, self._numbers, self.shape[1], self.dtype)

    def padded(self, count: int, length: int, dtype: np.dtype) -> jax.Array:
        """Return the column with its last dataset repeated up to ``count``, and each first row up to ``length``."""
        return _gather(self._array, self._numbers.take(np.arange(count), mode="clip"), length, dtype)

    def __len__(self) -> int:
        return len(self._numbers)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        distinct, places = np.unique(self._numbers, return_inverse=True)
        if len(wanted := to_few_sizes(distinct)) >= len(self._array):
            return np.asarray(jax.device_get(self._array)[self._numbers], dtype)
        return np.asarray(jax.device_get(DeviceColumn(self._array, wanted).gathered())[places], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, DeviceColumn) else x for x in inputs), **options)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        return np.asarray(self.select(index)).reshape(self._numbers[index].shape + self.shape[1:])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (
            np.asarray(self),
        )  # Another process gets these datasets alone, and may have no such device.


@functools.partial(jax.jit, static_argnums=(2, 3))
def _gather(array: jax.Array, numbers: jax.Array, length: int, dtype: np.dtype) -> jax.Array:
    block = array.at[numbers].get(mode="promise_in_bounds").astype(dtype)
    return jnp.concatenate([block, jnp.repeat(block[:, :1], length - block.shape[1], axis=1)], axis=1)
