"""Draws from one-dimensional log-densities, by inverting a table of each that adapts to its location and scale."""

from collections.abc import Callable
from functools import partial

import numpy as np

# Takes the numbers of some densities and points of shape (densities, points), and returns the log-densities there.
LogDensities = Callable[[np.ndarray, np.ndarray], np.ndarray]
_Chunk = Callable[[np.ndarray], np.ndarray]

MASS_ERROR = 1e-3
_REACH = 700.0  # exp(±700) spans the floats.
_GRID_SIZES = (512, 2_048, 16_384)
_REFINEMENTS = 10
_TABLE_ERROR = 1e-4  # A bound on the misplaced probability; most of it cancels when the table is normalised.
_WINDOWS = (128, 4_096, 1 << 18)
_SINGLE_COUNTS = 4_096  # In the widest window, counts further than this from the mode share cells.
_LARGEST_COUNT = 2.0**53
_POINTS_AT_ONCE = 1 << 16


def invert(
    log_densities: LogDensities, ends: np.ndarray, uniforms: np.ndarray, is_discrete: bool, is_whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantiles at ``uniforms`` (densities, draws) within ``ends`` (densities, 2), and the log-masses.

    A log-mass is NaN where no table was accurate. If the ranges are whole supports, a density whose mass is not 1
    is tabulated again more finely, in case a peak was missed.
    """
    quantiles, log_mass = np.empty(uniforms.shape), np.empty(len(uniforms))
    pending = np.arange(len(uniforms))
    tabulate, sizes = (_counts, _WINDOWS) if is_discrete else (_continuous, _GRID_SIZES)
    for size in sizes:
        step = max(1, _POINTS_AT_ONCE // size)
        for start in range(0, len(pending), step):
            some = pending[start : start + step]
            some = np.resize(some, 1 << (len(some) - 1).bit_length())  # Few shapes, so that JAX compiles little.
            low, high = ends[some].T[..., None]
            with np.errstate(all="ignore"):
                quantiles[some], log_mass[some] = tabulate(
                    partial(log_densities, some), low, high, uniforms[some], size
                )
        tolerance = 1e-9 if is_discrete else MASS_ERROR / 10
        pending = pending[~(np.abs(log_mass[pending]) < (tolerance if is_whole else np.inf))]
    return quantiles, log_mass


def _continuous(
    log_density: _Chunk, low: np.ndarray, high: np.ndarray, uniforms: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate on a logarithmic coordinate, joining the log-density by straight lines, and refine where it bends."""
    t = np.sinh(np.linspace(-1, 1, size) * np.arcsinh(_REACH / 4)) * 4
    half = np.sinh(np.linspace(-1, 1, size // 2) * np.arcsinh(_REACH / 4)) * 4 + _REACH
    t = np.where(np.isinf(low) & np.isinf(high), np.concatenate([-half[::-1], half]), t)
    for remaining in reversed(range(_REFINEMENTS)):
        y, log_slope = _place(t, low, high)
        heights = _or_impossible(log_density(y) + log_slope)
        peak = heights.max(axis=1, keepdims=True)
        heights = np.fmax(heights - peak, -1e4)
        widths, rises = np.diff(t), np.diff(heights)
        ceilings = widths * np.exp(np.maximum(heights[:, 1:], heights[:, :-1]))
        steepness = np.maximum(np.abs(rises), 1e-300)
        masses = ceilings * -np.expm1(-steepness) / steepness
        bends = np.pad(np.abs(np.diff(rises / widths)), ((0, 0), (1, 1)))
        errors = ceilings * np.fmin(np.maximum(bends[:, 1:], bends[:, :-1]) * widths / 12, 1)
        is_accurate = errors.sum(axis=1) < _TABLE_ERROR * masses.sum(axis=1)
        if is_accurate.all() or not remaining:
            break
        # Cutting a cell in k divides its error by k²; the share of the mass keeps straight stretches sampled.
        needs = np.cbrt(errors + 1e-9 * masses)
        cell, within = _locate(needs + 1e-4 * needs.mean(axis=1, keepdims=True), np.linspace(0, 1, size))
        t = np.where(is_accurate[:, None], t, _at(t, cell) + within * _at(widths, cell))
    cell, within = _locate(masses, uniforms)
    is_rising, steepness = _at(rises, cell) > 0, _at(steepness, cell)
    from_top = np.fmin(-np.log1p(np.where(is_rising, 1 - within, within) * np.expm1(-steepness)) / steepness, 1)
    drawn = _at(t, cell) + np.where(is_rising, 1 - from_top, from_top) * _at(widths, cell)
    return _place(drawn, low, high)[0], np.where(is_accurate, peak[:, 0] + np.log(masses.sum(axis=1)), np.nan)


def _place(t: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return y and log dy/dt, where t is the log of the distance from an end (from 0 if there is none), or a logit."""
    y, log_slope = np.empty(t.shape), t.copy()
    has_low, has_high = np.isfinite(low[:, 0]), np.isfinite(high[:, 0])
    rows = has_low & ~has_high
    y[rows] = low[rows] + np.exp(t[rows])
    rows = has_high & ~has_low
    y[rows], log_slope[rows] = high[rows] - np.exp(-t[rows]), -t[rows]
    rows = ~has_low & ~has_high
    log_slope[rows] = np.abs(t[rows]) - _REACH
    y[rows] = np.copysign(np.exp(log_slope[rows]), t[rows])
    rows = has_low & has_high
    width, distance = high[rows] - low[rows], np.abs(t[rows])
    gap = width / (1 + np.exp(distance))
    y[rows] = np.where(t[rows] < 0, low[rows] + gap, high[rows] - gap)
    log_slope[rows] = np.log(width) - distance - 2 * np.log1p(np.exp(-distance))
    return y, log_slope


def _counts(
    log_density: _Chunk, low: np.ndarray, high: np.ndarray, uniforms: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate a window about the mode. The widest reaches every count, in cells of under 0.03% of their distance."""
    low, high = np.maximum(low, -_LARGEST_COUNT), np.minimum(high, _LARGEST_COUNT)
    mode = _mode(log_density, low, high)
    offsets = np.arange(size + 1.0) - size // 2
    if size == _WINDOWS[-1]:
        offsets = np.round(_SINGLE_COUNTS * np.sinh(offsets / _SINGLE_COUNTS))
    edges = np.clip(mode + offsets, low, high + 1)
    widths = np.diff(edges)
    logs = _or_impossible(log_density(edges[:, :-1] + widths // 2) + np.log(widths))
    peak = logs.max(axis=1, keepdims=True)
    masses = np.nan_to_num(np.exp(logs - peak))
    cell, within = _locate(masses, uniforms)
    drawn = _at(edges, cell) + np.minimum(np.floor(within * _at(widths, cell)), _at(widths, cell) - 1)
    holds_all = (masses[:, 0] + masses[:, -1] < 1e-14) | (size == _WINDOWS[-1])
    return drawn, np.where(holds_all, peak[:, 0] + np.log(masses.sum(axis=1)), np.nan)


def _mode(log_density: _Chunk, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Close in on the most probable count, with steps of every order of magnitude from the best so far."""
    powers = np.round(np.geomspace(1, _LARGEST_COUNT, _WINDOWS[0] // 2))
    steps, best = np.concatenate([[0], powers, -powers[:-1]]), np.clip(0, low, high)
    while True:
        points = np.clip(best + steps, low, high)
        choice = _or_impossible(log_density(points)).argmax(axis=1)
        if not choice.any():
            return best
        best = _at(points, choice[:, None])


def _locate(masses: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell of each row in which each share of its total is reached, and how far through the cell."""
    running = np.pad(np.cumsum(masses, axis=1), ((0, 0), (1, 0)))
    targets = shares * running[:, -1:]
    cell = np.array([row[1:-1].searchsorted(target, "right") for row, target in zip(running, targets, strict=True)])
    return cell, np.clip(np.nan_to_num((targets - _at(running, cell)) / _at(masses, cell)), 0, 1)


def _at(table: np.ndarray, cell: np.ndarray) -> np.ndarray:
    return np.take_along_axis(table, cell, axis=1)


def _or_impossible(logs: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(logs), logs, -np.inf)
