"""The trapezoid rule on grids that are whitened at their centre and stretch into the tails."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxest.engine.threads import run_all
from jaxest.estimators.bayes.belief import chunks
from jaxest.estimators.bayes.landscape import Landscape
from jaxest.estimators.bayes.probes import cholesky, ladder

STRETCH = 3.0  # Nodes are evenly spaced within about this many standard deviations, and geometrically beyond.

# By dimension: the first and the greatest number of nodes along an axis, and the error sought of the half grid.
# The rule converges geometrically for a smooth density, so the full grid's error is about the square of that.
_RESOLUTIONS = {1: (129, 16_385, 1e-7), 2: (41, 641, 1e-4), 3: (33, 129, 1e-3)}
_FADED, _FADED_ENOUGH = 32.0, 18.0  # Falls in log mass: sought along the axes, and required all round the edge.
_RUNGS = np.concatenate([np.arange(2.0, 12), 12 * 2 ** np.arange(0, 4, 0.5), 2.0 ** np.arange(8, 52, 2)])
_MOST_WIDENINGS = 8


class Frame(NamedTuple):
    """A grid for each dataset: ``centre + root @ (STRETCH * sinh(s))``, with s evenly spaced over ``reach``."""

    centre: np.ndarray
    root: np.ndarray
    reach: np.ndarray  # (dataset, axis, 2)

    def at(self, index: Any) -> Frame:
        """Index each array."""
        return Frame(*(part[index] for part in self))

    def along(self, axis: int, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the whitened coordinate at fractions of the way along an axis, and the log of its derivative."""
        low, high = self.reach[:, axis, :1], self.reach[:, axis, 1:]
        s = low + (high - low) * fractions
        return STRETCH * np.sinh(s), np.log(STRETCH * np.cosh(s) * (high - low))


class Sheet(NamedTuple):
    """The probability at each node along the first axis, for those datasets ``rows`` that share a resolution."""

    rows: np.ndarray
    masses: np.ndarray


class Integral(NamedTuple):
    """The outcome for each dataset, with one coordinate leading so that its marginal distribution falls out."""

    frame: Frame
    sheets: list[Sheet]
    nodes: np.ndarray
    log_total: np.ndarray
    error: np.ndarray


class _Sum(NamedTuple):
    masses: np.ndarray
    log_total: np.ndarray
    error: np.ndarray
    is_short: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


