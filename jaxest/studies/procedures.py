"""Run an estimator and its intervals on a block of datasets, and keep only what a study scores."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxest.engine.statistic import UNNAMED
from jaxest.engine.status import Status
from jaxest.engine.warning import silenced
from jaxest.estimators.resampled import Functions
from jaxest.estimators.result import Result
from jaxest.inference import standard_pivots
from jaxest.inference.interval import Interval, tail_probabilities
from jaxest.model.datasets import Datasets
from jaxest.model.simulation import as_data
from jaxest.studies import plain
from jaxest.studies.estimates import Collector, Estimates, Values

DEFAULT = "default"
RANDOM_BATCH = 256  # Datasets given at once to an estimator that takes a seed, as it holds draws for each.


@dataclass(frozen=True, eq=False)
class Procedure:
    """An estimator with its interval methods, each a name that its result knows or a function of one dataset."""

    name: str
    estimator: Callable[..., Any]
    model: Any
    intervals: Mapping[str, Any]
    interval_options: Mapping[str, Any]
    shared_fixed: Mapping[str, Any]
    derive: Functions
    wants_ranks: bool = False

    @property
    def fixed(self) -> dict[str, Any]:
        """The parameters that this estimator takes as known."""
        return {**self.shared_fixed, **(getattr(self.estimator, "keywords", {}).get("fixed") or {})}

    @property
    def takes_batches(self) -> bool:
        """Whether it is called as jaxest's estimators are, rather than on one dataset at a time."""
        required = [name for name, needed in plain.arguments_of(self.estimator).items() if needed]
        return (
            required[:1] == ["model"]
            or required[1:2] == ["data"]
            or (required == ["data"] and plain.is_ours(self.estimator))
        )

    @property
    def batch_size(self) -> int | None:
        """The most datasets in one call, if that is limited."""
        return RANDOM_BATCH if "seed" in plain.arguments_of(self.estimator) and self.takes_batches else None

    def result(self, datasets: Datasets, seed: int) -> Result:
        """Call an estimator that `takes_batches`."""
        arguments = plain.arguments_of(self.estimator)
        options: dict[str, Any] = {"seed": seed} if "seed" in arguments else {}
        if self.shared_fixed and "fixed" in arguments:
            options["fixed"] = self.fixed
        leading = () if next(iter(arguments)) == "data" else (self.model,)
        with silenced():
            result = self.estimator(*leading, as_data(datasets), **options)
        if not isinstance(result, Result) or result.batch_shape != datasets.batch_shape:
            raise TypeError(
                f"estimators[{self.name!r}] takes (model, data), so it must return a jaxest result for the whole "
                f"batch, not {type(result).__name__}. A function of one dataset takes `y` alone."
            )
        return result

    def run(self, datasets: Datasets, truth: Values, seed: int) -> Estimates:
        """Return the estimates of whatever ``truth`` names. Batch k of a random estimator has ``seed + k``."""
        size = self.batch_size
        if size is None or datasets.count <= size:
            return self._run(datasets, truth, seed)
        collector = Collector(datasets.count)
        for number, start in enumerate(range(0, datasets.count, size)):
            some = np.arange(start, min(start + size, datasets.count))
            own_truth = {name: value[some % len(value)] for name, value in truth.items()}
            collector.add(self._run(datasets.take(some), own_truth, seed + number))
        return collector.estimates

    def _run(self, datasets: Datasets, truth: Values, seed: int) -> Estimates:
        targets = {name: value for name, value in truth.items() if name not in self.fixed}
        with silenced():
            began = time.perf_counter()
            if self.takes_batches:
                result = self.result(datasets, seed)
                seconds = time.perf_counter() - began
                estimates = self._from_result(result, truth, targets, seed)
            else:
                values, error = plain.evaluate(self.estimator, datasets)
                seconds = time.perf_counter() - began
                estimates = self._from_values(values, targets, error)
            for label, method in self.intervals.items():
                if callable(method):
                    ends = plain.interval_ends(method, datasets, self.interval_options)
                    ends = self._named(ends, estimates.params, f"The interval {label!r}")
                    estimates.intervals[label] = {name: Interval(pair[:, 0], pair[:, 1]) for name, pair in ends.items()}
        return replace(estimates, seconds=seconds / datasets.count)

    def _from_result(self, result: Result, truth: Values, targets: Values, seed: int) -> Estimates:
        sources = [result, *([result.derive(**self.derive)] if self.derive else [])]
        gather = lambda read: {name: value for source in sources for name, value in read(source).items()}
        params = gather(lambda source: source.params)
        if not (UNNAMED in params or params.keys() & targets.keys()):
            raise ValueError(f"estimators[{self.name!r}] estimates {list(params)}, but truth has {list(targets)}.")

        def scored(read: Callable[[Result], Any]) -> dict[str, Any]:
            found = {name: value for name, value in gather(read).items() if name in targets or name == UNNAMED}
            return self._named(found, targets, f"estimators[{self.name!r}]")

        intervals = {}
        for label, method in self.intervals.items():
            if not callable(method):
                options = {**self.interval_options, "method": None if method == DEFAULT else method}
                intervals[label] = scored(functools.partial(_intervals_of, **options))
        params = self._shaped(scored(lambda source: source.params), targets)
        is_ranked = self.wants_ranks and hasattr(type(result), "ranks")
        ranks = scored(functools.partial(_ranks, truth=truth, seed=seed)) if is_ranked else {}
        return Estimates(params, scored(lambda source: source.se), np.asarray(result.status), intervals, ranks)

    def _from_values(self, values: Values, targets: Values, error: str) -> Estimates:
        errors = {name[:-3]: values.pop(name) for name in list(values) if name.endswith("_se") and name[:-3] in values}
        params = self._shaped(self._named(values, targets, f"estimators[{self.name!r}]"), targets)
        has_failed = np.any([np.isnan(value).reshape(len(value), -1).any(axis=1) for value in params.values()], axis=0)
        intervals = {}
        for label, method in self.intervals.items():
            if isinstance(method, str) and method != DEFAULT and not (errors and method == "wald"):
                raise ValueError(
                    f"estimators[{self.name!r}] has no interval method {method!r}: a plain function has only 'wald', "
                    "if it returns standard errors. Choose methods for each estimator, as in intervals={'mle': 'wald'}."
                )
            if errors and method in (DEFAULT, "wald"):
                tails = tail_probabilities(**self.interval_options)
                intervals[label] = {
                    k: standard_pivots.location_interval(params[k], se, tails) for k, se in errors.items()
                }
        status = np.where(has_failed, np.int8(Status.NOT_CONVERGED), np.int8(Status.CONVERGED))
        return Estimates(params, errors, status, intervals, error=error)

    def _named(self, values: Mapping[str, Any], targets: Values, source: str) -> dict[str, Any]:
        """Give a bare value the name of the one thing that it can estimate."""
        if UNNAMED in values and UNNAMED not in targets:
            if len(targets) > 1:
                raise ValueError(
                    f"{source} returns a bare value, which could be any of {list(targets)}. Return a dict, as in "
                    f"{{{next(iter(targets))!r}: ...}}, or name the known parameters in fixed=."
                )
            return dict.fromkeys(targets, values[UNNAMED])
        if unknown := [name for name in values if name not in targets]:
            raise ValueError(
                f"{source} returns {unknown[0]!r}, which is not among {list(targets)}. Use those names, or say what "
                f"it estimates with derive={{{unknown[0]!r}: function of the parameters}}."
            )
        return dict(values)

    def _shaped(self, params: Values, targets: Values) -> Values:
        for name, value in params.items():
            if value.shape[1:] != targets[name].shape[1:]:
                raise ValueError(
                    f"estimators[{self.name!r}] gives {name!r} the shape {value.shape[1:]}, but its truth has shape "
                    f"{targets[name].shape[1:]}. Return one value for each entry."
                )
        return params


