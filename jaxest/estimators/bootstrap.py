"""The nonparametric bootstrap of any statistic."""

import functools
from collections.abc import Callable
from typing import Any

from jaxest.engine.resampling import streams_for
from jaxest.estimators.bootstrap_result import Bootstrap
from jaxest.estimators.resampler import Resampler
from jaxest.model.arguments import check_count
from jaxest.model.samples import read_samples

# With this many groups, the acceleration's error (about 0.4/groups) is far below the bootstrap's own.
_FEWEST_JACKKNIFE_GROUPS = 1_000


def bootstrap(
    statistic: Callable[..., Any],
    data: Any,
    *,
    resamples: int = 9_999,
    seed: int | None = None,
    paired: bool | None = None,
    event_ndim: int = 0,
    se: Callable[..., Any] | None = None,
    client: Any = None,
) -> Bootstrap:
    """Resample the data with replacement to learn a statistic's standard error, bias and intervals.

    Parameters
    ----------
    statistic : callable
        Takes one dataset as float64 arrays and returns a number, an array or a dict of them. If it refuses floats,
        as ``np.bincount`` does, integer and boolean data stay so. JAX code is compiled, once for each size of dataset.
        NumPy code works too, and is fastest if it takes ``axis``.
    data : array, list of arrays, Data, or a tuple or dict of these
        An array has shape ``(*batch, n)``: leading axes are datasets, each with its own bootstrap. A list of arrays
        is a batch too. A tuple is passed to ``statistic`` by position and a dict by name. The covariates of a `Data`
        are passed by name and resampled with their rows, and its weights are frequencies.
    resamples : int
        The number of resamples of each dataset. Only their statistics are kept.
    seed : int, optional
        The same seed gives the same resamples on any number of cores.
    paired : bool, optional
        True resamples the rows of a tuple or dict together, and False resamples each sample on its own.
        It is required when the lengths are equal.
    event_ndim : int
        The number of trailing axes that make up one observation: 1 resamples the rows of a matrix.
    se : callable, optional
        Like ``statistic``, but returns its standard error. The studentized interval needs it.
    client : dask.distributed.Client, optional
        Share the resamples among a cluster's workers. The answers are those of a local run.

    Returns
    -------
    Bootstrap
        A statistic that is one array is named "statistic" in ``params``, ``se``, ``bias`` and ``replicates``.

    Notes
    -----
    Observations must be independent: resampling the points of a time series gives intervals that are too short.
    With more observations than ``max(resamples, 1000)``, BCa's jackknife leaves out that many random groups.

    Examples
    --------
    >>> jx.bootstrap(jnp.mean, y, seed=0).interval(0.95)
    >>> jx.bootstrap(lambda u, x: x.mean() / u.mean(), (u, x), paired=True, seed=0).interval(method="percentile")
    """
    check_count("resamples", resamples, least=2)
    samples = read_samples(data, paired, event_ndim)
    streams = streams_for(seed, samples.sources[0].count)
    resampler = Resampler(statistic, samples, client)
    fields: dict[str, Any] = {}
    if se is not None:
        errors = Resampler(se, samples, client)
        if errors.statistic.shapes != resampler.statistic.shapes:
            raise ValueError(
                f"se returns {errors.statistic.shapes} and statistic returns {resampler.statistic.shapes}; "
                "return one standard error for each value."
            )
        fields = {"estimate_se": errors.estimates(), "replicate_se": errors.replicates(resamples, streams)}
    estimates, replicates = resampler.estimates(), resampler.replicates(resamples, streams)
    fields |= resampler.origin()
    # Done now, as the data or the statistic's closure may have changed by the time an interval is asked for.
    left_out = resampler.left_out(at_most=max(resamples, _FEWEST_JACKKNIFE_GROUPS))
    result = Bootstrap.from_replicates(estimates, replicates, jackknife=functools.partial(list, left_out), **fields)
    result.warn_if_troubled()
    return result
