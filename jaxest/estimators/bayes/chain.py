"""One Markov chain in JAX: NumPyro's NUTS transition, in coordinates that the curvature at the modes whitens."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from jaxest.estimators.bayes.box import Box
from jaxest.estimators.bayes.keys import key_for

LEFT_SUPPORT, DIVERGED = 1, 2  # In order of gravity.
MAX_TREE_DEPTH = 10

_METRIC_DRAWS = 1_000
_DRAWS_PER_EFFECTIVE = 3.0  # NUTS estimates second moments this much worse than independent draws do.


class Plan(NamedTuple):
    """What is particular to one chain. ``centres``, ``roots`` and ``log_masses`` describe each mode as a Gaussian."""

    stream: Any
    number: Any
    box: Box
    centres: Any
    roots: Any
    inverse_roots: Any
    log_masses: Any


class Schedule(NamedTuple):
    """What the chains of a block share.

    Attributes
    ----------
    windows
        The lengths of the warm-up's windows. The metric is revised after each but the last.
    acceptance, depth
        The acceptance rate to tune the step size for, and the most doublings of a trajectory.
    thinning
        The transitions for each draw that is kept.
    """

    windows: Any
    acceptance: Any
    depth: Any
    thinning: Any = 1


class Layout(NamedTuple):
    """What a chain is compiled for."""

    draws: int
    has_walls: bool
    greatest_depth: int


class Path(NamedTuple):
    """A chain's draws of θ, what ended each trajectory early (0 if nothing did), and its leapfrog steps."""

    theta: Any
    fault: Any
    steps: Any


class _Position(NamedTuple):
    z: Array
    mode: Array


def run_chain(log_density: Callable[[Array], Array], plan: Plan, schedule: Schedule, layout: Layout) -> Path:
    """Warm up, then draw.

    With several modes the chain also carries the label of one, and jumps to the like place in another after each
    transition (Pompe, Holmes and Łatuszyński, 2020).
    """
    size, length = plan.centres.shape[1], max(layout.draws, _METRIC_DRAWS)
    start_key, key = jax.random.split(key_for(plan.stream, plan.number))
    modes, (step_init, step_update) = jnp.sum(jnp.isfinite(plan.log_masses)), dual_averaging()

    def locate(position: _Position, metric: Array) -> tuple[Array, Array]:
        """θ, and what the change of coordinates adds to the log-density."""
        free = plan.centres[position.mode] + _times(plan.roots[position.mode], _times(metric, position.z))
        theta, log_slopes = plan.box.to_theta(free, jnp) if layout.has_walls else (free, 0.0)
        return theta, jnp.sum(log_slopes) + _log_share(plan, free, position.mode)

    def potential(position: _Position, metric: Array) -> Array:
        theta, change = locate(position, metric)
        return -log_density(theta) - change

    def begin(position: _Position, metric: Array) -> IntegratorState:
        return integrator(position, metric)[0](position.z, position.z)

    def integrator(position: _Position, metric: Array) -> tuple[Any, Any]:
        return velocity_verlet(lambda z: potential(_Position(z, position.mode), metric), euclidean_kinetic_energy)

    def transition(state: IntegratorState, mode: Array, metric: Array, step: Array, key: Array) -> tuple[Any, ...]:
        momentum_key, tree_key, jump_key = jax.random.split(key, 3)
        leapfrog, depths = integrator(_Position(state.z, mode), metric)[1], (schedule.depth, layout.greatest_depth)
        state = state._replace(r=jax.random.normal(momentum_key, (size,)))
        tree = build_tree(
            leapfrog, euclidean_kinetic_energy, state, jnp.ones(size), step, tree_key, max_tree_depth=depths
        )
        state = IntegratorState(tree.z_proposal, state.z, tree.z_proposal_pe, tree.z_proposal_grad)
        if len(plan.log_masses) == 1:
            return state, mode, tree
        choice, chance = jax.random.uniform(jump_key, (2,))
        other = (choice * modes).astype(mode.dtype)
        there = begin(_Position(state.z, other), metric)
        jumps = jnp.log(chance) < state.potential_energy - there.potential_energy
        return *jax.tree.map(lambda new, old: jnp.where(jumps, new, old), (there, other), (state, mode)), tree

    def run_window(carried: Any, window: Any) -> Any:
        (position, metric, log_step, path), (count, adapts, revises, key) = carried, window
        thinning = jnp.where(adapts, 1, schedule.thinning)

        def advance(i: Array, carried: Any) -> Any:
            state, mode, tuning, fault, records = carried
            step = jnp.exp(jnp.where(adapts, tuning[0], log_step))
            state, mode, tree = transition(state, mode, metric, step, jax.random.fold_in(key, i))
            tuning = step_update(schedule.acceptance - tree.sum_accept_probs / tree.num_proposals, tuning)
            fault = jnp.maximum(_fault(tree), fault * (lax.rem(i, thinning) > 0))
            draw = Path(locate(_Position(state.z, mode), metric)[0], fault, tree.num_proposals.astype(jnp.int16))
            record = lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, lax.div(i, thinning) % length, 0)
            return state, mode, tuning, fault, jax.tree.map(record, records, (draw, state.z))

        first = (
            begin(position, metric),
            position.mode,
            (log_step, log_step, *step_init(log_step)[2:]),
            jnp.zeros((), jnp.int8),
            (path, path.theta),
        )
        state, mode, (_, log_step, *_), _, (path, visited) = lax.fori_loop(0, count * thinning, advance, first)
        change = jnp.where(revises, _metric_change(visited, jnp.minimum(count, length)), jnp.eye(size))
        z = jax.scipy.linalg.solve_triangular(change, state.z, lower=True)
        return (_Position(z, mode), metric @ change, log_step, path), None

    blank = Path(jnp.zeros((length, size)), jnp.zeros(length, jnp.int8), jnp.zeros(length, jnp.int16))
    mode = plan.number % modes
    # Chains start apart, or R-hat could not tell that they are stuck; but the centre alone is sure to be feasible.
    scattered = _Position(jax.random.uniform(start_key, (size,), minval=-2, maxval=2), mode)
    start = _Position(jnp.where(potential(scattered, jnp.eye(size)) < jnp.inf, scattered.z, 0.0), mode)
    counts, last = jnp.append(schedule.windows, layout.draws), len(schedule.windows)
    order = np.arange(last + 1)
    windows = (counts, order < last, order < last - 1, jax.random.split(key, last + 1))
    path = lax.scan(run_window, (start, jnp.eye(size), jnp.asarray(-np.log(size) / 4), blank), windows)[0][-1]
    return Path(*(part[: layout.draws] for part in path))