def _intervals_of(result: Result, level: float, **options: Any) -> Mapping[str, Interval]:
    return result._intervals_by_name(level, **options)


def _ranks(posterior: Any, truth: Values, seed: int) -> Values:
    return posterior.ranks({name: truth[name] for name in posterior.params if name in truth}, seed=seed)


def procedures_for(
    model: Any, estimators: Any, intervals: Any, options: Mapping[str, Any], fixed: Mapping[str, Any], derive: Functions
) -> list[Procedure]:
    """Pair each estimator with its interval methods."""
    if not (isinstance(estimators, Mapping) and estimators and all(map(callable, estimators.values()))):
        raise TypeError(f"estimators={estimators!r} must be a dict of functions, such as {{'mle': jx.fit}}.")
    tail_probabilities(**options)
    if isinstance(intervals, Mapping) and (unknown := [name for name in intervals if name not in estimators]):
        raise ValueError(f"intervals names {unknown[0]!r}, but the estimators are {list(estimators)}. Use those names.")
    procedures = []
    for name, estimator in estimators.items():
        chosen = intervals.get(name, DEFAULT) if isinstance(intervals, Mapping) else intervals
        procedures.append(Procedure(name, estimator, model, _labelled(chosen), options, fixed, derive))
    return procedures


def _labelled(methods: Any) -> dict[str, Any]:
    if isinstance(methods, Mapping):
        return dict(methods)
    methods = [methods] if isinstance(methods, str) or callable(methods) else list(methods or ())
    name_of = lambda method: getattr(getattr(method, "func", method), "__name__", "function")
    labelled = {method if isinstance(method, str) else name_of(method).strip("<>"): method for method in methods}
    if len(labelled) < len(methods):
        raise ValueError("Two interval methods have the same name. Label them, as in {'mle': {'t': f, 'z': g}}.")
    return labelled
