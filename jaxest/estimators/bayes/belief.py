"""What a `Posterior` asks of the method that computed it."""

from __future__ import annotations

import abc
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxest.engine.status import Status
from jaxest.estimators.bayes.target import Target
from jaxest.estimators.resampled import Functions, apply_each
from jaxest.inference.marginals import Atoms, Marginal, Weighted

Values = dict[str, np.ndarray]

CHUNK = 1 << 18  # Points held at a time by one thread, whatever the size of the batch.


class Points(NamedTuple):
    """Parameter values ``(dataset, point, *shape)`` and their probabilities, for those datasets at ``places``."""

    places: np.ndarray
    values: Values
    weights: np.ndarray


class Term(NamedTuple):
    """The marginal distribution of one flat entry of a parameter, for those datasets at ``places``."""

    places: np.ndarray
    name: str
    entry: int
    marginal: Marginal


class Verdicts(NamedTuple):
    """A status and a reason for each dataset."""

    status: np.ndarray
    reasons: np.ndarray

    @classmethod
    def fine(cls, count: int, reason: str = "") -> Verdicts:
        """Return CONVERGED for all."""
        return cls(np.zeros(count, np.int8), np.full(count, reason, object))

    def at(self, rows: np.ndarray) -> Verdicts:
        """Return a copy for some of the datasets."""
        return Verdicts(self.status[rows], self.reasons[rows])

    def fail(self, where: Any, reason: str | Callable[[int], str], status: Status = Status.NOT_CONVERGED) -> None:
        """Record a trouble of the datasets in the mask ``where``, unless they already have one."""
        for row in np.flatnonzero(where & (self.status == Status.CONVERGED)).tolist():
            self.status[row], self.reasons[row] = status, reason if isinstance(reason, str) else reason(row)


class Belief(abc.ABC):
    """The posteriors of a whole batch. ``rows`` are flat dataset numbers, and ``places`` positions among them.

    Attributes
    ----------
    has_answer
        Which datasets have a posterior at all; `points`, `terms` and `draws` are asked about no others.
    known
        The verdicts, as far as they came free with the computation.
    log_evidence
        The log marginal likelihoods, if the method gives them.
    """

    method: str
    has_answer: np.ndarray
    known: Verdicts
    log_evidence: np.ndarray | None = None

    def __init__(self, target: Target, chains: int, draws: int, streams: np.ndarray) -> None:
        self.target, self.draws_shape, self.streams = target, (chains, draws), streams
        self.origin = self  # The posterior of the model's own parameters.
        self.shapes = {name: param.shape for name, param in target.unknowns.items()}

    @abc.abstractmethod
    def points(self, rows: np.ndarray) -> Iterator[Points]:
        """Yield the joint posterior as weighted points, a few datasets at a time."""

    def terms(self, rows: np.ndarray) -> Iterator[Term]:
        """Yield every marginal distribution."""
        for points in self.points(rows):
            yield from self._terms_of(points)

    def verdicts(self, rows: np.ndarray) -> Verdicts:
        """Return the verdicts in full."""
        return self.known.at(rows)

    def suspects(self) -> np.ndarray:
        """Return the datasets whose status deserves a look at once."""
        return np.flatnonzero(self.known.status)

    def draws(self, rows: np.ndarray) -> Values:
        """Return draws of shape ``(dataset, chain, draw, *shape)``."""
        draws = blank_draws(len(rows), self.draws_shape, self.shapes)
        for places, values, weights in self.points(rows):
            for i, place in enumerate(places):
                rng = np.random.default_rng(self.streams[rows[place]])
                chosen = rng.choice(weights.shape[1], self.draws_shape, p=weights[i])
                for name, value in values.items():
                    draws[name][place] = value[i, chosen]
        return draws

    @abc.abstractmethod
    def mode(self, rows: np.ndarray) -> Values:
        """Return the joint maximum of the density on the natural scale."""

    def ends(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest value that a parameter may take."""
        return self.target.unknowns[name].ends

    def marginal(self, name: str, values: np.ndarray, weights: np.ndarray) -> Marginal:
        """Return the distribution of one term from its `points`."""
        is_discrete = name in self.target.prior.discrete or not self.target.space.size
        return (Atoms if is_discrete else Weighted)(values, weights)

    def _terms_of(self, points: Points) -> Iterator[Term]:
        for name, values in points.values.items():
            for entry, column in enumerate(np.moveaxis(values.reshape(*points.weights.shape, -1), -1, 0)):
                yield Term(points.places, name, entry, self.marginal(name, column, points.weights))


class DerivedBelief(Belief):
    """The posteriors of functions of the parameters."""

    def __init__(self, source: Belief, functions: Functions) -> None:
        super().__init__(source.target, *source.draws_shape, source.streams)
        self.source, self.functions, self.method = source, functions, source.method
        self.origin = source.origin
        self.has_answer, self.known, self.log_evidence = source.has_answer, source.known, source.log_evidence
        example = {name: np.ones((1, 1, *shape)) for name, shape in source.shapes.items()}
        self.shapes = {name: value.shape[2:] for name, value in self._apply(example, np.zeros(1, int), 2).items()}

    def points(self, rows: np.ndarray) -> Iterator[Points]:
        for places, values, weights in self.source.points(rows):
            yield Points(places, self._apply(values, rows[places], 2), weights)

    def verdicts(self, rows: np.ndarray) -> Verdicts:
        return self.source.verdicts(rows)

    def draws(self, rows: np.ndarray) -> Values:
        return self._apply(self.source.draws(rows), rows, 3)

    def mode(self, rows: np.ndarray) -> Values:
        raise ValueError(
            "A posterior mode does not carry over to a function of the parameters. Use the median, which does, "
            "or write the model with the function as a parameter."
        )

    def ends(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(-np.inf), np.asarray(np.inf)

    def marginal(self, name: str, values: np.ndarray, weights: np.ndarray) -> Marginal:
        return self.source.marginal("", values, weights)

    def _apply(self, values: Values, rows: np.ndarray, rank: int) -> Values:
        leading = next(iter(values.values())).shape[:rank]
        return apply_each(self.functions, self.target.fixed_at(rows, leading) | values, leading)


def chunks(places: np.ndarray, points: int) -> list[np.ndarray]:
    """Split datasets of so many points each into groups that fit the cache."""
    step = max(1, CHUNK // max(points, 1))
    return [places[start : start + step] for start in range(0, len(places), step)]


def blank_draws(count: int, draws_shape: tuple[int, ...], shapes: Mapping[str, tuple[int, ...]]) -> Values:
    """Return NaN in the shape of the draws, unless they would take over a third of the memory."""
    terms = sum(map(math.prod, shapes.values()))
    refuse_if_too_large(8 * count * math.prod(draws_shape) * terms, f"The draws for {count:,} datasets")
    return {name: np.full((count, *draws_shape, *shape), np.nan) for name, shape in shapes.items()}


def refuse_if_too_large(size: int, what: str) -> None:
    """Raise if arrays of ``size`` bytes, with the copies that summaries make of them, would not fit in memory."""
    if 3 * size > (memory := _memory()):
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, over a third of this machine's {memory / 1e9:,.1f} GB. Lower "
            "chains= or draws=, take part of the batch at a time, or use jx.study, which keeps only summaries."
        )


def _memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 << 30
