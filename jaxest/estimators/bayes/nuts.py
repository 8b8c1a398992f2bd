"""NUTS across datasets and chains, with further tries for the datasets that diverge."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxest.engine.compiler import JOINS_LOOPS
from jaxest.engine.parts import run_on_parts
from jaxest.engine.problem import Problem
from jaxest.estimators.bayes import kernels
from jaxest.estimators.bayes.belief import Belief, Points, Values, Verdicts, blank_draws, chunks
from jaxest.estimators.bayes.chain import DIVERGED, MAX_TREE_DEPTH, Layout, Path, Plan, Schedule
from jaxest.estimators.bayes.diagnostics import MAX_R_HAT, MIN_ESS, Diagnostics, diagnose, looks_doubtful
from jaxest.estimators.bayes.landscape import survey
from jaxest.estimators.bayes.target import Target
from jaxest.inference.marginals import Draws, Marginal

# The curvature at the mode of a nearly Gaussian posterior leaves nothing to learn but the step size.
_SHORT_WARMUP, _LONG_WARMUP = 100, 1_000
_SHORT_WINDOWS, _LONG_WINDOWS = (0, 0, 0, 1), (0.1, 0.2, 0.4, 0.3)
_ACCEPTANCES = (0.8, 0.95, 0.99)
_FORGIVEN_SHARE = 5e-4
_THINNING = 10
_CHAINS_PER_TASK, _LANES = 32, 128


class Chains(Belief):
    """The draws of every dataset, and diagnostics that are computed for those asked about."""

    method = "nuts"

    def __init__(
        self, target: Target, chains: int, draws: int, streams: np.ndarray, warmup: int | None, client: Any = None
    ) -> None:
        super().__init__(target, chains, draws, streams)
        self.values = blank_draws(target.count, self.draws_shape, self.shapes)
        self.diverging = np.zeros((target.count, chains, draws), bool)
        self.steps = np.zeros(self.diverging.shape, np.int16)
        self.landscape = survey(target)
        self.has_answer, self.known = self.landscape.has_answer, self.landscape.verdicts.at(np.arange(target.count))
        self.is_doubtful = np.zeros(target.count, bool)
        rows = np.flatnonzero(self.has_answer)
        is_gaussian = self.landscape.looks_gaussian()[rows]
        self._sample_all(rows[is_gaussian], 0, _short_schedule(warmup, target.space.size), client)
        rows = rows[~is_gaussian | self.is_doubtful[rows] | self.diverging[rows].any(axis=(1, 2))]
        tries = []
        windows = np.ceil(np.multiply(_LONG_WINDOWS, warmup or _LONG_WARMUP)).astype(int)
        for attempt, acceptance in enumerate(_ACCEPTANCES, 1):
            schedule = Schedule(windows, acceptance, MAX_TREE_DEPTH)
            self._sample_all(rows, attempt, schedule, client)
            # A wall cuts trajectories short, so they are cheap and go nowhere; only more of them help.
            is_hemmed_in = self.is_doubtful & self.landscape.has_loose_walls & ~self.diverging.any(axis=(1, 2))
            self._sample_all(rows[is_hemmed_in[rows]], attempt, schedule._replace(thinning=_THINNING), client)
            tries.append(self.diverging.sum(axis=(1, 2)))
            rows = rows[tries[-1][rows] > 0]
        first, second, self.divergences = tries
        # A try that is clean after such signs of a funnel has more likely missed its neck than got through it.
        worst = np.where(second > _FORGIVEN_SHARE * chains * draws, second, self.divergences)
        worst = np.where(self.landscape.is_unbounded & (worst == 0), first, worst)
        self.known.fail(
            worst > 0,
            lambda row: (
                f"{worst[row]:,} transitions diverged, and smaller steps are no sure cure, so the draws may miss "
                "part of the posterior, such as the neck of a funnel. Write a hierarchical model in non-centred form, "
                "use a tighter prior, or use method='quadrature' for up to three terms."
            ),
        )
        self._is_diagnosed = ~self.has_answer
        self._figures = {name: np.full((3, target.count, *shape), np.nan) for name, shape in self.shapes.items()}

    def points(self, rows: np.ndarray) -> Iterator[Points]:
        total = math.prod(self.draws_shape)
        for places in chunks(np.arange(len(rows)), total):
            values = {name: x[rows[places]].reshape(-1, total, *x.shape[3:]) for name, x in self.values.items()}
            yield Points(places, values, np.broadcast_to(1 / total, (len(places), total)))

    def draws(self, rows: np.ndarray) -> Values:
        is_all = np.array_equal(rows, np.arange(self.target.count))
        return {name: values if is_all else values[rows] for name, values in self.values.items()}

    def mode(self, rows: np.ndarray) -> Values:
        return self.landscape.mode(rows)[0]

    def marginal(self, name: str, values: np.ndarray, weights: np.ndarray) -> Marginal:
        return Draws(values)

    def statistics(self, rows: np.ndarray) -> Values:
        """Return what the sampler did at each draw, under ArviZ's names."""
        return {"diverging": self.diverging[rows], "n_steps": self.steps[rows]}

    def diagnostics(self, rows: np.ndarray) -> dict[str, Diagnostics]:
        """Return ArviZ's diagnostics of each parameter."""
        if (new := np.unique(rows[~self._is_diagnosed[rows]])).size:
            for name, values in self.draws(new).items():
                self._figures[name][:, new] = diagnose(values)
            self._is_diagnosed[new] = True
        return {name: Diagnostics(*figures[:, rows]) for name, figures in self._figures.items()}

    def suspects(self) -> np.ndarray:
        return np.flatnonzero(self.known.status | self.is_doubtful)

    def verdicts(self, rows: np.ndarray) -> Verdicts:
        verdicts = self.known.at(rows)
        for name, figures in self.diagnostics(rows).items():
            flat = np.reshape(figures, (3, len(rows), math.prod(self.shapes[name])))
            # An entry that its constraint holds still, such as a correlation matrix's diagonal, is not stuck.
            is_constant = np.isnan(flat[0]) & np.isfinite(flat[0]).any(axis=1, keepdims=True)
            r_hat = np.max(flat[0], axis=1, where=~is_constant, initial=0.0)
            ess = np.min(flat[1:], axis=(0, 2), where=~is_constant, initial=np.inf)
            verdicts.fail(~((r_hat <= MAX_R_HAT) & (ess >= MIN_ESS)), functools.partial(_unmixed, name, r_hat, ess))
        verdicts.reasons[verdicts.status == 0] = "The chains agree, mix well and did not diverge."
        return verdicts

    def _sample_all(self, rows: np.ndarray, attempt: int, schedule: Schedule, client: Any) -> None:
        chains, draws = self.draws_shape
        # Chains in step all wait for the longest trajectory, so on a CPU those that may be long take turns.
        # Only many of them make up for a compiler that dispatches each tiny operation.
        is_worth_lanes = attempt == 0 and len(rows) * chains >= _LANES and not JOINS_LOOPS
        lanes = _LANES if is_worth_lanes or not kernels.is_on_cpu() else 1
        step, depth = max(1, max(lanes, _CHAINS_PER_TASK) // chains), schedule.depth if lanes > 1 else MAX_TREE_DEPTH
        # Walls and jumps are compiled only for the datasets that have them.
        has_walls, has_modes = self.landscape.box.has_walls, self.landscape.modes.counts > 1
        groups = [rows[flags[rows]] for flags in (~has_walls & ~has_modes, has_walls, has_modes)]
        tasks = [group[start : start + step] for group in groups for start in range(0, len(group), step)]

        def sample(density: Problem, inputs: tuple[Plan, Layout]) -> Path:
            index = np.repeat(np.arange(density.datasets.count), chains)
            return kernels.sample(density, inputs[0], schedule, inputs[1], index, lanes)

        inputs_for = lambda part: (self._plan(part, attempt), Layout(draws, bool(has_walls[part[0]]), depth))
        paths = run_on_parts(sample, self.target.density, tasks, inputs_for, "sampling", client) if tasks else ()
        for part, path in zip(tasks, paths, strict=True):
            self._keep(part, path)

    def _plan(self, rows: np.ndarray, attempt: int) -> Plan:
        chains, landscape = self.draws_shape[0], self.landscape
        index = np.repeat(rows, chains)
        modes = landscape.modes.at((index, slice(None if landscape.modes.counts[rows[0]] > 1 else 1)))
        return Plan(
            stream=self.streams[index],
            number=np.tile(np.arange(chains) + attempt * chains, len(rows)),
            box=landscape.box.at(index),
            centres=modes.centres,
            roots=modes.roots,
            inverse_roots=np.linalg.inv(modes.roots),
            log_masses=modes.log_masses,
        )

    def _keep(self, rows: np.ndarray, path: Path) -> None:
        chains, landscape = self.draws_shape[0], self.landscape
        theta, fault, self.steps[rows] = (part.reshape(len(rows), chains, *part.shape[1:]) for part in path)
        # Leaving the support merely ends a trajectory, where the survey has seen that the mass reaches a wall.
        self.diverging[rows] = np.where(landscape.has_loose_walls[rows, None, None], fault == DIVERGED, fault > 0)
        self.is_doubtful[rows] = looks_doubtful(theta)
        for name, values in self.target.natural(theta).items():
            self.values[name][rows] = values


def _short_schedule(warmup: int | None, size: int) -> Schedule:
    """Steps of about size^(-1/4) cross a standard Gaussian in a time of about 2; longer trajectories gain nothing."""
    depth = math.ceil(math.log2(2.2 * size**0.25 + 1))
    return Schedule(np.multiply(_SHORT_WINDOWS, warmup or _SHORT_WARMUP), _ACCEPTANCES[0], depth)


def _unmixed(name: str, r_hat: np.ndarray, ess: np.ndarray, row: int) -> str:
    if np.isnan(r_hat[row]):
        return f"A chain is stuck: its draws of {name} are all equal. Check the prior, or use method='quadrature'."
    return (
        f"The chains have not mixed for {name}: R-hat is {r_hat[row]:.3f} (at most {MAX_R_HAT} passes) and the "
        f"effective sample size {ess[row]:.0f} (at least {MIN_ESS}). Raise draws=, or reparameterize the model."
    )
