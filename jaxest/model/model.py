"""`Model`: the log-density of one observation, and the parameters that it takes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint

from jaxest.distributions import catalogue
from jaxest.distributions.conditions import comparisons, describe
from jaxest.distributions.family import log_tail_difference
from jaxest.model.fingerprint import fingerprint
from jaxest.model.functions import ByName
from jaxest.model.param import Param
from jaxest.numerics.special_logs import log1mexp

Values = Mapping[str, Any]  # The parameters and one observation's covariates, by name.
Function = Callable[..., Any]


class Model:
    """A statistical model for one observation.

    Parameters
    ----------
    fn : callable
        Takes parameters and covariates by name. With an argument ``y`` it returns the log-density of one
        observation. Without, it returns a NumPyro distribution.
    params : dict
        Each parameter's NumPyro constraint, or a `Param` for vectors and matrices.
    event_shape : tuple of int, optional
        The shape of one observation.
    support : Constraint, optional
        The values that ``y`` can take.
    logcdf, logsf : callable, optional
        log P(Y <= y) and log P(Y > y), with arguments like ``fn``'s, for censored and truncated data.
        One implies the other, but only both are accurate far into both tails.
    sample : callable, optional
        Draws one observation from a JAX random ``key`` and the parameters and covariates, by name.
    start : dict or callable, optional
        Starting values for some or all parameters, or a JAX function that finds them from one whole
        dataset's ``y`` and covariates.

    Examples
    --------
    >>> line = Model(lambda t, a, b, sd: dist.Normal(a * t + b, sd), {"a": real, "b": real, "sd": positive})
    """

    is_joint = False
    notes: tuple[str, ...] = ()  # Sentences for the summary of a fit.

    def __init__(
        self,
        fn: Function,
        params: Mapping[str, Constraint | Param],
        *,
        event_shape: int | Sequence[int] = (),
        support: Constraint | None = None,
        logcdf: Function | None = None,
        logsf: Function | None = None,
        sample: Function | None = None,
        start: Mapping[str, Any] | Function | None = None,
    ) -> None:
        self.fn = ByName(fn, "The model's function")
        self.params = _checked_params(params, self.fn)
        self.event_shape = tuple(event_shape) if isinstance(event_shape, Sequence) else (event_shape,)
        if not isinstance(support, Constraint | None):
            raise TypeError(f"support={support!r} must be a NumPyro constraint, such as constraints.interval(-1, 1).")
        self.support = support
        self.logcdf = None if logcdf is None else ByName(logcdf, "logcdf")
        self.logsf = None if logsf is None else ByName(logsf, "logsf")
        self.sample = None if sample is None else ByName(sample, "sample")
        self.start = ByName(start, "start") if callable(start) else start
        self.name = getattr(fn, "__name__", "model").replace("<lambda>", "model")

    @classmethod
    def joint(
        cls,
        fn: Function,
        params: Mapping[str, Constraint | Param],
        *,
        event_shape: int | Sequence[int] = (),
        start: Mapping[str, Any] | Function | None = None,
    ) -> Model:
        """Return a model for dependent observations, such as a time series.

        ``fn`` takes one whole dataset's ``y`` and covariates, and returns its log-likelihood or the terms that sum
        to it. The other arguments are those of `Model`.
        """
        model = cls(fn, params, event_shape=event_shape, start=start)
        if not model.is_bare:
            raise ValueError("Model.joint needs a function with an argument `y`, the whole dataset.")
        model.is_joint = True
        return model

    @staticmethod
    def from_numpyro(fn: Function, /, *args: Any, **kwargs: Any) -> Model:
        """Return an unmodified NumPyro model as a joint model, given an example call with data.

        Its latent and ``param`` sites are the parameters. `posterior` uses their priors. `fit` keeps only the priors'
        supports, and refuses hierarchical latent variables. The data's ``y`` replaces the argument that is observed,
        covariates replace the arguments of their names, and all other arguments stay as in the example.
        """
        from jaxest.model.numpyro_model import NumPyroModel

        return NumPyroModel(fn, args, kwargs)

    def observe(self, name: str, data: Any, /, **values: Any) -> Array:
        """Inside a NumPyro model, add a site that observes one dataset under this model.

        Parameters
        ----------
        name : str
            The site's name.
        data : array, Data or int
            The dataset; or a number of observations to draw, for ``numpyro.infer.Predictive``.
        **values
            Every parameter, with its own shape or one value per observation; and any covariates not in ``data``.
        """
        from jaxest.model.numpyro_site import observe

        return observe(self, name, data, values)

    def __repr__(self) -> str:
        return f"Model({self.name}: {', '.join(self.params)})"

    def fingerprint(self) -> Hashable | None:
        """Return a key shared only by models with the same likelihood, or None if only a trace can tell."""
        return self._fingerprint_of_parts() if type(self) is Model else None

    def _fingerprint_of_parts(self) -> Hashable | None:
        functions = [part and part.function for part in (self.fn, self.logcdf, self.logsf)]
        params = [(name, param.constraint, param.shape) for name, param in self.params.items()]
        key = fingerprint((functions, params, self.event_shape, self.support, self.is_joint))
        return None if key is None else (type(self).__name__, key)

    @property
    def is_bare(self) -> bool:
        """Whether the model is a plain log-density rather than a distribution."""
        return "y" in self.fn.names

    def typed(self, values: Values) -> dict[str, Any]:
        """Return the values with the integer parameters, which travel as floats, as integers that can index."""
        is_integer = lambda name: name in self.params and self.params[name].is_integer
        return {name: jnp.asarray(value, int) if is_integer(name) else value for name, value in values.items()}

    def distribution(self, values: Values) -> Distribution:
        """Return the NumPyro distribution of one observation; the model must not be bare."""
        d = self.fn(self.typed(values))
        if not isinstance(d, Distribution):
            raise TypeError(
                f"The model's function returned {type(d).__name__}, not a NumPyro distribution. "
                "To give a log-density, name the observation's argument `y`."
            )
        if d.shape() != self.event_shape:
            raise ValueError(
                f"The model's distribution has shape {d.shape()}, but one observation has shape {self.event_shape}. "
                f"The function describes one observation; if that is an array, give event_shape={d.shape()}."
            )
        return d

    def log_density(self, y: Any, values: Values) -> Array:
        """Return the log-density of one observation (of a dataset, if joint), given that `conditions` hold."""
        if not self.is_bare:
            return jnp.sum(catalogue.log_density(self.distribution(values), y))
        value = self.fn({**values, "y": y})
        if isinstance(value, Distribution) or value is None:
            raise TypeError(
                f"The model's function takes `y`, so it must return a log-density, not {type(value).__name__}. "
                "Return the number, or drop `y` and return a NumPyro distribution."
            )
        if jnp.ndim(value) and not self.is_joint:
            raise ValueError(
                f"The model's function returned shape {jnp.shape(value)} for one observation of shape {jnp.shape(y)}; "
                "it must return a scalar. Pass arrays with a value per observation in jx.Data(..., covariates=), "
                "or use jx.Model.joint for a function of the whole dataset."
            )
        return jnp.sum(jnp.asarray(value, float))

    def support_conditions(self, y: Any, values: Values) -> list[Array]:
        """Return scalar comparisons that all hold if and only if ``y`` is in the support."""
        conditions = [] if self.support is None else comparisons(self.support, y)
        if not self.is_bare:
            conditions += catalogue.support_conditions(self.distribution(values), y)
        return [jnp.all(condition) for condition in conditions]

    def argument_conditions(self, values: Values) -> list[Array]:
        """Return scalar comparisons that all hold if and only if the distribution's arguments are valid."""
        return [] if self.is_bare else catalogue.argument_conditions(self.distribution(values))

    def conditions(self, y: Any, values: Values) -> list[Array]:
        """Return the comparisons under which `log_density` is right; where one fails, the density is zero."""
        return self.argument_conditions(values) + self.support_conditions(y, values)

    def is_discrete(self, values: Values) -> bool:
        """Return whether the support consists of whole numbers."""
        if self.support is not None:
            return bool(self.support.is_discrete)
        return not self.is_bare and catalogue.is_discrete(self.distribution(values))

    def describe_support(self, values: Values) -> str | None:
        """Return the support in words, if it is known."""
        if self.support is not None:
            return describe(self.support)
        return None if self.is_bare else catalogue.describe_support(self.distribution(values))

    def log_tail(self, y: Any, values: Values, upper: bool) -> Array:
        """Return log P(Y > y) if ``upper``, else log P(Y <= y), for any ``y``."""
        own, other = (self.logsf, self.logcdf) if upper else (self.logcdf, self.logsf)
        if self.event_shape or self.is_joint:
            raise ValueError("Censoring and truncation need independent scalar observations; this model has none.")
        if own is None and other is None:
            if self.is_bare:
                raise ValueError(
                    "Censoring and truncation need the model's tails. Supply them as jx.Model(..., logcdf=, logsf=): "
                    "functions of y and the parameters that return log P(Y <= y) and log P(Y > y)."
                )
            return (catalogue.log_survival if upper else catalogue.log_cdf)(self.distribution(values), y)
        low, high = getattr(self.support, "lower_bound", -jnp.inf), getattr(self.support, "upper_bound", jnp.inf)
        is_discrete = self.is_discrete(values)
        below, above = (y < low if is_discrete else y <= low), y >= high
        # The tails never see an open end, whose infinity would put NaN into their derivatives.
        harmless = 1.0 if self.support is None else self.support.feasible_like(y)
        at = {**values, "y": jnp.where(below | above, harmless, jnp.floor(y) if is_discrete else y)}
        inside = own(at) if own else log1mexp(other(at))  # type: ignore[misc]
        return jnp.where(below | above, jnp.where(above if upper else below, -jnp.inf, 0.0), inside)

    def log_probability_between(self, low: Any, high: Any, values: Values) -> Array:
        """Return log P(low < Y <= high)."""
        if not (self.is_bare or self.logcdf or self.logsf or self.event_shape):
            return catalogue.log_probability_between(self.distribution(values), low, high)
        return log_tail_difference(
            *(self.log_tail(end, values, upper) for upper in (False, True) for end in (low, high))
        )


def _checked_params(params: Mapping[str, Constraint | Param], fn: ByName) -> dict[str, Param]:
    if not isinstance(params, Mapping) or not params:
        raise TypeError(f"params={params!r} must map each parameter's name to a NumPyro constraint or a jx.Param.")
    for name, declared in params.items():
        if name == "y":
            raise ValueError("params names 'y', which is the observation. Give the parameter another name.")
        if name not in fn.names and not fn.takes_all:
            raise ValueError(f"params names {name!r}, but the model's function takes {fn.names}. Use the same names.")
        if not isinstance(declared, Constraint | Param):
            raise TypeError(f"params[{name!r}]={declared!r} must be a NumPyro constraint or a jx.Param.")
    return {name: declared if isinstance(declared, Param) else Param(declared) for name, declared in params.items()}
