"""Simulate whole datasets from a model: with covariates, truncation and censoring."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxest.distributions import catalogue
from jaxest.model import sampling
from jaxest.model.arguments import check_count, seed_sequence
from jaxest.model.binding import as_model, bind, covariate_names
from jaxest.model.censoring import Scheme
from jaxest.model.data import Data
from jaxest.model.datasets import HIGH, INTERVAL, LEFT, LOW, RIGHT, UPPER, WEIGHTS, Datasets, Y, as_datasets
from jaxest.model.devices import as_column, as_stored, library_of
from jaxest.model.model import Model
from jaxest.model.values import per_dataset

CENSORING_COLUMNS = (RIGHT, LEFT, INTERVAL, UPPER)


def simulate(
    model: Any,
    params: Mapping[str, Any],
    n: int,
    *,
    datasets: int | Sequence[int] = (),
    covariates: Mapping[str, Any] | None = None,
    shared: Mapping[str, Any] | None = None,
    censoring: Scheme | None = None,
    truncation: tuple[Any, Any] | None = None,
    seed: int | None = None,
) -> np.ndarray | Data:
    """Draw one dataset or a batch from a model.

    Parameters
    ----------
    model : Model or NumPyro distribution class
        A plain log-density needs ``sample=``, or a ``support=`` on which to invert it numerically.
    params : dict
        Every parameter's value, with its own shape or ``(*datasets, *shape)``.
    n : int
        The number of observations in each dataset.
    datasets : int or tuple of int, optional
        The shape of the batch.
    covariates, shared, truncation
        As for `Data`. All ``n`` observations lie inside the truncation range.
    censoring : optional
        A scheme from ``jx.censoring``.
    seed : int, optional

    Returns
    -------
    numpy.ndarray or Data
        What `fit` takes: an array of shape ``(*datasets, n, *event_shape)`` if there is nothing else to say.

    Examples
    --------
    >>> y = jx.simulate(dist.Gamma, {"concentration": 2.0, "rate": 1.0}, 30, datasets=1_000, seed=0)
    >>> data = jx.simulate(dist.Exponential, {"rate": 0.01}, 20, censoring=jx.censoring.Fixed(right=100), seed=0)
    """
    batch_shape = tuple(datasets) if isinstance(datasets, Sequence) else (datasets,)
    for size in batch_shape:
        check_count("datasets", size)
    model, design = design_for(model, params, n, batch_shape, covariates, shared, truncation)
    values = checked_values(model, params, batch_shape, "params")
    return as_data(redraw(model, values, design, np.random.default_rng(seed_sequence(seed)), censoring))


def redraw(
    model: Model,
    params: Mapping[str, np.ndarray],
    design: Datasets,
    rng: np.random.Generator,
    censoring: Scheme | None = None,
    on_device: bool = False,
) -> Datasets:
    """Return ``design`` with a new response in each row, and with its covariates, truncation and weights.

    ``params`` holds every parameter, with shape ``(design.count or 1, *shape)``. The design's own censoring is
    removed. Use `reweighting.one_row_each` first if weights are frequencies. ``on_device`` is for `sampling.draw`.
    """
    check_scheme(censoring, len(model.event_shape))
    kept = {name: column for name, column in design.columns.items() if name not in (Y, *CENSORING_COLUMNS)}
    if design.offsets is None:
        shape, grid = (design.count, design.columns[Y].shape[1]), {name: np.asarray(c) for name, c in kept.items()}
        values = {name: value[:, None] for name, value in params.items()}
    else:
        shape, grid = (1, len(design.columns[Y])), {name: column[None] for name, column in kept.items()}
        spread = lambda value: value if len(value) == 1 else np.repeat(value, design.lengths, axis=0)
        values = {name: spread(value)[None] for name, value in params.items()}
    grid = grid | {name: array[None] for name, array in design.shared.items()}
    values |= {name: grid[name] for name in covariate_names(design)}
    y = as_column(sampling.draw(model, values, shape, rng, grid.get(LOW), grid.get(HIGH), on_device))
    complete = replace(design, columns={Y: y if design.offsets is None else y[0]} | kept, origin=None, positions=None)
    return complete if censoring is None else censored(complete, censoring, rng)


def censored(datasets: Datasets, censoring: Scheme, rng: np.random.Generator) -> Datasets:
    """Return what a scheme records of complete datasets."""
    columns = {key: as_stored(column) for key, column in datasets.columns.items()}
    if columns.keys() & CENSORING_COLUMNS:
        raise ValueError("The data are censored already, so censoring= cannot be applied to them. Leave it out.")
    if datasets.offsets is None:
        recorded = censoring.record(columns[Y], rng)
    else:
        parts = [censoring.record(y[None], rng) for y in np.split(columns[Y], datasets.offsets[1:]) if y.size]
        recorded = {key: np.concatenate([part[key][0] for part in parts]) for key in parts[0]}
    if LOW in columns or HIGH in columns:  # However early a value is censored, it is known to be in this range.
        ends = columns.get(LOW, -np.inf), columns.get(HIGH, np.inf)
        recorded |= {key: library_of(recorded[key]).clip(recorded[key], *ends) for key in (Y, UPPER) if key in recorded}
    return datasets.with_columns(recorded)


def as_data(datasets: Datasets) -> Any:
    """Return rectangular datasets as a user would write them: a bare array, or a `Data`."""
    columns = {key: as_stored(c).reshape(datasets.batch_shape + c.shape[1:]) for key, c in datasets.columns.items()}
    y = columns[Y]
    if len(columns) == 1 and not datasets.shared and y.shape[1:] != (1,):
        return y
    options: dict[str, Any] = {
        "covariates": {name: columns[name] for name in covariate_names(datasets) if name in columns},
        "shared": datasets.shared,
        "weights": columns.get(WEIGHTS),
        "truncation": (columns.get(LOW), columns.get(HIGH)),
    }
    if UPPER not in columns:
        return Data(y, right_censored=columns.get(RIGHT), left_censored=columns.get(LEFT), **options)
    where = library_of(y).where
    lower, upper = where(columns.get(LEFT, False), -np.inf, y), where(columns.get(RIGHT, False), np.inf, columns[UPPER])
    return Data.intervals(lower, upper, **options)


def design_for(
    model: Any,
    params: Mapping[str, Any],
    n: int,
    batch_shape: tuple[int, ...] = (),
    covariates: Any = None,
    shared: Any = None,
    truncation: Any = None,
) -> tuple[Model, Datasets]:
    """Return the `Model`, and datasets that hold all but the response. ``params`` give a NumPyro class its sizes."""
    check_count("n", n)
    if not isinstance(params, Mapping):
        raise TypeError(f"The parameters must be a dict of values by name, such as {{'rate': 2.0}}, not {params!r}.")
    event_shape, categories = (
        _sizes(model, params) if catalogue.is_family(model) else (as_model(model).event_shape, None)
    )
    blank = np.broadcast_to(0.0, (*batch_shape, n, *event_shape))
    design = as_datasets(Data(blank, covariates, shared, truncation=truncation), len(event_shape))
    for name, column in (design.columns | design.shared).items():
        if name != Y and (np.isnan(column) if name in (LOW, HIGH) else ~np.isfinite(column)).any():
            raise ValueError(
                f"{'truncation' if name in (LOW, HIGH) else name} has a missing or infinite value. Fill it in."
            )
    return bind(as_model(model, event_shape, categories, covariate_names(design)), design)


def _sizes(family: Any, params: Mapping[str, Any]) -> tuple[tuple[int, ...], int | None]:
    """Return the event shape and the number of categories, from the length of a vector parameter."""
    if not (vectors := _vector_parameters(family)):
        return (), None
    if not np.ndim(params.get(vectors[0], 0)):
        raise ValueError(f"{family.__name__} needs an array for {vectors[0]!r}, which sets its size.")
    size, ndim = np.shape(params[vectors[0]])[-1], catalogue.event_ndim(family)
    return (size,) * ndim, None if ndim else size + (vectors[0] == "cutpoints")


@functools.lru_cache(maxsize=256)
def _vector_parameters(family: Any) -> tuple[str, ...]:
    return tuple(name for name, constraint in catalogue.signature(family).items() if constraint.event_dim)


def checked_values(
    model: Model, params: Mapping[str, Any], batch_shape: tuple[int, ...], argument: str
) -> dict[str, np.ndarray]:
    """Return every parameter with shape ``(datasets, *shape)``, having checked its name, shape and range."""
    check_names(model, params, argument)
    values = per_dataset(model, batch_shape, {name: params[name] for name in model.params}, argument)
    for name, value in values.items():
        if np.isinf(value).any():
            raise ValueError(f"{argument}[{name!r}] is infinite. Give a finite value.")
    return values


def check_names(model: Model, params: Mapping[str, Any], argument: str) -> None:
    """Raise unless ``params`` names exactly the model's parameters."""
    if params.keys() != model.params.keys():
        raise ValueError(
            f"{argument} names {list(params)}, but the model's parameters are {list(model.params)}. Give each."
        )


def check_scheme(censoring: Any, event_ndim: int) -> None:
    """Raise unless ``censoring`` is None or a scheme that applies to the model."""
    if not isinstance(censoring, Scheme | None):
        raise TypeError(f"censoring={censoring!r} must be a scheme, such as jx.censoring.Fixed(right=100).")
    if censoring is not None and event_ndim:
        raise ValueError("Censoring needs scalar observations, but the model's are arrays. Leave censoring= out.")
