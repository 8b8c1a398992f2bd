"""The design points of a study: a truth and a sample size each, and how their data arise."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpyro.distributions import Distribution

from jaxest.distributions import catalogue
from jaxest.estimators.resampled import Functions, apply_each
from jaxest.model import simulation
from jaxest.model.arguments import check_count
from jaxest.model.binding import as_model
from jaxest.model.censoring import Scheme
from jaxest.model.data import Data
from jaxest.model.datasets import Datasets, as_datasets
from jaxest.model.devices import has_accelerator
from jaxest.model.functions import ByName
from jaxest.model.model import Model
from jaxest.studies.estimates import Values

Prior: TypeAlias = Distribution | Mapping  # A mapping gives the probabilities of a finite set of values.


@dataclass(frozen=True, eq=False)
class Point:
    """One cell of a study's grid.

    Attributes
    ----------
    truth
        Each parameter's value, or the prior from which every replication draws its own.
    model, design
        The model that makes the data and one dataset without its response, unless there is a ``generator``.
    on_device
        Whether JAX draws the data. It is settled once, so that a worker or a replay draws the same ones anywhere.
    """

    n: int
    truth: Mapping[str, Any]
    derive: Functions
    covariates: Mapping[str, Any] | None
    censoring: Scheme | None = None
    model: Model | None = None
    design: Datasets | None = None
    generator: ByName | None = None
    truncation: Any = None
    event_ndim: int = 0
    on_device: bool = False

    @property
    def has_prior(self) -> bool:
        """Whether the truth differs between replications."""
        return any(isinstance(value, Prior) for value in self.truth.values())

    def draw_truth(self, count: int, rng: np.random.Generator) -> Values:
        """Return the true values, derived ones included, with shape ``(count or 1, *shape)``."""
        truth = {
            name: self._from_prior(name, value, count, rng) if isinstance(value, Prior) else value[None]
            for name, value in self.truth.items()
        }
        if self.has_prior:
            truth = {name: np.broadcast_to(value, (count, *value.shape[1:])) for name, value in truth.items()}
            if self.model is not None:
                simulation.checked_values(self.model, truth, (count,), "truth")
        return truth | (apply_each(self.derive, truth, (count if self.has_prior else 1,)) if self.derive else {})

    def _from_prior(self, name: str, prior: Prior, count: int, rng: np.random.Generator) -> np.ndarray:
        if isinstance(prior, Mapping):
            chances = np.array(list(prior.values()), float)
            return rng.choice(np.array(list(prior), float), count, p=chances / chances.sum())
        shape = prior.shape() if self.model is None else self.model.params[name].shape
        return np.asarray(catalogue.draw(prior, rng, (count, *shape[: len(shape) - len(prior.event_shape)])), float)

    def simulate(self, count: int, rng: np.random.Generator) -> tuple[Values, Datasets]:
        """Return the truth and the data of ``count`` replications."""
        truth = self.draw_truth(count, rng)
        if self.model is None:
            return truth, self._generate(truth, count, rng)
        params = {name: truth[name] for name in self.model.params}
        return truth, simulation.redraw(self.model, params, self.blank(count), rng, self.censoring, self.on_device)

    def blank(self, count: int) -> Datasets:
        """Return ``count`` copies of the design."""
        assert self.design is not None
        return self.design.take(np.zeros(count, int))

    def _generate(self, truth: Values, count: int, rng: np.random.Generator) -> Datasets:
        assert self.generator is not None
        given = {"rng": rng, "n": self.n, **(self.covariates or {})}
        if "size" in self.generator.names:
            values = {name: value[:, None] if self.has_prior else value[0] for name, value in truth.items()}
            made = self.generator(values | given | {"size": (count, self.n)})
        else:
            of = lambda index: {name: value[index % len(value)] for name, value in truth.items()}
            made = [self.generator(of(index) | given) for index in range(count)]
            if isinstance(made[0], Data):
                raise TypeError("To return a jx.Data, generator must take `size` and make that many datasets at once.")
            made = np.asarray(made)
        if isinstance(made, Data) and (self.covariates or self.truncation):
            raise TypeError("generator returns a jx.Data, so put the covariates and the truncation in that.")
        data = made if isinstance(made, Data) else Data(made, shared=self.covariates, truncation=self.truncation)
        datasets = as_datasets(data, self.event_ndim)
        if datasets.batch_shape != (count,) or (datasets.lengths != self.n).any():
            raise ValueError(f"generator made {data!r}, where {count} datasets of n={self.n} observations were wanted.")
        if self.censoring is not None:
            datasets = simulation.censored(datasets, self.censoring, rng)
        return datasets


def design_points(
    model: Any,
    truth: Any,
    n: Any,
    *,
    fixed: Mapping[str, Any],
    derive: Functions,
    covariates: Any,
    truncation: Any,
    censoring: Any = None,
    generator: Callable[..., Any] | None = None,
) -> list[Point]:
    """Return the grid, with the sample size varying fastest. Faulty arguments are refused here, before any work."""
    sizes = list(n) if np.iterable(n) else [n]
    for size in sizes or [n]:
        check_count("n", size)
    if len(set(sizes)) < len(sizes):
        raise ValueError(f"n={n!r} repeats a sample size. List each once, and raise replications= instead.")
    covariates_at = {size: covariates(size) if callable(covariates) else covariates for size in sizes}
    points = []
    for values, size in itertools.product(_truths(model, truth, fixed), sizes):
        if clash := values.keys() & derive.keys():
            raise ValueError(f"derive names {clash.pop()!r}, which is already in truth. Give it another name.")
        point = Point(int(size), values, derive, covariates_at[size], censoring, truncation=truncation)
        if generator is None:
            points.append(_from_model(point, model))
        else:
            simulation.check_scheme(censoring, _event_ndim(model))
            points.append(replace(point, generator=ByName(generator, "generator"), event_ndim=_event_ndim(model)))
    return points


def _from_model(point: Point, model: Any) -> Point:
    sizes = {name: np.zeros(v.shape()) if isinstance(v, Distribution) else v for name, v in point.truth.items()}
    for name, column in (point.covariates or {}).items():
        if np.shape(column)[:1] != (point.n,):
            raise ValueError(
                f"covariates[{name!r}] has shape {np.shape(column)}, but n={point.n}. Give one row per observation; "
                "for several sample sizes, pass a function of n that returns the covariates."
            )
    model, design = simulation.design_for(model, sizes, point.n, (1,), None, point.covariates, point.truncation)
    simulation.check_scheme(point.censoring, len(model.event_shape))
    simulation.check_names(model, point.truth, "truth")
    if not point.has_prior:
        simulation.checked_values(model, point.truth, (), "truth")
    return replace(point, model=model, design=design, on_device=has_accelerator())


def _event_ndim(model: Any) -> int:
    if model is None:
        return 0
    return catalogue.event_ndim(model) if catalogue.is_family(model) else len(as_model(model).event_shape)


def _truths(model: Any, truth: Any, fixed: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Spell out the grid: a value with one axis more than its parameter has lists alternatives."""
    grids = list(truth) if isinstance(truth, Sequence) else [truth]
    if not grids or not all(isinstance(grid, Mapping) and grid for grid in grids):
        raise TypeError(
            f"truth={truth!r} must be a dict of values by name, such as {{'rate': 2.0}}, or a list of them."
        )
    if catalogue.is_family(model):
        ranks = {name: constraint.event_dim for name, constraint in catalogue.signature(model).items()}
    else:
        ranks = {} if model is None else {name: len(param.shape) for name, param in as_model(model).params.items()}
    for grid in grids:
        choices = {name: _choices(name, value, ranks.get(name, 0)) for name, value in {**fixed, **grid}.items()}
        for values in itertools.product(*choices.values()):
            yield dict(zip(choices, values, strict=True))


