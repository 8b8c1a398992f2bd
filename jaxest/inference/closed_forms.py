"""Classical intervals in closed form; `jaxest.inference.intervals` describes the arguments that they share."""

from typing import Any

import numpy as np
from scipy import special

from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails, choose, tail_probabilities
from jaxest.inference.standard_pivots import beta_odds, from_bounds, location_interval, rate_interval, variance_interval
from jaxest.inference.summaries import Summary, checked, line_up, refuse, require_variation, summarise
from jaxest.model.datasets import WEIGHTS, Y
from jaxest.model.layout import sum_by_dataset
from jaxest.model.samples import check_paired, check_same_batch, read_sample


def mean(
    y: Any,
    *,
    level: float = DEFAULT_LEVEL,
    method: str | None = None,
    sd: Any = None,
    side: str = "two-sided",
    tails: Tails | None = None,
) -> Interval:
    """Return an interval for the mean of a normal sample.

    Parameters
    ----------
    y : sample
    method : {"t", "z"}, optional
        The default is exact: t, or z if ``sd`` is given. Without ``sd``, "z" is the large-sample interval.
    sd : float or array, optional
        The known standard deviation of one observation.
    """
    tails = tail_probabilities(level, side, tails)
    allowed = ("t", "z") if sd is None else ("z",)
    method = choose("method", method or allowed[0], allowed)
    sample = summarise(read_sample(y), "y", at_least=2 if sd is None else 1)
    sd = np.sqrt(require_variation(sample.variance)) if sd is None else _known("sd", sd, "positive", sample)
    return location_interval(sample.mean, sd / np.sqrt(sample.n), tails, sample.n - 1 if method == "t" else None)


def mean_difference(
    x: Any,
    y: Any,
    *,
    level: float = DEFAULT_LEVEL,
    method: str | None = None,
    sd: tuple[Any, Any] | None = None,
    side: str = "two-sided",
    tails: Tails | None = None,
) -> Interval:
    """Return an interval for the mean of ``x`` minus the mean of ``y``.

    Parameters
    ----------
    x, y : sample
    method : {"welch", "pooled", "paired", "z"}, optional
        "welch", the default, allows unequal variances; "pooled" assumes equal ones; "paired" uses the
        differences of matched rows; "z" uses ``sd``, or else treats the estimated variances as known.
    sd : (float, float), optional
        The known standard deviations of one observation of ``x`` and of ``y``.
    """
    tails = tail_probabilities(level, side, tails)
    allowed = ("welch", "pooled", "paired", "z") if sd is None else ("z",)
    method = choose("method", method or allowed[0], allowed)
    if method == "paired":
        x, y = read_sample(x), read_sample(y)
        check_paired([x, y])
        return mean(x.with_columns({Y: np.subtract(x.columns[Y], y.columns[Y], dtype=float)}), tails=tails)
    first, second = _summarise_both(x, y, at_least=2 if sd is None and method != "pooled" else 1)
    difference = first.mean - second.mean
    if method == "pooled":
        squares, df = _pool(first, second)
        return location_interval(difference, np.sqrt(squares / df * (1 / first.n + 1 / second.n)), tails, df)
    if sd is None:
        variances = [first.variance, second.variance]
    else:
        variances = [_known("sd", known, "positive", first) ** 2 for known in _pair("sd", sd)]
    of_first, of_second = variances[0] / first.n, variances[1] / second.n
    total = require_variation(of_first + of_second)
    if method == "z":
        return location_interval(difference, np.sqrt(total), tails)
    df = 1 / ((of_first / total) ** 2 / (first.n - 1) + (of_second / total) ** 2 / (second.n - 1))
    return location_interval(difference, np.sqrt(total), tails, df)


def variance(
    y: Any, *, level: float = DEFAULT_LEVEL, mean: Any = None, side: str = "two-sided", tails: Tails | None = None
) -> Interval:
    """Return the chi-square interval for the variance of a normal sample.

    Parameters
    ----------
    y : sample
    mean : float or array, optional
        The known mean, which saves a degree of freedom.
    """
    tails = tail_probabilities(level, side, tails)
    sample = summarise(read_sample(y), "y", at_least=2 if mean is None else 1)
    if mean is None:
        return variance_interval(require_variation(sample.squares), sample.n - 1, tails)
    squares = sample.squares + sample.n * (sample.mean - _known("mean", mean, "finite", sample)) ** 2
    return variance_interval(require_variation(squares), sample.n, tails)


def pooled_variance(
    x: Any, y: Any, *, level: float = DEFAULT_LEVEL, side: str = "two-sided", tails: Tails | None = None
) -> Interval:
    """Return the chi-square interval for the variance that two normal samples share."""
    tails = tail_probabilities(level, side, tails)
    return variance_interval(*_pool(*_summarise_both(x, y, at_least=1)), tails)


def variance_ratio(
    x: Any, y: Any, *, level: float = DEFAULT_LEVEL, side: str = "two-sided", tails: Tails | None = None
) -> Interval:
    """Return the F interval for the variance of normal sample ``x`` over that of ``y``."""
    tails = tail_probabilities(level, side, tails)
    first, second = _summarise_both(x, y, at_least=2)
    ratio = require_variation(first.squares) / require_variation(second.squares)
    a, b = (first.n - 1) / 2, (second.n - 1) / 2
    return from_bounds(
        tails, lambda tail: ratio * beta_odds(b, a, tail), lambda tail: ratio / beta_odds(a, b, tail), (0, np.inf)
    )


