"""A model's means and central moments: the family's formulas where it has them, and otherwise expectations."""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, StudentT

from jaxest.model.datasets import Y
from jaxest.model.expectation import Outcomes, Row
from jaxest.model.model import Model

# The entries of an observation that are multiplied: (0,) is a mean, (0, 0) a variance and (0, 1) a covariance.
Moment = tuple[int, ...]

_FORMULAS = ("mean", "variance", "covariance_matrix")


def moments_with_formulas(model: Model, params: Row) -> tuple[Moment, ...]:
    """Return the moments that NumPyro has formulas for, lowest first. Only the shapes of ``params`` matter."""
    if model.is_bare or model.support is not None:
        return ()
    d, entries = model.distribution(params), range(math.prod(model.event_shape))
    pairs = list(itertools.combinations(entries, 2))
    kinds: list[Sequence[Moment]] = [[(j,) for j in entries], [(j, j) for j in entries], pairs]
    known = itertools.takewhile(lambda pair: _has_formula(d, pair[0]), zip(_FORMULAS, kinds, strict=True))
    return tuple(moment for _, kind in known for moment in kind) + ((0,) * 4,) * (type(d) is StudentT and not d.shape())


def _has_formula(d: Distribution, name: str) -> bool:
    # A subclass that redefines the density inherits moments that are not its own; an angle's are circular ones.
    owner = next((cls for cls in type(d).__mro__ if {name, "log_prob"} & vars(cls).keys()), Distribution)
    if name not in vars(owner) or type(d).__name__ in ("VonMises", "SineSkewed", "ProjectedNormal"):
        return False
    try:
        getattr(d, name)
    except NotImplementedError:
        return False
    return True


def by_formula(d: Distribution, moments: tuple[Moment, ...]) -> Array:
    """Return some of `moments_with_formulas`."""

    def one(moment: Moment) -> Array:
        if len(moment) == 4:  # A t's barely exists at its estimate from a heavy sample, which quadrature cannot follow.
            return jnp.where(d.df > 4, (3 + 6 / (d.df - 4)) * d.variance**2, jnp.inf)
        if len(set(moment)) == 2:
            return d.covariance_matrix[moment]
        return jnp.broadcast_to(d.mean if len(moment) == 1 else d.variance, d.shape()).ravel()[moment[0]]

    return jnp.array([one(moment) for moment in moments], float)


def by_expectation(possible: Outcomes, moments: tuple[Moment, ...]) -> Array:
    """Return moments of a scalar observation; NaN for those that do not exist."""
    y, orders = possible.rows[Y], np.array([len(moment) for moment in moments])
    origin = y[jnp.argmax(possible.probabilities)]  # Sums of deviations keep their digits far from zero.
    shift = possible.mean(y - origin)
    # Remote nodes may be so large that a power overflows; they are clipped, and still show that it diverges.
    powers = [jnp.clip(y - origin - shift, -(1e250 ** (1 / k)), 1e250 ** (1 / k)) ** int(k) for k in orders]
    return jnp.where(orders == 1, origin + shift, possible.mean(jnp.stack(powers, axis=1)))
