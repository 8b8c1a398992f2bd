"""Expected Fisher information and the Cramér-Rao bound."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxest.inference import wald
from jaxest.inference.experiment import GROUPS, Experiment
from jaxest.inference.information import entries_at
from jaxest.inference.targets import Target
from jaxest.model.censoring import Scheme
from jaxest.model.expectation import TOLERANCE

_SINGULAR = 1e-11  # The least eigenvalue of an information matrix with a unit diagonal that is not rounding error.
_MEAN_SCORE = 1e-4  # In standard deviations of the score.
_SIMULATED_MEAN_SCORE = 6.0  # In standard errors.


@dataclass(frozen=True, eq=False)
class Information:
    """The expected Fisher information in a dataset.

    Attributes
    ----------
    matrix : numpy.ndarray
        Of shape ``(*batch, terms, terms)``, on the natural scale. Entries that are tied together, as a simplex's
        are, have the pseudo-inverse of their Cramér-Rao bound.
    mcse : numpy.ndarray
        The Monte Carlo error of each entry; 0 unless ``method`` is ``"simulation"``.
    terms : list of str
    method : {"summation", "quadrature", "simulation"}
    """

    matrix: np.ndarray
    mcse: np.ndarray
    terms: list[str]
    method: str

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype, copy=copy)


@dataclass(frozen=True, eq=False)
class Bound:
    """The least variance that an unbiased estimator can have, when all the unknown parameters are estimated.

    Attributes
    ----------
    variance, se : dict of str to numpy.ndarray
        The bound and its square root, shaped like the parameters.
    mcse : dict of str to numpy.ndarray
        The Monte Carlo error of ``variance``; 0 unless ``method`` is ``"simulation"``.
    cov : numpy.ndarray
        The bound on the covariance matrix of all entries, in order.
    method : {"summation", "quadrature", "simulation"}
    """

    variance: dict[str, np.ndarray]
    se: dict[str, np.ndarray]
    mcse: dict[str, np.ndarray]
    method: str
    cov: np.ndarray = field(repr=False)
    _experiment: Experiment = field(repr=False)
    _covariances: np.ndarray = field(repr=False)  # The parameters' bound by each group of a simulation, linearised.
    _targets: Mapping[str, Target] | None = field(default=None, repr=False)

    def derive(self, **functions: Callable[..., Any]) -> Bound:
        """Return the bound for JAX functions that take the parameters by name."""
        if not functions:
            raise TypeError("derive needs a function under a name, as in derive(odds=lambda p: p / (1 - p)).")
        values = self._experiment.values
        shapes = {name: value.shape[1:] for name, value in values.items()}
        targets = {name: Target.of(name, function, shapes, self._targets) for name, function in functions.items()}
        unknown = wald.entry_positions(values, tuple(self._experiment.space.params))
        size = sum(value[0].size for value in values.values())
        cov = np.zeros((len(self._covariances), size, size))
        cov[:, unknown[:, None], unknown] = self._covariances.mean(axis=1)
        slopes = wald.linearise(targets, values, cov).slopes[:, None, :, unknown]
        shapes = {name: target.shape for name, target in targets.items()}
        summary = _summarised(slopes @ self._covariances @ slopes.mT, shapes, self._experiment.batch_shape)
        return replace(self, **summary, _targets=targets)


def information(
    model: Any,
    params: Mapping[str, Any],
    n: int | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    covariates: Mapping[str, Any] | None = None,
    censoring: Scheme | None = None,
    truncation: tuple[Any, Any] | None = None,
    seed: int | None = 0,
) -> Information:
    """Return the expected Fisher information in ``n`` observations.

    Scalar observations are summed or integrated over. Arrays, and censoring that is not at fixed limits, are simulated.

    Parameters
    ----------
    model : Model or NumPyro distribution class
    params : dict
        The true values, each with its own shape or ``(*batch, *shape)``.
    n : int, optional
        By default the length of the covariates, or 1.
    fixed : dict, optional
        Parameters whose values are known.
    covariates : dict, optional
        Arrays of shape ``(n, ...)``.
    censoring : optional
        A scheme from ``jx.censoring``.
    truncation : (low, high), optional
        As for `Data`.
    seed : int, optional
        For simulation.

    Raises
    ------
    ValueError
        If the support depends on an unknown parameter, or the expectation cannot be taken.

    Examples
    --------
    >>> jx.information(dist.Gamma, {"concentration": 2.0, "rate": 1.0}, n=30).matrix
    """
    experiment = Experiment.of(model, params, n, fixed, covariates, censoring, truncation)
    inverse_slopes = np.linalg.pinv(_slopes(experiment))[:, None]
    groups = inverse_slopes.mT @ _information_by_group(experiment, seed) @ inverse_slopes
    shape = experiment.batch_shape + groups.shape[2:]
    terms = [
        f"{name}[{', '.join(map(str, entry))}]" if entry else name
        for name, param in experiment.space.params.items()
        for entry in np.ndindex(param.shape)
    ]
    return Information(groups.mean(axis=1).reshape(shape), _mcse(groups).reshape(shape), terms, experiment.method)


def cramer_rao(
    model: Any,
    params: Mapping[str, Any],
    n: int | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    covariates: Mapping[str, Any] | None = None,
    censoring: Scheme | None = None,
    truncation: tuple[Any, Any] | None = None,
    seed: int | None = 0,
) -> Bound:
    """Return the Cramér-Rao bound for each parameter in ``n`` observations. The arguments are those of `information`.

    Raises
    ------
    ValueError
        If the bound does not apply: the support depends on an unknown parameter, or the information is singular.

    Examples
    --------
    >>> bound = jx.cramer_rao(dist.Gamma, {"concentration": 2.0, "rate": 1.0}, n=30)
    >>> bound.variance["rate"], bound.derive(mean=lambda concentration, rate: concentration / rate).variance["mean"]
    """
    experiment = Experiment.of(model, params, n, fixed, covariates, censoring, truncation)
    groups = _information_by_group(experiment, seed)
    spread = _slopes(experiment)[:, None] @ _inverse(experiment, groups.mean(axis=1))[:, None]
    covariances = spread @ groups @ spread.mT
    shapes = {name: param.shape for name, param in experiment.space.params.items()}
    summary = _summarised(covariances, shapes, experiment.batch_shape)
    return Bound(**summary, method=experiment.method, _experiment=experiment, _covariances=covariances)


def _information_by_group(experiment: Experiment, seed: int | None) -> np.ndarray:
    """The information about θ, (sets, groups, p, p); there is one group unless it is simulated."""
    is_simulated = experiment.method == "simulation"
    for name, param in experiment.space.params.items():
        if np.any([experiment.values[name] == end for end in param.ends]):
            raise ValueError(
                f"params[{name!r}] lies at an end of its range, where the information is infinite or one-sided. "
                "Give a value inside the range."
            )
    if not experiment.model.event_shape:
        expected = experiment.expected()
        _refuse_irregular(experiment, expected.moves_support.any(axis=0), "The support depends on {}")
        if (has_failed := np.isnan(expected.information).any(axis=(1, 2))).any():
            first = int(np.argmax(has_failed))
            raise ValueError(f"At {experiment.describe(first)} {why_unsettled(expected.mass[first])}")
    if is_simulated:
        scores, groups = experiment.simulated(seed)
        if not np.isfinite(groups).all():
            raise ValueError("Some simulated values have no finite score. Check the model with jx.check_model.")
        mean, allowed = scores.mean(axis=1), _SIMULATED_MEAN_SCORE * _mcse(scores)
    else:
        groups, mean = expected.information[:, None], expected.score
        allowed = _MEAN_SCORE * np.sqrt(np.einsum("mgii->mi", groups))
    is_biased = np.abs(mean) > allowed + 1e-12 * np.sqrt(np.einsum("mii->mi", groups[:, 0]))
    what = "The score of {} does not have mean zero, as when the support or a jump of the density depends on it"
    _refuse_irregular(experiment, is_biased.any(axis=0), what)
    return experiment.n * groups


def why_unsettled(mass: float) -> str:
    """Say why an expectation has failed, from the total probability that was found."""
    if abs(mass - 1) < TOLERANCE:
        return "the expectation does not converge in the tails, so it may be infinite."
    return (
        f"the probability found totals {mass:.9g}, not 1. Either the log-density lacks a term or its `support`, or its "
        "mass is too scattered, or too close to an end, for float64. See jx.check_model."
    )


def _refuse_irregular(experiment: Experiment, coordinates: Any, what: str) -> None:
    if coordinates.any():
        raise ValueError(
            f"{what.format(experiment.names_of(coordinates))}, so Fisher information and the Cramér-Rao bound do not "
            "apply: an estimator may do better than they allow. Use jx.study to measure one, or give known parameters "
            "in fixed=."
        )


def _inverse(experiment: Experiment, matrices: np.ndarray) -> np.ndarray:
    roots = np.sqrt(np.einsum("mii->mi", matrices))
    scales = np.where(roots > 0, roots, 1.0)[:, None] * np.where(roots > 0, roots, 1.0)[:, :, None]
    values, vectors = np.linalg.eigh(matrices / scales)
    if (values[:, 0] < _SINGULAR).any():
        first = int(np.argmin(values[:, 0]))
        raise ValueError(
            f"At {experiment.describe(first)} the information is singular, so there is no finite bound for "
            f"{experiment.names_of(np.abs(vectors[first, :, 0]) > 1e-4)}. Give a parameter in fixed=, or use a "
            "design that tells them apart."
        )
    return np.linalg.inv(matrices / scales) / scales


def _slopes(experiment: Experiment) -> np.ndarray:
    """The derivatives of the parameters' entries with respect to θ."""
    space = experiment.space
    if space.is_entrywise:
        return np.eye(space.size)[None]
    return np.stack([jax.jacfwd(partial(entries_at, space))(theta) for theta in experiment.theta])


def _mcse(groups: np.ndarray) -> np.ndarray:
    return groups.std(axis=1) / np.sqrt(GROUPS - 1)


def _summarised(covariances: np.ndarray, shapes: Mapping[str, Any], batch_shape: tuple[int, ...]) -> dict[str, Any]:
    variances = np.einsum("mgii->mgi", covariances)
    columns = {"variance": variances.mean(axis=1), "se": np.sqrt(variances.mean(axis=1)), "mcse": _mcse(variances)}
    summary: dict[str, Any] = {key: wald.unflatten(column, shapes, batch_shape) for key, column in columns.items()}
    return summary | {"cov": covariances.mean(axis=1).reshape(batch_shape + covariances.shape[2:])}
