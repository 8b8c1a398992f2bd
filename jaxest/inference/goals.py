"""What a profile is taken of, as functions of the solver's coordinates θ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.problem import Problem
from jaxest.inference.targets import Target
from jaxest.model.fingerprint import fingerprint, remembered

_THETA = "#theta"
_DIFFERENCE = 1e-4  # The step that differences a gradient, in units of each coordinate's spread.


class Shape(NamedTuple):
    """One goal's value ``(B,)``, gradient ``(p, B)`` and Hessian ``(p, p, B)`` in a block of datasets."""

    value: Array
    gradient: Array
    hessian: Array


@dataclass(frozen=True)
class Coordinates:
    """The coordinates of θ themselves."""

    def shape_at(self, given: Any, entry: Array, theta: Array, information: Array | None) -> Shape:
        """Return the shape of coordinate ``entry`` at ``theta``, of shape ``(p, B)``."""
        unit = jnp.broadcast_to(jnp.arange(len(theta))[:, None] == entry, theta.shape)
        return Shape(jnp.where(unit, theta, 0).sum(0), unit.astype(float), jnp.zeros((len(theta), *theta.shape)))


@dataclass(frozen=True)
class Functions:
    """The entries of some functions of the parameters, end to end, as one ``target`` of θ and the given values."""

    target: Target

    @classmethod
    def of(cls, targets: Mapping[str, Target], problem: Problem) -> "Functions":
        """Express the targets in the problem's coordinates."""
        space = problem.space

        def entries(**values: Array) -> Array:
            params = {**values, **space.constrain(values[_THETA])}
            return jnp.concatenate([target(params).ravel() for target in targets.values()])

        shapes = {name: value.shape[1:] for name, value in problem.given.items()}
        trace = lambda: cls(Target.of("goal", entries, {_THETA: (space.size,), **shapes}))
        return remembered(fingerprint(space), (cls, tuple(targets.values()), tuple(shapes.items())), trace)

    def at(self, problem: Problem, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Return the values ``(points, entries)`` at one θ for each entry of ``index``, in NumPy."""
        return self.target.evaluate(_inputs(problem, index, theta))

    def slopes_at(self, problem: Problem, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Return the gradients ``(points, entries, p)``, in NumPy."""
        return self.target.linearise(_inputs(problem, index, theta))[1][..., : theta.shape[1]]

    def shape_at(self, given: Any, entry: Array, theta: Array, information: Array | None) -> Shape:
        """Return the shape of ``entry``, one for all datasets or one each; the Hessian needs the ``information``."""

        def value(point: Array, given: Any, entry: Array) -> tuple[Array, Array]:
            chosen = self.target({**given, _THETA: point})[entry]
            return chosen, chosen

        def near(offset: Array) -> tuple[Array, Array]:
            slope = jax.vmap(jax.jacfwd(value, has_aux=True), (1, 0, 0), (1, 0))
            return slope(theta + offset, given, jnp.broadcast_to(entry, theta.shape[1:]))

        size = len(theta)
        if information is None:
            gradient, centre = near(jnp.zeros_like(theta))
            return Shape(centre, gradient, jnp.zeros((size, *theta.shape)))
        # Differences, as JAX has no second derivative of functions such as gammainc. They only steer Newton's method.
        steps = _DIFFERENCE * jnp.fmin(jax.lax.rsqrt(jnp.abs(jnp.einsum("iib->ib", information))), 1 + jnp.abs(theta))
        gradients, values = jax.vmap(near)(jnp.eye(size + 1, size, k=-1)[:, :, None] * steps)
        hessian = (gradients[1:] - gradients[0]) / steps[:, None]
        return Shape(values[0], gradients[0], (hessian + hessian.swapaxes(0, 1)) / 2)


Goal = Coordinates | Functions


def _inputs(problem: Problem, index: np.ndarray, theta: np.ndarray) -> dict[str, np.ndarray]:
    return {_THETA: theta} | {name: value[index] for name, value in problem.given.items()}