def _choices(name: str, value: Any, rank: int) -> list[Any]:
    if isinstance(value, Prior):
        return [value]
    values = np.asarray(value, float)
    if not values.size:
        raise ValueError(f"truth[{name!r}] is empty. Give a value, or a list of values.")
    return list(map(np.asarray, values)) if values.ndim == rank + 1 else [values]


def terms_of(values: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str, tuple[Any, ...]]]:
    """Yield each term of arrays with one leading axis: its name, its parameter's name and the index of its column."""
    for name, value in values.items():
        for entry in np.ndindex(value.shape[1:]):
            yield f"{name}[{', '.join(map(str, entry))}]" if entry else name, name, (slice(None), *entry)


def grid_columns(points: Sequence[Point]) -> list[dict[str, Any]]:
    """Return the columns that tell points apart: ``n``, and ``true_<term>`` for each term that the grid varies."""
    rows = []
    for point in points:
        values = {name: value[None] for name, value in point.truth.items() if not isinstance(value, Prior)}
        rows.append({f"true_{term}": float(values[name][entry][0]) for term, name, entry in terms_of(values)})
    names = dict.fromkeys(name for row in rows for name in row)
    varied = [name for name in names if len({row.get(name) for row in rows}) > 1]
    return [
        {"point": number, "n": point.n} | {name: row.get(name, math.nan) for name in varied}
        for number, (point, row) in enumerate(zip(points, rows, strict=True))
    ]
