"""Rules that integrate, or sum, against a density known only through its logarithm.

A rule is found by search, so its inputs must be constants to autodiff; what is then summed over it may be anything.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from jaxest.numerics.mass import DISTANCES, LogFunction, find_peak, find_reach

ORDER = 16  # Gauss-Legendre nodes in a panel.
_NODES, _WEIGHTS = legendre.leggauss(ORDER)
_LAST_POLYNOMIALS = legendre.legvander(_NODES, ORDER - 1)[:, -2:]
# The first panels of each side, as shares of its reach: narrow near the peak. Each is halved at least once.
_FIRST_EDGES = np.array([0, 0.14, 0.36, 0.64, 1])
# Falls of the log-density beyond which mass is ignored. The first leaves room for high moments of heavy tails.
_NEGLIGIBLE, _NEGLIGIBLE_TERM = 200.0, 50.0
_REMOTE_SHARE = 0.8
_MAX_STRETCH = 400.0


class Rule(NamedTuple):
    """Nodes and weights such that ``sum(weights * f(nodes))`` integrates f where the density has mass.

    Attributes
    ----------
    nodes, weights
        A node without weight lies at the peak, where the density is harmless.
    ends
        The least and the greatest value that has mass worth counting.
    is_remote
        Which nodes lie so far out that a sum which leans on them has not converged, and may not exist.
    """

    nodes: Array
    weights: Array
    ends: Array
    is_remote: Array


class _Chart(NamedTuple):
    """Maps the real line onto a range, logarithmically towards a finite end, with unit slope at the centre."""

    low: Array
    centre: Array
    high: Array

    @property
    def bend(self) -> Array:
        return 1 / (self.centre - self.low) + 1 / (self.high - self.centre)

    def at(self, x: Array) -> tuple[Array, Array]:
        """The point for ``x``, and the slope there."""
        below, above = self.centre - self.low, self.high - self.centre
        power = self.bend * x
        grown = jnp.where(self.bend > 0, jnp.expm1(power) / self.bend, x)
        towards_low = jnp.exp(power) / (1 + grown / above)
        # Written apart, as 1 + grown / above cancels when there is no lower end.
        towards_high = jnp.where(jnp.isfinite(below), 1 / (1 + grown / above), jnp.exp(-power))
        towards_low = jnp.where(jnp.isfinite(below), towards_low, 1.0)
        # Each point is measured from what is nearest, which keeps its digits.
        y = jnp.where(towards_high < 0.5, self.high - above * towards_high, self.centre + grown * towards_high)
        return jnp.where(towards_low < 0.5, self.low + below * towards_low, y), towards_low * towards_high

    def inverse(self, y: Array) -> Array:
        offset = y - self.centre
        power = jnp.log1p(offset / (self.centre - self.low)) - jnp.log1p(-offset / (self.high - self.centre))
        return jnp.where(self.bend > 0, power / self.bend, offset)


def integration_rule(log_density: LogFunction, low: Array, high: Array, hints: Array, panels: int) -> Rule:
    """Return an adaptive rule for the range from ``low`` to ``high``, either of which may be infinite.

    The range is charted so that singular ends and heavy tails decay exponentially, cut where the mass ends, and split
    at the peak; the roughest panel is then halved until there are ``panels``. ``hints`` are places that may have mass.
    """

    def inside(y: Array, log_slope: Array) -> Array:
        value = log_density(y) + log_slope
        return jnp.where((y > low) & (y < high) & jnp.isfinite(value), value, -jnp.inf)

    log_gap = lambda gap, end: jnp.where(jnp.isfinite(end), jnp.log(gap), 0.0)
    centre, _ = find_peak(lambda y: inside(y, log_gap(y - low, low) + log_gap(high - y, high)), low, high, hints)
    chart = _Chart(low, centre, high)

    def charted(x: Array) -> Array:
        y, slope = chart.at(x)
        return inside(y, jnp.log(slope))

    distances = jnp.where(chart.bend > 0, np.logspace(-24, 4, len(DISTANCES)) / chart.bend, DISTANCES)
    distances = jnp.concatenate([-distances, distances])
    masses = charted(distances) + jnp.log(jnp.abs(distances))
    scale, top = jnp.abs(distances[jnp.argmax(masses)]), jnp.max(masses)
    log_mass = lambda u: charted(scale * jnp.sinh(u)) + jnp.log(scale * jnp.cosh(u)) - top

    hinted = jnp.nan_to_num(jnp.arcsinh(chart.inverse(hints) / scale), posinf=0.0, neginf=0.0)
    spread = np.tile(np.sinh(np.linspace(0, np.arcsinh(_MAX_STRETCH), min(panels, 256))), (2, 1))
    steps = jnp.concatenate([spread, jnp.clip(jnp.stack([-hinted, hinted]), 0, _MAX_STRETCH)], axis=1)
    reach = find_reach(lambda u: log_mass(u) > -_NEGLIGIBLE, steps) * np.array([-1.0, 1.0])

    u, weights = _refined(log_mass, reach, panels)
    nodes, slope = chart.at(scale * jnp.sinh(u))
    heights = log_mass(u)
    counts = heights > -2 * _NEGLIGIBLE
    weights = jnp.where(counts, weights * slope * scale * jnp.cosh(u), 0.0)
    ends = chart.at(scale * jnp.sinh(reach))[0]
    return Rule(jnp.where(counts, nodes, centre), weights, ends, heights < -_REMOTE_SHARE * _NEGLIGIBLE)


def _refined(log_mass: LogFunction, reach: Array, panels: int) -> tuple[Array, Array]:
    """Nodes and weights over ``reach``, by halving the panel whose last Legendre coefficients are the largest.

    Panels that are never needed have no width.
    """

    def nodes_of(bounds: Array) -> tuple[Array, Array]:
        middle, half = bounds.mean(axis=1, keepdims=True), jnp.abs(jnp.diff(bounds)) / 2
        return (middle + half * _NODES).ravel(), (half * _WEIGHTS).ravel()

    def halve(state: Any) -> Any:
        used, bounds, errors = state
        worst = jnp.argmax(errors)
        start, stop = bounds[worst]
        halves, places = jnp.array([[start, (start + stop) / 2], [(start + stop) / 2, stop]]), jnp.array([worst, used])
        nodes, weights = nodes_of(halves)
        roughness = jnp.abs((weights * jnp.exp(log_mass(nodes))).reshape(2, ORDER) @ _LAST_POLYNOMIALS).sum(axis=1)
        return used + 1, bounds.at[places].set(halves), errors.at[places].set(roughness)

    first = (reach[:, None, None] * np.stack([_FIRST_EDGES[:-1], _FIRST_EDGES[1:]], axis=1)).reshape(-1, 2)
    spare = panels - len(first)
    state = len(first), jnp.pad(first, ((0, spare), (0, 0))), np.pad(np.full(len(first), np.inf), (0, spare))
    return nodes_of(jax.lax.while_loop(lambda s: (s[0] < panels) & (jnp.max(s[2]) > 1e-13), halve, state)[1])


def summation_rule(log_mass: LogFunction, low: Array, high: Array, hints: Array, terms: int) -> Rule:
    """Return a rule of at most ``terms`` nodes for the whole numbers from ``low`` to ``high``.

    Mass that is wider than that and fades on both sides is summed in strides, which converges as fast as the
    trapezoidal rule does. Otherwise the terms are consecutive, and what they miss shows in their total.
    """

    def inside(y: Array) -> Array:
        value = log_mass(jnp.round(y))
        return jnp.where((jnp.round(y) >= low) & (jnp.round(y) <= high) & jnp.isfinite(value), value, -jnp.inf)

    largest = 2.0**52
    peak, top = find_peak(inside, jnp.maximum(low, -largest), jnp.minimum(high, largest), hints)
    peak, hinted = jnp.round(peak), jnp.clip(jnp.round(hints - peak), -largest, largest)
    steps = jnp.concatenate([np.tile(2.0 ** np.arange(53) - 1, (2, 1)), jnp.abs(jnp.stack([hinted, hinted]))], axis=1)
    reach = find_reach(lambda offset: inside(peak + offset) > top - _NEGLIGIBLE_TERM, steps)
    ends = jnp.round(peak + reach * np.array([-1.0, 1.0]))
    is_abrupt = inside(ends) > top - _NEGLIGIBLE_TERM / 2
    stride = jnp.where(is_abrupt.any(), 1.0, jnp.ceil((ends[1] - ends[0] + 1) / terms))
    first = jnp.maximum(ends[0], jnp.minimum(peak - stride * (terms // 2), ends[1] - stride * (terms - 1)))
    nodes = jnp.where(stride > 1, ends[0], first) + stride * np.arange(terms)
    heights = inside(nodes) - top
    counts = heights > -2 * _NEGLIGIBLE
    # Where the terms run out before the mass does, the last of them stand for what is missed.
    runs_out = (stride == 1) & (nodes[-1] < ends[1]) & (np.arange(terms) >= 0.9 * terms)
    is_remote = (heights < -_REMOTE_SHARE * _NEGLIGIBLE_TERM) | runs_out
    return Rule(jnp.where(counts, nodes, peak), jnp.where(counts, stride, 0.0), ends, is_remote)
