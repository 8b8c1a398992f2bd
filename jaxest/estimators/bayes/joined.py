"""Posteriors that the workers of a cluster computed a part of the batch at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxest.engine.parts import split
from jaxest.engine.threads import run_each
from jaxest.estimators.bayes.belief import Belief, Points, Term, Values, Verdicts, blank_draws
from jaxest.estimators.bayes.target import Target
from jaxest.inference.marginals import Marginal


class Joined(Belief):
    """Passes each question on to the parts that hold its datasets. ``kind`` is the class that computes one part."""

    def __init__(
        self, kind: Callable[..., Belief], target: Target, chains: int, draws: int, streams: np.ndarray, client: Any
    ) -> None:
        super().__init__(target, chains, draws, streams)
        shares = split(target.problem.datasets, client)
        pack = lambda rows: (target.take(rows), chains, draws, streams[rows])
        self._parts = list(run_each(lambda arguments: kind(*arguments), shares, "Integrating", client, pack))
        self._firsts = np.array([rows[0] for rows in shares])
        self.method = self._parts[0].method
        self.has_answer = np.concatenate([part.has_answer for part in self._parts])
        self.log_evidence = np.concatenate([np.asarray(part.log_evidence) for part in self._parts])
        self.known = Verdicts(*map(np.concatenate, zip(*(part.known for part in self._parts), strict=True)))

    def points(self, rows: np.ndarray) -> Iterator[Points]:
        for part, places, own in self._holders(rows):
            yield from (points._replace(places=places[points.places]) for points in part.points(own))

    def terms(self, rows: np.ndarray) -> Iterator[Term]:
        for part, places, own in self._holders(rows):
            yield from (term._replace(places=places[term.places]) for term in part.terms(own))

    def draws(self, rows: np.ndarray) -> Values:
        return self._filled(blank_draws(len(rows), self.draws_shape, self.shapes), "draws", rows)

    def mode(self, rows: np.ndarray) -> Values:
        return self._filled(blank_draws(len(rows), (), self.shapes), "mode", rows)

    def marginal(self, name: str, values: np.ndarray, weights: np.ndarray) -> Marginal:
        return self._parts[0].marginal(name, values, weights)

    def _filled(self, blank: Values, question: str, rows: np.ndarray) -> Values:
        for part, places, own in self._holders(rows):
            for name, values in getattr(part, question)(own).items():
                blank[name][places] = values
        return blank

    def _holders(self, rows: np.ndarray) -> Iterator[tuple[Belief, np.ndarray, np.ndarray]]:
        """Yield each part that holds some of ``rows``, their places among ``rows``, and their numbers in the part."""
        holder = np.searchsorted(self._firsts, rows, side="right") - 1
        for number in np.unique(holder):
            places = np.flatnonzero(holder == number)
            yield self._parts[number], places, rows[places] - self._firsts[number]
