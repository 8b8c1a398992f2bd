"""The equations of the method of moments: which to use, and the block functions that solve them."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.family_start import filled_in
from jaxest.engine.newton import Controls, maximise
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.estimators.least_squares import gauss_newton, product, sandwich
from jaxest.inference.information import Parametrised, moves_hidden_end
from jaxest.model.datasets import HIGH, LOW, Y
from jaxest.model.expectation import outcomes
from jaxest.model.expectation_moments import Moment, by_expectation, by_formula, moments_with_formulas

_STEPS = 30
_TOLERANCE = 1e-12
_PROBES = (2.4, 0.2, -1.3)  # On the log scale the first is large enough for a t's or a Pareto's moments to exist.
_NEW_DIRECTION = 1e-6
_DIFFERENCE = 1e-6
_LEAST_SPREAD = 1e-9  # In standard errors; an even moment below it is the rounding error of constant data.


@dataclass(frozen=True)
class Equations:
    """The moments to match, and how the model's are found.

    Attributes
    ----------
    has_hidden_end
        Whether the support moves in a way that autodiff cannot see, so that slopes must be differences.
    anchor
        If the mean does not depend on θ, a θ at which to compute it.
    """

    source: Parametrised
    moments: tuple[Moment, ...]
    by_formula: bool
    has_hidden_end: bool = False
    anchor: tuple[float, ...] | None = None
    resolution: int = 1

    def values(self, theta: Array, given: Any, design: Any, moments: tuple[Moment, ...] | None = None) -> Any:
        """Return the model's moments for one dataset, and the outcomes over which they were summed, if any."""
        model, params = self.source.model, self.source.params_at(given)(theta)
        if not self.by_formula:
            possible = outcomes(model, params, design, self.resolution)
            return by_expectation(possible, moments or self.moments), possible
        is_valid = jnp.all(jnp.array(model.argument_conditions(params), bool))
        return jnp.where(is_valid, by_formula(model.distribution(params), moments or self.moments), jnp.nan), None

    def linearised(self, theta: Array, given: Any, design: Any) -> tuple[Array, Array, Any]:
        """Return the model's moments for one dataset, their slopes, and the outcomes unless an end is hidden."""
        at = lambda theta: self.values(theta, given, design)
        if not self.has_hidden_end:
            with_values = lambda answer: (answer[0], answer)
            slopes, (values, possible) = jax.jacfwd(lambda theta: with_values(at(theta)), has_aux=True)(theta)
            return values, slopes, possible
        steps = _DIFFERENCE * jnp.maximum(jnp.abs(theta), np.where(self.source.space.is_curved, 1.0, 1e-3))
        found = jax.vmap(at)(jnp.vstack([theta, theta + jnp.diag(steps), theta - jnp.diag(steps)]))[0]
        return found[0], (found[1 : len(theta) + 1] - found[len(theta) + 1 :]).T / (2 * steps), None


class Matched(NamedTuple):
    """For each dataset: where the solver stopped, and the log-likelihood there; ``misfit`` is 0 at a solution."""

    theta: Any
    covariance: Any
    converged: Any
    misfit: Any
    loglik: Any
    travelled: Any


