"""Intervals from pivots with normal, t, gamma and beta distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jaxest.inference.interval import Interval, Tails

Bound = Callable[[float], Any]


def from_bounds(tails: Tails, lower: Bound, upper: Bound, within: tuple[float, float] = (-np.inf, np.inf)) -> Interval:
    """Evaluate each bound at its tail probability; a tail of 0 gives the edge of the range ``within``."""
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = (
            bound(tail) if tail else edge for bound, tail, edge in zip((lower, upper), tails, within, strict=True)
        )
    unknown = np.isnan(low) | np.isnan(high)
    return Interval(*(np.where(unknown, np.nan, np.clip(end, *within))[()] for end in (low, high)))


def location_interval(
    estimate: Any, se: Any, tails: Tails, df: Any = None, within: tuple[float, float] = (-np.inf, np.inf)
) -> Interval:
    """Return the interval from (estimate − θ)/se, which is normal, or t with ``df`` degrees of freedom."""

    def offset(tail: float) -> np.ndarray:
        return se * (special.ndtri(tail) if df is None else _quantile(special.stdtrit, df, tail))

    return from_bounds(tails, lambda tail: estimate + offset(tail), lambda tail: estimate - offset(tail), within)


def rate_interval(events: Any, exposure: Any, tails: Tails, events_above: Any = None) -> Interval:
    """Return the interval from rate × exposure, which is gamma; a count's upper bound has a shape of its own."""
    above = events if events_above is None else events_above
    return from_bounds(
        tails,
        lambda tail: np.where(events == 0, 0, _quantile(special.gammaincinv, events, tail)) / exposure,
        lambda tail: _quantile(special.gammainccinv, above, tail) / exposure,
        (0, np.inf),
    )


def variance_interval(squares: Any, df: Any, tails: Tails) -> Interval:
    """Return the interval from squares/variance, which is chi-square."""
    precision = rate_interval(df / 2, squares / 2, (tails[1], tails[0]))
    with np.errstate(divide="ignore"):
        return Interval(1 / precision.high, 1 / precision.low)


def beta_odds(a: Any, b: Any, tail: float) -> np.ndarray:
    """Return the lower quantile of B/(1 − B), where B is Beta(a, b), without rounding 1 − B."""
    return np.where(a == 0, 0 * b, special.betaincinv(a, b, tail) / special.betainccinv(b, a, tail))


def _quantile(inverse: Callable[..., np.ndarray], shapes: Any, tail: float) -> np.ndarray:
    """Invert once for each distinct shape, as a batch has few."""
    distinct, places = np.unique(shapes, return_inverse=True)
    return inverse(distinct, tail)[places].reshape(np.shape(shapes))
