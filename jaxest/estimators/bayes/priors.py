"""Read a prior, check it against the parameters, and evaluate it."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxest.distributions import catalogue
from jaxest.distributions.conditions import comparisons, describe
from jaxest.model.functions import ByName
from jaxest.model.likelihood import provided
from jaxest.model.numpyro_model import is_improper
from jaxest.model.param import Param

JEFFREYS = "jeffreys"


@dataclass
class Prior:
    """A prior for the parameters that are not fixed.

    Attributes
    ----------
    params
        Those parameters, with their ranges narrowed to the prior's support.
    names
        Those that it speaks of.
    distributions, functions, hypotheses
        The prior's factors: NumPyro distributions, users' log-densities, and finite sets of values and probabilities.
    log_constant
        What makes up for the part of a distribution that lies outside its parameter's range; NaN if that is unknown.
    """

    params: dict[str, Param]
    names: tuple[str, ...] = ()
    distributions: dict[str, dist.Distribution] = field(default_factory=dict)
    functions: list[ByName] = field(default_factory=list)
    hypotheses: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    is_jeffreys: bool = False
    log_constant: float = 0.0

    @classmethod
    def read(cls, given: Any, params: Mapping[str, Param], covered: tuple[str, ...] = ()) -> Prior:
        """Read ``prior=``, which need not name the ``covered`` parameters: the model has priors for those."""
        prior = cls(dict(params))
        if isinstance(given, str) and given == JEFFREYS:
            prior.is_jeffreys = True
        elif isinstance(given, Mapping):
            for name, entry in given.items():
                prior._add(name, entry)
        elif callable(given) and not isinstance(given, dist.Distribution | type):
            prior.functions.append(ByName(given, "prior"))
        elif given is not None:
            raise TypeError(
                f"prior={given!r} is not a prior. Give a dict such as {{{next(iter(params))!r}: dist.Normal(0, 1)}}, "
                f"a function of the parameters that returns a log-density, or {JEFFREYS!r}."
            )
        prior.names = prior._named(given)
        if missing := [name for name in params if name not in (*prior.names, *covered)]:
            raise ValueError(
                f"No prior was given for {', '.join(map(repr, missing))}. Give each parameter a NumPyro distribution, "
                f"as in prior={{{missing[0]!r}: ...}}, name it in the prior's function (even if it is flat), "
                "or hold it with fixed=."
            )
        return prior

    @property
    def discrete(self) -> list[str]:
        """The parameters that take whole numbers or one of a few values."""
        return [name for name, param in self.params.items() if param.is_integer or name in self.hypotheses]

    @property
    def is_proper(self) -> bool:
        """Whether it is known to integrate to one, which makes the posterior proper too."""
        return not (self.is_jeffreys or self.functions or any(map(is_improper, self.distributions.values())))

    def log_density(self, params: Mapping[str, Any]) -> Array:
        """Return the log-density of all but Jeffreys' prior, with respect to the natural scale."""
        total = jnp.zeros(())
        conditions: list[Array] = []
        for name, d in self.distributions.items():
            total += jnp.sum(catalogue.log_density(d, params[name]))
            if not self.params[name].is_interval and _base_constraint(d, self.params[name]).is_interval:
                conditions += map(jnp.all, comparisons(d.support, params[name]))
        for name, (values, probabilities) in self.hypotheses.items():
            total += jnp.log(jnp.sum(jnp.where(params[name] == values, probabilities, 0.0)))
        for function in self.functions:
            value = function(params)
            if isinstance(value, dist.Distribution) or value is None:
                raise TypeError(
                    f"{function.role} returned {type(value).__name__}. Return a log-density, such as d.log_prob(value)."
                )
            total += jnp.sum(jnp.asarray(value, float))
        return provided(conditions, total)

    def some_value(self, name: str) -> np.ndarray:
        """Return a value that a discrete parameter may take."""
        value = self.hypotheses[name][0][0] if name in self.hypotheses else np.clip(1.0, *self.params[name].ends)
        return np.broadcast_to(value, self.params[name].shape)

    def _named(self, given: Any) -> tuple[str, ...]:
        if isinstance(given, Mapping) or given is None:
            return tuple(given or ())
        is_for_all = self.is_jeffreys or self.functions[0].takes_all
        return tuple(self.params) if is_for_all else self.functions[0].names

    def _add(self, name: str, entry: Any) -> None:
        if name not in self.params:
            raise ValueError(
                f"prior names {name!r}, but the parameters to estimate are {', '.join(map(repr, self.params))}. "
                "Use those names; a fixed parameter takes no prior."
            )
        if isinstance(entry, dist.Distribution):
            self._add_distribution(name, entry)
        elif isinstance(entry, Mapping):
            self.hypotheses[name] = _checked_hypotheses(name, entry, self.params[name])
        elif callable(entry) and not isinstance(entry, type) and name in ByName(entry, "prior").names:
            self.functions.append(ByName(entry, f"prior[{name!r}]"))
        else:
            raise TypeError(
                f"prior[{name!r}]={entry!r} must be a NumPyro distribution such as dist.Normal(0, 1), a function of "
                f"{name} that returns a log-density, or a dict of values and their probabilities."
            )

    def _add_distribution(self, name: str, d: dist.Distribution) -> None:
        param = self.params[name]
        sizes = zip(d.shape()[::-1], param.shape[::-1], strict=False)
        if len(d.shape()) > len(param.shape) or any(own not in (1, wanted) for own, wanted in sizes):
            raise ValueError(
                f"prior[{name!r}] has shape {d.shape()}, but the parameter has shape {param.shape}. "
                "Give a distribution of that shape, or a scalar one for every entry."
            )
        support = _base_constraint(d, param)
        if param.is_integer and not support.is_integer:
            raise ValueError(
                f"{name} takes whole numbers, but prior[{name!r}] is continuous. Use a discrete distribution, such as "
                "dist.DiscreteUniform, or a function that returns a log-probability."
            )
        self.distributions[name], self.params[name] = d, _narrowed(name, param, support)
        (low, high), (own_low, own_high) = self.params[name].ends, support.ends
        if not is_improper(d) and (np.any(low > own_low) or np.any(high < own_high)):
            is_known = catalogue.has_tails(d) and (param.is_interval or param.is_integer)
            inside = catalogue.log_probability_between(d, low - support.is_integer, high) if is_known else np.nan
            self.log_constant -= float(np.sum(np.broadcast_to(inside, param.shape)))
        elif not is_improper(d) and support.is_interval and not param.is_interval:
            self.log_constant = np.nan


