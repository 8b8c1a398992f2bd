"""Posteriors with integer parameters or finite sets of hypotheses: a sum over their values, each integrated apart."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxest.engine.status import Status
from jaxest.estimators.bayes.belief import Belief, Points, Term, Values, Verdicts, chunks, refuse_if_too_large
from jaxest.estimators.bayes.quadrature import MAX_ERROR, Quadrature
from jaxest.estimators.bayes.target import Target
from jaxest.inference.marginals import Atoms

_FIRST_WINDOW, _GROWTH, _WHOLE_RANGE = 64, 4, 1 << 16
_MOST_VALUES = {0: 1 << 20, 1: 1 << 14, 2: 1 << 10}  # By the number of continuous parameters.
_NEGLIGIBLE = 1e-12
_MAX_TAIL = 1e-4


class _Table(NamedTuple):
    """The probabilities ``(dataset, combination)`` of the combinations ``values``, for the datasets ``rows``."""

    rows: np.ndarray
    values: Values
    probabilities: np.ndarray
    inner: Quadrature | None  # The continuous parameters, with one dataset for each entry of a table that holds these.
    inner_rows: np.ndarray


class Enumeration(Belief):
    """A wide or endless range of integers is cut to a window, which grows until its outer part holds no mass."""

    method = "quadrature"

    def __init__(self, target: Target, chains: int, draws: int, streams: np.ndarray) -> None:
        super().__init__(target, chains, draws, streams)
        self.tables: list[_Table] = []
        self.known = Verdicts.fine(target.count, "The sum covers every value that has any probability.")
        self.log_total, self.error, self.tail = np.full((3, target.count), np.nan)
        is_faulty = target.problem.datasets.faulty()
        rows, window, most = np.flatnonzero(~is_faulty), _FIRST_WINDOW, _MOST_VALUES[target.space.size]
        if math.prod(self._counts(_WHOLE_RANGE)) < min(most, _WHOLE_RANGE):  # A window could miss a distant mode.
            window = _WHOLE_RANGE
        while math.prod(self._counts(window)) > most and window > 2:
            window //= 2
        while rows.size:
            values, is_outer = self._combinations(window)
            is_last = math.prod(self._counts(window * _GROWTH)) > most or not is_outer.any()
            refuse_if_too_large(8 * len(rows) * len(is_outer), f"The probabilities of {len(is_outer):,} values each")
            left = [self._sum(part, values, is_outer, is_last) for part in chunks(rows, len(is_outer))]
            rows, window = np.concatenate(left), window * _GROWTH
        self.has_answer = np.isfinite(self.log_total) & (self.tail < _MAX_TAIL)
        self.log_evidence = np.where(self.has_answer, self.log_total + target.prior.log_constant, np.nan)
        self._judge(is_faulty, most)

    def points(self, rows: np.ndarray) -> Iterator[Points]:
        for table in self.tables:
            places = np.flatnonzero(np.isin(rows, table.rows))
            own = np.searchsorted(table.rows, rows[places])
            if table.inner is not None:
                yield from (
                    self._mixed(table, table.inner, place, i) for place, i in zip(places.tolist(), own, strict=True)
                )
            elif places.size:
                values = {name: np.broadcast_to(x, (len(own), *x.shape)) for name, x in table.values.items()}
                yield Points(places, values, table.probabilities[own])

    def terms(self, rows: np.ndarray) -> Iterator[Term]:
        for term in super().terms(rows):
            if isinstance(term.marginal, Atoms) and term.name not in self.target.prior.hypotheses:
                is_endless = np.ptp(np.broadcast_arrays(*self.ends(term.name)), axis=0).max() > _WHOLE_RANGE
                term.marginal.is_cut = is_endless & (self.tail[rows[term.places]] >= _NEGLIGIBLE)
            yield term

    def mode(self, rows: np.ndarray) -> Values:
        mode = {name: np.full((len(rows), *shape), np.nan) for name, shape in self.shapes.items()}
        for table in self.tables:
            places = np.flatnonzero(np.isin(rows, table.rows))
            own = np.searchsorted(table.rows, rows[places])
            heights = table.probabilities[own]
            if table.inner is not None and places.size:
                is_live = heights > 1e-6 * heights.max(axis=1, keepdims=True)
                peaks, peak_heights = table.inner.landscape.mode(table.inner_rows[own][is_live])
                heights = np.full(heights.shape, -np.inf)
                heights[is_live] = np.nan_to_num(peak_heights, nan=-np.inf)
                best = (np.cumsum(is_live).reshape(is_live.shape) - 1)[np.arange(len(own)), heights.argmax(axis=1)]
                for name, values in peaks.items():
                    mode[name][places] = values[best]
            for name, values in table.values.items():
                mode[name][places] = values[heights.argmax(axis=1)]
        return mode

    def _sum(self, rows: np.ndarray, values: Values, is_outer: np.ndarray, is_last: bool) -> np.ndarray:
        """Tabulate the datasets for which these combinations suffice, and return the rest."""
        shape = len(rows), len(is_outer)
        tiled = {name: np.concatenate([value] * len(rows)) for name, value in values.items()}
        each = self.target.take(np.repeat(rows, len(is_outer)), tiled)
        inner, errors = None, np.zeros(shape)
        if each.space.size:
            inner = Quadrature(each, 1, 1, self.streams)
            heights = np.where(inner.has_answer, inner.log_total, -np.inf).reshape(shape)
            is_lost = (~inner.has_answer & (inner.known.status != Status.INVALID_DATA)).reshape(shape)
            errors = np.where(is_lost, np.nan, np.nan_to_num(inner.error).reshape(shape))
        else:
            heights = each.log_density(np.zeros((each.count, 1, 0)), np.arange(each.count)).reshape(shape)
        with np.errstate(all="ignore"):
            total = special.logsumexp(heights, axis=1)
            probabilities = np.exp(heights - total[:, None])
        tail = probabilities @ is_outer if is_outer.any() else np.zeros(len(rows))
        is_done = (tail < _NEGLIGIBLE) | is_last
        done, inner_rows = rows[is_done], np.arange(each.count).reshape(shape)[is_done]
        self.log_total[done], self.tail[done] = total[is_done], tail[is_done]
        self.error[done] = (tail + np.sum(probabilities * errors, axis=1))[is_done]
        if done.size:
            self.tables.append(_Table(done, values, probabilities[is_done], inner, inner_rows))
        return rows[~is_done]

    def _judge(self, is_faulty: np.ndarray, most: int) -> None:
        names = ", ".join(self.target.prior.discrete)
        self.known.fail(is_faulty | np.isneginf(self.log_total), self.target.explain_invalid, Status.INVALID_DATA)
        self.known.fail(
            ~self.has_answer,
            f"The posterior of {names} has not faded within {most:,} values, so it is improper or too wide to sum. "
            "Give it a prior with a lighter tail or a narrower range, or treat it as continuous.",
        )
        self.known.fail(
            ~(self.error < MAX_ERROR),
            f"The other parameters could not be integrated out at some values of {names}. "
            "Hold it with fixed= to see why.",
        )

    def _ranges(self, window: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The values to try for each discrete term, and which of them lie in the outer half of a cut range."""
        for name in self.target.prior.discrete:
            param = self.target.unknowns[name]
            if name in self.target.prior.hypotheses:
                values = self.target.prior.hypotheses[name][0]
                yield values, np.zeros(len(values), bool)
                continue
            for low, high in np.stack([np.broadcast_to(end, param.shape).ravel() for end in param.ends], axis=1):
                origin = np.clip(0, low, high)
                values = np.arange(max(low, origin - window), min(high, origin + window - 1) + 1)
                is_cut = np.where(values < origin, values[0] > low, values[-1] < high)
                yield values, is_cut & (np.abs(values - origin) >= window / 2)

    def _counts(self, window: int) -> list[int]:
        return [len(values) for values, _ in self._ranges(window)]

    def _combinations(self, window: int) -> tuple[Values, np.ndarray]:
        columns, is_outer = (
            np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
            for axes in zip(*self._ranges(window), strict=True)
        )
        names = self.target.prior.discrete
        parts = np.split(columns, np.cumsum([math.prod(self.shapes[name]) for name in names])[:-1], axis=1)
        return {
            name: part.reshape(-1, *self.shapes[name]) for name, part in zip(names, parts, strict=True)
        }, is_outer.max(axis=1)

    def _mixed(self, table: _Table, inner: Quadrature, place: int, row: int) -> Points:
        """One dataset's points: those of the continuous parameters at each combination, end to end."""
        live = np.flatnonzero(table.probabilities[row] > _NEGLIGIBLE)
        each = max(256 * self.target.space.size**3, (1 << 16) // len(live))
        parts = list(inner.points(table.inner_rows[row, live], each))
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in self.target.space.params}
        values = {name: value.reshape(-1, *self.shapes[name]) for name, value in values.items()}
        values |= {name: np.repeat(value[live], each, axis=0) for name, value in table.values.items()}
        weights = np.concatenate([part.weights for part in parts]) * table.probabilities[row, live, None]
        return Points(
            np.array([place]),
            {name: values[name][None] for name in self.shapes},
            weights.reshape(1, -1) / weights.sum(),
        )
