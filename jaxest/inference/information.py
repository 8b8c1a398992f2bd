"""Expected Fisher information, in JAX, and the conditions under which it means anything."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.model.datasets import Y
from jaxest.model.expectation import Outcomes, Row, declared_ends, outcomes
from jaxest.model.likelihood import covariates_of, row_loglik
from jaxest.model.model import Model
from jaxest.model.space import Space

ParamsAt = Callable[[Array], Row]  # From the coordinates θ to all the parameters, fixed ones included.

_ROWS_AT_ONCE = 32
_NUDGE, _LEAST_NUDGE = 1e-8, 1e-10


@dataclass(frozen=True)
class Parametrised:
    """A model and its coordinates, as a kernel's static argument. All are equal: the objective tells them apart."""

    model: Model = field(compare=False)
    space: Space = field(compare=False)

    def params_at(self, given: Row) -> ParamsAt:
        """Return the map from θ to all the parameters, for one dataset's fixed values."""
        held = {name: value for name, value in given.items() if name in self.model.params}
        return lambda theta: {**held, **self.space.constrain(theta)}


class Scores(NamedTuple):
    """The outcomes of one row, and the score of each, of shape (outcomes, p)."""

    outcomes: Outcomes
    values: Array

    @property
    def information(self) -> Array:
        """The variance of the score. Unlike the mean curvature, it is right for a density with a kink."""
        weighted = self.outcomes.probabilities[:, None] * self.values
        return weighted.T @ self.values * jnp.where(self.outcomes.is_settled(self.values**2).all(), 1.0, jnp.nan)


def entries_at(space: Space, theta: Array) -> Array:
    """Return the entries of the parameters at θ, end to end."""
    return jnp.concatenate([value.ravel() for value in space.constrain(theta).values()])


def logliks_of(model: Model, params_at: ParamsAt, design: Row, rows: Row) -> Callable[[Array], Array]:
    """Return the function from θ to the log-likelihood of each of some outcomes."""
    return lambda theta: jax.vmap(lambda row: row_loglik(model, params_at(theta), {**design, **row}))(rows)


def row_scores(
    model: Model, params_at: ParamsAt, theta: Array, design: Row, resolution: int = 1, seed: int = 0
) -> Scores:
    """Return the distribution of one row's score with respect to ``theta``."""
    possible = outcomes(model, params_at(theta), design, resolution, seed)
    return Scores(possible, jax.jacfwd(logliks_of(model, params_at, design, possible.rows))(theta))


def row_information(model: Model, params_at: ParamsAt, theta: Array, design: Row, resolution: int = 1) -> Array:
    """Return one row's expected information about ``theta``: differentiable, and NaN where the expectation fails."""
    return row_scores(model, params_at, theta, design, resolution).information


def moves_support(model: Model, params_at: ParamsAt, theta: Array, design: Row, possible: Outcomes) -> Array:
    """Return for each coordinate whether an end of the support depends on it, be that end declared or hidden."""
    ends_at = lambda theta: jnp.array(declared_ends(model, {**params_at(theta), **covariates_of(design)}), float)
    is_declared = (jnp.abs(jax.jacfwd(ends_at)(theta)) > 0) & jnp.isfinite(ends_at(theta))[:, None]
    return is_declared.any(axis=0) | moves_hidden_end(model, params_at, theta, design, possible)


def moves_hidden_end(model: Model, params_at: ParamsAt, theta: Array, design: Row, possible: Outcomes) -> Array:
    """Return for each coordinate whether a nudge makes an extreme value impossible while a typical one stays."""
    if model.event_shape:
        return jnp.zeros(len(theta), bool)
    values = jnp.append(possible.ends, possible.rows[Y][jnp.argmax(possible.probabilities)])
    is_possible = lambda theta: jnp.isfinite(logliks_of(model, params_at, design, {Y: values})(theta))
    steps = jnp.diag(_NUDGE * jnp.abs(theta) + _LEAST_NUDGE)
    after = jax.vmap(jax.vmap(is_possible))(theta + np.array([-1, 1])[:, None, None] * steps)
    return ((is_possible(theta) & ~after).any(axis=2) & after[..., 2]).any(axis=0)


def sum_over_rows(of_row: Callable[[Row], Any], designs: Row, weights: Array) -> Any:
    """Return the weighted sum of a function of each row's design, which is called once if the designs are empty."""
    if not designs:
        return jax.tree.map(lambda value: weights.sum() * value, of_row({}))

    def weighted(row: tuple[Row, Array]) -> Any:
        return jax.tree.map(lambda value: jnp.where(row[1] > 0, row[1] * value, 0.0), of_row(row[0]))

    def add(totals: Any, rows: tuple[Row, Array]) -> tuple[Any, None]:
        return jax.tree.map(lambda total, terms: total + terms.sum(axis=0), totals, jax.vmap(weighted)(rows)), None

    size = min(_ROWS_AT_ONCE, len(weights))
    in_groups = lambda x, mode: jnp.pad(x, [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1), mode).reshape(
        -1, size, *x.shape[1:]
    )
    groups = {name: in_groups(column, "edge") for name, column in designs.items()}, in_groups(weights, "constant")
    shapes = jax.eval_shape(weighted, jax.tree.map(lambda x: x[0, 0], groups))
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), groups)[0]
