"""`jx.posterior` and `jx.prior`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist

from jaxest.engine.resampling import streams_for
from jaxest.engine.status import Status
from jaxest.estimators.bayes.belief import Belief
from jaxest.estimators.bayes.enumeration import Enumeration
from jaxest.estimators.bayes.joined import Joined
from jaxest.estimators.bayes.laplace import Laplace
from jaxest.estimators.bayes.nuts import Chains
from jaxest.estimators.bayes.posterior_result import Posterior
from jaxest.estimators.bayes.quadrature import Quadrature
from jaxest.estimators.bayes.target import Target
from jaxest.estimators.result import warn_if_troubled
from jaxest.inference.interval import choose
from jaxest.model.arguments import check_count
from jaxest.model.model import Model
from jaxest.model.param import Param

_MOST_FOR_QUADRATURE = 3


def posterior(
    model: Any,
    data: Any,
    *,
    prior: Any = None,
    method: str = "nuts",
    chains: int = 4,
    draws: int = 1_000,
    warmup: int | None = None,
    fixed: Mapping[str, Any] | None = None,
    seed: int | None = None,
    client: Any = None,
) -> Posterior:
    """Compute the posterior of a model's parameters, for one dataset or each of a batch.

    Parameters
    ----------
    model : Model or NumPyro distribution class
    data : array_like or Data
    prior : dict, callable or "jeffreys"
        A dict gives each parameter a NumPyro distribution, a function that returns its log-density, or a dict of
        values and their probabilities. A function takes all the parameters by name and returns their joint
        log-density on the natural scale, which may be improper. A `Model.from_numpyro` brings priors of its own,
        which those given here replace.
    method : {"nuts", "quadrature", "laplace"}
        Sampling; integration over one to three terms, which may be discrete; or a Gaussian at the mode.
    chains, draws : int
        The number of chains, and of draws kept from each.
    warmup : int, optional
        NUTS transitions before the first draw: by default 100 for a nearly Gaussian posterior, and otherwise 1,000.
    fixed : dict, optional
        Values at which to hold parameters, as for `fit`.
    seed : int, optional
        Each dataset has its own stream, so its draws depend neither on the number of cores nor, beyond rounding,
        on the rest of the batch.
    client : dask.distributed.Client, optional
        Share the datasets among a cluster's workers. The answers are those of a local run.

    Returns
    -------
    Posterior

    Raises
    ------
    ValueError
        If a parameter has no prior, or a single dataset is invalid.
    MemoryError
        Before sampling, if the draws would not fit.

    Examples
    --------
    >>> post = jx.posterior(dist.Poisson, y, prior={"rate": dist.Gamma(2, 1)}, seed=0)
    >>> post.interval(0.9, method="hpd")["rate"]
    """
    choose("method", method, ("nuts", "quadrature", "laplace"))
    check_count("chains", chains)
    check_count("draws", draws, least=8)
    if warmup is not None:
        check_count("warmup", warmup, least=20)
    target = Target.of(model, data, prior, fixed)
    datasets = target.problem.datasets
    belief = _compute(target, method, (chains, draws, streams_for(seed, datasets.count)), warmup, client)
    if not datasets.batch_shape and belief.known.status[0] == Status.INVALID_DATA:
        raise ValueError(belief.known.reasons[0])
    result = Posterior.of(
        belief,
        np.arange(datasets.count).reshape(datasets.batch_shape),
        labels=datasets.labels,
        coords=datasets.coords,
        term_names=target.problem.term_names(),
    )
    _warn_of_suspects(result)
    return result


def prior(distributions: Mapping[str, Any], *, seed: int | None = None) -> Posterior:
    """Return a prior as the posterior of no data, for its summaries, intervals and regions.

    Parameters
    ----------
    distributions : dict
        Each parameter's NumPyro distribution, or its dict of values and probabilities.
    seed : int, optional
        For the draws. Over three terms are sampled by NUTS, and fewer are integrated.

    Examples
    --------
    >>> jx.prior({"rate": dist.Gamma(4, 1)}).interval(0.9, method="hpd")["rate"]
    """
    if not (isinstance(distributions, Mapping) and distributions):
        raise TypeError(f"distributions={distributions!r} must be a dict, such as {{'rate': dist.Gamma(4, 1)}}.")
    params = {
        name: Param(d.support, d.shape()) if isinstance(d, dist.Distribution) else Param()
        for name, d in distributions.items()
    }
    method = "quadrature" if sum(param.size for param in params.values()) <= _MOST_FOR_QUADRATURE else "nuts"
    return posterior(Model(no_data, params), np.zeros(1), prior=distributions, method=method, seed=seed)


def no_data(y: Any, **_: Any) -> Any:
    """Return the log-likelihood under which a posterior is its prior."""
    return 0.0 * y


def _compute(
    target: Target, method: str, sampling: tuple[int, int, np.ndarray], warmup: int | None, client: Any
) -> Belief:
    discrete = target.prior.discrete
    if discrete and target.prior.is_jeffreys:
        raise ValueError(f"{discrete[0]} takes whole numbers, so it has no Jeffreys prior. Hold it with fixed=.")
    if discrete and method != "quadrature":
        raise ValueError(
            f"{discrete[0]} is discrete, and method={method!r} needs derivatives. Use method='quadrature', "
            "or hold it with fixed=."
        )
    if method == "nuts":
        return Chains(target, *sampling, warmup, client)
    size = target.space.size + sum(target.unknowns[name].size for name in discrete)
    if method == "quadrature" and size > _MOST_FOR_QUADRATURE:
        raise ValueError(
            f"method='quadrature' integrates over at most {_MOST_FOR_QUADRATURE} terms, and the model has {size}. "
            "Use method='nuts' or 'laplace', or hold some with fixed=."
        )
    kind = Laplace if method == "laplace" else Enumeration if discrete else Quadrature
    return kind(target, *sampling) if client is None else Joined(kind, target, *sampling, client)


def _warn_of_suspects(result: Posterior) -> None:
    """Warn now, but pay for the diagnostics of the whole batch only if a cheap screen has found trouble."""
    if result.belief.verdicts(result.belief.suspects()).status.any():
        warn_if_troubled(result)
