"""What a maximum-likelihood fit can say from its likelihood: profile intervals, curves, regions and tests."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxest.engine.maximum import find_maximum
from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role
from jaxest.engine.warning import warn
from jaxest.estimators import comparing_fits, selection
from jaxest.estimators.calibration import Calibration
from jaxest.estimators.wald_result import Derived, WaldResult
from jaxest.inference import goodness, wald
from jaxest.inference.constrained import values_or_limits
from jaxest.inference.hypotheses import Held, HypothesisTest, read_points
from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails, tail_probabilities
from jaxest.inference.profile import Profiler, roots_of
from jaxest.inference.surface import ProfileCurve, Region, natural_derivatives
from jaxest.model.arguments import check_count
from jaxest.model.censoring import Scheme
from jaxest.model.param import Param
from jaxest.model.space import Space

_CURVE_ROOT = 3.0  # A curve runs down to a relative likelihood of about 1%.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LikelihoodResult(WaldResult):
    """Estimates that maximise a likelihood, with the means to evaluate it again.

    Methods that take a point take it by parameter or by term, as in ``rate=2.0`` or ``**{"beta[1]": 0}``. Values may
    have leading axes, which broadcast with the batch's as in NumPy.

    Attributes
    ----------
    problem, maximum
        The likelihood of these datasets, and what the solver found.
    covariance : str
        How ``cov`` and ``se`` were estimated.
    """

    problem: Problem
    maximum: Maximum
    covariance: str = "observed"

    @property
    def n_params(self) -> int:
        """The number of parameters that were estimated."""
        return self.problem.space.size + len(self.problem.integers)

    @property
    def _interval_methods(self) -> tuple[str, ...]:
        # Whoever asks for a sandwich doubts the model, on which the likelihood ratio relies.
        usual = super()._interval_methods
        return (*usual, "profile") if self.covariance == "sandwich" else ("profile", *usual)

    def loglik_at(self, /, **point: Any) -> np.ndarray:
        """Return the log-likelihood at a point; parameters that are not named stay at their estimates."""
        problem, params, index = self._point(point)
        theta = np.hstack(
            [np.zeros((index.size, 0)), *(problem.space.free(name, params[name]) for name in problem.space.params)]
        )
        values = values_or_limits(problem, theta, index.ravel())
        return np.where(np.isnan(theta).any(axis=1), np.nan, values).reshape(index.shape)[()]

    def relative_likelihood(self, /, **point: Any) -> np.ndarray:
        """Return the likelihood at a point as a share of its maximum; see `profile` to maximise the others out."""
        return np.exp(self.loglik_at(**point) - self.maximum.value.reshape(self.batch_shape))

    def score(self, /, **point: Any) -> dict[str, np.ndarray]:
        """Return the slope of the log-likelihood at a point, for each estimated parameter on its natural scale."""
        problem, params, index = self._point(point)
        shapes = {name: param.shape for name, param in self.problem.space.params.items()}
        return wald.unflatten(natural_derivatives(problem, params, index.ravel())[0], shapes, index.shape)

    def information(self, /, **point: Any) -> np.ndarray:
        """Return the observed information at a point: minus the Hessian in the estimated terms, in their order."""
        problem, params, index = self._point(point)
        information = natural_derivatives(problem, params, index.ravel())[1]
        return information.reshape((*index.shape, *information.shape[1:]))

    def likelihood_interval(self, height: float) -> dict[str, Interval]:
        """Return, for each parameter, where its profile likelihood is at least ``height`` times the maximum."""
        if not (isinstance(height, numbers.Real) and 0 < height < 1):
            raise ValueError(f"height={height!r} must be a number strictly between 0 and 1, such as 0.15.")
        root = math.sqrt(-2 * math.log(height))
        return self._parameter_intervals((-root, root), None)

    def profile(self, term: str, values: Any = None, *, points: int = 61) -> ProfileCurve:
        """Return the profile likelihood of one term.

        Parameters
        ----------
        term : str
            Such as ``"rate"`` or ``"beta[1]"``.
        values : array, optional
            Where to evaluate it, of shape ``(points,)`` or ``(points, *batch)``.
        points : int
            Without ``values``, the size of a grid that runs down to a relative likelihood of about 1%.
        """
        values = self._grid(term, values, points, _CURVE_ROOT)
        loglik = self._profiled({term: values})
        return ProfileCurve(values, loglik, np.exp(loglik - self.maximum.value.reshape(self.batch_shape)))

    def region(self, x: str, y: str, level: float = DEFAULT_LEVEL, *, points: int = 41) -> Region:
        """Return the joint confidence region of two terms, by the likelihood ratio, on a grid that covers it.

        Its boundary is where the relative likelihood is ``1 - level``, so a region at any height is a ``level`` too.
        """
        height = sum(tail_probabilities(level))
        if x == y:
            raise ValueError(f"x and y are both {x!r}. Name two terms, or use profile for one.")
        if (self.maximum.roles == Role.WALL).any():
            raise ValueError(
                "The support moves with the parameters, so a region has no chi-square level. Use interval."
            )
        root = 1.1 * math.sqrt(-2 * math.log(height))
        across, up = np.broadcast_arrays(self._grid(x, None, points, root)[:, None], self._grid(y, None, points, root))
        loglik = self._profiled({x: across, y: up})
        return Region(across, up, np.exp(loglik - self.maximum.value.reshape(self.batch_shape)), height)

    def test(
        self,
        null: Mapping[str, Any] | LikelihoodResult,
        *,
        method: str | None = None,
        resamples: int | None = None,
        censoring: Scheme | None = None,
        seed: int | None = None,
    ) -> HypothesisTest:
        """Test fixed values, or a smaller model, against this fit.

        Parameters
        ----------
        null : dict or Fit
            Values by parameter or by term, as in ``{"beta[1]": 0}``, the same for all datasets or one for each; or a
            fit to the same data of a model that is a special case of this one.
        method : {"likelihood_ratio", "score", "wald"}, optional
            Only the likelihood ratio can compare two different models. It is the default, except that a fit with a
            sandwich covariance uses that, by Wald's test.
        resamples : int, optional
            Calibrate the likelihood ratio by this many datasets simulated under the null, in place of chi-square.
        censoring : optional
            For simulating censored data, the scheme from ``jx.censoring``.
        seed : int, optional
        """
        if method is None:
            method = "wald" if self.covariance == "sandwich" else "likelihood_ratio"
        calibration = None if resamples is None else Calibration(resamples, censoring, seed)
        return comparing_fits.compare(self, null, method, calibration)

    def frequencies(self, edges: Any = None) -> goodness.Frequencies:
        """Return a table of observed against fitted frequencies; its ``test()`` is Pearson's chi-square.

        Parameters
        ----------
        edges : array, optional
            Where to cut the cells, each of which includes its upper edge. Counts get a cell each by default.
        """
        return goodness.frequencies(self.problem.model, self.problem.datasets, self._anchors(), self.n_params, edges)

    def _intervals(self, method: str, tails: Tails, derived: Derived | None = None) -> dict[str, Interval]:
        if method != "profile" or not self.status.size:
            return super()._intervals(method, tails, derived)
        if derived is None:
            return self._parameter_intervals(roots_of(tails), tails)
        profiler, estimates = self._profiler(), wald.flatten(self._flat(derived.params))
        ends = profiler.function_ends(derived.targets, estimates, roots_of(tails), tails)
        self._report(profiler.troubles, "an end of an interval")
        return {name: self._as_interval(pair) for name, pair in ends.items()}

    def _parameter_intervals(self, roots: Tails, tails: Tails | None) -> dict[str, Interval]:
        profiler = self._profiler()
        ends = profiler.parameter_ends(roots, tails)
        self._report(profiler.troubles, "an end of an interval")
        return {
            name: self._as_interval(ends[name]) if name in ends else Interval(value, value)
            for name, value in self.params.items()
        }

    def _as_interval(self, ends: np.ndarray) -> Interval:
        return Interval(*(end.reshape((*self.batch_shape, *end.shape[1:]))[()] for end in ends))

    def _profiler(self) -> Profiler:
        if self.problem.integers:
            raise ValueError(
                f"{self.problem.integers[0]!r} is a whole number, so the likelihood ratio is not chi-square. Hold it "
                "with fixed=, use fit.bootstrap(), or read fit.relative_likelihood(...) over its values."
            )
        return Profiler(*self._unconstrained)

    @functools.cached_property
    def _unconstrained(self) -> tuple[Problem, Maximum]:
        """The fit on the unconstrained scale, where every edge is at infinity."""
        problem = self.problem
        if problem.space.reparameterize:
            return problem, self.maximum
        problem, estimates = dataclasses.replace(problem, space=Space(problem.space.params), built={}), self._anchors()
        start = np.hstack([problem.space.free(name, estimates[name]) for name in problem.space.params])
        return problem, find_maximum(problem, np.where(np.isfinite(start), start, np.nan))

    def _report(self, troubles: Mapping[int, str], what: str) -> None:
        if troubles and not self.batch_shape:
            warn(f"NaN for {what}. {troubles[0]}")
        elif troubles:
            first = min(troubles)
            warn(
                f"{len(troubles):,} of {self.status.size:,} datasets have NaN for {what}; repeat the call on "
                f"fit[index] for any one's reason. The first is {selection.describe(self, first)}: {troubles[first]}"
            )

    def _read(self, point: Mapping[str, Any], params: Mapping[str, Param]) -> tuple[Held, np.ndarray]:
        terms = np.array(self.terms)[wald.entry_positions(self._flat(self.params), tuple(params))].tolist()
        return read_points(point, params, terms, self.batch_shape)

    def _point(self, point: Mapping[str, Any]) -> tuple[Problem, dict[str, np.ndarray], np.ndarray]:
        """Return the parameters at each point, flat, and which of a problem's datasets each point belongs to."""
        (held, index), problem = self._read(point, self.ranges), self.problem
        estimates = self._anchors()
        entries = np.where(held.mask, held.values, wald.flatten(estimates)[index.ravel()])
        params = wald.unflatten(entries, self._shapes, (index.size,))
        if held.mask[wald.entry_positions(estimates, tuple(problem.given))].any():
            problem = problem.on(problem.datasets.take(index), {name: params[name] for name in problem.given})
            index = np.arange(index.size).reshape(index.shape)
        return problem, params, index

    def _anchors(self) -> dict[str, np.ndarray]:
        """Return the estimates, flat, with those at infinity replaced by finite ones that fit as well."""
        is_fitted = self.maximum.status != Status.INVALID_DATA
        params = {
            **self.maximum.given,
            **self.problem.space.natural(np.where(is_fitted[:, None], self.maximum.anchor, np.nan)),
        }
        return {name: params[name] for name in self.params}

    def _grid(self, term: str, values: Any, points: int, root: float) -> np.ndarray:
        if term not in self.terms:
            raise ValueError(f"term={term!r} is not one of {self.terms}.")
        if values is not None:
            values = np.atleast_1d(np.asarray(values, float))
            if values.shape[1:] not in ((), self.batch_shape):
                raise ValueError(f"values has shape {values.shape}; it must be (points,), or add {self.batch_shape}.")
            return np.broadcast_to(values.T, (*self.batch_shape[::-1], len(values))).T
        check_count("points", points, least=2)
        ends = self._profiler().parameter_ends((-root, root))
        params, entry = self._flat(self.params), self.terms.index(term)
        low, high = (wald.flatten(params | {k: pair[side] for k, pair in ends.items()})[:, entry] for side in (0, 1))
        # Towards an end that is infinite or unknown, go well beyond the other end.
        other = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0.0))
        span = 20 * np.fmax(np.abs(other), 1)
        low, high = np.where(np.isfinite(low), low, other - span), np.where(np.isfinite(high), high, other + span)
        edges = [wald.entry_ends(self.ranges[name]) for name in params]
        low, high = np.clip([low, high], *(np.concatenate([e[side].ravel() for e in edges])[entry] for side in (0, 1)))
        return np.linspace(low, high, points).reshape((points, *self.batch_shape))

    def _profiled(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        profiler = self._profiler()
        held, index = self._read(point, profiler.space.params)
        coordinates, values = held.coordinates(profiler.space)
        loglik = profiler.held_maximum(index.ravel(), coordinates, values).value
        self._report(profiler.troubles, "some of the profile")
        return loglik.reshape(index.shape)
