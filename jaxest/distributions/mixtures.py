"""Finite mixtures of other distributions."""

from collections.abc import Callable
from functools import reduce
from statistics import NormalDist
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator
from numpyro.distributions.constraints import Constraint

from jaxest.distributions.composite import Composite, Resolve, log_density_everywhere
from jaxest.distributions.family import Family, Mean, Shape
from jaxest.distributions.multivariate import Categorical
from jaxest.distributions.summaries import mean_and_sd, weighted
from jaxest.numerics.special_logs import log_weighted_sum_exp


def _memberships(y: Array, mean: Mean, count: int) -> Array:
    """Soft shares of `y` in `count` slices of the data, from the lowest to the highest."""
    centre, sd = mean_and_sd(y, mean)
    knots = np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)])
    z = jnp.clip((y - centre) * (1 / sd), -3.0, 3.0)
    closeness = jnp.exp(-count * (z[..., None] - knots) ** 2) + 1e-100  # No slice is empty.
    return closeness / jnp.sum(closeness, axis=-1, keepdims=True)


class Mixture(Composite):
    """What the two kinds of mixture share. `components` are stacked, or lie along the last batch axis of one."""

    components: list[Family]

    def __init__(self, d: Any, resolve: Resolve) -> None:
        super().__init__(d, resolve)
        self.mixing = Categorical(d.mixing_distribution)
        self.components = [resolve(part) for part in self.parts()]
        self.has_tails = all(component.has_tails for component in self.components)
        # Components of different supports do not share the data in the way that `start` supposes.
        can_start = not d.event_shape and len({component.describe_support() for component in self.components}) == 1
        self.started = [self.mixing, *self.components] if can_start else []
        self.arguments = tuple(self._gathered(lambda part: dict.fromkeys(part.arguments)))

    def _gathered(self, by_argument: Callable[[Family], dict[str, Any]]) -> dict[str, Any]:
        """The parts' arguments, each after the number of its part; the mixing distribution is part 0."""
        return {f"{i}.{name}": x for i, part in enumerate(self.started) for name, x in by_argument(part).items()}

    def parts(self) -> list[Any]:
        raise NotImplementedError

    def start_components(self, y: Array, mean: Mean, memberships: Array) -> tuple[Array, ...]:
        raise NotImplementedError

    def by_component(self, evaluate: Callable[[Family, Array], Array], y: Array) -> Array:
        """`evaluate(component, y)` along a new last axis."""
        raise NotImplementedError

    def support_conditions(self, y: Array) -> list[Array]:
        if any(not component.support_conditions(component.interior(y)) for component in self.components):
            return []
        holds = lambda component, y: reduce(jnp.logical_and, component.support_conditions(y))
        return [jnp.any(self.by_component(holds, y), axis=-1)]

    def describe_support(self) -> str:
        return ", or ".join(dict.fromkeys(component.describe_support() for component in self.components))

    def argument_values(self) -> dict[str, Array]:
        return self._gathered(lambda part: part.argument_values())

    def argument_constraints(self) -> dict[str, Constraint]:
        return self._gathered(lambda part: part.argument_constraints())

    def argument_conditions(self) -> list[Array]:
        return [c for part in (self.mixing, *self.components) for c in part.argument_conditions()]

    def log_density(self, y: Array) -> Array:
        return log_weighted_sum_exp(self.mixing.probs(), self.by_component(log_density_everywhere, y))

    def log_tail(self, y: Array, upper: bool) -> Array:
        tails = self.by_component(lambda component, y: component.log_tail(y, upper), y)
        return log_weighted_sum_exp(self.mixing.probs(), tails)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        if not self.started:
            return ()
        memberships = _memberships(y, mean, self.d.mixture_size)
        return *self.mixing.from_counts(mean(memberships) + 0.01), *self.start_components(y, mean, memberships)

    def choose(self, rng: Generator, shape: Shape, candidates: np.ndarray) -> np.ndarray:
        """One of the draws from every component, which lie along the axis after `shape`."""
        labels = self.mixing.draw(rng, shape).reshape(shape + (1,) * (candidates.ndim - len(shape)))
        return np.take_along_axis(candidates, labels, axis=len(shape)).squeeze(len(shape))


class MixtureSameFamily(Mixture):
    def parts(self) -> list[Any]:
        return [self.d.component_distribution]

    def by_component(self, evaluate: Callable[[Family, Array], Array], y: Array) -> Array:
        return evaluate(self.components[0], jnp.expand_dims(y, self.d.mixture_dim))

    def start_components(self, y: Array, mean: Mean, memberships: Array) -> tuple[Array, ...]:
        return self.components[0].start(y[..., None], weighted(mean, memberships))

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return self.choose(rng, shape, self.components[0].draw(rng, (*shape, self.d.mixture_size)))


class MixtureGeneral(Mixture):
    def parts(self) -> list[Any]:
        return list(self.d.component_distributions)

    def by_component(self, evaluate: Callable[[Family, Array], Array], y: Array) -> Array:
        return jnp.stack(jnp.broadcast_arrays(*(evaluate(component, y) for component in self.components)), axis=-1)

    def start_components(self, y: Array, mean: Mean, memberships: Array) -> tuple[Array, ...]:
        return sum((c.start(y, weighted(mean, memberships[..., k])) for k, c in enumerate(self.components)), ())

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return self.choose(rng, shape, np.stack([c.draw(rng, shape) for c in self.components], axis=len(shape)))