def _base_constraint(d: dist.Distribution, param: Param) -> Param:
    return Param(d.support, param.shape)


def _narrowed(name: str, param: Param, support: Param) -> Param:
    """The values that both allow."""
    is_range = lambda p: p.is_interval or p.is_integer
    if not is_range(support):
        return support
    if not is_range(param):
        return param
    low, high = np.maximum(param.ends[0], support.ends[0]), np.minimum(param.ends[1], support.ends[1])
    if support.is_integer and not param.is_integer:
        is_allowed = lambda end: np.all(np.isinf(end)) or np.all(param.constraint(end))
        low, high = np.ceil(low), np.floor(high)
        low, high = low + (not is_allowed(low)), high - (not is_allowed(high))
    if np.any(low > high if support.is_integer else low >= high):
        raise ValueError(
            f"prior[{name!r}] is for {describe(support.constraint)}, but {name} takes {describe(param.constraint)}. "
            "Give it a prior on that range."
        )
    return Param.between(low, high, param.shape, is_integer=support.is_integer)


def _checked_hypotheses(name: str, entry: Mapping[Any, Any], param: Param) -> tuple[np.ndarray, np.ndarray]:
    if param.shape or not entry or not all(isinstance(x, numbers.Real) for x in (*entry, *entry.values())):
        raise TypeError(
            f"prior[{name!r}]={entry!r} must map values of a scalar parameter to their probabilities, "
            "as in {0.2: 0.5, 0.8: 0.5}."
        )
    values, probabilities = np.array(sorted(entry.items()), float).T
    if not ((probabilities >= 0).all() and abs(probabilities.sum() - 1) < 1e-6):
        raise ValueError(f"The probabilities in prior[{name!r}] must be 0 or more and sum to 1; got {entry!r}.")
    if not (is_inside := np.asarray(param.constraint(values))).all():
        raise ValueError(
            f"prior[{name!r}] has the value {values[~is_inside][0]:g}, but {name} takes {describe(param.constraint)}."
        )
    return values, probabilities
