"""Expectations under a model, as JAX functions of its parameters and of one row's design.

A design is a row without its outcome: covariates, the truncation ends `LOW` and `HIGH`, and the censoring limits
`CENSOR_BELOW` and `CENSOR_ABOVE`, which may be infinite.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from numpyro.distributions import constraints

from jaxest.model.datasets import HIGH, LEFT, LOW, RIGHT, Y
from jaxest.model.likelihood import covariates_of, row_loglik
from jaxest.model.model import Model
from jaxest.numerics.quadrature import Rule, integration_rule, summation_rule

CENSOR_BELOW, CENSOR_ABOVE = "#censor_below", "#censor_above"
TOLERANCE = 1e-6  # How far the total probability may be from one.
RESOLUTIONS = (1, 8, 512)  # To try in turn, where the first leaves probability unaccounted for.

_PANELS, _MAX_PANELS, _TERMS, _DRAWS = 32, 512, 256, 4096
_MAX_HINTS = 16

Row = Mapping[str, Any]


class Outcomes(NamedTuple):
    """What one row may turn out to be.

    Attributes
    ----------
    rows
        The outcome's own columns, with one entry per outcome; `row_loglik` takes them together with the design.
    probabilities
        These sum to one, and are differentiable in the parameters.
    mass
        The total probability found, before it was scaled to one.
    ends
        The least and the greatest uncensored value that has mass worth counting; NaN if simulated.
    is_remote
        Which outcomes lie at the far end of a tail.
    """

    rows: dict[str, Array]
    probabilities: Array
    mass: Array
    ends: Array
    is_remote: Array

    @property
    def is_complete(self) -> Array:
        """Whether all the probability was found. If not, the density is not normalised or the rule has failed."""
        return jnp.abs(self.mass - 1) < TOLERANCE

    def mean(self, values: Array) -> Array:
        """Return the expectation of values with one leading entry per outcome; NaN unless it `is_settled`."""
        return jnp.tensordot(self.probabilities, values, 1) * jnp.where(self.is_settled(values), 1.0, jnp.nan)

    def is_settled(self, values: Array) -> Array:
        """Return whether the outcomes are complete, and the expectation of the values converges within them."""
        remote, whole = (jnp.tensordot(self.probabilities * mask, jnp.abs(values), 1) for mask in (self.is_remote, 1))
        return self.is_complete & (remote <= TOLERANCE * whole)


def method_of(model: Model, values: Row) -> str:
    """Return how expectations are taken: by "summation", "quadrature" or "simulation"."""
    if model.is_joint:
        raise ValueError(
            "A Model.joint gives no distribution for one observation, so nothing can be averaged under it. "
            "Use jx.fit's observed information, or jx.study with your own generator."
        )
    return "simulation" if model.event_shape else "summation" if model.is_discrete(values) else "quadrature"


def declared_ends(model: Model, values: Row) -> tuple[Any, Any]:
    """Return the ends of the support as far as they are declared; a log-density may hide others."""
    supports = [model.support] if model.is_bare else [model.support, model.distribution(values).support]
    low, high = -np.inf, np.inf
    for support in supports:
        support = constraints.integer_interval(0, 1) if isinstance(support, type(constraints.boolean)) else support
        low = _extreme(max, jnp.maximum, low, getattr(support, "lower_bound", -np.inf))
        high = _extreme(min, jnp.minimum, high, getattr(support, "upper_bound", np.inf))
    return low, high


def _extreme(of_numbers: Callable[..., Any], of_arrays: Callable[..., Any], a: Any, b: Any) -> Any:
    """Plain numbers stay plain, so that a small fixed support can be listed when tracing."""
    return float(of_numbers(a, b)) if np.isscalar(a) and np.isscalar(b) else of_arrays(a, b)


def outcomes(model: Model, params: Row, design: Row, resolution: int = 1, seed: Any = 0) -> Outcomes:
    """Return the outcomes of one row and their probabilities. The work is proportional to ``resolution``."""
    values = {**params, **covariates_of(design)}
    method = method_of(model, values)
    if method == "simulation":
        return _simulated(model, params, design, _DRAWS * resolution, seed)
    loglik = lambda params, rows: jax.vmap(lambda row: row_loglik(model, params, {**design, **row}))(rows)
    held = stop_gradient(dict(params))
    log_density = lambda y: loglik(held, {Y: y.ravel()}).reshape(y.shape)

    low, high = declared_ends(model, values)
    for name in {LOW, CENSOR_BELOW} & design.keys():
        low = jnp.maximum(low, jnp.floor(design[name]) + 1 if method == "summation" else design[name])
    for name in {HIGH, CENSOR_ABOVE} & design.keys():
        high = jnp.minimum(high, jnp.floor(design[name]) if method == "summation" else design[name])
    hints = _hints(model, stop_gradient(values))
    if method == "summation":
        rule = _whole_numbers(log_density, low, high, hints, _TERMS * resolution)
    else:
        rule = _following_ends(log_density, low, high, hints, min(_PANELS * resolution, _MAX_PANELS))

    rows, weights = _with_censored(rule, design)
    # An impossible outcome is replaced by the likeliest, as its derivatives may be NaN.
    chances = jnp.where(weights > 0, loglik(held, stop_gradient(rows)), -jnp.inf)
    is_possible = jnp.isfinite(chances)
    likeliest = jnp.argmax(jnp.where(is_possible, chances + jnp.log(stop_gradient(weights)), -jnp.inf))
    rows = {name: jnp.where(is_possible, column, column[likeliest]) for name, column in rows.items()}
    shares = jnp.where(is_possible, weights, 0.0) * jnp.exp(loglik(params, rows))
    is_remote = jnp.pad(rule.is_remote, (0, len(weights) - len(rule.nodes)))
    return Outcomes(rows, shares / shares.sum(), shares.sum(), rule.ends, is_remote)


def _hints(model: Model, values: Row) -> Array:
    """A location is often one of the parameters, or of the distribution's arguments."""
    leaves = jax.tree.leaves(values if model.is_bare else model.distribution(values))
    hints = jnp.concatenate([jnp.zeros(1), *(jnp.ravel(leaf)[:_MAX_HINTS] for leaf in leaves)])
    return jnp.where(jnp.isfinite(hints), hints, 0.0)


