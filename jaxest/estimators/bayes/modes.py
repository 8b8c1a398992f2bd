"""Search for further modes of a posterior, from scattered starts."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jaxest.estimators.bayes import hills
from jaxest.estimators.bayes.probes import cholesky
from jaxest.estimators.bayes.target import Target

MOST_MODES = 8
_NEGLIGIBLE = 12.0  # In the log of a mode's mass.
_STEPS = 30
_MOST_FOR_SCANS, _SCANNED_PEAKS = 3, 2 * MOST_MODES


class Modes(NamedTuple):
    """Gaussians ``(dataset, mode, ...)``: means, Cholesky factors, and log masses, which are -inf for padding."""

    centres: np.ndarray
    roots: np.ndarray
    log_masses: np.ndarray

    @classmethod
    def single(cls, centre: np.ndarray, root: np.ndarray, height: np.ndarray) -> Modes:
        """Return one mode for each dataset, from the log-density at its centre."""
        return cls(centre[:, None], root[:, None], np.nan_to_num(_log_mass(root, height), posinf=0, neginf=0)[:, None])

    @property
    def counts(self) -> np.ndarray:
        """The number of modes of each dataset."""
        return np.isfinite(self.log_masses).sum(axis=1)

    @property
    def shares(self) -> np.ndarray:
        """Each mode's share of the mass."""
        masses = np.exp(self.log_masses - self.log_masses[:, :1])
        return masses / masses.sum(axis=1, keepdims=True)

    def at(self, index: Any) -> Modes:
        """Index each array."""
        return Modes(*(part[index] for part in self))

    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the covariance of each dataset's mixture."""
        mean = np.einsum("mk,mki->mi", self.shares, self.centres)
        offsets = self.centres - mean[:, None]
        second = self.roots @ self.roots.swapaxes(2, 3) + offsets[..., :, None] * offsets[..., None, :]
        return mean, np.einsum("mk,mkij->mij", self.shares, second)


