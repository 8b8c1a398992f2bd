"""An unmodified NumPyro model as a `Model`."""

from __future__ import annotations

import copy
import inspect
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.constraints import Constraint
from numpyro.ops.provenance import eval_provenance

from jaxest.distributions import catalogue
from jaxest.distributions.conditions import describe
from jaxest.model.functions import ByName
from jaxest.model.likelihood import provided
from jaxest.model.model import Model
from jaxest.model.param import Param

Site = dict[str, Any]

_handler_stack = threading.RLock()  # NumPyro keeps one stack of handlers for all threads.


class NumPyroModel(Model):
    """A joint model whose parameters are the latent and ``param`` sites of a NumPyro model.

    Attributes
    ----------
    own_priors
        The parameters that have a prior in the NumPyro model.
    counted_priors
        Those whose prior is part of the log-density: none for a fit.
    """

    is_joint = True

    def __init__(self, program: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.program, self.signature = program, inspect.signature(program)
        self.example = self.signature.bind(*args, **kwargs).arguments
        sites = self._example_sites()
        observed = [site for site in sites.values() if site.get("is_observed") and not _is_factor(site)]
        latent = {name: site for name, site in sites.items() if not site.get("is_observed")}
        self.response_argument, self.response_site = self._find_response(observed)
        self.own_priors = tuple(name for name, site in latent.items() if site["type"] == "sample")
        self.counted_priors: tuple[str, ...] = ()
        self.is_for_posterior = False
        self.example_values = {name: jnp.asarray(site["value"], float) for name, site in latent.items()}
        factors = [name for name, site in sites.items() if _is_factor(site)]
        self.has_proper_priors = not (factors or any(is_improper(latent[name]["fn"]) for name in self.own_priors))
        y = self.example[self.response_argument] if self.response_argument else sites[self.response_site]["value"]
        self.example_y = np.asarray(y)
        self.integers = [name for name in self.own_priors if latent[name]["fn"].support.is_discrete]
        self.moving_supports: list[str] = []
        params = self._find_params()
        if not params:
            raise ValueError("The NumPyro model has no latent or param sites, so there is nothing to estimate.")
        super().__init__(self._terms, params, event_shape=self.example_y.shape[1:])
        self.name = getattr(program, "__name__", "model")
        self.random_effects = self._find_random_effects()
        replaced = f"argument {self.response_argument!r}" if self.response_argument else f"site {self.response_site!r}"
        self.notes = (
            "Supports kept from the priors: "
            + "; ".join(f"{name}, {describe(param.constraint)}" for name, param in params.items())
            + ".",
            f"The data's y replaces the {replaced}.",
            f"Factor sites counted in the likelihood: {', '.join(factors) or 'none'}.",
        )

    def with_priors(self, names: Collection[str]) -> NumPyroModel:
        """Return the model whose log-density includes the priors of these sites."""
        model = copy.copy(self)
        model.counted_priors, model.is_for_posterior = tuple(names), True
        model.fn = ByName(model._terms, self.fn.role)
        return model

    def response_distribution(self, values: Mapping[str, Any]) -> dist.Distribution:
        """Return the distribution of the whole response, given the parameters, ``y`` and the covariates."""
        site = self._sites(values)[self.response_site]
        d = site["fn"]
        return d.expand(jnp.broadcast_shapes(d.batch_shape, site["value"].shape[: site["value"].ndim - d.event_dim]))

    def response_terms(self, values: Mapping[str, Any]) -> Array:
        """Return the log-density of each observation of the response."""
        return _log_density(self._sites(values)[self.response_site])

    def independent_prior(self, name: str) -> dist.Distribution | None:
        """Return the prior of a site in the example call, unless it depends on other sites or on the response."""
        density = lambda **values: _log_density(self._sites(values)[name])
        if eval_provenance(density, **self._example_inputs()) - {name}:
            return None
        d = self._sites(self._example_inputs())[name]["fn"]
        return None if is_improper(d) else _unwrapped(d)

    def _terms(self, y: Any, **values: Any) -> Array:
        """The terms of the log-density: one for each observation of each observed site, and one for each prior."""
        if self.random_effects and not self.is_for_posterior:
            raise ValueError(
                f"The NumPyro model has the hierarchical latent variables {', '.join(map(repr, self.random_effects))}. "
                "Maximising over them is not maximum likelihood. Use jx.posterior, or integrate them out of the model."
            )
        sites = self._sites({**values, "y": y})
        terms = []
        conditions: list[Array] = []
        for name, site in sites.items():
            if site.get("is_observed") or name in self.counted_priors:
                terms.append(jnp.ravel(_log_density(site)))
            elif name in self.moving_supports and not self.is_for_posterior:
                conditions += map(jnp.all, catalogue.support_conditions(site["fn"], site["value"]))
        return provided(conditions, jnp.concatenate(terms))

    def _sites(self, values: Mapping[str, Any]) -> dict[str, Site]:
        given = {name: value for name, value in values.items() if name not in self.example_values}
        y = given.pop("y")
        if unknown := [name for name in given if name not in self.signature.parameters and name not in self.example]:
            raise ValueError(
                f"The data have the covariate {unknown[0]!r}, but the NumPyro model takes "
                f"{', '.join(self.signature.parameters)}. Name each covariate after its argument."
            )
        arguments = dict(self.example)
        for name, value in (given | ({self.response_argument: y} if self.response_argument else {})).items():
            arguments[name] = _like(self.example.get(name), value, is_response=name == self.response_argument)
        self._check_lengths(y, given)
        held = {name: values[name] for name in self.example_values}
        held |= {name: jnp.asarray(held[name]).astype(int) for name in self.integers}
        return self._run(
            handlers.substitute(data=held | ({} if self.response_argument else {self.response_site: y})), arguments
        )

    def _run(self, handler: Any, arguments: Mapping[str, Any]) -> dict[str, Site]:
        call = inspect.BoundArguments(self.signature, dict(arguments))  # type: ignore[arg-type]
        with _handler_stack, handlers.trace() as trace, handler:
            self.program(*call.args, **call.kwargs)
        for name, site in trace.items():
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise ValueError(f"The plate {name!r} takes a subsample. Remove subsample_size: jaxest uses all rows.")
        return {name: site for name, site in trace.items() if site["type"] in ("sample", "param")}

    def _example_sites(self, changes: Mapping[str, Any] | None = None) -> dict[str, Site]:
        with _handler_stack, handlers.seed(rng_seed=0):
            return self._run(handlers.substitute(substitute_fn=_feasible_value), {**self.example, **(changes or {})})

    def _find_response(self, observed: list[Site]) -> tuple[str | None, str]:
        """The argument that the data's ``y`` replaces, if any does, and the site that observes it."""
        if not observed:
            raise ValueError(
                "The example call observes nothing. Pass example data, as in Model.from_numpyro(model, x, y=y)."
            )
        pairs = [
            (name, site["name"])
            for site in observed
            for name, value in self.example.items()
            if hasattr(value, "shape") and np.array_equal(value, site["value"], equal_nan=True)
        ]
        if pairs:
            return min(pairs, key=lambda pair: pair[0] != "y")
        site, arrays = observed[0], [name for name, value in self.example.items() if getattr(value, "shape", ())]
        sources = ["y"] if "y" in arrays else [name for name in arrays if self._feeds(name, site)]
        return sources[0] if len(sources) == 1 else None, site["name"]

    def _feeds(self, argument: str, site: Site) -> bool:
        """Whether a site observes a function of an argument, such as its log."""
        rolled = self._example_sites({argument: np.roll(self.example[argument], 1, axis=0)})
        return not np.array_equal(rolled[site["name"]]["value"], site["value"], equal_nan=True)

    def _check_lengths(self, y: Any, given: Mapping[str, Any]) -> None:
        n = len(self.example_y)
        kept = [name for name in self.example if name not in given and name != self.response_argument]
        stale = [name for name in kept if getattr(self.example[name], "shape", ())[:1] == (n,)]
        if stale and len(y) != n:
            raise ValueError(
                f"y has {len(y)} observations, but {stale[0]!r} from the example call has {n}. "
                f"Pass its new values as jx.Data(y, covariates={{{stale[0]!r}: ...}})."
            )

    def _find_params(self) -> dict[str, Param]:
        """Each parameter's range, without the ends that move with other parameters or with the data."""
        params: dict[str, Param] = {}

        def record(values: Mapping[str, Any]) -> None:
            sites = self._sites(values)
            for name, value in self.example_values.items():
                params[name] = param = Param(_support(sites[name]), value.shape)
                if any(isinstance(end, jax.core.Tracer) for end in jax.tree.leaves(param.constraint)):
                    low, high = _fixed_end(param, "lower_bound", -np.inf), _fixed_end(param, "upper_bound", np.inf)
                    params[name] = Param.between(low, high, value.shape, is_integer=param.is_integer)
                    self.moving_supports.append(name)

        # Under vmap, unlike jit, only what depends on the inputs is a tracer.
        jax.vmap(record)({name: value[None] for name, value in self._example_inputs().items()})
        return params

    def _example_inputs(self) -> dict[str, Array]:
        return {**self.example_values, "y": jnp.asarray(self.example_y, float)}

    def _find_random_effects(self) -> list[str]:
        """Latent sites whose prior depends on others, but for scalars whose parents are in the likelihood."""

        def densities(**values: Any) -> tuple[dict[str, Array], list[Array]]:
            sites = self._sites(values)
            observed = [_log_density(site) for site in sites.values() if site.get("is_observed")]
            return {name: _log_density(sites[name]) for name in self.own_priors}, observed

        priors, observed = eval_provenance(densities, **self._example_inputs())
        in_likelihood = frozenset().union(*observed)
        parents = {name: priors[name] - {name, "y"} for name in self.own_priors}
        centred = [name for name, of in parents.items() if of and (self.params[name].shape or not of <= in_likelihood)]
        return centred or self._find_non_centred([name for name in self.params if name in in_likelihood])

    def _find_non_centred(self, names: list[str]) -> list[str]:
        """Latent arrays that reach the data only through their product with a scale, or with exp(a log-scale)."""
        names = [name for name in names if self.params[name].is_interval]
        arrays = [name for name in names if self.params[name].size > 1 and np.all(self.params[name].ends[0] == -np.inf)]
        rng, values = np.random.default_rng(0), self._example_inputs()
        values |= {name: jnp.asarray(rng.uniform(0.1, 0.5, self.params[name].shape)) for name in arrays}

        def observed(**changes: Array) -> list[Any]:
            return jax.tree.leaves(
                [site["fn"] for site in self._sites(values | changes).values() if site.get("is_observed")]
            )

        def is_product(array: str, scale: str) -> bool:
            is_positive = np.all(self.params[scale].ends[0] >= 0)
            halved = values[scale] / 2 if is_positive else values[scale] - np.log(2)
            traded = observed(**{array: 2 * values[array], scale: halved})
            return all(np.allclose(*pair, rtol=1e-12, atol=0) for pair in zip(traded, observed(), strict=True))

        return [array for array in arrays if any(is_product(array, scale) for scale in names if scale != array)]


def is_improper(d: dist.Distribution) -> bool:
    """Return whether a prior is flat, in either of NumPyro's ways to say so."""
    if isinstance(d, dist.ImproperUniform) or getattr(d, "_mask", None) is False:
        return True
    return hasattr(d, "base_dist") and is_improper(d.base_dist)


def _is_factor(site: Site) -> bool:
    return isinstance(_unwrapped(site["fn"]), dist.Unit)


def _fixed_end(param: Param, name: str, open_end: float) -> Any:
    end = getattr(param.constraint, name, open_end)
    return open_end if isinstance(end, jax.core.Tracer) else end


def _unwrapped(d: Any) -> Any:
    while isinstance(d, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        d = d.base_dist
    return d


def _support(site: Site) -> Constraint:
    return site["fn"].support if site["type"] == "sample" else site["kwargs"].get("constraint", constraints.real)


def _feasible_value(site: Site) -> Array | None:
    """A value for a latent site that needs no sampler, which an improper prior lacks."""
    if site["type"] != "sample" or site["is_observed"] or site["fn"].support.is_discrete:
        return None
    transform = biject_to(site["fn"].support)
    return transform(jnp.zeros(transform.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))))


def _like(example: Any, value: Any, is_response: bool) -> Any:
    """Data arrive as floats, but an argument that was an index or a mask must be one again."""
    kind = np.asarray(example).dtype.kind if hasattr(example, "shape") else "f"
    return value if is_response or kind not in "iub" else jnp.asarray(value).astype(bool if kind == "b" else int)


def _log_density(site: Site) -> Array:
    d, value = site["fn"], site["value"]
    if _is_factor(site):
        density = d.log_prob(value)
    else:
        conditions = catalogue.argument_conditions(d) + catalogue.support_conditions(d, value)
        density = provided(conditions, catalogue.log_density(d, value))
    return density if site["scale"] is None else site["scale"] * density
