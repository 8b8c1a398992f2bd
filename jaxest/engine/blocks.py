"""Run a compiled kernel over any number of datasets: in blocks that fit the cache, over all cores and devices.

A kernel is compiled for one block shape and a fixed number of blocks per call, of which a call uses as many as it
needs. So the batch size never causes a compilation, and memory does not grow with it.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxest.engine.block import Block
from jaxest.engine.buffers import BYTES_PER_CALL, Buffers
from jaxest.engine.compiler import jit_for_cpu
from jaxest.engine.threads import core_count, run_all
from jaxest.model.datasets import MASKS, Datasets

_CPU_BLOCK_VALUES, _CPU_LANES = 1 << 16, 128
_ACCELERATOR_BLOCK_VALUES, _ACCELERATOR_LANES = 1 << 24, 1 << 16

Kernel = Callable[[Block, Any], Any]


def padded_length(length: int, is_ragged: bool) -> int:
    """Return the bucket for a number of rows. A ragged batch has few buckets, as each one is compiled."""
    if is_ragged:
        return 32 << 2 * max(0, ((length - 1).bit_length() - 4) // 2)
    step = 8 if length <= 8 else 32 if length <= 32 else 16 if length <= 96 else 1 << (length - 1).bit_length() - 4
    return max(1, -(-length // step)) * step


def buckets(datasets: Datasets, index: np.ndarray | None, is_padded: bool) -> Iterator[tuple[int, np.ndarray | None]]:
    """Yield each padded length, with the positions in ``index`` of its datasets, or None if it has them all."""
    if datasets.offsets is None:
        length = int(datasets.lengths[0])
        yield (padded_length(length, False) if is_padded else max(length, 1)), None
        return
    lengths, which = np.unique(datasets.lengths if index is None else datasets.lengths[index], return_inverse=True)
    padded = np.array([padded_length(n, True) if is_padded else max(n, 1) for n in lengths.tolist()])[which]
    for length in np.unique(padded).tolist():
        yield length, np.flatnonzero(padded == length)


class Compiled:
    """A kernel compiled for one padded length and one layout of its inputs.

    Parameters
    ----------
    kernel
        Takes a `Block` and a pytree of inputs that lead with B, and returns such a pytree.
    example
        Datasets, given values and inputs of the layout.
    fast_sums
        Whether the compiler may reassociate arithmetic.
    cpu_lanes
        The most datasets that it pays to put in a block on a CPU.
    is_alone
        Whether it is for one dataset, which a block would fill with copies of itself.
    lanes, blocks_per_call
        Upper limits, for kernels that take long for each dataset.
    order
        "F" keeps each entry of an output together for all datasets, where NumPy works on it fastest.
    """

    def __init__(
        self,
        kernel: Kernel,
        length: int,
        example: tuple[Datasets, Mapping[str, np.ndarray], Any],
        *,
        fast_sums: bool,
        cpu_lanes: int,
        is_alone: bool,
        lanes: int | None = None,
        blocks_per_call: int | None = None,
        order: Any = "C",
    ) -> None:
        datasets, given, inputs = example
        rows = 1 + (datasets.offsets is None)
        shape_of = lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
        column_of = lambda name, x: jax.ShapeDtypeStruct((length, *x.shape[rows:]), bool if name in MASKS else float)
        columns = {name: column_of(name, x) for name, x in datasets.columns.items()}
        per_dataset = (
            columns,
            jax.tree.map(shape_of, dict(given)),
            jax.ShapeDtypeStruct((), float),
            jax.tree.map(shape_of, inputs),
        )
        self._specs, self._layout = jax.tree.flatten(per_dataset)
        self._names, self.length, self.order = sorted(columns), length, order

        is_cpu = jax.default_backend() == "cpu"
        values, most = (
            (_CPU_BLOCK_VALUES, min(_CPU_LANES, cpu_lanes))
            if is_cpu
            else (_ACCELERATOR_BLOCK_VALUES, _ACCELERATOR_LANES)
        )
        width = sum(spec.size for spec in self._specs)
        self.lanes = min(1 << max(0, (values // width).bit_length() - 1), lanes or most)
        if is_cpu and not lanes and self.lanes >= 32:  # Arrays a power of two apart compete for the same cache lines.
            self.lanes -= 8
        self.fewest = 2 * self.lanes  # No fewer datasets are worth another thread.
        self.lanes = 1 if is_cpu and is_alone else self.lanes

        def one_block(arrays: list[jax.Array], shared: dict[str, jax.Array]) -> Any:
            columns, given, lengths, inputs = jax.tree.unflatten(self._layout, arrays)
            return kernel(Block(columns, shared, given, lengths, length), inputs)

        block_specs = [jax.ShapeDtypeStruct((self.lanes, *spec.shape), spec.dtype) for spec in self._specs]
        shared_specs = {
            name: jax.ShapeDtypeStruct((length, *x.shape[1:]), float) for name, x in datasets.shared.items()
        }
        traced, outputs = jax.make_jaxpr(one_block, return_shape=True)(block_specs, shared_specs)
        self.outputs, self.output_layout = jax.tree.flatten(outputs)
        block_bytes = 8 * sum(spec.size for spec in (*block_specs, *self.outputs))
        self.blocks_per_call = max(1, min(BYTES_PER_CALL // block_bytes, blocks_per_call or (32 if lanes else 64)))

        def several_blocks(count: jax.Array, arrays: list[jax.Array], shared: dict[str, jax.Array]) -> list[jax.Array]:
            run = lambda block: jax.core.eval_jaxpr(traced.jaxpr, traced.consts, *block, *jax.tree.leaves(shared))
            if self.blocks_per_call == 1:
                return list(map(self._turned, run(arrays)))

            def turn(k: jax.Array, results: list[jax.Array]) -> list[jax.Array]:
                at: Any = {"start_index": k * self.lanes, "allow_negative_indices": False}
                answers = run([lax.dynamic_slice_in_dim(x, slice_size=self.lanes, **at) for x in arrays])
                return [
                    lax.dynamic_update_slice_in_dim(x, self._turned(new), axis=(x.ndim - 1) * (order == "F"), **at)
                    for x, new in zip(results, answers, strict=True)
                ]

            empty = [self._turned(lax.full((self.capacity, *spec.shape[1:]), 0, spec.dtype)) for spec in self.outputs]
            return lax.fori_loop(0, count, turn, empty)

        shape = {"lanes": self.lanes, "blocks": self.blocks_per_call}
        self._function = (
            jit_for_cpu(several_blocks, traced.jaxpr, fast_sums=fast_sums, **shape)
            if is_cpu
            else jax.jit(several_blocks)
        )
        self._buffers = Buffers(self.capacity, self._specs)
        self._first_call = threading.Lock()
        self._is_warm = False

    @property
    def capacity(self) -> int:
        """The most datasets in one call."""
        return self.lanes * self.blocks_per_call

    def __call__(
        self, datasets: Datasets, index: Any, per_dataset: list[np.ndarray], shared: dict[str, np.ndarray]
    ) -> list[np.ndarray]:
        """Return the outputs for the datasets at ``index``, with their given values, lengths and inputs."""
        count = len(per_dataset[0])
        blocks = -(-count // self.lanes)
        memory, arrays = self._buffers.borrow()
        for k, name in enumerate(self._names):
            arrays[k] = datasets.filled(name, index, arrays[k])
        for k, source in enumerate(per_dataset, len(self._names)):
            arrays[k][:count] = source
        if count % self.lanes:  # Spare lanes repeat the last dataset, and so finish with it.
            for array in arrays:
                if isinstance(array, np.ndarray):  # One made on an accelerator is full already.
                    array[count : blocks * self.lanes] = array[count - 1]
        if not self._is_warm:
            with self._first_call:  # Other threads wait for this compilation rather than repeat it.
                outputs, self._is_warm = self._function(np.int64(blocks), arrays, shared), True
        else:
            outputs = self._function(np.int64(blocks), arrays, shared)
        fetched = [self._turned(np.asarray(output))[:count] for output in outputs[: len(self.outputs)]]
        self._buffers.give_back(memory)
        return fetched

    def _turned(self, array: Any) -> Any:
        return array.T if self.order == "F" else array


def run_blocks(
    compiled_for: Callable[[int], Compiled],
    datasets: Datasets,
    given: Mapping[str, np.ndarray],
    inputs: Any,
    index: np.ndarray | None,
    *,
    is_padded: bool,
    label: str,
) -> Any:
    """Return a kernel's outputs for the datasets at ``index``, or for all; ``inputs`` have a row for each."""
    count = datasets.count if index is None else len(index)
    by_dataset, by_position = [*(given[name] for name in sorted(given)), datasets.lengths], jax.tree.leaves(inputs)
    tasks: list[tuple[Compiled, dict[str, np.ndarray], Any]] = []
    for length, positions in buckets(datasets, index if count else None, is_padded):
        compiled, total = compiled_for(length), count if positions is None else len(positions) * bool(count)
        shared = {name: _padded(array, length) for name, array in datasets.shared.items()}
        step = _call_size(total, compiled)
        parts = [slice(start, min(start + step, total)) for start in range(0, total, step)]
        tasks += [(compiled, shared, part if positions is None else positions[part]) for part in parts]
    results = [np.empty((count, *spec.shape[1:]), spec.dtype, compiled.order) for spec in compiled.outputs]
    devices = jax.local_devices() if len(tasks) > 1 else []

    def work(number: int) -> None:
        compiled, shared, where = tasks[number]
        chosen = where if index is None else index[where]
        per_dataset = [array[chosen] for array in by_dataset] + [array[where] for array in by_position]
        with jax.default_device(devices[number % len(devices)]) if len(devices) > 1 else nullcontext():
            for result, output in zip(results, compiled(datasets, chosen, per_dataset, shared), strict=True):
                result[where] = output

    run_all(work, range(len(tasks)), label)
    return jax.tree.unflatten(compiled.output_layout, results)


def _call_size(count: int, compiled: Compiled) -> int:
    """Give each core as many calls as the others; two even out their loads, if there is work enough to pay for them."""
    if count <= compiled.fewest:
        return compiled.capacity
    per_core = max(compiled.fewest, count / core_count())
    calls = max(math.ceil(per_core / compiled.capacity), 1 + (per_core > 8 * compiled.fewest))
    return compiled.lanes * math.ceil(per_core / calls / compiled.lanes)


def _padded(shared: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *shared.shape[1:]))
    padded[: len(shared)] = shared
    padded[len(shared) :] = padded[0]
    return padded
