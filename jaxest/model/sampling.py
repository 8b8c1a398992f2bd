"""Draw observations from a model, by the best means that it offers."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, ExpandedDistribution

from jaxest.distributions import additions, catalogue
from jaxest.model import inversion
from jaxest.model.devices import library_of, to_few_sizes
from jaxest.model.fingerprint import jitted, remembered
from jaxest.model.likelihood import provided
from jaxest.model.model import Model
from jaxest.numerics.bisection import first_float_where

# Parameters and covariates by name. Each has two leading axes, datasets and rows, which may have length 1.
Grid = Mapping[str, np.ndarray]
Shape = tuple[int, int]
Ends = tuple[np.ndarray, np.ndarray]

_REJECTION_ROUNDS = 20
# JAX's Poisson sampler works in float32 and its binomial is biased, which rules out all that is built on them.
SOUND_IN_JAX = frozenset(
    {dist.Cauchy, dist.Gumbel, dist.Laplace, dist.Logistic, dist.Normal, dist.StudentT}
    | {dist.Chi2, dist.Exponential, dist.Gamma, dist.HalfCauchy, dist.HalfNormal, dist.InverseGamma, dist.LogNormal}
    | {dist.Beta, dist.Pareto, dist.Uniform, dist.Weibull}
    | {additions.GeneralizedExtremeValue, additions.GeneralizedPareto, additions.LogLogistic}
    | {dist.BernoulliLogits, dist.BernoulliProbs, dist.CategoricalLogits, dist.CategoricalProbs}
    | {dist.Dirichlet, dist.MultivariateNormal}
)


def draw(
    model: Model, values: Grid, shape: Shape, rng: np.random.Generator, low: Any, high: Any, on_device: bool
) -> np.ndarray:
    """Return observations of shape ``(datasets, rows, *event_shape)``, given that low < Y <= high.

    The truncation ends are None, or arrays with two axes that broadcast to ``shape``. With ``on_device``, the
    result is a JAX array on the default device if JAX has a sound sampler for the model.
    """
    if model.is_joint:
        raise ValueError(
            "A Model.joint has no sampler, as its observations depend on each other. Simulate the data yourself; "
            "jx.study takes such a function as generator=."
        )
    values = {name: _without_repeats(value) for name, value in values.items()}
    is_cut = low is not None or high is not None
    ends = _end(low, -np.inf), _end(high, np.inf)
    if model.is_bare and model.sample is None:
        return _by_inversion(model, values, shape, rng, ends if is_cut else None)
    sample = _sampler(model, values, rng, on_device)
    propose = lambda: sample(shape) if on_device else np.asarray(sample(shape))
    return _truncated(model, values, shape, rng, ends, propose) if is_cut else propose()


def over_grid(function: Callable[[Any], Any], values: Any) -> Any:
    """Apply a JAX function of one observation's values to each cell of their common two leading axes."""
    return _over_axis(functools.partial(_over_axis, function), values)


def _over_axis(function: Callable[[Any], Any], values: Any) -> Any:
    size = max(len(leaf) for leaf in jax.tree.leaves(values))
    axes = jax.tree.map(lambda leaf: 0 if len(leaf) == size else None, values)
    return jax.vmap(function, (axes,))(jax.tree.map(lambda leaf: leaf if len(leaf) == size else leaf[0], values))


def _without_repeats(value: np.ndarray) -> np.ndarray:
    """Shorten leading axes that only broadcasting made long, so that the work is done once for all their cells."""
    return np.asarray(value[tuple(slice(None if stride else 1) for stride in value.strides[:2])], float)


def _end(end: np.ndarray | None, open_end: float) -> np.ndarray:
    return np.full((1, 1), open_end) if end is None else _without_repeats(end)


def _first(values: Grid) -> dict[str, Any]:
    return {name: value[0, 0] for name, value in values.items()}


