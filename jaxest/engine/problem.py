"""`Problem`: a model bound to its datasets, with the compiled operations on them. NumPy goes in and comes out."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine import kernels
from jaxest.engine.blocks import Compiled, run_blocks
from jaxest.engine.coefficients import coefficients_of
from jaxest.engine.family_start import FamilyStart
from jaxest.engine.newton import LEVEL, TOLERANCE, Local, Solution
from jaxest.engine.objective import Objective, Signature
from jaxest.engine.traced import identity_of
from jaxest.model.binding import bind
from jaxest.model.datasets import MASKS, Datasets
from jaxest.model.fingerprint import fingerprint
from jaxest.model.layout import constant
from jaxest.model.likelihood import provided, row_loglik
from jaxest.model.model import Model
from jaxest.model.space import Space
from jaxest.model.values import fixed_values

MAX_PARAMETERS = 1_000
_KEPT_OBJECTIVES = 128
_VALUES_PER_CALL = 16
_ORIGIN, _AXES = "#origin", "#axes"

_objectives: OrderedDict[Hashable, Objective] = OrderedDict()
_building = threading.RLock()

Term = Callable[[Array, Mapping[str, Array], Mapping[str, Array]], Array]


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """An objective for each of a batch of datasets.

    In its methods, ``index`` is None for all datasets, or flat dataset numbers that may repeat. Other arrays have one
    row for each.

    Attributes
    ----------
    space
        The continuous parameters that are estimated.
    given
        What else differs by dataset, (count, ...): fixed and integer parameters, and the arrays of `plus`.
    integers
        The names of the integer parameters that are estimated.
    is_alone
        Whether the user gave one dataset and not a batch. Its kernels are compiled for one.
    """

    model: Model
    datasets: Datasets
    space: Space
    given: Mapping[str, np.ndarray]
    integers: tuple[str, ...] = ()
    is_alone: bool = False
    rows: Callable[[Mapping[str, Array], Mapping[str, Array]], Array] | None = None
    terms: tuple[Term, ...] = ()
    built: dict[Hashable, Objective] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, model: Any, data: Any, fixed: Mapping[str, Any] | None = None, reparameterize: bool = True) -> Problem:
        """Return the log-likelihood of ``model`` for ``data``."""
        model, datasets = bind(model, data)
        given = fixed_values(model, datasets, fixed)
        integers = tuple(name for name, param in model.params.items() if param.is_integer and name not in given)
        for name in integers:
            if name == "total_count" or model.params[name].shape:
                raise ValueError(
                    f"{name!r} must be given, as in fixed={{{name!r}: 10}}, or as a covariate if it varies by row."
                )
            given[name] = np.zeros(datasets.count)
        space = _space(model, tuple(name for name in model.params if name not in given), reparameterize)
        if space.size > MAX_PARAMETERS:
            raise ValueError(
                f"The model has {space.size:,} free parameters; a dense Hessian is limited to {MAX_PARAMETERS:,}. "
                "Fit groups as separate datasets, or hold some parameters with fixed=."
            )
        return cls(model, datasets, space, given, integers, is_alone=not datasets.batch_shape)

    def __getstate__(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {**fields, "built": {}}  # Compiled code stays in its process.

    def plus(self, term: Term, **per_dataset: np.ndarray) -> Problem:
        """Return the problem with ``term(theta, params, per_dataset)`` added once for each dataset."""
        given = {**self.given, **{f"#{name}": np.asarray(x, float) for name, x in per_dataset.items()}}
        return dataclasses.replace(self, given=given, terms=(*self.terms, term), built={})

    def with_rows(self, rows: Callable[[Mapping[str, Array], Mapping[str, Array]], Array]) -> Problem:
        """Return the problem with ``rows(params, row)`` in the place of the log-likelihood of a row."""
        return dataclasses.replace(self, rows=rows, built={})

    def with_objective(self, derive: Callable[[Objective], Objective], given: Mapping[str, np.ndarray]) -> Problem:
        """Return the problem with an objective made from its own, which reads the further values ``given``."""
        with _building:
            objective = derive(self.objective)
        problem = dataclasses.replace(self, given={**self.given, **given}, built={})
        problem.built[problem._shapes(int(self.datasets.lengths[0]))] = objective
        return problem

    def rebased(self, origin: np.ndarray, axes: np.ndarray) -> Problem:
        """Return the problem in coordinates z, with θ = origin + axes @ z for each dataset."""
        return dataclasses.replace(self, given={**self.given, _ORIGIN: origin, _AXES: axes}, built={})

    def on(self, datasets: Datasets, given: Mapping[str, np.ndarray] | None = None) -> Problem:
        """Return the same objective for other datasets. Without ``given``, they are as many, or replace one."""
        if given is None:
            given = {name: np.broadcast_to(x, (datasets.count, *x.shape[1:])) for name, x in self.given.items()}
        return dataclasses.replace(self, datasets=datasets, given=given, is_alone=self.is_alone and datasets.count == 1)

    def take(self, index: np.ndarray) -> Problem:
        """Return the problem for some of its datasets."""
        index = np.ravel(index)
        return self.on(self.datasets.take(index), {name: x[index] for name, x in self.given.items()})

    @functools.cached_property
    def objective(self) -> Objective:
        """The objective; for a joint model, that of the first dataset's length."""
        return self._objective(max(1, int(self.datasets.lengths[0])))

    @property
    def family_start(self) -> FamilyStart:
        """What the model's family knows about where to start."""
        return self.objective.cache["start"]

    def derived(self, read: Callable[[Objective], Any]) -> Any:
        """Return ``read(objective)``, worked out once. It may add nodes to the graph, which threads share."""
        objective = self.objective
        with _building:
            if read not in objective.cache:
                objective.cache[read] = read(objective)
        return objective.cache[read]

    def term_names(self) -> dict[str, tuple[str, ...]]:
        """Return, for each vector parameter that multiplies a covariate with named columns, those names."""
        named = self.datasets.column_names
        return {param: named[covariate] for param, covariate in coefficients_of(self).items()} if named else {}

    def run(
        self,
        kernel: Callable[..., Any],
        inputs: Any,
        index: np.ndarray | None = None,
        static: tuple = (),
        *,
        label: str = "fitting",
        lanes: int | None = None,
        blocks_per_call: int | None = None,
        fast_sums: bool = True,
        order: str = "C",
    ) -> Any:
        """Return ``kernel(objective, block, inputs, *static)`` for the datasets, block by block.

        ``kernel`` and ``static`` identify the compiled code. ``lanes`` and ``blocks_per_call`` limit the datasets in a
        block and the blocks in one call, for slow kernels. ``fast_sums`` lets the compiler reassociate arithmetic.
        """
        leaves, layout = jax.tree.flatten(inputs)
        shapes = tuple((x.shape[1:], x.dtype) for x in leaves)
        is_alone = self.is_alone and lanes != 1  # A kernel of one lane serves batches too.

        def compiled_for(length: int) -> Compiled:
            objective = self._objective(length) if self.model.is_joint else self.objective
            key = kernel, static, length, layout, shapes, is_alone, lanes, blocks_per_call
            with _building:
                if key not in objective.cache:
                    bound = lambda block, inputs: kernel(objective, block, inputs, *static)
                    example = self.datasets, self.given, inputs
                    objective.cache[key] = Compiled(
                        bound,
                        length,
                        example,
                        fast_sums=fast_sums,
                        lanes=lanes,
                        cpu_lanes=objective.lanes(length),
                        is_alone=is_alone,
                        blocks_per_call=blocks_per_call,
                        order=order,
                    )
            return objective.cache[key]

        return run_blocks(
            compiled_for,
            self.datasets,
            self.given,
            inputs,
            index,
            is_padded=not self.model.is_joint,
            label=label,
        )

    def solve(
        self,
        start: np.ndarray,
        index: np.ndarray | None = None,
        free: np.ndarray | None = None,
        steps: int = 100,
        *,
        tolerance: Any = TOLERANCE,
        level: float = LEVEL,
        damping: float = 0.0,
        is_hurried: bool = False,
    ) -> Solution:
        """Climb from ``start``; see `Controls`. The family fills in NaN entries. Invalid data get the value NaN."""
        settings = constant([steps, level, damping, is_hurried], len(start))
        tolerance = tolerance if np.ndim(tolerance) else constant(tolerance, len(start))
        free = constant(True, *start.shape) if free is None else np.broadcast_to(free, start.shape)
        is_curved = (False,) * self.space.size if _AXES in self.given else tuple(self.space.is_curved.tolist())
        table = self.run(kernels.solve, (start, free, tolerance, settings), index, (is_curved,), order="F")
        return kernels.unpack(table, self.space.size)

    def values(self, theta: np.ndarray, index: np.ndarray | None = None) -> np.ndarray:
        """Return the objective at K points for each dataset, (m, K, p) -> (m, K); -inf where it is undefined."""
        return self.values_and_noise(theta, index)[0]

    def values_and_noise(self, theta: np.ndarray, index: np.ndarray | None = None) -> list[np.ndarray]:
        """Return `values`, and a bound on the rounding error of each."""
        count, points, size = theta.shape
        calls = -(-points // _VALUES_PER_CALL)  # A fixed number of points is compiled once.
        padded = np.take(theta, np.arange(calls * _VALUES_PER_CALL), axis=1, mode="clip")
        if calls > 1:
            index = np.repeat(np.arange(count) if index is None else index, calls)
        wanted = constant(min(points, _VALUES_PER_CALL), count * calls)
        inputs = padded.reshape(count * calls, _VALUES_PER_CALL, size), wanted
        found = self.run(kernels.values, inputs, index, blocks_per_call=16)  # A call clears room for all its answers.
        return [found[:, k].reshape(count, calls * _VALUES_PER_CALL)[:, :points] for k in range(2)]

    def local(self, theta: np.ndarray, index: np.ndarray | None = None) -> Local:
        """Return the value, score and information, with the datasets first."""
        return self.run(kernels.local, np.asarray(theta, float), index)

    def score_products(self, theta: np.ndarray, index: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted sum over rows of the score times its transpose."""
        return self.run(kernels.score_products, np.asarray(theta, float), index)

    def _shapes(self, length: int) -> tuple:
        datasets, whole = self.datasets, (length,) * self.model.is_joint
        rows = 1 + (datasets.offsets is None)
        return (
            tuple((name, x.shape[1:]) for name, x in self.given.items()),
            tuple((name, whole + x.shape[rows:]) for name, x in datasets.columns.items()),
            tuple((name, whole + x.shape[1:]) for name, x in datasets.shared.items()),
        )

    def _objective(self, length: int) -> Objective:
        if (shapes := self._shapes(length)) not in self.built:
            with _building:
                self.built[shapes] = self._find_objective(shapes)
        return self.built[shapes]

    def _find_objective(self, shapes: tuple) -> Objective:
        """Reuse the objective of an earlier model that computes the same thing: by its code, or else by its trace."""
        spec = lambda name, shape: jax.ShapeDtypeStruct(shape, bool if name in MASKS else float)
        signature = lambda: Signature(
            spec("", (self.space.size,)), *({name: spec(name, shape) for name, shape in part} for part in shapes)
        )

        def from_trace() -> Objective:
            traced = signature().trace(self._terms)

            def build() -> Objective:
                objective = Objective(traced, signature(), self.model.is_joint)
                objective.cache["start"] = FamilyStart(objective, self.model, self.space)
                return objective

            return _remembered((identity_of(traced), shapes, self.model.is_joint, self.model.is_bare), build)

        codes = self.model.fingerprint(), fingerprint((self.rows, self.terms)) if self.rows or self.terms else ()
        return from_trace() if None in codes else _remembered((codes, shapes, self.space.reparameterize), from_trace)

    def _terms(self, theta: Array, given: dict[str, Array], row: dict[str, Array]) -> tuple[Array, Array]:
        if _AXES in given:
            theta = given[_ORIGIN] + given[_AXES] @ theta
        estimated = self.space.constrain(theta)
        params = self.model.typed({name: (given | estimated)[name] for name in self.model.params})
        extra = {name[1:]: value for name, value in given.items() if name.startswith("#")}
        once = sum((jnp.sum(term(theta, params, extra)) for term in self.terms), jnp.zeros(()))
        rows = self.rows or functools.partial(row_loglik, self.model)
        return jnp.asarray(rows(params, row), float), provided(self.space.conditions(estimated), once)


@functools.lru_cache(maxsize=_KEPT_OBJECTIVES)
def _space(model: Model, names: tuple[str, ...], reparameterize: bool) -> Space:
    return Space({name: model.params[name] for name in names}, reparameterize)


def _remembered(key: Hashable, build: Callable[[], Objective]) -> Objective:
    objective = _objectives.pop(key, None) or build()
    _objectives[key] = objective
    if len(_objectives) > _KEPT_OBJECTIVES:
        _objectives.popitem(last=False)
    return objective
