"""Observed against fitted frequencies, and Pearson's chi-square test."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxest.engine.warning import warn
from jaxest.inference.hypotheses import HypothesisTest
from jaxest.inference.targets import Target
from jaxest.model.binding import covariate_names
from jaxest.model.datasets import HIGH, LOW, MASKS, WEIGHTS, Datasets, Y
from jaxest.model.likelihood import provided
from jaxest.model.model import Model

if TYPE_CHECKING:
    import pandas as pd

MAX_CELLS = 10_000
_CHUNK_ENTRIES = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Frequencies:
    """How many observations fall in each cell, and how many the fit expects.

    Attributes
    ----------
    edges : numpy.ndarray
        Cell k is ``edges[k - 1] < y <= edges[k]``; the first and the last are open, so together they hold everything.
    cells : list of str
        The cells in words.
    observed, expected : numpy.ndarray
        Of shape ``(*batch, cells)``.
    estimated : int
        The number of parameters that were estimated.
    """

    edges: np.ndarray
    cells: list[str]
    observed: np.ndarray
    expected: np.ndarray
    estimated: int

    def test(self, min_expected: float = 5.0) -> HypothesisTest:
        """Return Pearson's chi-square test, after merging neighbouring cells until each expects ``min_expected``.

        One degree of freedom is taken off for each estimated parameter. As the estimates come from the values
        themselves, not from the cells, that is somewhat liberal when there are few cells.
        """
        if not min_expected > 0:
            raise ValueError(f"min_expected={min_expected!r} must be a positive number, such as 5.")
        shape = self.observed.shape[:-1]
        statistic, cells, seen, due = np.zeros((4, *shape))
        after = np.flip(np.cumsum(np.flip(self.expected, -1), -1), -1) - self.expected
        for cell in range(len(self.cells)):
            seen, due = seen + self.observed[..., cell], due + self.expected[..., cell]
            closes = (due >= min_expected) & (after[..., cell] >= min_expected) | (cell == len(self.cells) - 1)
            statistic = statistic + np.where(closes, (seen - due) ** 2 / np.where(closes, due, 1), 0)
            cells, seen, due = cells + closes, seen * ~closes, due * ~closes
        df = (cells - 1 - self.estimated).astype(int)
        if np.any(too_few := (df < 1) & ~np.isnan(statistic)):
            where = f" in {too_few.sum():,} of {too_few.size:,} datasets" if shape else ""
            warn(f"Too few cells expect {min_expected:g} observations{where}, so p_value is NaN. Lower min_expected.")
        p_value = np.where(df < 1, np.nan, special.chdtrc(np.maximum(df, 1), statistic))
        return HypothesisTest("Pearson's chi-square", statistic[()], np.maximum(df, 0)[()], p_value[()])

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each cell (and each ``dataset``, by its position in the flattened batch)."""
        import pandas as pd

        dataset, cell = np.divmod(np.arange(self.observed.size), len(self.cells))
        columns = {"cell": np.array(self.cells)[cell], "observed": self.observed.ravel()}
        return pd.DataFrame({"dataset": dataset} if self.observed.ndim > 1 else {}).assign(
            **columns, expected=self.expected.ravel()
        )

    def __repr__(self) -> str:
        return self.to_frame().to_string(index=False, max_rows=60, float_format="{:.6g}".format)