def _sampler(model: Model, values: Grid, rng: np.random.Generator, on_device: bool) -> Callable[[Shape], np.ndarray]:
    if model.sample is not None:
        return functools.partial(_by_key, model, model.sample, values, rng)
    is_single = _grid_shape(values) == (1, 1)
    if is_single:  # JAX takes far longer to check the arguments than NumPy does to draw a small sample.
        details = _sampler, *((name, value.shape, value.tobytes()) for name, value in values.items())
        check = lambda: all(model.argument_conditions(_first(values)))
        validity = np.full((1, 1), remembered(model.fingerprint(), details, check))
    else:
        is_valid = lambda one: functools.reduce(operator.and_, model.argument_conditions(one), True)
        validity = np.asarray(over_grid(is_valid, values))
    if not validity.all():
        cell = np.argwhere(~validity)[0]
        shown = ", ".join(f"{k}={v[tuple(cell % v.shape[:2])].tolist()}" for k, v in values.items())
        raise ValueError(f"The model's distribution has invalid arguments at {shown}. Simulate at other values.")
    by_key = functools.partial(_by_key, model, functools.partial(_sample_of, model), values, rng)
    if on_device and type(d := model.distribution(_first(values))) in SOUND_IN_JAX and d.shape() == model.event_shape:
        return by_key
    if is_single:
        d = model.distribution(_first(values))
    elif model.event_shape and not model.is_discrete(_first(values)):
        return by_key  # Arguments of unequal rank would not broadcast by rows, and JAX's continuous samplers are sound.
    else:
        d, static_arrays = over_grid(lambda one: _split_static_arrays(model.distribution(one)), values)
        vars(d).update(static_arrays)
        d = _with_leading_axes(d, _grid_shape(values))
    axes = len(model.event_shape) - len(d.event_shape)
    return lambda shape: catalogue.draw(d, rng, shape + model.event_shape[:axes])


def _split_static_arrays(d: Distribution) -> tuple[Distribution, dict[str, Any]]:
    """Take out the arrays that NumPyro hides from vmap, such as a multinomial's total."""
    arrays = {name: vars(d)[name] for name in d.gather_pytree_aux_fields() if isinstance(vars(d).get(name), jax.Array)}
    d = copy.copy(d)
    vars(d).update(dict.fromkeys(arrays))
    return d, arrays


def _sample_of(model: Model, one: Mapping[str, Any]) -> Any:
    return model.distribution({name: value for name, value in one.items() if name != "key"}).sample(one["key"])


def _grid_shape(values: Grid) -> tuple[int, ...]:
    return np.broadcast_shapes(*(value.shape[:2] for value in values.values()))


def _with_leading_axes(d: Distribution, leading: tuple[int, ...], rank: int = 0) -> Distribution:
    """Tell a vmapped distribution and its parts of their new axes, and pad an expanded one's base to its rank."""
    padding = (1,) * max(rank - len(d.batch_shape), 0)
    d = jax.tree.map(lambda leaf: leaf.reshape(leading + padding + leaf.shape[2:]), d) if padding else d
    rank = len(padding + d.batch_shape) if isinstance(d, ExpandedDistribution) else 0
    is_part = lambda node: isinstance(node, Distribution) and node is not d
    d = jax.tree.map(
        lambda node: _with_leading_axes(node, leading, rank) if is_part(node) else node, d, is_leaf=is_part
    )
    d._batch_shape = leading + padding + d.batch_shape
    return d


def _by_key(
    model: Model, sample: Callable[[Any], Any], values: Grid, rng: np.random.Generator, shape: Shape
) -> np.ndarray:
    keys = jax.random.split(jax.random.key(rng.integers(2**63)), shape)
    y = over_grid(sample, {**values, "key": keys})
    if y.shape[2:] != model.event_shape:
        raise ValueError(f"sample returned shape {y.shape[2:]}; it must draw one observation, {model.event_shape}.")
    return y


def _truncated(
    model: Model, values: Grid, shape: Shape, rng: np.random.Generator, ends: Ends, propose: Callable[[], np.ndarray]
) -> np.ndarray:
    """Reject what falls outside; where little is left inside, invert the tails or, without them, the density."""
    y = np.full(shape, np.nan)
    for _ in range(_REJECTION_ROUNDS):
        xp = library_of(proposal := propose())
        y = xp.where(xp.isnan(y) & (proposal > ends[0]) & (proposal <= ends[1]), proposal, y)
        if not xp.isnan(y).any():
            return y
    y = np.array(y)
    cells = np.nonzero(np.isnan(y))
    count = len(cells[0])
    padded = tuple(to_few_sizes(axis)[:, None] for axis in cells)
    pick = lambda array: np.broadcast_to(array, shape + array.shape[2:])[padded]
    values, ends = {name: pick(value) for name, value in values.items()}, (pick(ends[0]), pick(ends[1]))
    has_tails = bool(model.logcdf or model.logsf)
    if not (has_tails or model.is_bare):
        has_tails = catalogue.has_tails(model.distribution(_first(values)))
    y[cells] = (_by_tails if has_tails else _by_inversion)(model, values, ends[0].shape, rng, ends)[:count, 0]
    return y


