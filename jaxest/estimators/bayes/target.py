"""The unnormalised posterior of each dataset: the engine's problem with a prior added."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to

from jaxest.distributions import catalogue
from jaxest.engine.maximum import find_maximum
from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.validity import explain_invalid
from jaxest.estimators.bayes import jeffreys, kernels
from jaxest.estimators.bayes.priors import Prior
from jaxest.model.binding import FamilyModel, bind
from jaxest.model.fingerprint import fingerprint, remembered
from jaxest.model.model import Model
from jaxest.model.numpyro_model import NumPyroModel, is_improper
from jaxest.model.param import Param
from jaxest.model.space import Space


@dataclass(frozen=True)
class Target:
    """A batch of posteriors. Discrete parameters are held at given values, and θ covers the continuous ones.

    Attributes
    ----------
    problem
        The likelihood.
    density
        The log-density of θ: the likelihood, the prior and the Jacobian.
    """

    prior: Prior
    problem: Problem
    density: Problem

    @classmethod
    def of(cls, model: Any, data: Any, given_prior: Any, fixed: Mapping[str, Any] | None) -> Target:
        """Check the user's arguments against each other."""
        model, datasets = bind(model, data)
        fixed = dict(fixed or {})
        unknowns = {name: param for name, param in model.params.items() if name not in fixed}
        if not unknowns:
            raise ValueError("fixed= holds every parameter, so there is no posterior. Leave one out.")
        own = model.own_priors if isinstance(model, NumPyroModel) else ()
        prior = Prior.read(given_prior, unknowns, own)
        if prior.is_jeffreys:
            jeffreys.check(model, datasets)
        if isinstance(model, NumPyroModel):
            model = model.with_priors([name for name in own if name in unknowns and name not in prior.names])
            model.params = {**model.params, **prior.params}
        else:
            model = _narrowed(model, prior.params)
        problem = Problem.of(model, datasets, fixed | {name: prior.some_value(name) for name in prior.discrete})
        return cls(prior, problem, _with_prior(problem, prior, on_theta=True))

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def space(self) -> Space:
        return self.problem.space

    @property
    def count(self) -> int:
        return self.problem.datasets.count

    @property
    def unknowns(self) -> dict[str, Param]:
        """The parameters that have a posterior."""
        return self.prior.params

    @property
    def is_proper(self) -> bool:
        """Whether the prior is known to be proper."""
        return self.prior.is_proper and getattr(self.model, "has_proper_priors", True)

    @functools.cached_property
    def n_obs(self) -> np.ndarray:
        return self.problem.datasets.n_obs

    def take(self, rows: np.ndarray, values: Mapping[str, np.ndarray] | None = None) -> Target:
        """Return the target for some datasets, which may repeat, with the discrete parameters at ``values``."""
        problem, density = (
            part.on(part.datasets, {**part.given, **(values or {})})
            for part in (self.problem.take(rows), self.density.take(rows))
        )
        return Target(self.prior, problem, density)

    def log_density(self, theta: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Evaluate `density` at ``(dataset, point, coordinate)``; it is -inf wherever it is not a finite number."""
        values = kernels.values(self.density, theta, rows)
        return np.where(np.isfinite(values), values, -np.inf)

    def natural(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """Return the continuous parameters at each θ along the last axis."""
        flat = self.space.natural(theta.reshape(-1, theta.shape[-1]))
        return {name: values.reshape(theta.shape[:-1] + values.shape[1:]) for name, values in flat.items()}

    def fixed_at(self, rows: np.ndarray, leading: tuple[int, ...]) -> dict[str, np.ndarray]:
        """Return the parameters that the user fixed, spread over ``leading`` axes of which the first is ``rows``."""
        fixed = {name: value[rows] for name, value in self.problem.given.items() if name not in self.unknowns}
        spread = lambda value: np.expand_dims(value, tuple(range(1, len(leading))))
        return {name: np.broadcast_to(spread(value), leading + value.shape[1:]) for name, value in fixed.items()}

    def mode(self, start: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the maximum of the density on the natural scale and its log, with NaN where there is none."""
        maximum = find_maximum(_with_prior(self.problem, self.prior, on_theta=False), start)
        is_found = np.isin(maximum.status, (Status.CONVERGED, Status.BOUNDARY))
        # A density that is unbounded at an end of a range, as Beta(1/2, 1/2) is, has its mode there.
        is_found |= (maximum.status == Status.NO_MAXIMUM) & (self.space.size == 1) & self.space.is_curved.all()
        return self.natural(np.where(is_found[:, None], maximum.theta, np.nan)), np.where(
            is_found, maximum.value, np.nan
        )

    def first_guess(self, rows: np.ndarray) -> np.ndarray:
        """Return the θ that the model's family suggests, with zeros where it has no suggestion."""
        return self.density.solve(np.full((len(rows), self.space.size), np.nan), rows, steps=1).theta

    def prior_examples(self, count: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the coordinates of θ whose prior is a proper distribution, and the same draws of them every time."""
        rng = np.random.default_rng(0)
        for name, d in self._proper_priors.items():
            shape = self.unknowns[name].shape
            values = catalogue.draw(d, rng, (count, *shape[: len(shape) - d.event_dim]))
            yield self.space.slices[name], self.space.free(name, values)

    @functools.cached_property
    def _proper_priors(self) -> dict[str, Any]:
        priors = self.prior.distributions
        if isinstance(self.model, NumPyroModel):
            priors = priors | {name: self.model.independent_prior(name) for name in self.model.counted_priors}
        return {name: d for name, d in priors.items() if name in self.space.params and d and not is_improper(d)}

    def describe(self, coordinates: np.ndarray) -> str:
        """Name the parameters that the flagged coordinates of θ belong to."""
        return " and ".join(name for name, where in self.space.slices.items() if coordinates[where].any())

    def explain_invalid(self, row: int) -> str:
        """Say why no value of the parameters gives a dataset any density."""
        if fault := self.problem.datasets.fault(row):
            return fault
        if self.prior.discrete:
            return "The data are impossible at every value that the prior allows. Check them, or widen the prior."
        if self.prior.is_jeffreys and np.isfinite(find_maximum(self.problem.take(np.array([row]))).value[0]):
            return (
                "Jeffreys' prior does not exist: the expected information is singular or infinite. Give another prior."
            )
        return f"{explain_invalid(self.problem, row)} The prior's support limits the parameters too."


def _narrowed(model: Model, params: Mapping[str, Param]) -> Model:
    """The model with these ranges. A family's is known by its identity, so it is made only once."""

    def make() -> Model:
        narrowed = copy.copy(model)
        narrowed.params = {**model.params, **params}
        return narrowed

    return remembered(fingerprint(params) if isinstance(model, FamilyModel) else None, (_narrowed, model), make)


def _with_prior(problem: Problem, prior: Prior, on_theta: bool) -> Problem:
    """The log-density of θ, or else that of the parameters on their natural scale."""
    term = functools.partial(_log_prior, problem.model, problem.space, prior, on_theta)
    return problem.plus(term, **(jeffreys.designs(problem.datasets) if prior.is_jeffreys else {}))


def _log_prior(
    model: Model,
    space: Space,
    prior: Prior,
    on_theta: bool,
    theta: Array,
    params: Mapping[str, Any],
    design: Mapping[str, Any],
) -> Array:
    if prior.is_jeffreys:  # The root of the information about θ is already a density of θ.
        density = jeffreys.log_density(model, space, theta, params, design)
        return density if on_theta else density - log_jacobian(space, theta)
    return prior.log_density(params) + (log_jacobian(space, theta) if on_theta else 0.0)


def log_slope(param: Param, free: Any, xp: ModuleType) -> Any:
    """Return the log of the derivative of each entry of a parameter that ranges over an interval."""
    low, high = param.ends
    has_low, has_high = np.isfinite(low).all(), np.isfinite(high).all()
    if has_low and has_high:
        return np.log(high - low) - xp.logaddexp(0.0, free) - xp.logaddexp(0.0, -free)
    return free if has_low or has_high else xp.zeros_like(free)


def log_jacobian(space: Space, theta: Array) -> Array:
    """Return the log of the volume that the parameters sweep per unit volume of θ."""
    total = jnp.zeros(())
    for name, param in space.params.items():
        free = theta[space.slices[name]].reshape(space.shapes[name])
        if param.is_interval:
            total += jnp.sum(log_slope(param, free, jnp))
        else:
            transform = biject_to(param.constraint)
            total += jnp.sum(transform.log_abs_det_jacobian(free, transform(free)))
    return total