def choose(problem: Problem) -> Equations:
    """Return the lowest moments that determine the parameters. One that adds nothing to those before is skipped."""
    model, size, source = problem.model, problem.space.size, Parametrised(problem.model, problem.space)
    first = np.argmax(problem.datasets.lengths > 0)
    given = [value[first].tobytes() for value in problem.given.values()]
    if (last := problem.objective.cache.get(choose)) and last[0] == given:
        return Equations(source, last[1], True)
    if "formulas" not in problem.objective.cache:
        listed: list[Moment] = []
        shapes = {name: np.zeros(param.shape) for name, param in model.params.items()}
        jax.eval_shape(lambda params: listed.extend(moments_with_formulas(model, params)), shapes)
        problem.objective.cache["formulas"] = () if {LOW, HIGH} & problem.datasets.columns.keys() else tuple(listed)
    attempts = [Equations(source, formulas, True)] if (formulas := problem.objective.cache["formulas"]) else []
    if not model.event_shape:
        attempts.append(Equations(source, tuple((0,) * order for order in range(1, max(4, 2 * size) + 1)), False))
    probes = np.vstack([np.add.outer(_PROBES, 0.3 * np.arange(size) / size), np.full(size, np.nan)])
    index = np.full(len(probes), first)
    while attempts:
        equations = attempts.pop(0)
        if len(equations.moments) < size:
            continue
        slopes, is_hidden = problem.run(_probe, probes, index, (equations,), lanes=1, fast_sums=False)
        if is_hidden.any() and not equations.has_hidden_end:
            attempts.insert(0, Equations(source, equations.moments, False, has_hidden_end=True))
            continue
        choices = [(rows, probe) for probe, rows in enumerate(map(_independent_rows, slopes)) if len(rows) == size]
        if choices:
            rows, probe = min(choices)
            moments = tuple(equations.moments[row] for row in rows)
            anchor = None if len(moments[0]) == 1 else tuple(np.nan_to_num(probes[probe]).tolist())
            # The data play no part in the fixed probes, and nothing can better the lowest moments.
            if equations.by_formula and anchor is None and rows[-1] < size and probe < len(_PROBES):
                problem.objective.cache[choose] = given, moments
            return Equations(source, moments, equations.by_formula, equations.has_hidden_end, anchor)
    raise ValueError(
        f"The moments of {model.name} do not determine {', '.join(problem.space.params)}: they are infinite, or do not "
        "depend on every parameter, or cannot be computed because the density does not total one. Use jx.fit, or give "
        "your own conditions to jx.gmm."
    )


def _independent_rows(slopes: np.ndarray) -> list[int]:
    slopes = np.where(np.isfinite(slopes).all(axis=1, keepdims=True), slopes, 0.0)
    # Rows are evened out as high moments can be enormous, and columns as parameters have units.
    slopes = slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1.0)
    slopes = slopes / np.maximum(np.abs(slopes).max(axis=0), np.finfo(float).tiny)
    rows, basis = [], np.zeros((0, slopes.shape[1]))
    for row, slope in enumerate(slopes):
        rest = slope - (basis @ slope) @ basis
        if np.linalg.norm(rest) > _NEW_DIRECTION:
            rows.append(row)
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
    return rows


def _probe(objective: Objective, block: Block, theta: Array, equations: Equations) -> tuple[Array, Array]:
    """The slopes of the standardised moments, and whether an undeclared end of the support moves."""
    model = equations.source.model

    def one(theta: Array, given: Any, design: Any) -> tuple[Array, Array]:
        values, slopes, possible = equations.linearised(theta, given, design)
        known = dict(zip(equations.moments, values, strict=True))
        sd = [jnp.sqrt(known.get((j, j), 1.0)) for j in range(math.prod(model.event_shape))]
        scales = jnp.array([_times(sd, moment) for moment in equations.moments])
        params_at, is_hidden = equations.source.params_at(given), jnp.zeros((), bool)
        if model.is_bare and possible is not None:
            is_hidden = moves_hidden_end(model, params_at, theta, design, possible)
        return slopes / jnp.where(jnp.isfinite(scales), scales, 1.0)[:, None], is_hidden.any()

    return jax.vmap(one, (1, 0, 0))(filled_in(objective, block, theta.T)[0], block.given, _design(block))