def _by_tails(model: Model, values: Grid, shape: Shape, rng: np.random.Generator, ends: Ends) -> np.ndarray:
    low, high = ends
    between = functools.partial(jitted(_log_probabilities, model), values, low)
    observable = np.asarray(between(high))
    if not np.isfinite(observable).all():
        raise _nothing_inside(ends, ~np.isfinite(observable))
    target = observable - rng.standard_exponential(shape)
    return first_float_where(lambda y: (y >= high) | ((y > low) & (np.asarray(between(y)) >= target)), shape)


def _log_probabilities(model: Model, values: Grid, low: Any, high: Any) -> Any:
    return over_grid(lambda one: model.log_probability_between(*one), (low, high, values))


def _nothing_inside(ends: Ends, is_empty: np.ndarray) -> ValueError:
    low, high = (np.broadcast_to(end, is_empty.shape)[is_empty][0] for end in ends)
    return ValueError(f"The model puts no probability in truncation=({low:g}, {high:g}). Widen the range.")


def _by_inversion(model: Model, values: Grid, shape: Shape, rng: np.random.Generator, cut: Ends | None) -> np.ndarray:
    if model.event_shape or (model.support is None and model.is_bare):
        raise ValueError(
            "Simulating from a log-density needs jx.Model(..., sample=), a function of `key` and the parameters that "
            "draws one observation, or for a scalar observation jx.Model(..., support=), such as constraints.real."
        )
    grid = np.broadcast_shapes(_grid_shape(values), *(end.shape for end in cut or ()))
    flatten = lambda array: np.broadcast_to(array, grid + array.shape[2:]).reshape(-1, 1, *array.shape[2:])
    flat, count = {name: flatten(value) for name, value in values.items()}, grid[0] * grid[1]

    def log_densities(some: np.ndarray, y: np.ndarray) -> np.ndarray:
        masked = lambda one: provided(model.conditions(*one), model.log_density(*one))
        return np.asarray(over_grid(masked, (y, {name: value[some] for name, value in flat.items()})))

    is_discrete = model.is_discrete(_first(values))
    ends = np.tile(
        [getattr(model.support, "lower_bound", -np.inf), getattr(model.support, "upper_bound", np.inf)], (count, 1)
    ).astype(float)
    uniforms = rng.random((count, shape[0] * shape[1] // count))
    y, log_mass = inversion.invert(log_densities, ends, uniforms, is_discrete, is_whole=True)
    if not (is_whole := np.abs(log_mass) < inversion.MASS_ERROR).all():
        first = int(np.argmin(is_whole))
        shown = ", ".join(f"{name}={value[first, 0].tolist()}" for name, value in flat.items())
        found = (
            "could not be tabulated" if np.isnan(log_mass[first]) else f"totals {np.exp(log_mass[first]):.6g}, not 1"
        )
        raise ValueError(
            f"At {shown} the model's density {found}, so it cannot be simulated from. Include every term of the "
            "log-density and check `support`, or give jx.Model(..., sample=)."
        )
    if cut is not None:
        low, high = (flatten(end)[:, 0] for end in cut)
        low, high = (np.floor(low) + 1, np.floor(high)) if is_discrete else (low, high)
        ends = np.stack([np.maximum(ends[:, 0], low), np.minimum(ends[:, 1], high)], axis=1)
        y, log_mass = inversion.invert(log_densities, ends, uniforms, is_discrete, is_whole=False)
        if not np.isfinite(log_mass).all():
            raise _nothing_inside(cut, ~np.isfinite(log_mass).reshape(grid))
    # The draws of one density fill the axes along which nothing varies.
    return y.reshape(*grid, shape[0] // grid[0], shape[1] // grid[1]).swapaxes(1, 2).reshape(shape)
