"""A model at known parameters with a design for its data, and what can be expected of such data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.engine.traced import Traced
from jaxest.inference.information import Parametrised, moves_support, row_scores, sum_over_rows
from jaxest.model import simulation
from jaxest.model.arguments import check_count, seed_sequence
from jaxest.model.censoring import Fixed, Scheme
from jaxest.model.datasets import Datasets, Y
from jaxest.model.expectation import CENSOR_ABOVE, CENSOR_BELOW, RESOLUTIONS, Row, method_of
from jaxest.model.fingerprint import remembered
from jaxest.model.likelihood import covariates_of, row_loglik
from jaxest.model.model import Model
from jaxest.model.space import Space

GROUPS = 64  # Independent parts of a simulation, whose spread gives its error.
_SIMULATED_ROWS = 1 << 18


class Expected(NamedTuple):
    """Averages over the rows of a design, with one leading entry per set of parameters."""

    information: np.ndarray
    score: np.ndarray
    mass: np.ndarray
    moves_support: np.ndarray  # For each coordinate, the share of the rows in which it does.


@dataclass(frozen=True, eq=False)
class Experiment:
    """A flat batch of parameter values, and one design.

    Attributes
    ----------
    space, theta
        The parameters that are unknown, on their natural scale, and their coordinates.
    values
        All parameters, each with one leading entry per set.
    design
        One dataset whose response is blank. It has a single row if all ``n`` are alike.
    """

    model: Model
    space: Space
    theta: np.ndarray
    values: dict[str, np.ndarray]
    batch_shape: tuple[int, ...]
    n: int
    design: Datasets
    censoring: Scheme | None

    @classmethod
    def of(
        cls,
        model: Any,
        params: Mapping[str, Any],
        n: int | None,
        fixed: Mapping[str, Any] | None,
        covariates: Mapping[str, Any] | None,
        censoring: Scheme | None = None,
        truncation: tuple[Any, Any] | None = None,
    ) -> Experiment:
        """Check a user's arguments, which are those of `information`."""
        for argument, value in {"params": params, "fixed": fixed or {}, "covariates": covariates or {}}.items():
            if not isinstance(value, Mapping):
                raise TypeError(f"{argument}={value!r} must be a dict of values by name.")
        limits = (censoring.left, censoring.right) if isinstance(censoring, Fixed) else ()
        lengths = [len(x) for x in (*(covariates or {}).values(), *limits, *(truncation or ())) if np.ndim(x)]
        n = next(iter(lengths), 1) if n is None else n
        check_count("n", n)
        rows_differ = lengths or not isinstance(censoring, Fixed | None)
        params = {**params, **(fixed or {})}
        model, design = simulation.design_for(model, params, n if rows_differ else 1, (), None, covariates, truncation)
        simulation.check_scheme(censoring, len(model.event_shape))
        ranks = {name: len(param.shape) for name, param in model.params.items() if name in params}
        batch_shape = max((np.shape(params[k])[: np.ndim(params[k]) - ranks[k]] for k in ranks), key=len, default=())
        values = {
            name: np.broadcast_to(value, (math.prod(batch_shape), *value.shape[1:]))
            for name, value in simulation.checked_values(model, params, batch_shape, "params").items()
        }
        space = Space({name: p for name, p in model.params.items() if name not in (fixed or {})}, reparameterize=False)
        if not space.params:
            raise ValueError(f"fixed={fixed!r} holds every parameter. Leave at least one unknown.")
        if whole := [name for name, param in space.params.items() if param.is_integer]:
            raise ValueError(f"{whole[0]!r} is a whole number, so it has no score. Give it in fixed=.")
        theta = np.hstack([space.free(name, values[name]) for name in space.params])
        return cls(model, space, theta, values, batch_shape, n, design, censoring)

    @property
    def method(self) -> str:
        """How expectations are taken: by "summation", "quadrature" or "simulation"."""
        first = {name: column[0] for name, column in (covariates_of(self.design.rows(0)) | self.values).items()}
        method = method_of(self.model, first)
        return method if isinstance(self.censoring, Fixed | None) else "simulation"

    def names_of(self, coordinates: np.ndarray) -> str:
        """Return in words the parameters that own any of the coordinates in a mask."""
        return " and ".join(name for name, where in self.space.slices.items() if coordinates[where].any())

    def describe(self, index: int) -> str:
        """Return one set of parameters in words."""
        return ", ".join(f"{name}={value[index].tolist()}" for name, value in self.values.items())

    def expected(self) -> Expected:
        """Return one row's expectations by summation or quadrature, refined as far as they need; NaN if that fails.

        Censoring that is not at fixed limits is left out.
        """
        designs = {name: column for name, column in self.design.rows(0).items() if name != Y}
        length = self.design.lengths[0]
        if isinstance(self.censoring, Fixed):
            self.censoring.record(np.zeros((1, length)), np.random.default_rng())  # Checks the limits' shape.
            limits = {CENSOR_BELOW: self.censoring.left, CENSOR_ABOVE: self.censoring.right}
            designs |= {name: np.full(length, limit, float) for name, limit in limits.items() if limit is not None}
        weights = np.full(length, 1 / length)
        found: dict[int, Expected] = {}
        pending = list(range(len(self.theta)))
        for resolution in RESOLUTIONS:
            if pending:
                average = self._compiled_averages(resolution, *self._point(0), designs, weights)
                found |= {index: Expected(*average(*self._point(index), designs, weights)) for index in pending}
                pending = [index for index in pending if np.isnan(found[index].information).any()]
        return Expected(*map(np.stack, zip(*found.values(), strict=True)))

    def simulated(self, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean score and squared score of a row in each of `GROUPS`: (sets, groups, p) and (..., p, p)."""
        rng, length = np.random.default_rng(seed_sequence(seed)), int(self.design.lengths[0])
        design = self.design.take(np.zeros(math.ceil(_SIMULATED_ROWS / GROUPS / length), int))
        average, found = None, []
        for index in np.repeat(np.arange(len(self.theta)), GROUPS).tolist():
            values = {name: value[index, None] for name, value in self.values.items()}
            drawn = simulation.redraw(self.model, values, design, rng, self.censoring)
            rows = {name: np.asarray(c, bool if c.dtype == bool else float) for name, c in drawn.columns.items()}
            arguments = *self._point(index), rows, covariates_of(design.rows(0))
            average = average or _compiled(self._score_moments, *arguments)
            found.append(average(*arguments))
        scores, squares = map(np.array, zip(*found, strict=True))
        return scores.reshape(-1, GROUPS, *scores.shape[1:]), squares.reshape(-1, GROUPS, *squares.shape[1:])

    def _point(self, index: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return self.theta[index], {name: v[index] for name, v in self.values.items() if name not in self.space.params}

    def _compiled_averages(self, resolution: int, *example: Any) -> Callable[..., Any]:
        """Tracing takes a hundred times longer than running, so it is skipped for a model whose code is known."""
        code = None if self.model.sample else self.model.fingerprint()  # It does not cover a sampler.
        leaves, layout = jax.tree.flatten(example)
        shapes = tuple((x.shape, x.dtype) for x in leaves)
        details = Experiment, tuple(self.space.params), self.space.reparameterize, resolution, layout, shapes
        return remembered(code, details, lambda: _compiled(partial(self._averages, resolution), *example))

    def _averages(self, resolution: int, theta: Any, given: Row, designs: Row, weights: Any) -> Any:
        params_at = Parametrised(self.model, self.space).params_at(given)

        def of_row(design: Row) -> Any:
            scores = row_scores(self.model, params_at, theta, design, resolution)
            moves = moves_support(self.model, params_at, theta, design, scores.outcomes)
            return scores.information, scores.outcomes.probabilities @ scores.values, scores.outcomes.mass, moves

        return sum_over_rows(of_row, designs, weights)

    def _score_moments(self, theta: Any, given: Row, rows: Row, shared: Row) -> Any:
        def logliks(theta: Any) -> Any:
            loglik = partial(row_loglik, self.model, Parametrised(self.model, self.space).params_at(given)(theta))
            return jax.vmap(lambda dataset: jax.vmap(loglik)({**dataset, **shared}))(rows).ravel()

        values, scores = logliks(theta), jax.jacfwd(logliks)(theta)
        scores = jnp.where(jnp.isfinite(values)[:, None], scores, jnp.nan)
        return scores.mean(axis=0), scores.T @ scores / len(scores)


def _compiled(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Compile a function by what it computes now, so that an equal model compiles nothing and none is stale."""
    traced, constants = Traced.of(function, *example)
    return lambda *arguments: traced.run(constants, *jax.tree.leaves(arguments))
