"""`Fit`: the result of maximum likelihood."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.engine.problem import Problem
from jaxest.engine.verdict import Maximum
from jaxest.estimators import bias, paths, reasons, refits, scoring
from jaxest.estimators.bootstrap_result import Bootstrap
from jaxest.estimators.equation_result import EquationResult
from jaxest.estimators.likelihood_result import LikelihoodResult
from jaxest.estimators.natural import natural_covariance, natural_errors, natural_estimates
from jaxest.estimators.result import read_only
from jaxest.inference import wald
from jaxest.model.censoring import Scheme

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(LikelihoodResult):
    """Maximum-likelihood estimates for one dataset or a batch.

    Attributes
    ----------
    loglik, aic, bic : numpy.ndarray
        The greatest log-likelihood, all constants included, and the information criteria.
    n_obs : numpy.ndarray
        The number of observations, counted by their weights.
    iterations : numpy.ndarray
        The number of Newton or scoring steps.
    """

    _covariance_of_theta: np.ndarray
    is_scored: bool = False

    @classmethod
    def of(cls, problem: Problem, maximum: Maximum, covariance: np.ndarray, kind: str, **fields: Any) -> Fit:
        """Return the fit for a maximum, with this covariance of θ."""
        datasets, params = problem.datasets, problem.model.params
        shape, se = datasets.batch_shape, natural_errors(problem, maximum, covariance)
        return cls(
            params={name: x.reshape(shape + x.shape[1:]) for name, x in natural_estimates(problem, maximum).items()},
            se=wald.unflatten(se, {name: param.shape for name, param in params.items()}, shape),
            status=maximum.status.reshape(shape),
            _covariance_of_theta=covariance,
            ranges=params,
            batch_shape=shape,
            labels=datasets.labels,
            coords=datasets.coords,
            term_names=problem.term_names(),
            problem=problem,
            maximum=maximum,
            covariance=kind,
            **fields,
        )

    @functools.cached_property
    def cov(self) -> np.ndarray:
        flat = natural_covariance(self.problem, self.maximum, self._covariance_of_theta)
        return read_only(flat.reshape(self.batch_shape + flat.shape[1:]))

    @functools.cached_property
    def loglik(self) -> np.ndarray:
        return self._batched(self.maximum.value)

    @functools.cached_property
    def n_obs(self) -> np.ndarray:
        return self._batched(self.problem.datasets.n_obs)

    @functools.cached_property
    def iterations(self) -> np.ndarray:
        return self._batched(self.maximum.iterations.astype(int))

    @property
    def aic(self) -> np.ndarray:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.n_params * np.log(self.n_obs) - 2 * self.loglik

    def bootstrap(
        self,
        resamples: int = 1_999,
        *,
        method: str = "nonparametric",
        censoring: Scheme | None = None,
        seed: int | None = None,
        client: Any = None,
    ) -> Bootstrap:
        """Refit resampled or simulated datasets, starting from the estimate. Refits without a maximum are counted.

        Parameters
        ----------
        resamples : int
            The number for each dataset. Only their estimates and standard errors are kept.
        method : {"nonparametric", "parametric"}
            Resample the rows, or simulate from the fit with the data's covariates and truncation.
        censoring : optional
            A scheme from ``jx.censoring``, which the parametric bootstrap of censored data needs.
        seed : int, optional
        client : dask.distributed.Client, optional
            Share the refits among a cluster's workers, each of which gets the fit and its data once.
        """
        return refits.bootstrap_fit(self, resamples, method, censoring, seed, client)

    def history(self) -> dict[str, np.ndarray]:
        """Return the iterates of the climb that found the maximum, and their log-likelihood under ``"loglik"``.

        Each array has the shape ``(*batch, step, *shape)`` and begins with the start. A dataset that finished early
        repeats its last value. The climb is replayed, so a fit that does not ask pays nothing.
        """
        found = paths.history(self.problem, self.maximum, scoring.climb if self.is_scored else Problem.solve)
        return {name: x.reshape(self.batch_shape + x.shape[1:]) for name, x in found.items()}

    def bias_corrected(self) -> EquationResult:
        """Return the estimates less their bias of order 1/n (Cox and Snell), with this fit's standard errors.

        The bias is removed on the scale on which the parameters were declared, and not from functions of them.
        """
        return bias.cox_snell(self)

    def modes(self, restarts: int = 32) -> pd.DataFrame:
        """Return the local maxima that ``restarts`` starts lead to, the highest of each dataset first.

        The table has one row per dataset and mode, with its ``loglik``, the number of ``starts`` that reached it, and a
        column per term. Modes of equal height, such as a mixture's relabellings, are one row.
        """
        return paths.modes(self, restarts)

    def _batched(self, values: np.ndarray) -> np.ndarray:
        return read_only(values.reshape(self.batch_shape))

    def _reason(self, flat_index: int) -> str:
        return reasons.explain(self, flat_index)

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        problem = self.problem.take(positions)
        problem = problem.on(dataclasses.replace(problem.datasets, batch_shape=positions.shape), problem.given)
        covariance = self._covariance_of_theta[positions.ravel()]
        return {"problem": problem, "maximum": self.maximum.take(positions), "_covariance_of_theta": covariance}

    def _title(self) -> str:
        return f"Maximum-likelihood fit of {self.problem.model.name}"

    def _facts(self) -> Mapping[str, Any]:
        facts: dict[str, Any] = {
            "observations": self.n_obs,
            "log-likelihood": self.loglik,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        if dropped := int(self.problem.datasets.dropped.sum()):
            facts["missing rows dropped"] = dropped
        if held := [
            name
            for name in self.problem.model.params
            if name in self.problem.given and name not in self.problem.integers
        ]:
            facts["fixed"] = ", ".join(held)
        if self.covariance != "observed":
            facts["covariance"] = self.covariance
        if notes := getattr(self.problem.model, "notes", ()):
            facts["notes"] = " ".join(notes)
        return facts
