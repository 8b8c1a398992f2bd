"""The solver's coordinates: one flat vector θ for the parameters that are estimated."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit
from numpyro.distributions import biject_to
from scipy.special import expit

from jaxest.distributions.conditions import comparisons
from jaxest.model.fingerprint import fingerprint, remembered
from jaxest.model.param import Param

_VALUES_AT_ONCE = 1 << 12


def to_natural(param: Param, free: Any) -> Array:
    """Map unconstrained values into a parameter's range."""
    if param.is_ordered:
        # From the middle outwards, so that either end can go to infinity in one coordinate and leave the rest.
        # The Jacobian has the same determinant as NumPyro's, which starts from the first entry.
        middle, gaps, k = free[..., :1], jnp.exp(free[..., 1:]), _middle(param)
        below = jnp.cumsum(gaps[..., :k][..., ::-1], axis=-1)[..., ::-1]
        return jnp.concatenate([middle - below, middle, middle + jnp.cumsum(gaps[..., k:], axis=-1)], axis=-1)
    if not param.is_interval:
        return biject_to(param.constraint)(free)
    # NumPyro clips its interval transforms, which flattens the likelihood near their ends.
    low, high = param.ends
    has_low, has_high = param.has_ends
    if has_low and has_high:
        return low + (high - low) * jax.lax.logistic(free)
    return low + jnp.exp(free) if has_low else high - jnp.exp(free) if has_high else free


def to_free(param: Param, value: Any) -> Array:
    """Invert `to_natural`."""
    if param.is_ordered:
        return jnp.concatenate([value[..., _middle(param), None], jnp.log(jnp.diff(value))], axis=-1)
    if not param.is_interval:
        return biject_to(param.constraint).inv(value)
    low, high = param.ends
    has_low, has_high = param.has_ends
    if has_low and has_high:
        return logit((value - low) / (high - low))
    return jnp.log(value - low) if has_low else jnp.log(high - value) if has_high else value


def _middle(param: Param) -> int:
    return (param.shape[-1] - 1) // 2


_jacobian = jax.jacfwd(to_natural, 1)