def _fault(tree: Any) -> Array:
    """The score is NaN outside the support, and a trajectory's last point stays at one end of its tree."""
    is_outside = jnp.isnan(tree.z_left_grad + tree.z_right_grad).any()
    return jnp.where(tree.diverging, jnp.where(is_outside, LEFT_SUPPORT, DIVERGED), 0).astype(jnp.int8)


def _log_share(plan: Plan, free: Array, mode: Array) -> Any:
    """The log of the part of the density at ``free`` that belongs to a mode, times the volume of its coordinates."""
    if len(plan.log_masses) == 1:
        return 0.0
    log_volumes = jnp.sum(jnp.log(jnp.diagonal(plan.roots, axis1=1, axis2=2)), axis=1)
    distances = jnp.sum(_times(plan.inverse_roots, free - plan.centres) ** 2, axis=1)
    df = 8 + len(free)  # Student tails keep a narrow mode from claiming nothing at all far from its centre.
    claims = plan.log_masses - log_volumes - (df + len(free)) / 2 * jnp.log1p(distances / df)
    return jax.nn.log_softmax(claims)[mode] + log_volumes[mode]


def _metric_change(visited: Array, count: Array) -> Array:
    """The Cholesky factor of the first ``count`` points' covariance, shrunk to the identity by as much as is noise.

    So a curvature that was right is kept, and one that misled is replaced.
    """
    size = visited.shape[1]
    is_used = (jnp.arange(len(visited)) < count)[:, None]
    offsets = jnp.where(is_used, visited - jnp.sum(visited * is_used, axis=0) / count, 0.0)
    covariance = offsets.T @ offsets / count + 1e-6 * jnp.eye(size)
    sd = jnp.sqrt(jnp.diag(covariance))

    def shrunk(departures: Array, entries: float) -> Array:
        noise = _DRAWS_PER_EFFECTIVE * entries / count
        return departures * jnp.maximum(1 - noise / (jnp.sum(departures**2) + 1e-300), 0.0)

    correlation = jnp.eye(size) + shrunk(covariance / jnp.outer(sd, sd) - jnp.eye(size), size * (size - 1))
    change = jnp.exp(shrunk(jnp.log(sd), size / 2 + 1))[:, None] * jnp.linalg.cholesky(correlation)
    return jnp.where((count > 1) & jnp.isfinite(change).all(), change, jnp.eye(size))


def _times(matrix: Array, vector: Array) -> Array:
    """A matrix product that XLA fuses with its neighbours."""
    return jnp.sum(matrix * vector[..., None, :], axis=-1)
