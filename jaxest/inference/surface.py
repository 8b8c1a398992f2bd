"""The log-likelihood and its derivatives at any point, on the natural scale; profile curves and regions."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.inference.targets import Target


class ProfileCurve(NamedTuple):
    """A profile likelihood; each array has shape ``(points, *batch)``.

    Attributes
    ----------
    values : numpy.ndarray
        The values of the term.
    loglik, relative_likelihood : numpy.ndarray
        The log-likelihood maximised over everything else, and the likelihood as a share of its maximum.
    """

    values: np.ndarray
    loglik: np.ndarray
    relative_likelihood: np.ndarray


class Region(NamedTuple):
    """A joint likelihood region for two terms, on a grid; each array has shape ``(points, points, *batch)``.

    ``plt.contour(region.x, region.y, region.relative_likelihood, [region.height])`` draws its boundary.

    Attributes
    ----------
    x, y : numpy.ndarray
        The values of the two terms.
    relative_likelihood : numpy.ndarray
        The likelihood maximised over everything else, as a share of its maximum.
    height : float
        The relative likelihood on the region's boundary.
    """

    x: np.ndarray
    y: np.ndarray
    relative_likelihood: np.ndarray
    height: float

    @property
    def inside(self) -> np.ndarray:
        """Which points of the grid are in the region."""
        return self.relative_likelihood >= self.height


def natural_derivatives(
    problem: Problem, params: Mapping[str, np.ndarray], index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score and the observed information with respect to the entries of the estimated ``params``."""
    space = problem.space
    for name, param in space.params.items():
        if space.shapes[name] != param.shape:
            raise ValueError(
                f"The entries of {name!r} cannot vary one at a time, so they have no score or information. "
                "See .cov, or write the model with free parameters."
            )
    entries = np.hstack([params[name].reshape(len(index), -1) for name in space.params])
    to_theta = lambda point: space.unconstrain(
        {name: point[at].reshape(space.shapes[name]) for name, at in space.slices.items()}
    )
    return problem.run(_by_chain_rule, entries, index, (Target.of("θ", to_theta, {"point": (space.size,)}),))


def _by_chain_rule(objective: Objective, block: Block, entries: Array, unconstrain: Target) -> tuple[Array, Array]:
    to_theta = lambda point: unconstrain({"point": point})
    local = objective.local(jax.vmap(to_theta)(entries).T, objective.prepare(block))
    slope = jax.vmap(jax.jacfwd(to_theta))(entries)
    bend = jax.vmap(jax.hessian(lambda point, score: to_theta(point) @ score))(entries, local.score.T)
    score = jnp.einsum("ib,bij->bj", local.score, slope)
    information = jnp.einsum("bij,ikb,bkl->bjl", slope, local.information, slope) - bend
    missing = jnp.where(jnp.isfinite(local.value), 0, jnp.nan)[:, None]
    return score + missing, information + missing[:, None]