def _for_each(function: Callable[[Param, Array], Array], param: Param, rows: np.ndarray) -> np.ndarray:
    """Apply a transform to each row, a fixed number at a time, so that it is compiled once."""
    code, mapped = fingerprint(param), jax.vmap(partial(function, param))
    transform = mapped if code is None else remembered(code, (function,), lambda: jax.jit(mapped))
    step = max(1, _VALUES_AT_ONCE // param.size**2)
    padded = np.resize(np.asarray(rows, float), (max(1, -(-len(rows) // step)), step, *rows.shape[1:]))
    return np.concatenate([transform(some) for some in padded])[: len(rows)]


@dataclass(frozen=True, eq=False)
class Space:
    """The continuous parameters that are not held fixed, laid end to end.

    Attributes
    ----------
    params
        Those parameters.
    reparameterize
        Whether θ is unconstrained. Otherwise it holds the natural values of parameters that range over intervals.
    """

    params: Mapping[str, Param]
    reparameterize: bool = True

    def _is_mapped(self, param: Param) -> bool:
        return self.reparameterize or not param.is_interval

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter's coordinates; a simplex, for one, has fewer than it has entries."""
        return {
            name: param.shape if param.is_interval else tuple(biject_to(param.constraint).inverse_shape(param.shape))
            for name, param in self.params.items()
        }

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each parameter's coordinates lie in θ."""
        stops = np.cumsum([math.prod(shape) for shape in self.shapes.values()], dtype=int).tolist()
        return dict(zip(self.params, map(slice, [0, *stops], stops), strict=False))

    @cached_property
    def size(self) -> int:
        """The length of θ."""
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def is_entrywise(self) -> bool:
        """Whether each coordinate is one entry of a parameter, mapped on its own."""
        return all(param.is_interval for param in self.params.values())

    @cached_property
    def is_curved(self) -> np.ndarray:
        """Which coordinates are logs, logits or the like: free of units, and with an edge at each infinity."""
        is_curved = np.zeros(self.size, bool)
        for name, param in self.params.items():
            has_end = any(param.has_ends)
            is_curved[self.slices[name]] = self._is_mapped(param) and (has_end or not param.is_interval)
            if param.is_ordered:
                is_curved[self.slices[name].start] = False
        return is_curved

    def constrain(self, theta: Any) -> dict[str, Array]:
        """Return the parameters at one θ, in JAX."""
        free = {name: theta[where].reshape(self.shapes[name]) for name, where in self.slices.items()}
        return {
            name: to_natural(p, free[name]) if self._is_mapped(p) else free[name] for name, p in self.params.items()
        }

    def unconstrain(self, params: Mapping[str, Any]) -> Array:
        """Return θ for one set of parameters, in JAX."""
        parts = [to_free(p, params[name]) if self._is_mapped(p) else params[name] for name, p in self.params.items()]
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, parts)])

    def conditions(self, params: Mapping[str, Any]) -> list[Array]:
        """Return the constraints that θ does not meet by construction."""
        unmapped = {name: param for name, param in self.params.items() if not self._is_mapped(param)}
        return [jnp.all(c) for name, param in unmapped.items() for c in comparisons(param.constraint, params[name])]

    def natural(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """Return the parameters for each row of ``theta``, in NumPy; an infinite coordinate gives the edge."""
        with np.errstate(all="ignore"):
            return {name: self._values(name, theta[:, where]) for name, where in self.slices.items()}

    def free(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return the coordinates of one parameter for each of its ``values``, in NumPy; NaN outside its range."""
        param = self.params[name]
        if not param.is_interval:
            return _for_each(to_free, param, values).reshape(len(values), -1)
        (low, high), (has_low, has_high) = param.ends, param.has_ends
        if self.reparameterize:
            with np.errstate(all="ignore"):
                if has_low:
                    values = np.log(values - low) - (np.log(high - values) if has_high else 0)
                elif has_high:
                    values = np.log(high - values)
        return values.reshape(len(values), -1)

    def slopes(self, theta: np.ndarray) -> list[np.ndarray]:
        """Return each parameter's derivatives: entry by entry for an interval, and a Jacobian otherwise."""
        with np.errstate(all="ignore"):
            return [self._slopes(name, theta[:, where]) for name, where in self.slices.items()]

    def natural_covariance(self, theta: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Carry a covariance of θ over to the parameters' entries, in order, by the delta method."""
        slopes = self.slopes(theta)
        if self.is_entrywise:
            # With the datasets last, NumPy's inner loops are long.
            scaled = covariance.T.copy()
            for where, slope in zip(self.slices.values(), slopes, strict=True):
                scaled[where] *= slope.T[:, None]
                scaled[:, where] *= slope.T
            return scaled.T
        jacobian, row = np.zeros((len(theta), sum(param.size for param in self.params.values()), self.size)), 0
        for (name, param), slope in zip(self.params.items(), slopes, strict=True):
            block = slope[:, :, None] * np.eye(param.size) if param.is_interval else slope
            jacobian[:, row : row + param.size, self.slices[name]], row = block, row + param.size
        return jacobian @ covariance @ jacobian.swapaxes(1, 2)

    def _values(self, name: str, free: np.ndarray) -> np.ndarray:
        param = self.params[name]
        if not param.is_interval:
            return _for_each(to_natural, param, self._finite(name, free))
        (low, high), (has_low, has_high), free = param.ends, param.has_ends, free.reshape(len(free), *param.shape)
        if not self.reparameterize or not (has_low or has_high):
            return free.copy()
        if has_low and has_high:
            return np.where(free > 0, high - (high - low) * expit(-free), low + (high - low) * expit(free))
        values = np.exp(free)  # Fresh memory is dear in a large batch.
        return np.add(low, values, out=values) if has_low else np.subtract(high, values, out=values)

    def _slopes(self, name: str, free: np.ndarray) -> np.ndarray:
        param = self.params[name]
        if not param.is_interval:
            return _for_each(_jacobian, param, self._finite(name, free)).reshape(len(free), param.size, -1)
        (low, high), (has_low, has_high) = param.ends, param.has_ends
        if not self.reparameterize or not (has_low or has_high):
            return np.ones_like(free)
        if has_low and has_high:
            return np.broadcast_to(high - low, param.shape).ravel() * expit(free) * expit(-free)
        return np.exp(free) if has_low else -np.exp(free)

    def _finite(self, name: str, free: np.ndarray) -> np.ndarray:
        return np.clip(free, -1e300, 1e300).reshape(len(free), *self.shapes[name])
