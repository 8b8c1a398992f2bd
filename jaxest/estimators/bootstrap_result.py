"""`Bootstrap`: replicates of an estimate, and what follows from them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxest.engine.status import Status
from jaxest.engine.warning import warn
from jaxest.estimators.resampled import LeftOut, Resampled, Values, apply_each
from jaxest.estimators.result import read_only, warn_if_troubled
from jaxest.estimators.selection import describe
from jaxest.estimators.tables import by_term
from jaxest.inference import resampling
from jaxest.inference.interval import Interval, Tails, choose, tail_probabilities

Jackknives = Callable[[], Sequence[LeftOut]]

_METHODS = ("bca", "percentile", "basic", "normal", "studentized")
_TOLERATED_FAILURES = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Bootstrap(Resampled):
    """The bootstrap distribution of an estimate, with its standard error and bias.

    ``interval`` has these methods:

    - "bca", the default where there is a jackknife: corrected for bias and skewness, and right on any scale.
    - "percentile": quantiles of the replicates; the default otherwise.
    - "basic": those quantiles reflected about the estimate.
    - "normal": the estimate less its bias, plus and minus a multiple of ``se``.
    - "studentized": the bootstrap-t, which needs a standard error for each replicate.

    A resample that fails is NaN, is counted in `failures`, and is left out of the summaries. Past 1% the status is
    NOT_CONVERGED. Where no resample changes the estimate, as with constant data, it is NOT_IDENTIFIED.

    Attributes
    ----------
    replicates : dict of str to numpy.ndarray
        The estimate from each resample, of shape ``(*batch, resample, *shape)``.
    estimate_se, replicate_se : dict or None
        For studentizing: the standard errors that the estimator itself reports, on the data and on each resample.
    jackknife : callable or None
        Returns a `LeftOut` for each independent sample. It is called only for a BCa interval.
    """

    replicates: Values
    estimate_se: Values | None = None
    replicate_se: Values | None = None
    jackknife: Jackknives | None = None

    @classmethod
    def from_replicates(
        cls, params: Values, replicates: Values, *, batch_shape: tuple[int, ...], **fields: Any
    ) -> Self:
        """Work out ``se`` and ``bias``; ``fields`` are the other attributes, ``estimate_status`` and ``notes`` too."""
        se, bias, constant = {}, {}, np.ones(batch_shape, bool)
        for name, estimate in params.items():
            values = np.moveaxis(replicates[name], len(batch_shape), -1)
            mean, se[name] = resampling.mean_and_sd(values)
            with np.errstate(invalid="ignore"):
                bias[name] = mean - estimate
            constant &= resampling.is_constant(values).all(axis=tuple(range(len(batch_shape), mean.ndim)))
        for name in params:  # A standard error of 0 would claim certainty.
            se[name][constant] = np.nan
        return cls(params=params, se=se, bias=bias, replicates=replicates, batch_shape=batch_shape, **fields)

    @property
    def resamples(self) -> int:
        """The number of resamples of each dataset, failures included."""
        return next(iter(self.replicates.values())).shape[len(self.batch_shape)]

    @functools.cached_property
    def failures(self) -> np.ndarray:
        """The number of each dataset's resamples that failed; 0 for an invalid dataset, which has none."""
        flags = {name: np.isnan(values) for name, values in self.replicates.items()}
        for name, values in (self.replicate_se or {}).items():
            flags[name] |= np.isnan(values)
        failed = self._in_any_term(flags, (self.resamples,)).sum(axis=-1)
        return read_only(np.where(self.estimate_status == Status.INVALID_DATA, 0, failed))

    def derive(self, **functions: Callable[..., Any]) -> Self:
        """Return the bootstrap of JAX functions that take the parameters by name, without resampling again."""
        return self.from_replicates(
            apply_each(functions, self.params, self.batch_shape),
            apply_each(functions, self.replicates, (*self.batch_shape, self.resamples)),
            jackknife=self._jackknife_after(functools.partial(LeftOut.derive, functions=functions)),
            **self._origin(),
        )

    def warn_if_troubled(self) -> None:
        """Issue one warning if a dataset is troubled or, failing that, if any resample failed."""
        warn_if_troubled(self)
        if np.any(self.failures) and not np.any(self.status):
            first = int(np.flatnonzero(self.failures)[0])
            several = f"Resamples failed in {np.count_nonzero(self.failures):,} datasets; see .failures. "
            warn((f"{several}The first is {describe(self, first)}: " if self.batch_shape else "") + self._reason(first))

    def _intervals_by_name(self, level: float, method: str | None = None, **options: Any) -> dict[str, Interval]:
        tails = tail_probabilities(level, **options)
        method = choose("method", method or ("bca" if self.jackknife else "percentile"), _METHODS)
        intervals, doubts = {}, {}
        for name, estimate in self.params.items():
            ends, doubt, fixed = self._interval_of(name, method, tails)
            # A term that never moves, such as a correlation matrix's diagonal, is known if others do move.
            has_spread = np.isfinite(estimate) & ~np.isnan(self.se[name])
            intervals[name] = Interval(
                *(np.where(has_spread, np.where(fixed, estimate, end), np.nan)[()] for end in ends)
            )
            doubts[name] = np.where(has_spread & ~fixed, doubt, resampling.Doubt.NONE)
        self._warn_of(by_term(self, doubts), method)
        return intervals

    def _interval_of(self, name: str, method: str, tails: Tails) -> tuple[Interval, np.ndarray, np.ndarray]:
        rank, estimate = len(self.batch_shape), np.asarray(self.params[name])
        replicates = np.moveaxis(self.replicates[name], rank, -1)
        if method == "percentile":
            answer = resampling.percentile_interval(replicates, tails)
        elif method == "basic":
            answer = resampling.basic_interval(estimate, replicates, tails)
        elif method == "normal":
            answer = resampling.normal_interval(estimate, replicates, tails)
        elif method == "bca":
            acceleration = resampling.acceleration([sample.of(name) for sample in self._left_out])
            answer = resampling.bca_interval(estimate, replicates, acceleration, tails)
        elif self.estimate_se is None or self.replicate_se is None:
            raise ValueError(
                "method='studentized' needs a standard error for each resample. Pass se=, a function of the data "
                "that returns it, to jx.bootstrap; or use method='bca'."
            )
        else:
            replicate_se = np.moveaxis(self.replicate_se[name], rank, -1)
            answer = resampling.studentized_interval(estimate, self.estimate_se[name], replicates, replicate_se, tails)
        return *answer, resampling.is_constant(replicates)

    def _warn_of(self, doubts: np.ndarray, method: str) -> None:
        if doubts.any():
            dataset, term = map(int, np.unravel_index(doubts.argmax(), doubts.shape))  # The gravest.
            among = (
                f" of {describe(self, dataset)} (one of {doubts.any(axis=1).sum():,} in doubt)"
                if self.batch_shape
                else ""
            )
            warn(f"In the {method} interval for {self.terms[term]}{among}, {resampling.DOUBTS[doubts[dataset, term]]}")

    @functools.cached_property
    def _left_out(self) -> Sequence[LeftOut]:
        if self.jackknife is None:
            raise ValueError("method='bca' needs a jackknife, which this bootstrap lacks; use method='percentile'.")
        return self.jackknife()

    def _jackknife_after(self, change: Callable[[LeftOut], LeftOut]) -> Jackknives | None:
        return None if self.jackknife is None else functools.partial(_changed_jackknife, self, change)

    def _troubles(self) -> list[tuple[np.ndarray, Status, str]]:
        has_spread = self._in_any_term({name: ~np.isnan(se) for name, se in self.se.items()})
        return [
            (
                self.failures > _TOLERATED_FAILURES * self.resamples,
                Status.NOT_CONVERGED,
                "The resamples that worked may not be typical: use an estimate that is defined for all of them.",
            ),
            (
                ~has_spread,
                Status.NOT_IDENTIFIED,
                "Every resample gives the same value, so there is no standard error or interval: the data are "
                "constant, or too heavily tied for this statistic. Use an exact interval or a model.",
            ),
        ]

    def _reason(self, flat_index: int) -> str:
        failures = np.ravel(self.failures)[flat_index]
        failed = f"{failures:,} of {self.resamples:,} resamples failed and are left out. " if failures else ""
        return failed + super()._reason(flat_index)

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        own = {
            name: self._take(getattr(self, name), positions) for name in ("replicates", "estimate_se", "replicate_se")
        }
        jackknife = self._jackknife_after(functools.partial(self._left_out_at, positions))
        return {**super()._fields_at(positions), **own, "jackknife": jackknife}

    def _facts(self) -> Mapping[str, Any]:
        return {"resamples": self.resamples, "failed": self.failures}


def _changed_jackknife(source: Bootstrap, change: Callable[[LeftOut], LeftOut]) -> list[LeftOut]:
    return list(map(change, source._left_out))