def frequencies(
    model: Model, datasets: Datasets, params: Mapping[str, np.ndarray], estimated: int, edges: Any
) -> Frequencies:
    """Count the datasets' observations in cells, and find the counts expected at ``params``, a flat batch."""
    if model.is_joint or model.event_shape or any(key in datasets.columns for key in MASKS):
        raise ValueError("A table of frequencies needs independent scalar observations, none of them censored.")
    owner = np.repeat(np.arange(datasets.count), datasets.lengths)
    axes = 2 if datasets.offsets is None else 1
    rows = {key: np.reshape(column, (-1, *column.shape[axes:])) for key, column in datasets.columns.items()}
    weights = np.asarray(rows.get(WEIGHTS, np.ones(len(owner))), float)
    is_fitted = np.all([~np.isnan(value).reshape(len(value), -1).any(axis=1) for value in params.values()], axis=0)
    counted = np.flatnonzero((weights > 0) & is_fitted[owner])
    y = rows[Y][counted]

    design = {key: rows[key] for key in (*covariate_names(datasets), LOW, HIGH) if key in rows}
    shapes = {name: value.shape[1:] for name, value in {**params, **design, **datasets.shared}.items()}
    is_discrete = _is_discrete(model, shapes)
    edges = _edges(edges, y, is_discrete)
    size = len(edges) + 1
    observed = np.bincount(owner[counted] * size + np.searchsorted(edges, y), weights[counted], datasets.count * size)

    target = Target.of("The model", lambda **values: _probabilities(model, values, edges), shapes)
    if design or datasets.shared:
        expected = np.zeros((datasets.count, size))
        for chunk in np.array_split(counted, 1 + len(counted) * size // _CHUNK_ENTRIES):
            values = {name: value[owner[chunk]] for name, value in params.items()}
            values |= {name: column[chunk] for name, column in design.items()}
            values |= {name: array[chunk % len(array)] for name, array in datasets.shared.items()}
            np.add.at(expected, owner[chunk], weights[chunk, None] * target.evaluate(values))
    else:
        expected = datasets.n_obs[:, None] * target.evaluate(params)
    tables = np.where(is_fitted[:, None], [observed.reshape(-1, size), expected], np.nan)
    observed, expected = tables.reshape(2, *datasets.batch_shape, size)
    return Frequencies(edges, _describe(edges, is_discrete), observed, expected, estimated)


def _is_discrete(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    found = []
    jax.eval_shape(lambda values: found.append(model.is_discrete(values)), {k: np.zeros(s) for k, s in shapes.items()})
    return found[0]


def _edges(edges: Any, y: np.ndarray, is_discrete: bool) -> np.ndarray:
    if edges is None:
        if not is_discrete:
            raise ValueError(
                "A continuous model needs edges=, the values at which to cut the cells. For a log-density of counts, "
                "say so with jx.Model(..., support=constraints.nonnegative_integer)."
            )
        low, high = (y.min(), y.max()) if y.size else (0, 0)
        if high - low >= MAX_CELLS:
            raise ValueError(f"The counts span {high - low:g} values, and the limit is {MAX_CELLS:,}. Give edges=.")
        return np.arange(low, max(high, low + 1), dtype=float)
    cuts = np.asarray(edges, float)
    if cuts.ndim != 1 or not 0 < cuts.size < MAX_CELLS or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        raise ValueError(
            f"edges={edges!r} must be fewer than {MAX_CELLS:,} finite, increasing numbers; the tails are added."
        )
    return np.unique(np.floor(cuts)) if is_discrete else cuts


def _probabilities(model: Model, values: dict[str, Array], edges: np.ndarray) -> Array:
    """Return the probability of each cell for one row, within its truncation range."""
    low, high = values.pop(LOW, -jnp.inf), values.pop(HIGH, jnp.inf)
    cuts = jnp.clip(jnp.array([-np.inf, *edges, np.inf]), low, high)
    if model.is_discrete(values) and model.is_bare and not (model.logcdf or model.logsf):
        first = getattr(model.support, "lower_bound", 0)
        if edges[-1] - first >= 100 * MAX_CELLS:
            raise ValueError("The cells cover too many counts to sum the log-density. Give jx.Model(..., logcdf=).")
        counts = jnp.arange(first, max(edges[-1], first) + 1, dtype=float)
        mass = jax.vmap(lambda y: jnp.exp(provided(model.conditions(y, values), model.log_density(y, values))))(counts)
        below = jnp.append(0.0, jnp.cumsum(mass))[jnp.searchsorted(counts, cuts, side="right")]
        masses = jnp.maximum(jnp.diff(jnp.where(cuts == jnp.inf, 1.0, below)), 0)
    else:
        between = jax.vmap(lambda start, stop: model.log_probability_between(start, stop, values))
        masses = jnp.where(cuts[:-1] < cuts[1:], jnp.exp(between(cuts[:-1], cuts[1:])), 0)
    return masses / masses.sum()


def _describe(edges: np.ndarray, is_discrete: bool) -> list[str]:
    pairs = itertools.pairwise(edges)
    if not is_discrete:
        return [f"<= {edges[0]:g}", *(f"({low:g}, {high:g}]" for low, high in pairs), f"> {edges[-1]:g}"]
    inner = (f"{high:.0f}" if high == low + 1 else f"{low + 1:.0f} to {high:.0f}" for low, high in pairs)
    return [f"<= {edges[0]:.0f}", *inner, f">= {edges[-1] + 1:.0f}"]
