"""A `Model` as a distribution inside a NumPyro model."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import Distribution, constraints

from jaxest.model.binding import bind
from jaxest.model.data import Data
from jaxest.model.datasets import WEIGHTS, Y
from jaxest.model.likelihood import covariates_of, row_loglik
from jaxest.model.model import Model


class Observations(Distribution):
    """The n rows of one dataset. Each parameter has its own shape, or one more leading axis of length n."""

    pytree_data_fields = ("params", "columns")
    pytree_aux_fields = ("model",)

    def __init__(self, model: Model, params: Mapping[str, Any], columns: Mapping[str, Any], n: int) -> None:
        self.model, self.params, self.columns = model, dict(params), dict(columns)
        shapes = ((), (n, *model.event_shape)) if model.is_joint else ((n,), model.event_shape)
        super().__init__(*shapes, validate_args=False)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self.event_dim)

    def log_prob(self, value: Any) -> Array:
        rows = {**self.columns, Y: jnp.asarray(value, float)}
        if self.model.is_joint:
            return row_loglik(self.model, self.params, rows)
        weights = rows.pop(WEIGHTS, None)
        if weights is not None:  # A row of weight 0 may hold NaN, which would reach the gradient.
            stand_in = jnp.where(weights > 0, jnp.arange(len(weights)), jnp.argmax(weights))
            rows = {name: jnp.asarray(column)[stand_in] for name, column in rows.items()}
        logliks = jax.vmap(lambda params, row: row_loglik(self.model, params, row), (self._axes, 0))(self.params, rows)
        return logliks if weights is None else jnp.where(weights > 0, weights * logliks, 0.0)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        model = self.model
        if model.is_joint or (model.is_bare and model.sample is None) or covariates_of(self.columns) != self.columns:
            raise ValueError(
                "Drawing needs complete, independent observations and a sampler: give the model one with sample=."
            )

        def draw(key: Any, params: Mapping[str, Any], covariates: Mapping[str, Any]) -> Array:
            values = {**params, **covariates}
            return model.sample({**values, "key": key}) if model.sample else model.distribution(values).sample(key)

        rows = lambda keys: jax.vmap(draw, (0, self._axes, 0))(keys, self.params, self.columns)
        keys = jax.random.split(key, (*sample_shape, *self.batch_shape))
        draws = jax.vmap(rows)(keys.reshape(-1, *keys.shape[len(sample_shape) :]))
        return draws.reshape(self.shape(sample_shape))

    @property
    def _axes(self) -> dict[str, int | None]:
        return {
            name: 0 if jnp.ndim(self.params[name]) > len(p.shape) else None for name, p in self.model.params.items()
        }


def observe(model: Model, name: str, data: Any, values: Mapping[str, Any]) -> Array:
    """Add one dataset's likelihood to the NumPyro model that is running."""
    if isinstance(data, jax.core.Tracer):
        rows: dict[str, Any] = {Y: data}
    elif isinstance(data, int):
        rows = {}
    else:
        with jax.core.eval_context():  # Data on an accelerator are laid out by JAX, which must not trace that.
            datasets = bind(model, data if isinstance(data, Data) else Data(data))[1].on_host()
        if datasets.batch_shape:
            raise ValueError(f"data holds a batch of shape {datasets.batch_shape}; observe takes one dataset.")
        if fault := datasets.fault(0):
            raise ValueError(fault)
        rows = datasets.rows(0)
    n = len(rows[Y]) if rows else data
    for key, param in model.params.items():
        if key not in values:
            raise ValueError(f"observe needs a value for the parameter {key!r}, as in observe(name, y, {key}=...).")
        if jnp.shape(values[key]) not in (param.shape, (n, *param.shape))[: 1 if model.is_joint else 2]:
            raise ValueError(
                f"{key} has shape {jnp.shape(values[key])}; give it shape {param.shape}, or {(n, *param.shape)} for a "
                "value per independent observation."
            )
    if unknown := [key for key in values if key not in model.fn.names and not model.fn.takes_all]:
        raise ValueError(f"observe was given {unknown[0]!r}, but the model takes {model.fn.names}. Use those names.")
    arrays = {key: jnp.asarray(value, float) for key, value in values.items()}
    params = {key: arrays.pop(key) for key in model.params}
    y = rows.pop(Y, None)
    return numpyro.sample(name, Observations(model, params, rows | arrays, n), obs=y)
