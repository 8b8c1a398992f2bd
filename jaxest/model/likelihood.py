"""What one row of the data adds to the log-likelihood, with its censoring and truncation."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxest.model.datasets import HIGH, INTERVAL, LEFT, LOW, RIGHT, UPPER, Y
from jaxest.model.model import Model


def covariates_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row's covariates."""
    return {name: value for name, value in row.items() if name != Y and not name.startswith("#")}


def provided(conditions: Iterable[Array], value: Array) -> Array:
    """Return ``value`` where every condition holds, and -inf elsewhere."""
    for condition in conditions:
        value = jnp.where(condition, value, -jnp.inf)
    return value


def row_loglik(model: Model, params: Mapping[str, Any], row: Mapping[str, Any]) -> Array:
    """Return the unweighted log-likelihood of one row of `Datasets` (of a whole dataset, for a joint model).

    It is -inf for a row that is impossible or faulty, and for invalid arguments of the distribution.
    """
    y, covariates = row[Y], covariates_of(row)
    values = {**params, **covariates}
    loglik = provided(model.support_conditions(y, values), model.log_density(y, values))
    # A long design matrix is spared the check, as its faults cannot hide from a matrix product.
    sound = [jnp.isfinite(jnp.sum(x)) for x in (y, *covariates.values()) if x is y or x.size <= 8 or model.is_joint]
    if RIGHT in row:
        loglik = jnp.where(row[RIGHT], model.log_tail(y, values, upper=True), loglik)
    if LEFT in row:
        loglik = jnp.where(row[LEFT], model.log_tail(y, values, upper=False), loglik)
    if INTERVAL in row:
        loglik = jnp.where(row[INTERVAL], model.log_probability_between(y, row[UPPER], values), loglik)
        sound.append(row[UPPER] >= y)
    if LOW in row or HIGH in row:
        low, high = row.get(LOW, -jnp.inf), row.get(HIGH, jnp.inf)
        loglik = _clipped_to_truncation(model, values, row, loglik) - _log_observable(model, values, row)
        sound += [y >= low, row.get(UPPER, y) <= high, low < high]
    return provided(sound + model.argument_conditions(values), loglik)


def _log_observable(model: Model, values: Mapping[str, Any], row: Mapping[str, Any]) -> Array:
    if LOW in row and HIGH in row:
        return model.log_probability_between(row[LOW], row[HIGH], values)
    return model.log_tail(row[LOW] if LOW in row else row[HIGH], values, upper=LOW in row)


def _clipped_to_truncation(model: Model, values: Mapping[str, Any], row: Mapping[str, Any], loglik: Array) -> Array:
    """A censored value that was observed at all lies inside the truncation range, which closes its open end."""
    if RIGHT in row and HIGH in row:
        loglik = jnp.where(row[RIGHT], model.log_probability_between(row[Y], row[HIGH], values), loglik)
    if LEFT in row and LOW in row:
        loglik = jnp.where(row[LEFT], model.log_probability_between(row[LOW], row[Y], values), loglik)
    if LOW in row and model.is_discrete(values):  # A count equal to the lower limit could not have been seen.
        loglik = provided([(row[Y] > row[LOW]) | row.get(RIGHT, False) | row.get(INTERVAL, False)], loglik)
    return loglik
