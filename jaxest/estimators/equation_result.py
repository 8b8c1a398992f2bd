"""The result of an estimator that solves equations rather than maximising the likelihood."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.estimators.result import warn_if_troubled
from jaxest.estimators.wald_result import WaldResult
from jaxest.inference import wald


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EquationResult(WaldResult):
    """Estimates from `moments`, `gmm` or a bias correction, with Wald intervals.

    Attributes
    ----------
    method : str
        The estimator, in words.
    n_obs : numpy.ndarray
        The number of observations in each dataset.
    """

    cov: np.ndarray = dataclasses.field()
    method: str
    n_obs: np.ndarray
    _positions: np.ndarray  # Each dataset's place in the batch that was estimated, which `_explain` takes.
    _explain: Callable[[int], str]

    @classmethod
    def of(
        cls,
        problem: Problem,
        estimates: Mapping[str, np.ndarray],
        covariance: np.ndarray,
        status: np.ndarray,
        explain: Callable[[int], str],
        method: str,
        **fields: Any,
    ) -> Self:
        """Return the result for a flat batch of natural estimates, having warned of trouble or raised for bad data."""
        model, datasets, shape = problem.model, problem.datasets, problem.datasets.batch_shape
        if not shape and status[0] == Status.INVALID_DATA:
            raise ValueError(explain(0))
        params = {
            name: estimates[name] if name in estimates else np.array(problem.given[name]) for name in model.params
        }
        if len(estimates) < len(params):
            entries, size = wald.entry_positions(params, tuple(estimates)), sum(p.size for p in model.params.values())
            estimated, covariance = covariance, np.zeros((datasets.count, size, size))
            covariance[:, entries[:, None], entries] = estimated
        se = np.sqrt(np.maximum(np.einsum("mii->mi", covariance), 0))
        batched = lambda x: x.reshape(shape + x.shape[1:])
        fields |= {"n_obs": datasets.n_obs, "_positions": np.arange(datasets.count), "cov": covariance}
        result = cls(
            params={name: batched(value) for name, value in params.items()},
            se=wald.unflatten(se, {name: param.shape for name, param in model.params.items()}, shape),
            status=batched(status.astype(np.int8)),
            batch_shape=shape,
            labels=datasets.labels,
            coords=datasets.coords,
            term_names=problem.term_names(),
            ranges=model.params,
            method=method,
            _explain=explain,
            **{name: batched(x) if isinstance(x, np.ndarray) else x for name, x in fields.items()},
        )
        warn_if_troubled(result)
        return result

    def _reason(self, flat_index: int) -> str:
        return self._explain(int(np.ravel(self._positions)[flat_index]))

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        own = {name: self._take(getattr(self, name), positions) for name in ("n_obs", "_positions")}
        return super()._fields_at(positions) | own

    def _title(self) -> str:
        return self.method

    def _facts(self) -> Mapping[str, Any]:
        return {"observations": self.n_obs}


def refuse_unless_continuous(problem: Problem, estimator: str) -> None:
    """Raise unless there are parameters to estimate, and all of them are continuous."""
    if problem.integers:
        raise ValueError(f"{estimator} cannot estimate the whole number {problem.integers[0]!r}. Give it in fixed=.")
    if not problem.space.size:
        raise ValueError("fixed= holds every parameter. Leave at least one to estimate.")