def _whole_numbers(log_mass: Callable[[Array], Array], low: Any, high: Any, hints: Array, terms: int) -> Rule:
    if np.isscalar(low) and np.isscalar(high) and high - low < terms:  # type: ignore[operator]
        nodes = jnp.arange(low, high + 1, dtype=float)  # type: ignore[operator]
        return Rule(nodes, jnp.ones_like(nodes), jnp.array([low, high]), jnp.zeros(len(nodes), bool))
    ends = stop_gradient(jnp.array([low, high], float))
    return summation_rule(log_mass, ends[0], ends[1], hints, terms)


def _following_ends(log_density: Callable[[Array], Array], low: Any, high: Any, hints: Array, panels: int) -> Rule:
    """The rule shifts and stretches with the ends, so that derivatives are right where the support moves."""
    ends = jnp.array([low, high], float)
    fixed = stop_gradient(ends)
    rule = integration_rule(log_density, fixed[0], fixed[1], hints, panels)
    if np.isscalar(low) and np.isscalar(high):
        return rule
    is_finite = jnp.isfinite(fixed)
    shift = jnp.where(is_finite, ends, 0.0) - jnp.where(is_finite, fixed, 0.0)
    stretch = jnp.where(is_finite.all(), 1 / (fixed[1] - fixed[0]), 0.0) * (shift[1] - shift[0])
    nodes = (
        rule.nodes
        + jnp.where(is_finite[0], shift[0], shift[1])
        + stretch * (rule.nodes - jnp.where(is_finite[0], fixed[0], 0))
    )
    return rule._replace(nodes=nodes, weights=rule.weights * (1 + stretch))


def _with_censored(rule: Rule, design: Row) -> tuple[dict[str, Array], Array]:
    """Add an outcome for each way of being censored."""
    limits = {mask: design[name] for mask, name in ((LEFT, CENSOR_BELOW), (RIGHT, CENSOR_ABOVE)) if name in design}
    y = jnp.concatenate([rule.nodes, jnp.array(list(limits.values()), float)])
    masks = {mask: jnp.arange(len(y)) == len(rule.nodes) + place for place, mask in enumerate(limits)}
    return {Y: y, **masks}, jnp.pad(rule.weights, (0, len(limits)), constant_values=1.0)


def _simulated(model: Model, params: Row, design: Row, draws: int, seed: Any) -> Outcomes:
    values = stop_gradient({**params, **covariates_of(design)})
    if model.sample is None and model.is_bare:
        raise ValueError(
            "Expectations for observations that are arrays are found by simulation, but the model has no sampler. "
            "Give one as jx.Model(..., sample=), or return a NumPyro distribution."
        )
    draw = lambda key: model.sample({**values, "key": key}) if model.sample else model.distribution(values).sample(key)
    y = jnp.asarray(jax.vmap(draw)(jax.random.split(jax.random.key(seed), draws)), float)
    loglik = jax.vmap(lambda y: row_loglik(model, params, {**design, Y: y}))(y)
    shares = jnp.exp(loglik - stop_gradient(loglik)) / draws  # Equal, but with the derivatives of the density.
    return Outcomes({Y: y}, shares / shares.sum(), shares.sum(), jnp.full(2, jnp.nan), jnp.zeros(draws, bool))
