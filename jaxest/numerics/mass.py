"""Find where a non-negative function of one variable has its mass, whatever its units and origin."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

LogFunction = Callable[[Array], Array]  # Entry by entry; -inf, and never NaN, where the function vanishes.

DISTANCES = np.logspace(-48, 48, 65)
_BITS = 60  # Searches stop after narrowing their bracket by this many halvings, which exhausts a float64.

# Each search spreads its later points like its first, so that the function is compiled only once.


def find_peak(log_f: LogFunction, low: Array, high: Array, hints: Array) -> tuple[Array, Array]:
    """Return the highest point found in a range and its value, from a scan of all magnitudes and of ``hints``."""

    def zoom(state: Any) -> Any:
        turn, points, *_ = state
        values = log_f(points)
        peak, top = points[jnp.argmax(values)], jnp.max(values)
        left = jnp.max(jnp.where(points < peak, points, jnp.min(points)))
        right = jnp.min(jnp.where(points > peak, points, jnp.max(points)))
        fall = top - jnp.min(jnp.where((points >= left) & (points <= right), values, top))
        return turn + 1, jnp.append(left + (right - left) * np.linspace(0, 1, len(points) - 1), peak), top, fall

    upwards, downwards = jnp.where(jnp.isfinite(low), low, 0.0), jnp.where(jnp.isfinite(high), high, 0.0)
    # A hint may be the open end of a narrow range, so its neighbours are tried too.
    near_hints = jnp.outer(hints, jnp.array([1 - 1e-14, 1, 1 + 1e-14])).ravel()
    points = jnp.concatenate([upwards + DISTANCES, downwards - DISTANCES, (upwards + downwards)[None] / 2, near_hints])
    is_sharp = lambda state: (state[0] < _BITS / np.log2(len(points) / 2)) & (state[-1] > 1e-11)
    _, points, top, _ = jax.lax.while_loop(is_sharp, zoom, (0, jnp.clip(points, low, high), jnp.zeros(()), np.inf))
    return points[-1], top


def find_reach(counts: Callable[[Array], Array], steps: Array) -> Array:
    """Return the greatest distances from a peak, to the left and to the right, at which ``counts`` holds.

    ``counts`` takes signed distances. ``steps`` of shape (2, k) are the first to try, and include the greatest.
    """
    signs, shares = np.array([[-1.0], [1.0]]), np.linspace(0, 1, steps.shape[1])

    def narrow(_: Any, points: Array) -> Array:
        least, greatest = jnp.min(points, axis=1, keepdims=True), jnp.max(points, axis=1, keepdims=True)
        inner = jnp.max(jnp.where(counts(signs * points), points, least), axis=1, keepdims=True)
        outer = jnp.min(jnp.where(points > inner, points, greatest), axis=1, keepdims=True)
        return inner + (outer - inner) * shares

    return jax.lax.fori_loop(0, int(_BITS / np.log2(len(shares))), narrow, steps)[:, 0]