def solve(objective: Objective, block: Block, inputs: tuple[Array, Array], equations: Equations) -> Matched:
    """Match as many of the lowest moments as there are free coordinates. The rows are read once, before any step."""
    start, prepared = filled_in(objective, block, inputs[0].T)
    free, design = inputs[1].T, _design(block)
    centre = None
    if equations.anchor is not None:
        means = tuple((j,) for j in range(block.columns[Y][0, 0].size))
        at_anchor = functools.partial(equations.values, jnp.array(equations.anchor), moments=means)
        centre = jax.vmap(at_anchor)(block.given, design)[0]
    observed, scales, spread = _sample_moments(block, equations.moments, centre)
    scales = jnp.where(np.arange(len(free))[:, None] < free.sum(axis=0), scales, 0.0)
    # An even moment's log is nearly linear in the logs of the parameters, so matching it takes far fewer steps.
    is_even = np.array([len(set(moment)) == 1 and len(moment) % 2 == 0 for moment in equations.moments])
    is_logged = is_even[:, None] & (observed * scales > _LEAST_SPREAD)

    def residuals(theta: Array) -> tuple[Array, Array]:
        values, slopes = jax.vmap(lambda *one: equations.linearised(*one)[:2], (1, 0, 0), -1)(
            theta, block.given, design
        )
        is_used, ratio = scales > 0, values / observed
        gaps = jnp.where(is_logged, observed * jnp.log(ratio), values - observed)
        factors = jnp.where(is_logged, scales / ratio, scales)
        slopes = jnp.where(is_used[:, None] & free[None], slopes * factors[:, None], 0.0)
        return jnp.where(is_used, gaps * scales, 0.0), slopes

    controls = Controls(_STEPS, free, equations.source.space.is_curved, tolerance=_TOLERANCE, level=1e-5 * _TOLERANCE)
    found = maximise(lambda theta: gauss_newton(*residuals(theta), jnp.abs(observed) * scales), start, controls)
    spread_by = product(found.covariance, residuals(found.theta)[1].swapaxes(0, 1))
    covariance = sandwich(spread_by, spread * scales[:, None] * scales[None])
    is_sound = jnp.all(block.weights() >= 0, axis=1) if block.frequencies is not None else True
    loglik = objective.value(found.theta, prepared)
    matched = found.theta, covariance, found.converged & is_sound, -found.value, loglik, found.theta - start
    return Matched(*(jnp.moveaxis(x, -1, 0) for x in matched))


def _design(block: Block) -> dict[str, Array]:
    """The truncation ends, which all the rows of a dataset share."""
    first = jnp.argmax(block.counted(), axis=1)
    return {name: block.columns[name][np.arange(block.size), first] for name in (LOW, HIGH) if name in block.columns}


def _sample_moments(block: Block, moments: tuple[Moment, ...], centre: Array | None) -> tuple[Array, Array, Array]:
    """The sample's moments; factors that put them in rough standard errors; and their estimated covariance."""
    weights, counted = block.weights(), block.counted()
    n = block.lengths if block.frequencies is None else weights.sum(axis=1)
    mean = lambda x: jnp.where(counted, x if block.frequencies is None else weights * x, 0.0).sum(axis=1) / n
    y = list(jnp.moveaxis(block.columns[Y].reshape(block.size, block.length, -1), -1, 0))
    means = [mean(entry) for entry in y] if centre is None else list(centre.T)
    deviations = [entry - middle[:, None] for entry, middle in zip(y, means, strict=True)]
    central = functools.cache(lambda moment: mean(_times(deviations, moment)))

    def influence(moment: Moment) -> Array:
        own = _times(deviations, moment) - (central(moment)[:, None] if len(moment) > 1 else 0.0)
        if centre is not None or len(moment) < 3:
            return own
        return own - len(moment) * central(moment[1:])[:, None] * deviations[0]  # For the error of the mean.

    influences = list(map(influence, moments))
    covariance = functools.cache(lambda i, j: mean(influences[i] * influences[j]) / n)
    spread = jnp.array([[covariance(*sorted((i, j))) for j in range(len(moments))] for i in range(len(moments))])
    sd = [jnp.sqrt(central((j, j))) for j in range(len(y))]
    sd = [
        jnp.where(s > 1e-14 * jnp.abs(m), s, jnp.where(m == 0, 1.0, jnp.abs(m))) for s, m in zip(sd, means, strict=True)
    ]
    observed = jnp.array([means[moment[0]] if len(moment) == 1 else central(moment) for moment in moments])
    return observed, jnp.array([jnp.sqrt(n) / _times(sd, moment) for moment in moments]), spread


def _times(factors: list[Array], moment: Moment) -> Array:
    return functools.reduce(operator.mul, (factors[entry] for entry in moment))
