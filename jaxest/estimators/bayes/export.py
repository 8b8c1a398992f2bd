"""A posterior as ArviZ's DataTree."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.estimators.bayes.belief import Belief, refuse_if_too_large
from jaxest.estimators.bayes.nuts import Chains
from jaxest.estimators.bayes.predictive import each_draws
from jaxest.model.datasets import WEIGHTS, Y
from jaxest.model.fingerprint import jitted
from jaxest.model.likelihood import row_loglik
from jaxest.model.model import Model

if TYPE_CHECKING:
    import xarray as xr

    from jaxest.estimators.bayes.posterior_result import Posterior


def to_arviz(posterior: Posterior, log_likelihood: bool) -> xr.DataTree:
    """Put chains and draws first, then the batch's dimensions. A ragged batch's observations go end to end."""
    import arviz_base

    belief, rows, batch_shape = posterior.belief.origin, np.ravel(posterior.rows), posterior.batch_shape
    batch, rank = _batch_coords(posterior), len(batch_shape)
    unflatten = lambda values: values.reshape(batch_shape + values.shape[1:])
    draws_first = lambda values: np.moveaxis(values, (rank, rank + 1), (0, 1))
    observed, lengths = _observed(belief, rows)
    groups = {
        "posterior": {name: draws_first(values) for name, values in posterior.draws.items()},
        "observed_data": {Y: unflatten(observed)},
    }
    statistics = belief.statistics(rows) if isinstance(belief, Chains) else {}
    statistics.setdefault("diverging", np.zeros((len(rows), *belief.draws_shape), bool))
    groups["sample_stats"] = {name: draws_first(unflatten(values)) for name, values in statistics.items()}
    dims, coords = {name: list(batch) for name in statistics}, dict(batch)
    for name, shape in posterior.belief.shapes.items():
        dims[name] = [*batch, *(f"{name}_dim_{axis}" for axis in range(len(shape)))]
        if name in posterior.term_names:
            coords[dims[name][-1]] = list(posterior.term_names[name])
    dims[Y] = [*batch, "observation"]
    if log_likelihood:
        groups["log_likelihood"] = {Y: draws_first(unflatten(_pointwise(belief, rows, observed.shape[1])))}
    tree = arviz_base.from_dict(groups, dims=dims, coords=coords, sample_dims=["chain", "draw"])
    if lengths.min() < lengths.max():
        is_seen = np.arange(lengths.max()) < lengths[:, None]
        for group in {"observed_data", "log_likelihood"} & groups.keys():
            tree[group] = _end_to_end(tree[group].to_dataset(), list(batch), np.nonzero(unflatten(is_seen)))
    return tree


def _end_to_end(padded: xr.Dataset, batch_dims: list[str], places: tuple[np.ndarray, ...]) -> xr.Dataset:
    """Drop the padding, which would turn ArviZ's sums into NaN. ``sel`` still finds a dataset by its label."""
    import xarray as xr

    pointwise = [xr.Variable("observation", index) for index in places]
    joined = padded.isel(dict(zip([*batch_dims, "observation"], pointwise, strict=True)))
    joined = joined.assign_coords(observation=np.arange(len(places[0])))
    for dim in batch_dims:
        joined = joined.set_xindex(dim)
    return joined


def _batch_coords(posterior: Posterior) -> dict[str, Any]:
    shape, labels = posterior.batch_shape, posterior.labels
    if posterior.coords and shape:
        return {str(dim): values for dim, values in posterior.coords.items()}
    if len(shape) != 1:
        return {f"dataset_{axis}": np.arange(size) for axis, size in enumerate(shape)}
    if labels is None:
        return {"dataset": np.arange(shape[0])}
    return {"dataset": [", ".join(map(str, label)) for label in labels] if labels.nlevels > 1 else labels.to_numpy()}


def _rows_of(belief: Belief, row: int) -> dict[str, np.ndarray]:
    """One dataset with each row repeated as often as it was seen, as cross-validation leaves out one observation."""
    columns = belief.target.problem.datasets.rows(row)
    weights = columns.get(WEIGHTS)
    if weights is None or not np.all((weights >= 0) & (weights % 1 == 0)):
        return columns
    return {name: np.repeat(column, weights.astype(int), axis=0) for name, column in columns.items() if name != WEIGHTS}


def _observed(belief: Belief, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    responses = [_rows_of(belief, row)[Y] for row in rows]
    lengths = np.array([len(y) for y in responses])
    observed = np.full((len(rows), lengths.max(), *responses[0].shape[1:]), np.nan)
    for padded, y in zip(observed, responses, strict=True):
        padded[: len(y)] = y
    return observed, lengths


def _pointwise(belief: Belief, rows: np.ndarray, length: int) -> np.ndarray:
    shape = (len(rows), *belief.draws_shape, length)
    refuse_if_too_large(8 * math.prod(shape), "The pointwise log-likelihood")
    logliks = np.full(shape, np.nan)
    evaluate = jitted(_terms_by_draw, belief.target.model)
    for place, params in each_draws(belief, rows):
        columns = _rows_of(belief, rows[place])
        n = len(columns[Y])
        if not belief.target.model.is_joint:  # One length compiles once.
            columns = {name: column[np.arange(length) % n] for name, column in columns.items()}
        logliks[place, :, :, :n] = np.asarray(evaluate(params, columns))[:, :n].reshape(*belief.draws_shape, n)
    return logliks


def _terms_by_draw(model: Model, params: Any, columns: dict[str, Any]) -> Any:
    return jax.vmap(lambda one: _terms(model, one, columns))(params)


def _terms(model: Model, params: Any, columns: dict[str, Any]) -> Any:
    if not model.is_joint:
        weights = columns.get(WEIGHTS, 1.0)
        return jnp.where(weights > 0, weights * jax.vmap(lambda row: row_loglik(model, params, row))(columns), 0.0)
    terms, n = getattr(model, "response_terms", model.fn)({**params, **columns}), len(columns[Y])
    if jnp.shape(terms)[:1] != (n,):
        raise ValueError(
            f"The pointwise log-likelihood needs one term for each of the {n} observations, but the joint model "
            f"gives shape {jnp.shape(terms)}. Return the terms rather than their sum."
        )
    return terms.reshape(n, -1).sum(axis=1)