def location_and_spread(landscape: Landscape, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mean and a covariance to whiten by: those of the modes, or of coarse grids where these are guesses."""
    centre, covariance = landscape.modes.pooled()
    rough = rows[~landscape.is_regular[rows]]
    for _ in range(3 if rough.size else 0):
        frame = Frame(centre, cholesky(covariance), np.tile([-2.0, 2.0], (*centre.shape, 1)))
        coarse = _sum_all(landscape, frame, rough, _RESOLUTIONS[centre.shape[1]][0], moments=True)
        blended = coarse.covariance + 1e-3 * covariance[rough]  # All the mass may have fallen on one node.
        is_sound = np.isfinite(cholesky(blended)).all(axis=(1, 2))
        centre[rough[is_sound]], covariance[rough[is_sound]] = coarse.mean[is_sound], blended[is_sound]
    return centre, covariance


def integrate(
    landscape: Landscape, rows: np.ndarray, centre: np.ndarray, covariance: np.ndarray, lead: int
) -> Integral:
    """Widen each dataset's grid until the density has faded at its edge, and refine it until halving changes little."""
    count, size = centre.shape
    order = np.roll(np.arange(size), -lead)
    root = cholesky(covariance[:, order][:, :, order])[:, np.argsort(order)]
    frame = Frame(centre, root, np.ones((count, size, 2)))
    if rows.size:
        frame.reach[rows] = _reach(landscape, frame.at(rows), rows)
    nodes, most, tolerance = _RESOLUTIONS[size]
    integral = Integral(frame, [], np.zeros(count, int), *np.full((2, count), np.nan))
    while rows.size:
        total = _sum_widening(landscape, frame, rows, nodes)
        error = total.error + _unresolved_share(landscape, frame, rows, nodes) + total.is_short.any(axis=(1, 2))
        is_done = (error < tolerance) | (nodes >= most)
        done, rows = rows[is_done], rows[~is_done]
        integral.sheets.append(Sheet(done, total.masses[is_done]))
        integral.nodes[done], integral.log_total[done] = nodes, total.log_total[is_done]
        integral.error[done], nodes = error[is_done], 2 * nodes - 1
    return integral


def lattice(
    landscape: Landscape, frame: Frame, rows: np.ndarray, points: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield places among ``rows``, free coordinates and probabilities on a Kronecker lattice over the frames.

    No two of its points share a coordinate, so unlike a grid it resolves a step in any function of the parameters.
    """
    size = frame.centre.shape[1]
    generators = [1 / points, *{1: [], 2: [(5**0.5 - 1) / 2], 3: [0.7548776662466927, 0.5698402909980532]}[size]]
    fractions = (np.arange(points) + 0.5) * np.array(generators)[:, None] % 1
    for places in chunks(np.arange(len(rows)), points):
        own = frame.at(rows[places])
        whitened, log_slopes = zip(*(own.along(axis, fractions[axis]) for axis in range(size)), strict=True)
        free = own.centre[:, None] + np.stack(whitened, axis=-1) @ own.root.swapaxes(1, 2)
        heights = landscape.log_density(free, rows[places]) + sum(log_slopes)
        masses = np.exp(heights - heights.max(axis=1, keepdims=True))
        yield places, free, masses / masses.sum(axis=1, keepdims=True)


def _reach(landscape: Landscape, frame: Frame, rows: np.ndarray) -> np.ndarray:
    """How far along each axis the density first fades, or the farthest mode does."""
    reach, modes, steps = np.empty_like(frame.reach), landscape.modes.at(rows), np.concatenate([[0], -_RUNGS, _RUNGS])
    inverse = np.linalg.inv(frame.root)[:, None]
    places = (inverse @ (modes.centres - frame.centre[:, None])[..., None])[..., 0]
    margins = 8 * np.linalg.norm(inverse @ modes.roots, axis=-1) * (modes.counts > 1)[:, None, None]
    for axis in range(frame.centre.shape[1]):
        heights = landscape.log_density(ladder(frame.centre, frame.root[:, :, axis], steps), rows)
        masses = heights + np.log(np.hypot(STRETCH, steps))
        has_faded = (masses[:, 1:] < masses.max(axis=1, keepdims=True) - _FADED).reshape(len(rows), 2, -1)
        has_faded[:, :, -1] = True
        for side, sign in enumerate((-1, 1)):
            beyond_modes = np.max(sign * places[:, :, axis] + margins[:, :, axis], axis=1)
            distance = np.maximum(_RUNGS[has_faded[:, side].argmax(axis=1)], beyond_modes)
            reach[:, axis, side] = sign * np.arcsinh(distance / STRETCH)
    return reach


def _unresolved_share(landscape: Landscape, frame: Frame, rows: np.ndarray, nodes: int) -> np.ndarray:
    """The mass of the modes that are narrow enough to slip between nodes, which halving the grid need not reveal."""
    share = np.zeros(len(rows))
    several = landscape.modes.counts[rows] > 1
    modes, own = landscape.modes.at(rows[several]), frame.at((rows[several], None))
    places = np.linalg.solve(own.root, (modes.centres - own.centre)[..., None])[..., 0]
    spacing = np.hypot(STRETCH, places) * np.diff(own.reach)[..., 0] / (nodes - 1)
    widths = 1 / np.linalg.norm(np.linalg.solve(modes.roots, own.root), axis=-2)
    share[several] = np.sum(modes.shares * (spacing > 2 * widths).any(axis=-1), axis=1)
    return share


def _sum_widening(landscape: Landscape, frame: Frame, rows: np.ndarray, nodes: int) -> _Sum:
    total = _sum_all(landscape, frame, rows, nodes)
    for _ in range(_MOST_WIDENINGS):
        if not (
            short := np.flatnonzero(total.is_short.any(axis=(1, 2)) & (frame.reach[rows] < 40).all(axis=(1, 2)))
        ).size:
            break
        frame.reach[rows[short]] *= np.where(total.is_short[short], 1.3, 1.0)
        for part, wider in zip(total, _sum_all(landscape, frame, rows[short], nodes), strict=True):
            part[short] = wider
    return total


def _sum_all(landscape: Landscape, frame: Frame, rows: np.ndarray, nodes: int, moments: bool = False) -> _Sum:
    work = lambda part: _sum(landscape, frame.at(part), part, nodes, moments)
    parts = run_all(work, chunks(rows, nodes ** frame.centre.shape[1]), "Integrating")
    return _Sum(*map(np.concatenate, zip(*parts, strict=True)))


@np.errstate(all="ignore")
def _sum(landscape: Landscape, frame: Frame, rows: np.ndarray, nodes: int, moments: bool) -> _Sum:
    count, size = frame.centre.shape
    axes = tuple(range(1, size + 1))
    free, log_cells = frame.centre.reshape(count, size, *(1,) * size), 0.0
    for axis in range(size):
        whitened, log_slope = frame.along(axis, np.linspace(0, 1, nodes))
        shape = (count, *(nodes if other == axis else 1 for other in range(size)))
        free = free + frame.root[:, :, axis].reshape(count, size, *(1,) * size) * whitened.reshape(shape)[:, None]
        log_cells = log_cells + log_slope.reshape(shape)
    free = free.reshape(count, size, -1).swapaxes(1, 2)
    heights = landscape.log_density(free, rows).reshape(count, *(nodes,) * size) + log_cells
    peak = heights.max(axis=axes, keepdims=True)
    masses = np.exp(heights - peak)
    edges = [np.take(masses, [0, -1], axis).max(axis=tuple(set(axes) - {axis})) for axis in axes]
    marginal = masses.sum(axis=axes[1:])
    total = marginal.sum(axis=1, keepdims=True)
    half = masses[(slice(None), *(slice(None, None, 2),) * size)].sum(axis=axes[1:]) * 2**size
    # Two bounded functions besides the total, as errors in a symmetric density may cancel in any one.
    squashed = np.tanh(frame.along(0, np.linspace(0, 1, nodes))[0] / 4)
    errors = [np.sum(marginal * squashed**k, axis=1) - np.sum(half * squashed[:, ::2] ** k, axis=1) for k in range(3)]
    log_volume = np.linalg.slogdet(frame.root)[1] - size * np.log(nodes - 1)
    mean, covariance = _moments(free, masses.reshape(count, -1) / total) if moments else np.zeros((2, count))
    return _Sum(
        masses=marginal / total,
        log_total=peak.ravel() + np.log(total[:, 0]) + log_volume,
        error=np.abs(errors).max(axis=0) / total[:, 0],
        is_short=np.stack(edges, axis=1) > np.exp(-_FADED_ENOUGH),
        mean=mean,
        covariance=covariance,
    )


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weights[:, None] @ points
    offsets = points - mean
    return mean[:, 0], (offsets * weights[..., None]).swapaxes(1, 2) @ offsets
