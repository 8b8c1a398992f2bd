"""The leave-one-out jackknife of any statistic."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from jaxest.engine.status import Status
from jaxest.estimators.resampled import LeftOut, Resampled, Values, apply_each
from jaxest.estimators.resampler import Resampler
from jaxest.estimators.result import read_only, warn_if_troubled
from jaxest.inference.interval import Interval, choose, tail_probabilities
from jaxest.inference.resampling import jackknife_errors
from jaxest.inference.standard_pivots import location_interval
from jaxest.model.samples import read_samples


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Jackknife(Resampled):
    """The jackknife's standard error and bias of an estimate.

    ``interval`` is centred on the estimate less its bias. Its methods are "t", the default, and "normal".

    Attributes
    ----------
    left_out : sequence of LeftOut
        For each independent sample, the estimates without each of its observations.
    df : dict of str to numpy.ndarray
        The degrees of freedom of ``se``: n − 1 for one sample, and Satterthwaite's for several.
    """

    left_out: Sequence[LeftOut]
    df: Values

    @classmethod
    def from_left_out(cls, params: Values, left_out: Sequence[LeftOut], **fields: Any) -> Self:
        """Work out ``se``, ``bias`` and ``df``; ``fields`` are the other attributes."""
        se, bias, df = {}, {}, {}
        for name, estimate in params.items():
            se[name], bias[name], df[name] = jackknife_errors(estimate, [sample.of(name) for sample in left_out])
        frozen = tuple(LeftOut(*map(read_only, sample)) for sample in left_out)
        return cls(params=params, se=se, bias=bias, df=df, left_out=frozen, **fields)

    def derive(self, **functions: Callable[..., Any]) -> Self:
        """Return the jackknife of JAX functions that take the parameters by name."""
        left_out = [sample.derive(functions) for sample in self.left_out]
        return self.from_left_out(apply_each(functions, self.params, self.batch_shape), left_out, **self._origin())

    def _intervals_by_name(self, level: float, method: str | None = None, **options: Any) -> dict[str, Interval]:
        tails = tail_probabilities(level, **options)
        uses_t = choose("method", method or "t", ("t", "normal")) == "t"
        return {
            name: location_interval(estimate - self.bias[name], self.se[name], tails, self.df[name] if uses_t else None)
            for name, estimate in self.params.items()
        }

    def _troubles(self) -> list[tuple[np.ndarray, Status, str]]:
        return [
            (
                self._in_any_term({name: ~np.isfinite(bias) for name, bias in self.bias.items()}),
                Status.NOT_CONVERGED,
                "The statistic fails without some observation, so there is no standard error; see .left_out.",
            ),
            (
                self._in_any_term({name: np.isnan(se) for name, se in self.se.items()}),
                Status.NOT_IDENTIFIED,
                "Leaving out any observation gives the same value, so there is no standard error: the data are "
                "constant, or the statistic is not smooth. Try jx.bootstrap.",
            ),
        ]

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        left_out = tuple(self._left_out_at(positions, sample) for sample in self.left_out)
        return {**super()._fields_at(positions), "df": self._take(self.df, positions), "left_out": left_out}


def jackknife(
    statistic: Callable[..., Any], data: Any, *, paired: bool | None = None, event_ndim: int = 0
) -> Jackknife:
    """Leave out each observation in turn to learn a smooth statistic's standard error and bias.

    It evaluates the statistic n times and uses no random numbers. For a median or another quantile its standard
    error is inconsistent: use `bootstrap`.

    Parameters
    ----------
    statistic, data, paired, event_ndim
        As for `bootstrap`.

    Returns
    -------
    Jackknife
    """
    resampler = Resampler(statistic, read_samples(data, paired, event_ndim))
    result = Jackknife.from_left_out(resampler.estimates(), resampler.left_out(), **resampler.origin())
    warn_if_troubled(result)
    return result
