"""Find where a non-negative function of one variable has its mass, whatever its units and origin."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

LogFunction = Callable[[Array], Array]  # Entry by entry; -inf, and never NaN, where the function vanishes.

DISTANCES = np.logspace(-48, 48, 65)
_ZOOM = np.linspace(0.0, 1.0, 17)
_MAX_ZOOMS = 24  # Each gains three bits or more, which exhausts a float64.


def find_peak(log_f: LogFunction, low: Array, high: Array, hints: Array) -> tuple[Array, Array]:
    """Return the highest point found in a range and its value, from a scan of all magnitudes and of ``hints``."""

    def best_of(points: Array) -> tuple[Array, ...]:
        values = log_f(points)
        peak, top = points[jnp.argmax(values)], jnp.max(values)
        left = jnp.argmax(jnp.where(points < peak, points, -jnp.inf))
        right = jnp.argmin(jnp.where(points > peak, points, jnp.inf))
        fall = top - jnp.minimum(values[left], values[right])
        return peak, top, jnp.minimum(points[left], peak), jnp.maximum(points[right], peak), fall

    def zoom(state: Any) -> Any:
        turn, (peak, _, left, right, _) = state
        return turn + 1, best_of(jnp.append(left + (right - left) * _ZOOM, peak))

    upwards, downwards = jnp.where(jnp.isfinite(low), low, 0.0), jnp.where(jnp.isfinite(high), high, 0.0)
    # A hint may be the open end of a narrow range, so its neighbours are tried too.
    near_hints = jnp.outer(hints, np.array([1 - 1e-14, 1, 1 + 1e-14])).ravel()
    points = jnp.concatenate([upwards + DISTANCES, downwards - DISTANCES, (upwards + downwards)[None] / 2, near_hints])
    first = best_of(jnp.clip(jnp.nan_to_num(points), low, high))
    is_sharp = lambda state: (state[0] < _MAX_ZOOMS) & (state[1][-1] > 1e-11)
    return jax.lax.while_loop(is_sharp, zoom, (0, first))[1][:2]


def find_reach(counts: Callable[[Array], Array], steps: Array) -> Array:
    """Return the greatest distances from a peak, to the left and to the right, at which ``counts`` holds.

    ``counts`` takes signed distances. ``steps`` of shape (2, k) are the first to try; the last of each must fail.
    """
    signs = np.array([[-1.0], [1.0]])

    def bracket(points: Array, inner: Array) -> tuple[Array, Array]:
        inner = jnp.max(jnp.where(counts(signs * points), points, inner[:, None]), axis=1)
        outer = jnp.min(jnp.where(points > inner[:, None], points, jnp.max(points, axis=1, keepdims=True)), axis=1)
        return inner, outer

    def narrow(_: Any, ends: Any) -> Any:
        inner, outer = ends
        return bracket(inner[:, None] + (outer - inner)[:, None] * _ZOOM[4::4], inner)

    return jax.lax.fori_loop(0, _MAX_ZOOMS, narrow, bracket(steps, jnp.zeros(2)))[0]
