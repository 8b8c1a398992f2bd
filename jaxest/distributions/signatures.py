"""The parameters of a NumPyro class or factory function that is given as a model."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.constraints import Constraint

Maker = Callable[..., Distribution]
Shape = tuple[int, ...]

_GATE = {"gate": constraints.unit_interval}

# Factories that choose between spellings, and the class that they give for `probs`.
_SPELLINGS: dict[Any, type[Distribution]] = {
    dist.Bernoulli: dist.BernoulliProbs,
    dist.Binomial: dist.BinomialProbs,
    dist.Categorical: dist.CategoricalProbs,
    dist.Geometric: dist.GeometricProbs,
    dist.Multinomial: dist.MultinomialProbs,
    dist.NegativeBinomial: dist.NegativeBinomialProbs,
}

# Scalar families whose parameters cannot be read from a class.
_LISTED: dict[Any, dict[str, Constraint]] = {
    dist.DiscreteUniform: dict.fromkeys(("low", "high"), constraints.integer_interval(-(2**53), 2**53)),
    dist.HurdleNegativeBinomial2: _GATE | dist.NegativeBinomial2.arg_constraints,
    dist.RelaxedBernoulli: {"temperature": constraints.positive, "probs": constraints.unit_interval},
    dist.ZeroInflatedNegativeBinomial2: dist.NegativeBinomial2.arg_constraints | _GATE,
}

_ALTERNATIVES = {"precision_matrix", "rate_matrix", "scale_tril", "covariance_rfft", "correlation_cholesky"}
_PREFERRED = {"covariance_matrix", "scale_matrix", "covariance_row", "correlation_matrix"}

_CENSORING_WRAPPERS = {
    dist.RightCensoredDistribution: "jx.Data(y, right_censored=mask)",
    dist.LeftCensoredDistribution: "jx.Data(y, left_censored=mask)",
    dist.IntervalCensoredDistribution: "jx.Data.intervals(lower, upper)",
}
_TRUNCATED = {dist.TruncatedNormal: "Normal", dist.TruncatedCauchy: "Cauchy", dist.TruncatedGamma: "Gamma"}


def refuse_censoring_wrapper(kind: Any) -> None:
    """Raise if `kind` is one of NumPyro's censored distributions."""
    for wrapper, remedy in _CENSORING_WRAPPERS.items():
        if inspect.isclass(kind) and issubclass(kind, wrapper):
            raise ValueError(
                f"NumPyro's {wrapper.__name__} loses the far tail, so jaxest does not use it. "
                f"Give the uncensored distribution as the model, and the censoring as {remedy}."
            )


def _not_bare(maker: Maker, why: str) -> ValueError:
    name = getattr(maker, "__name__", repr(maker))
    return ValueError(
        f"{name} cannot serve as a model by itself: {why}. Write a function of the parameters that returns the "
        f"distribution, and give it as jx.Model(function, params)."
    )


def is_family(model: Any) -> bool:
    """Whether `model` is a NumPyro distribution class or one of NumPyro's factory functions."""
    if inspect.isclass(model):
        return issubclass(model, Distribution)
    return inspect.isfunction(model) and model.__module__.startswith("numpyro.distributions")


def signature(maker: Maker) -> dict[str, Constraint]:
    """The parameters of a distribution class or factory, with their constraints; `maker(**values)` builds it.

    Where there are alternatives, `probs` and `covariance_matrix` are meant. Constraints that depend on other
    arguments become `real`.

    Raises
    ------
    ValueError
        If the arguments are not all numbers with known constraints.
    """
    refuse_censoring_wrapper(maker)
    if maker in _LISTED:
        return dict(_LISTED[maker])
    if maker in _TRUNCATED:
        raise ValueError(
            f"{maker.__name__} does not say where it is truncated. Give {_TRUNCATED[maker]} as the model, "
            "and the limits as jx.Data(y, truncation=(low, high))."
        )
    if maker in (dist.CAR, dist.Delta, dist.MatrixNormal, dist.Unit):
        raise _not_bare(maker, "the data do not determine all its arguments")
    kind = _SPELLINGS.get(maker, maker)
    declared = getattr(kind, "arg_constraints", None)
    if not isinstance(declared, Mapping):
        raise _not_bare(maker, "it does not declare its arguments' constraints")
    accepted = inspect.signature(kind.__init__).parameters
    arguments = [p for p in list(accepted.values())[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if unknown := [p.name for p in arguments if p.default is p.empty and p.name not in declared]:
        raise _not_bare(maker, f"its argument {unknown[0]!r} is not a parameter to estimate")
    skipped = _ALTERNATIVES if _PREFERRED & declared.keys() else set()
    names = [p.name for p in arguments if p.name in declared and p.name not in skipped]
    if not names:
        raise _not_bare(maker, "it has no parameters")
    return {name: constraints.real if constraints.is_dependent(declared[name]) else declared[name] for name in names}


def build(maker: Maker, values: Mapping[str, Any]) -> Distribution:
    """The distribution with the given values of the parameters in `signature`."""
    return maker(**values)


def event_ndim(maker: Maker) -> int:
    """The number of axes of one observation."""
    if maker in _LISTED:
        return 0
    try:
        return _SPELLINGS.get(maker, maker).support.event_dim  # type: ignore[union-attr]
    except (AttributeError, NotImplementedError):
        # The support is known to instances only; vector arguments are then the best evidence.
        return max(constraint.event_dim for constraint in signature(maker).values())


def parameter_shapes(maker: Maker, event_shape: Shape, categories: int | None = None) -> dict[str, Shape]:
    """The shape of each parameter, for observations of `event_shape`, or with that many `categories`."""
    ndims = {name: constraint.event_dim for name, constraint in signature(maker).items()}
    if not any(ndims.values()):
        if event_shape:
            raise _not_bare(maker, "its parameters do not determine the shape of an observation")
        return dict.fromkeys(ndims, ())
    if "cov_factor" in ndims or len(set(event_shape)) > 1 or (not event_shape and categories is None):
        raise _not_bare(maker, "the data do not determine the shapes of its parameters")
    size = event_shape[-1] if event_shape else categories or 0
    return {name: (size - (name == "cutpoints"),) * ndim for name, ndim in ndims.items()}
