"""Expected Fisher information and the cumulants behind first-order bias, for one row, in JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxest.model.expectation import Outcomes, Row, outcomes
from jaxest.model.likelihood import row_loglik
from jaxest.model.model import Model

ParamsAt = Callable[[Array], Row]  # From the coordinates θ to all the parameters, fixed ones included.


class Scores(NamedTuple):
    """The outcomes of one row, and the score of each, of shape (outcomes, p)."""

    outcomes: Outcomes
    values: Array

    @property
    def information(self) -> Array:
        """The variance of the score. Unlike the mean curvature, it is right for a density with a kink."""
        weighted = self.outcomes.probabilities[:, None] * self.values
        return weighted.T @ self.values * jnp.where(self.outcomes.is_complete, 1.0, jnp.nan)


def row_scores(
    model: Model, params_at: ParamsAt, theta: Array, design: Row, resolution: int = 1, seed: int = 0
) -> Scores:
    """Return the distribution of one row's score with respect to ``theta``."""
    possible = outcomes(model, params_at(theta), design, resolution, seed)
    score = jax.jacfwd(lambda theta, row: row_loglik(model, params_at(theta), {**design, **row}))
    return Scores(possible, jax.vmap(score, (None, 0))(theta, possible.rows))


def row_information(model: Model, params_at: ParamsAt, theta: Array, design: Row, resolution: int = 1) -> Array:
    """Return one row's expected information about ``theta``: differentiable, and NaN where the expectation fails."""
    return row_scores(model, params_at, theta, design, resolution).information