def find_modes(target: Target, first: Modes, rows: np.ndarray, is_smooth: np.ndarray) -> tuple[Modes, np.ndarray]:
    """Add any other modes of the datasets ``rows`` that hold a noticeable share of the mass.

    ``is_smooth`` says whose first mode is a true Gaussian. Also return the share of any modes beyond `MOST_MODES`.
    """
    found: dict[int, Modes] = {}
    step = max(1, (1 << 16) // target.space.size**2 // (32 if _is_scanned(target) else 1))
    for part in (rows[start : start + step] for start in range(0, len(rows), step)):
        own = first.at(part)
        others = _climb(target, part, own, is_smooth[part])
        is_new = _are_apart(own, others) & (others.log_masses > own.log_masses - _NEGLIGIBLE)
        for i in np.flatnonzero(is_new.any(axis=1)):
            candidates = zip(own.at(i), others.at((i, is_new[i])), strict=True)
            found[part[i]] = _distinct(Modes(*map(np.concatenate, candidates)))
    left_out = np.zeros(target.count)
    if not found:
        return first, left_out
    modes = Modes(*(np.repeat(part, MOST_MODES, axis=1) for part in first))
    modes.log_masses[:, 1:] = -np.inf
    for row, own in found.items():
        left_out[row] = own.at(None).shares[0, MOST_MODES:].sum()
        for part, values in zip(modes, own.at(slice(MOST_MODES)), strict=True):
            part[row, : len(values)] = values
    return modes, left_out


def _is_scanned(target: Target) -> bool:
    """A line across the prior shows peaks that few starts lead to, but only in few dimensions."""
    return target.space.size <= _MOST_FOR_SCANS and not target.problem.family_start.is_unimodal


def _climb(target: Target, rows: np.ndarray, first: Modes, is_smooth: np.ndarray) -> Modes:
    """The mode that each start leads to, with a log mass of -inf if it leads to none."""
    centre, sd = first.centres[:, 0], np.linalg.norm(first.roots[:, 0], axis=2)
    starts = _starts(target, rows, centre, sd)
    if _is_scanned(target):
        starts = np.hstack([starts, hills.peaks_on_axes(target, rows, centre, sd, _SCANNED_PEAKS)])
    owner, _ = tried = np.nonzero(np.isfinite(starts).all(axis=2))
    solution = target.density.solve(starts[tried], rows[owner], steps=_STEPS)
    centres, roots = np.array(solution.theta), cholesky(solution.covariance)
    is_gaussian = solution.converged & np.isfinite(roots).all(axis=(1, 2))
    is_mode = is_gaussian & is_smooth[owner]
    # Climbs stall at different places on one kink or wall, so there only a valley shows a second hill.
    level = first.log_masses[:, 0] - _log_mass(first.roots[:, 0], np.zeros(1)) - _NEGLIGIBLE
    if (ends := np.flatnonzero(~is_mode & (solution.value > level[owner]))).size:
        is_mode[ends] = hills.is_beyond_a_valley(target, rows[owner[ends]], centre[owner[ends]], centres[ends])
    if (ends := np.flatnonzero(is_mode & ~is_gaussian)).size:
        centres[ends], spread = hills.measure(target, rows[owner[ends]], centres[ends])
        roots[ends] = spread[:, :, None] * np.eye(target.space.size)
    modes = Modes(*(np.repeat(part, starts.shape[1], axis=1) for part in first))
    modes.log_masses[:] = -np.inf
    for part, values in zip(modes, (centres, roots, _log_mass(roots, solution.value)), strict=True):
        part[tuple(index[is_mode] for index in tried)] = values[is_mode]
    return modes


def _starts(target: Target, rows: np.ndarray, centre: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Scattered points, draws from the prior, and the mirror images and relabellings that symmetric models have."""
    size, is_curved, rng = centre.shape[1], target.space.is_curved, np.random.default_rng(0)
    each = 2 * min(size, 4)
    # One observation's spread is about sqrt(n) standard errors.
    width = np.where(is_curved, 0.5, sd * np.sqrt(np.maximum(target.n_obs[rows], 10.0))[:, None])
    moves = rng.choice([-1, 1], (each // 2, size)) * rng.uniform(0.5, 2.5, (each // 2, size))
    scattered = centre[:, None] + np.concatenate([moves, -moves]) * width[:, None]
    signs = np.concatenate([[np.where(is_curved, 1, -1), -np.ones(size)], rng.choice([-1, 1], (each - 2, size))])
    orders = np.tile(np.arange(size), (2 * each, 1))
    orders[:, ~is_curved] = rng.permuted(orders[:, ~is_curved], axis=1)
    relabelled = np.where(is_curved, 0.0, centre[:, np.unique(orders, axis=0)])
    drawn = np.repeat(centre[:, None], each + 2, axis=1)
    for where, free in target.prior_examples(each + 2):
        drawn[:, :, where] = free
    starts = np.concatenate([scattered, centre[:, None] * np.unique(signs, axis=0), relabelled, drawn], axis=1)
    return np.where(np.isfinite(starts), starts, centre[:, None])


def _distinct(candidates: Modes) -> Modes:
    candidates = candidates.at(np.argsort(-candidates.log_masses, kind="stable"))
    kept = [0]
    for i in range(1, len(candidates.log_masses)):
        is_heavy = candidates.log_masses[i] > candidates.log_masses[0] - _NEGLIGIBLE
        if is_heavy and _are_apart(candidates.at(kept), candidates.at([i])).all():
            kept.append(i)
    return candidates.at(kept)


def _are_apart(some: Modes, others: Modes) -> np.ndarray:
    with np.errstate(all="ignore"):
        offsets = np.linalg.inv(some.roots) @ (others.centres - some.centres)[..., None]
        return np.sum(offsets**2, axis=(-2, -1)) > 0.25


def _log_mass(root: np.ndarray, height: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return height + np.log(np.sqrt(2 * np.pi) * np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
