"""Draws of new data from a posterior."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxest.estimators.bayes.belief import Belief, Values, refuse_if_too_large
from jaxest.model.arguments import check_count, seed_sequence
from jaxest.model.binding import covariate_names
from jaxest.model.data import Data
from jaxest.model.datasets import Datasets, Y, as_datasets
from jaxest.model.numpyro_model import NumPyroModel
from jaxest.model.reweighting import one_row_each
from jaxest.model.simulation import redraw


def draw(
    belief: Belief, rows: np.ndarray, n: int | None, covariates: Mapping[str, Any] | None, seed: Any
) -> np.ndarray:
    """Return ``(dataset, chain, draw, observation, *event_shape)``; each dataset has a stream of its own."""
    model, datasets = belief.target.model, belief.target.problem.datasets
    new = None if n is None and not covariates else _new_design(datasets, n, covariates or {})
    length = int(datasets.n_obs[rows].max() if new is None else new.lengths[0])
    shape = (len(rows), *belief.draws_shape, length, *model.event_shape)
    refuse_if_too_large(8 * math.prod(shape), "The predictive draws")
    drawn, entropy, count = np.full(shape, np.nan), seed_sequence(seed).entropy, math.prod(belief.draws_shape)
    for place, params in each_draws(belief, rows):
        design = one_row_each(datasets.take(rows[place])) if new is None else new
        rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(int(rows[place]),)))
        if isinstance(model, NumPyroModel):
            y = _from_numpyro(model, params, design.rows(0), rng)
        else:
            y = redraw(model, params, design.take(np.zeros(count, int)), rng).columns[Y]
        y = y.reshape(*belief.draws_shape, -1, *model.event_shape)
        drawn[place, :, :, : y.shape[2]] = y
    return drawn


def each_draws(belief: Belief, rows: np.ndarray) -> Iterator[tuple[int, Values]]:
    """Yield the place of each dataset that has a posterior, and every parameter, fixed or not, at each draw."""
    count = math.prod(belief.draws_shape)
    for place in np.flatnonzero(belief.has_answer[rows]).tolist():
        own = rows[[place]]
        values = belief.target.fixed_at(own, (1, *belief.draws_shape)) | belief.draws(own)
        yield place, {name: value.reshape(count, *value.shape[3:]) for name, value in values.items()}


def _new_design(datasets: Datasets, n: int | None, covariates: Mapping[str, Any]) -> Datasets:
    if missing := [name for name in covariate_names(datasets) if name not in covariates]:
        raise ValueError(
            f"New observations need the covariate {missing[0]!r}. Pass covariates={{{missing[0]!r}: ...}}."
        )
    if n is None:
        n = max((len(value) for value in covariates.values() if np.ndim(value)), default=1)
    check_count("n", n)
    design = as_datasets(Data(np.zeros((n, *datasets.event_shape)), covariates), len(datasets.event_shape))
    return replace(design, batch_shape=(1,))


def _from_numpyro(model: NumPyroModel, params: Values, row: Values, rng: np.random.Generator) -> np.ndarray:
    def sample(key: Any, params: Any) -> Any:
        return model.response_distribution({**params, **row}).sample(key)

    count = len(next(iter(params.values())))
    return np.asarray(jax.vmap(sample)(jax.random.split(jax.random.key(rng.integers(2**63)), count), params), float)