def proportion(
    successes: Any,
    trials: Any,
    *,
    level: float = DEFAULT_LEVEL,
    method: str = "wilson",
    side: str = "two-sided",
    tails: Tails | None = None,
) -> Interval:
    """Return an interval for a binomial probability.

    Parameters
    ----------
    successes, trials : int or array
    method : {"wilson", "clopper_pearson", "wald"}
        Wilson's score interval covers close to ``level``, and Clopper-Pearson's never less. Wald's, which is
        cut to [0, 1], covers far less when there are few successes or few failures.
    """
    tails = tail_probabilities(level, side, tails)
    choose("method", method, ("wilson", "clopper_pearson", "wald"))
    x, n = line_up(successes=checked("successes", successes, "count"), trials=checked("trials", trials, "count"))
    n = n * refuse(
        (x > n) | (n == 0), lambda at: f"trials={n[at]:g} must be at least 1, and at least successes={x[at]:g}."
    )
    if method == "wald":
        return location_interval(x / n, np.sqrt(x * (n - x) / n) / n, tails, within=(0, 1))
    if method == "wilson":
        return _score_interval(x, x * (n - x) / n, lambda z: n + z * z, tails, (0, 1))
    return from_bounds(
        tails,
        lambda tail: np.where(x == 0, 0 * n, special.betaincinv(x, n - x + 1, tail)),
        lambda tail: np.where(x == n, 1, special.betainccinv(x + 1, n - x, tail)),
        (0, 1),
    )


def poisson_rate(
    count: Any,
    exposure: Any = 1.0,
    *,
    level: float = DEFAULT_LEVEL,
    method: str = "exact",
    side: str = "two-sided",
    tails: Tails | None = None,
) -> Interval:
    """Return an interval for the rate of Poisson events per unit of exposure.

    Parameters
    ----------
    count : int or array
        The total number of events; an array has one total per dataset.
    exposure : float or array
        The time at risk, or the number of counts that were added up.
    method : {"exact", "score", "wald"}
        The exact interval (Garwood's) never covers less than ``level``. Wald's is cut at 0.
    """
    tails = tail_probabilities(level, side, tails)
    choose("method", method, ("exact", "score", "wald"))
    count, exposure = line_up(
        count=checked("count", count, "count"), exposure=checked("exposure", exposure, "positive")
    )
    if method == "wald":
        return location_interval(count / exposure, np.sqrt(count) / exposure, tails, within=(0, np.inf))
    if method == "score":
        return _score_interval(count, count, lambda z: exposure, tails, (0, np.inf))
    return rate_interval(count, exposure, tails, events_above=count + 1)


def poisson_rate_ratio(
    counts: tuple[Any, Any],
    exposures: tuple[Any, Any] = (1.0, 1.0),
    *,
    level: float = DEFAULT_LEVEL,
    side: str = "two-sided",
    tails: Tails | None = None,
) -> Interval:
    """Return the exact interval for the first Poisson rate over the second, given the total count.

    Parameters
    ----------
    counts, exposures : pair
        The first and the second count, and their exposures; each is a number or has one per dataset.
    """
    tails = tail_probabilities(level, side, tails)
    first, second, first_exposure, second_exposure = line_up(
        **{f"counts[{i}]": checked("counts", value, "count") for i, value in enumerate(_pair("counts", counts))},
        **{
            f"exposures[{i}]": checked("exposures", value, "positive")
            for i, value in enumerate(_pair("exposures", exposures))
        },
    )
    scale = second_exposure / first_exposure
    return from_bounds(
        tails,
        lambda tail: scale * beta_odds(first, second + 1, tail),
        lambda tail: scale / beta_odds(second, first + 1, tail),
        (0, np.inf),
    )


def exponential_rate(
    y: Any, *, level: float = DEFAULT_LEVEL, side: str = "two-sided", tails: Tails | None = None
) -> Interval:
    """Return the exact interval for the rate of an exponential sample: 2 × rate × Σy is chi-square on 2n."""
    tails = tail_probabilities(level, side, tails)
    y = read_sample(y)
    sample = summarise(y, "y", at_least=1)
    negatives = sum_by_dataset((y.columns[Y] < 0) & (y.columns.get(WEIGHTS, 1) > 0), y.lengths).reshape(y.batch_shape)
    valid = refuse(
        (negatives > 0) | (sample.mean == 0),
        lambda at: f"y has {negatives[at]:g} negative values and mean {sample.mean[at]:g}; pass positive lifetimes.",
    )
    return rate_interval(sample.n, valid * sample.n * sample.mean, tails)


def _score_interval(count: Any, variance: Any, divisor: Any, tails: Tails, within: tuple[float, float]) -> Interval:
    """Solve the quadratic that inverts the score test of a count."""

    def root(z: float) -> np.ndarray:
        return (count + (z * z / 2 + z * np.sqrt(variance + z * z / 4))) / divisor(z)

    return from_bounds(tails, lambda tail: root(special.ndtri(tail)), lambda tail: root(-special.ndtri(tail)), within)


def _summarise_both(x: Any, y: Any, at_least: int) -> tuple[Summary, Summary]:
    x, y = read_sample(x), read_sample(y)
    check_same_batch([x, y])
    return summarise(x, "x", at_least), summarise(y, "y", at_least)


def _pool(first: Summary, second: Summary) -> tuple[np.ndarray, np.ndarray]:
    df = first.n + second.n - 2
    valid = refuse(df < 1, lambda _: "x and y need at least 3 observations between them.")
    return require_variation(valid * (first.squares + second.squares)), df


def _known(name: str, value: Any, kind: str, sample: Summary) -> np.ndarray:
    known = checked(name, value, kind)
    if known.shape not in ((), sample.n.shape):
        raise ValueError(f"{name} has shape {known.shape}; pass a number, or one per dataset: {sample.n.shape}.")
    return known


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    if not np.iterable(value) or len(list(value)) != 2:
        raise ValueError(f"{name}={value!r} must be a pair, with one entry for each of the two samples.")
    first, second = value
    return first, second
