"""Evaluate a statistic on resamples, a block at a time and on all cores."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.engine.resampling import Scheme
from jaxest.engine.statistic import Shapes, Statistic
from jaxest.engine.threads import run_all
from jaxest.engine.traced import Traced, with_numpy_sorts

# Resampled values in one task, in one call from Python, and in one turn of a compiled loop (the L1 cache).
_TASK_VALUES, _CALL_VALUES, _STEP_VALUES = 1 << 20, 1 << 16, 1 << 12

Errors = dict[int, str]


@dataclass(frozen=True)
class _Plan:
    """The fixed shapes of a job. An item is one resample of one dataset, numbered dataset by dataset."""

    scheme: Scheme
    sample_of: tuple[int, ...]
    events: Shapes
    single: bool

    @functools.cached_property
    def shapes(self) -> Shapes:
        """The shape of each column of one resample."""
        lengths = self.scheme.lengths
        return tuple((lengths[sample], *event) for sample, event in zip(self.sample_of, self.events, strict=True))

    def items_in(self, values: int) -> int:
        """Return how many items hold about this many values; one dataset's are split evenly."""
        items, count = max(1, values // sum(map(math.prod, self.shapes))), self.scheme.count
        return -(-count // max(1, round(count / items))) if self.single else items

    @property
    def datasets_in_task(self) -> int:
        """The most datasets that one task can touch."""
        return 1 if self.single else (self.items_in(_TASK_VALUES) - 1) // self.scheme.count + 2

    def locate(self, streams: Any, items: Any) -> tuple[Any, Any]:
        """Return each item's dataset and its scheme's key."""
        datasets = (items // self.scheme.count).clip(max=len(streams) - 1)  # A last block runs past the end.
        return datasets, self.scheme.keys(streams[datasets], items % self.scheme.count)

    def resample(self, xp: ModuleType, columns: Sequence[Any], datasets: Any, keys: Any) -> list[Any]:
        """Return the columns of located items, from columns that hold their datasets end to end."""
        rows = self.scheme.rows(xp, keys)
        if not self.single:
            starts = datasets.astype(np.uint32)[:, None]
            rows = [row + starts * np.uint32(size) for row, size in zip(rows, self.scheme.sizes, strict=True)]
        if xp is np:
            return [
                column.take(rows[sample], 0, mode="wrap")
                for column, sample in zip(columns, self.sample_of, strict=True)
            ]
        return [
            column.at[rows[sample]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for column, sample in zip(columns, self.sample_of, strict=True)
        ]


def replicate(
    statistic: Statistic, scheme: Scheme, columns: Sequence[np.ndarray], sample_of: tuple[int, ...], streams: np.ndarray
) -> tuple[np.ndarray, Errors]:
    """Return the statistic of each resample, shaped ``(dataset, resample, term)``, and each dataset's first error.

    ``columns`` have shape ``(dataset, row, ...)``, and ``sample_of`` says whose rows each follows.
    """
    plan = _Plan(scheme, sample_of, tuple(column.shape[2:] for column in columns), single=len(streams) == 1)
    evaluate = _evaluator(statistic, plan)
    values = np.empty((len(streams) * scheme.count, statistic.size))
    task_items = plan.items_in(_TASK_VALUES)

    def work(start: int) -> Errors:
        first, offset = divmod(start, scheme.count)
        held = slice(first, first + plan.datasets_in_task)
        flat = [np.asarray(column[held], float).reshape(-1, *column.shape[2:]) for column in columns]
        out = values[start : start + task_items]
        out[:], errors = evaluate(flat, streams[held], offset, len(out))
        return {first + (offset + item) // scheme.count: errors[item] for item in reversed(errors)}

    errors = run_all(work, range(0, len(values), task_items), "Resampling")
    first_errors = {dataset: error for found in reversed(errors) for dataset, error in found.items()}
    return values.reshape(len(streams), scheme.count, statistic.size), first_errors


def _evaluator(statistic: Statistic, plan: _Plan) -> Callable[..., tuple[np.ndarray, Errors]]:
    traced = statistic.trace(plan.shapes)
    if traced is None:
        return functools.partial(_in_blocks, plan, statistic.call_on_each)
    function, constants = traced
    if function.sorts and jax.default_backend() == "cpu":
        staged, block_items = _staged(function, plan), plan.items_in(_CALL_VALUES)

        def call(blocks: list[np.ndarray]) -> tuple[np.ndarray, Errors]:
            values = staged(*constants, *(_pad(block, block_items) for block in blocks))[0]
            return np.asarray(values)[: len(blocks[0])], {}

        return functools.partial(_in_blocks, plan, call)
    kernel = _fused(function, plan)

    def run(columns: list[np.ndarray], streams: np.ndarray, offset: int, items: int) -> tuple[np.ndarray, Errors]:
        held = plan.datasets_in_task
        columns = [_pad(column, len(column) // len(streams) * held) for column in columns]
        return np.asarray(kernel(constants, columns, _pad(streams, held), offset, items))[:items], {}

    return run


def _in_blocks(
    plan: _Plan,
    call: Callable[..., tuple[np.ndarray, Errors]],
    columns: list[np.ndarray],
    streams: np.ndarray,
    offset: int,
    items: int,
) -> tuple[np.ndarray, Errors]:
    """Resample with NumPy, and hand ``call`` one block at a time."""
    errors: Errors = {}
    blocks, step = [], plan.items_in(_CALL_VALUES)
    datasets, keys = plan.locate(streams, offset + np.arange(items))
    for start in range(0, items, step):
        values, found = call(plan.resample(np, columns, datasets[start : start + step], keys[start : start + step]))
        blocks.append(values)
        errors |= {start + row: error for row, error in found.items()}
    return np.concatenate(blocks), errors


@functools.lru_cache(maxsize=256)
def _fused(function: Traced, plan: _Plan) -> Callable[..., jax.Array]:
    """Return one compiled loop that draws, gathers and evaluates without leaving the cache."""
    step = plan.items_in(_STEP_VALUES)
    steps = -(-plan.items_in(_TASK_VALUES) // step)

    def kernel(constants: list[Any], columns: list[Any], streams: Any, offset: Any, items: Any) -> jax.Array:
        # Outside the loop, or XLA repeats the divisions for every row.
        datasets, keys = plan.locate(streams, offset + jnp.arange(steps * step).reshape(steps, step))

        def turn(index: Any, values: jax.Array) -> jax.Array:
            resampled = plan.resample(jnp, columns, datasets[index], keys[index])
            block = jax.vmap(functools.partial(function, constants))(*resampled)[0]
            return jax.lax.dynamic_update_slice_in_dim(values, block, index * step, axis=0)

        values = jnp.zeros((steps * step, *function.jaxpr.outvars[0].aval.shape))
        return turn(0, values) if steps == 1 else jax.lax.fori_loop(0, (items + step - 1) // step, turn, values)

    return jax.jit(kernel)


@functools.lru_cache(maxsize=256)
def _staged(function: Traced, plan: _Plan) -> Callable[..., list[Any]]:
    constants = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in function.jaxpr.constvars]
    blocks = [jax.ShapeDtypeStruct((plan.items_in(_CALL_VALUES), *shape), float) for shape in plan.shapes]
    closed = jax.make_jaxpr(jax.vmap(lambda fixed, columns: function(fixed, *columns), (None, 0)))(constants, blocks)
    return functools.partial(with_numpy_sorts(closed.jaxpr), *closed.consts)


def _pad(array: np.ndarray, length: int) -> np.ndarray:
    """Repeat the array up to a fixed length, so that nothing is compiled again and the padding is valid data."""
    return array if len(array) == length else np.resize(array, (length, *array.shape[1:]))
