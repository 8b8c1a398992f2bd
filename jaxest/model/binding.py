"""Turn whatever was given as a model and as data into a `Model` and `Datasets` that fit each other."""

from collections.abc import Hashable
from functools import lru_cache, partial
from typing import Any

from jaxest.distributions import catalogue
from jaxest.model.datasets import WEIGHTS, Datasets, Y, as_datasets
from jaxest.model.devices import as_stored, library_of
from jaxest.model.model import Model
from jaxest.model.param import Param

MAX_CATEGORIES = 1_000

_event_ndim = lru_cache(maxsize=256)(catalogue.event_ndim)


def _build(family: Any, /, **values: Any) -> Any:
    return catalogue.build(family, values)


class FamilyModel(Model):
    """A NumPyro class or factory as a model: its arguments are the parameters, unless they come as covariates."""

    def __init__(
        self, family: Any, event_shape: tuple[int, ...], categories: int | None, known: tuple[str, ...]
    ) -> None:
        constraints, shapes = catalogue.signature(family), catalogue.parameter_shapes(family, event_shape, categories)
        if unused := [name for name in known if name not in constraints]:
            raise ValueError(
                f"The data have the covariate {unused[0]!r}, which {family.__name__} would ignore. Write a model that "
                "uses it, as in jx.Model(lambda X, beta: dist.Poisson(jnp.exp(X @ beta)), ...), or leave it out."
            )
        params = {name: Param(constraints[name], shapes[name]) for name in constraints if name not in known}
        super().__init__(partial(_build, family), params, event_shape=event_shape)
        self.name = family.__name__
        self._is_numpyros = family.__module__.startswith(("numpyro.", "jaxest."))

    def fingerprint(self) -> Hashable | None:
        return self if self._is_numpyros else None


_family_model = lru_cache(maxsize=256)(FamilyModel)


def as_model(
    model: Any, event_shape: tuple[int, ...] = (), categories: int | None = None, covariates: tuple[str, ...] = ()
) -> Model:
    """Return ``model`` as a `Model`. A NumPyro class needs the other arguments to size its parameters."""
    if isinstance(model, Model):
        return model
    if catalogue.is_family(model):
        return _family_model(model, event_shape, categories, covariates)
    raise TypeError(
        f"model={model!r} is not a model. Give a NumPyro distribution class, such as dist.Gamma and not an instance "
        "of it, or wrap a function as jx.Model(function, params)."
    )


def bind(model: Any, data: Any) -> tuple[Model, Datasets]:
    """Lay out the data for the model, and check that they line up."""
    if catalogue.is_family(model):
        datasets = as_datasets(data, _event_ndim(model))
        categories = (
            _count_categories(datasets) if "Categorical" in model.__name__ or "Ordered" in model.__name__ else None
        )
        return as_model(model, datasets.event_shape, categories, covariate_names(datasets)), datasets
    model = as_model(model)
    datasets = as_datasets(data, len(model.event_shape))
    if datasets.event_shape != model.event_shape:
        raise ValueError(
            f"The model has event_shape={model.event_shape}, but the last axes of y have shape {datasets.event_shape}. "
            "Order y's axes as datasets, observations, then the event's own."
        )
    _check_covariates(model, datasets)
    return model, datasets


def covariate_names(datasets: Datasets) -> tuple[str, ...]:
    """Return the names of the covariates, shared ones included."""
    return tuple(name for name in (*datasets.columns, *datasets.shared) if name != Y and not name.startswith("#"))


def _check_covariates(model: Model, datasets: Datasets) -> None:
    names = covariate_names(datasets)
    if both := [name for name in names if name in model.params]:
        raise ValueError(f"{both[0]!r} is both a parameter and a covariate. Rename one, or hold it with fixed=.")
    unused = [name for name in names if name not in model.fn.names and not model.fn.takes_all]
    defaulted = [name for name in model.fn.names if name not in (*names, *model.params, *model.fn.required)]
    if unused and defaulted:
        raise ValueError(
            f"The model ignores the covariate {unused[0]!r} and would use its default for {defaulted[0]!r}. "
            "Give them the same name, or leave the covariate out."
        )
    if model.is_joint and (WEIGHTS in datasets.columns or any(name.startswith("#") for name in datasets.columns)):
        raise ValueError(
            "A Model.joint sees whole datasets, so weights, dropped rows, censoring and truncation do not apply to it. "
            "Pass them as covariates and handle them in its function."
        )


def _count_categories(datasets: Datasets) -> int:
    y = as_stored(datasets.columns[Y])
    largest = float(y.max(initial=1, where=library_of(y).isfinite(y)))
    if largest >= MAX_CATEGORIES:
        raise ValueError(f"y holds the category {largest:g}; number the categories from 0, and below {MAX_CATEGORIES}.")
    return int(largest) + 1
