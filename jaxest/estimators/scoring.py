"""Fisher scoring, and standard errors from the expected information."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.curvature import Spectrum
from jaxest.engine.family_start import filled_in
from jaxest.engine.maximum import find_maximum
from jaxest.engine.newton import Controls, Local, Solution, maximise
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.search import SAME_HEIGHT, Search
from jaxest.engine.verdict import Maximum
from jaxest.engine.warning import warn
from jaxest.inference import cumulants
from jaxest.inference.information import Parametrised
from jaxest.numerics.linalg import SMALLEST_PIVOT

_RESTARTS = 4
_LEVEL = 1e-13  # Scoring converges only linearly, so small gains do not show that the ground is flat.


def by_scoring(problem: Problem, start: np.ndarray | None, restarts: int | None) -> Maximum:
    """Climb by scoring. Newton's method then verifies the maximum, or diagnoses what there is instead."""
    cumulants.refuse_unsuitable(problem, "method='scoring'", may_simulate=True)
    origin = np.full((problem.datasets.count, problem.space.size), np.nan) if start is None else start
    if not problem.family_start.covers.all():
        origin = completed_start(problem, origin)
    scored = climb(problem, origin)
    if restarts is None and not problem.family_start.is_unimodal and (start is None or np.isnan(start).any()):
        restarts = _RESTARTS
    handed_over = np.where(scored.converged[:, None], scored.theta, np.nan if start is None else start)
    maximum = find_maximum(problem, handed_over, restarts)
    is_scored = scored.converged & (scored.value > maximum.value - SAME_HEIGHT)
    maximum.origin[is_scored], maximum.iterations[is_scored] = origin[is_scored], scored.iterations[is_scored]
    return maximum


def completed_start(problem: Problem, start: np.ndarray | None) -> np.ndarray:
    """Return ``start`` with its NaN entries filled in by the family, or else by the best of some trial points."""
    count, family = problem.datasets.count, problem.family_start
    start = np.full((count, problem.space.size), np.nan) if start is None else start
    known = np.where(np.isnan(start) & family.covers, problem.solve(start, steps=1).theta, start)
    if (rows := np.flatnonzero(np.isnan(known).any(axis=1))).size:
        search = Search(problem, rows)
        known[rows] = search.best(search.points(known[rows], 32), np.arange(1))[:, 0]
    return known


def climb(problem: Problem, start: np.ndarray, index: np.ndarray | None = None, steps: int = 100) -> Solution:
    """Like `Problem.solve`, with the expected information in the place of the observed."""
    static = (Parametrised(problem.model, problem.space),)
    return problem.run(_climb, (start, np.full(len(start), steps)), index, static, lanes=1, fast_sums=False)


def _climb(objective: Objective, block: Block, inputs: tuple[Array, Array], source: Parametrised) -> Solution:
    start, prepared = filled_in(objective, block, inputs[0].T)

    def local(theta: Array) -> Local:
        information = cumulants.in_block(block, theta.T, source, 1, False).information
        return objective.local(theta, prepared, order=1)._replace(information=jnp.moveaxis(information, 0, -1))

    found = maximise(local, start, Controls(inputs[1], is_curved=source.space.is_curved, level=_LEVEL))
    return Solution(*(jnp.moveaxis(x, -1, 0) for x in found))


def expected_covariance(problem: Problem, maximum: Maximum) -> np.ndarray:
    """Return the inverse of the expected information about the coordinates that have a standard error."""
    has_error = ~np.isnan(maximum.covariance)
    index = np.flatnonzero(has_error.any(axis=(1, 2)))
    information = cumulants.cumulants(problem, maximum.anchor[index], index, "covariance='expected'").information
    covariance = np.full(has_error.shape, np.nan)
    held = np.where(has_error[index], information, np.eye(problem.space.size))
    spectrum = Spectrum.of(held)
    is_positive = (spectrum.values[:, 0] > SMALLEST_PIVOT) & np.isfinite(held).all(axis=(1, 2))
    covariance[index[is_positive]] = spectrum.inverse_without(spectrum.values <= 0)[is_positive]
    if failures := np.count_nonzero(np.isnan(covariance[index]).any(axis=(1, 2))):
        warn(
            f"The expected information of {failures:,} datasets is singular or could not be computed: their se is NaN."
        )
    return np.where(has_error, covariance, np.nan)
