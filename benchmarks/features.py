"""The cases of breadth.py: each public feature, beside what SciPy, statsmodels or iminuit offers for one dataset."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import iminuit
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.sandbox.regression.gmm import LinearIVGMM
from statsmodels.stats.proportion import proportion_confint

import jaxest as jx
from jaxest import distributions as added

Size = tuple[int, ...]  # (n,) for one dataset, or (datasets, n).
USUAL: tuple[Size, ...] = ((37,), (1_001, 37))
EXTREME: tuple[Size, ...] = ((5,), (1_001, 5), (100_000,))
FEW: tuple[Size, ...] = ((37,), (33, 37))


@dataclass
class Case:
    name: str
    draw: Callable  # (rng, size) -> arrays that lead with ``size``.
    ours: Callable  # Takes those arrays.
    peer: tuple[str, Callable] | None = None  # Its name, and a function of one dataset's arrays.
    sizes: tuple[Size, ...] = USUAL


def drawn_from(frozen):
    return lambda rng, size: (frozen.rvs(size, rng) * 1.0,)


GAMMA, WEIBULL = drawn_from(stats.gamma(2.5)), stats.weibull_min(1.9)
# Each family, a SciPy distribution to draw from, and what SciPy must hold fixed to fit the same model.
CONTINUOUS = [
    (dist.Normal, stats.norm(3, 2), {}),
    (dist.Exponential, stats.expon(), {"floc": 0}),
    (dist.Gamma, stats.gamma(2.5), {"floc": 0}),
    (dist.Weibull, WEIBULL, {"floc": 0}),
    (dist.LogNormal, stats.lognorm(0.7), {"floc": 0}),
    (dist.Gumbel, stats.gumbel_r(), {}),
    (dist.Logistic, stats.logistic(), {}),
    (dist.Beta, stats.beta(2, 3), {"floc": 0, "fscale": 1}),
    (dist.InverseGamma, stats.invgamma(3), {"floc": 0}),
    (dist.HalfNormal, stats.halfnorm(), {"floc": 0}),
    (dist.Chi2, stats.chi2(4), {"floc": 0, "fscale": 1}),
    (dist.Cauchy, stats.cauchy(), {}),
    (dist.StudentT, stats.t(3), {}),
    (dist.VonMises, stats.vonmises(2), {"fscale": 1}),
    (dist.Laplace, stats.laplace(), {}),
    (dist.Uniform, stats.uniform(), {}),
    (dist.Pareto, stats.pareto(3), {"floc": 0}),
    (added.LogLogistic, stats.fisk(3), {"floc": 0}),
    (added.GeneralizedExtremeValue, stats.genextreme(-0.1), {}),
]
CENSORED = CONTINUOUS[:7]
# SciPy fits a discrete family within bounds.
DISCRETE = [
    (dist.Poisson, stats.poisson(4), {"mu": (0, 100)}),
    (dist.Bernoulli, stats.bernoulli(0.4), {"p": (0, 1)}),
    (dist.Geometric, stats.geom(0.3, loc=-1), {"p": (0, 1), "loc": (-1, -1)}),
    (dist.NegativeBinomial2, stats.nbinom(2, 0.2), {"n": (1, 50), "p": (0, 1)}),
]


def censor(y, limit):
    return np.minimum(y, limit), y > limit


def censored_from(frozen):
    return lambda rng, size: censor(frozen.rvs(size, rng), frozen.ppf(0.8))


def fit_censored(family, y, censored):
    return jx.fit(family, jx.Data(y, right_censored=censored))


def scipy_censored(frozen, held, y, censored):
    return frozen.dist.fit(stats.CensoredData.right_censored(y, censored), **held)


def families() -> Iterator[Case]:
    for family, frozen, held in CONTINUOUS:
        sizes = USUAL + EXTREME if family in (dist.Normal, dist.Gamma, dist.Weibull) else USUAL
        peer = "scipy", partial(frozen.dist.fit, **held)
        yield Case(f"fit {family.__name__}", drawn_from(frozen), partial(jx.fit, family), peer, sizes)
    for family, frozen, bounds in DISCRETE:
        peer = "scipy", partial(stats.fit, frozen.dist, bounds=bounds)
        yield Case(f"fit {family.__name__}", drawn_from(frozen), partial(jx.fit, family), peer)
    for family, frozen, held in CENSORED:
        peer = "scipy", partial(scipy_censored, frozen, held)
        yield Case(f"fit censored {family.__name__}", censored_from(frozen), partial(fit_censored, family), peer)


def draw_design(p, rng, size):
    X = rng.normal(size=(*size, p))
    X[..., 0] = 1
    return (rng.random(size) < special.expit(X @ np.linspace(0.5, -0.5, p) / math.sqrt(p))) * 1.0, X


def fit_logistic(y, X, **options):
    model = jx.Model(lambda X, beta: dist.Bernoulli(logits=X @ beta), {"beta": jx.Param(shape=X.shape[-1])})
    return jx.fit(model, jx.Data(y, covariates={"X": X}), **options)


def draw_instruments(rng, size):
    Z, shock = np.stack([np.ones(size), *rng.normal(size=(2, *size))], axis=-1), rng.normal(size=size)
    X = np.stack([np.ones(size), Z[..., 1] + Z[..., 2] + shock], axis=-1)
    return X @ [1.0, 2.0] + shock, X, Z


def fit_instruments(y, X, Z):
    data = jx.Data(y, covariates={"X": X, "Z": Z})
    return jx.gmm(lambda y, X, Z, beta: Z * (y - X @ beta), data, params={"beta": jx.Param(shape=2)})


def estimators() -> Iterator[Case]:
    logit = "statsmodels", lambda y, X: sm.Logit(y, X).fit(disp=0).bse
    irls = "statsmodels", lambda y, X: sm.GLM(y, X, sm.families.Binomial()).fit().bse
    robust = "statsmodels", lambda y, X: sm.Logit(y, X).fit(disp=0, cov_type="HC0").bse
    small = partial(draw_design, 3)
    yield Case("logistic, p = 3", small, fit_logistic, logit, (*USUAL, (100_000,)))
    yield Case("logistic, p = 50", partial(draw_design, 50), fit_logistic, logit, ((1_000,), (33, 1_000), (100_000,)))
    yield Case("logistic by scoring", small, partial(fit_logistic, method="scoring"), irls)
    yield Case("logistic with a sandwich", small, partial(fit_logistic, covariance="sandwich"), robust)
    yield Case("logistic by Firth", small, partial(fit_logistic, method="firth"))
    yield Case("Cox-Snell", GAMMA, partial(jx.fit, dist.Gamma, method="cox_snell"))
    by_moments = "scipy", partial(stats.gamma.fit, floc=0, method="MM")
    yield Case("moments", GAMMA, partial(jx.moments, dist.Gamma), by_moments)
    two_step = "statsmodels", lambda y, X, Z: LinearIVGMM(y, X, Z).fit(maxiter=2).bse
    yield Case("GMM", draw_instruments, fit_instruments, two_step)


def fit_frame(y):
    """Group k loses its last k % 20 rows."""
    groups, rows = np.indices(np.atleast_2d(y).shape)
    kept = rows < y.shape[-1] - groups % 20
    frame = pd.DataFrame({"group": groups[kept], "y": np.atleast_2d(y)[kept]})
    return jx.fit(dist.Gamma, jx.Data.from_frame(frame, y="y", by="group")).to_frame()


def draw_half_missing(rng, size):
    y = GAMMA(rng, size)[0]
    y[::2] = np.nan
    return (y,)


def tables() -> Iterator[Case]:
    yield Case("ragged frame, to_frame", GAMMA, fit_frame, ("scipy", partial(stats.gamma.fit, floc=0)), USUAL[1:])
    dropping = lambda y: jx.fit(dist.Gamma, jx.Data(y, missing="drop"))
    yield Case("half the datasets missing", draw_half_missing, dropping, sizes=USUAL[1:])
    yield Case("repr", GAMMA, lambda y: repr(jx.fit(dist.Gamma, y)))


def minos_b10(y, censored):
    logs, failed = np.log(y), ~censored

    def deviance(k, b10):
        z = k * (logs - math.log(b10)) + math.log(-math.log(0.9))
        return -2 * ((math.log(k) + z[failed]).sum() - np.exp(z).sum())

    solver = iminuit.Minuit(deviance, k=1.28 / logs.std(), b10=np.quantile(y, 0.1))
    solver.limits = (1e-6, None)
    return solver.migrad().minos("b10", cl=0.95)


def intervals() -> Iterator[Case]:
    lifetimes, weibull = censored_from(WEIBULL), partial(fit_censored, dist.Weibull)
    b10 = lambda scale, concentration: scale * (-jnp.log(0.9)) ** (1 / concentration)
    yield Case("Wald intervals", lifetimes, lambda *data: weibull(*data).interval(method="wald"))
    yield Case("profile intervals", lifetimes, lambda *data: weibull(*data).interval())
    derived = lambda *data: weibull(*data).derive(b10=b10).interval()
    yield Case("derived profile", lifetimes, derived, ("iminuit", minos_b10))
    yield Case("likelihood-ratio test", lifetimes, lambda *data: weibull(*data).test({"concentration": 1.0}))
    yield Case(
        "t interval", GAMMA, jx.intervals.mean, ("scipy", lambda y: stats.ttest_1samp(y, 0).confidence_interval())
    )
    wilson = "statsmodels", lambda y: proportion_confint(y.sum(), len(y), method="wilson")
    proportion = lambda y: jx.intervals.proportion(y.sum(axis=-1), y.shape[-1], method="wilson")
    yield Case("proportion", drawn_from(stats.bernoulli(0.4)), proportion, wilson)
    yield Case("ecdf", GAMMA, jx.ecdf, ("scipy", stats.ecdf))


def bootstrap(statistic, method, y, **options):
    return jx.bootstrap(statistic, y, resamples=1_999, seed=0, **options).interval(method=method)


def scipy_bootstrap(statistic, method):
    return "scipy", lambda y: stats.bootstrap((y,), statistic, n_resamples=1_999, method=method)


def bootstraps() -> Iterator[Case]:
    for method in ("percentile", "basic", "bca"):
        ours = partial(bootstrap, jnp.mean, method)
        yield Case(f"bootstrap of a mean, {method}", GAMMA, ours, scipy_bootstrap(np.mean, method))
    median = partial(bootstrap, jnp.median, "bca")
    yield Case("bootstrap of a median", GAMMA, median, scipy_bootstrap(np.median, "bca"), FEW)
    skew = partial(bootstrap, stats.skew, "bca")
    yield Case("bootstrap of a SciPy function", GAMMA, skew, scipy_bootstrap(stats.skew, "bca"), FEW)
    studentized = partial(bootstrap, jnp.mean, "studentized", se=lambda y: y.std() / math.sqrt(len(y)))
    yield Case("bootstrap, studentized", GAMMA, studentized, sizes=FEW)
    yield Case("jackknife", GAMMA, partial(jx.jackknife, jnp.mean))
    refits = scipy_bootstrap(lambda y: stats.gamma.fit(y, floc=0)[0], "percentile")
    for method in ("nonparametric", "parametric"):
        ours = lambda y, method=method: jx.fit(dist.Gamma, y).bootstrap(1_999, method=method, seed=0).se
        yield Case(f"bootstrap of a fit, {method}", GAMMA, ours, refits, FEW)


def study(y):
    options = {"n": y.shape[-1], "replications": len(y), "intervals": "wald", "seed": 0}
    truth, both = {"concentration": 2.5, "rate": 1.0}, {"moments": jx.moments, "mle": jx.fit}
    return jx.study(dist.Gamma, truth=truth, estimators=both, **options).summary()


def studies() -> Iterator[Case]:
    simulate = lambda y: jx.simulate(dist.Gamma, {"concentration": 2.5, "rate": 1.0}, y.shape[-1], seed=0)
    yield Case("simulate", GAMMA, simulate, ("scipy", lambda y: stats.gamma.rvs(2.5, size=len(y))), ((37,), (100_000,)))
    replicate = "scipy", lambda y: stats.gamma.fit(stats.gamma.rvs(2.5, size=len(y)), floc=0)
    yield Case("study", GAMMA, study, replicate, ((1_001, 37), (100_000, 37)))


def posteriors() -> Iterator[Case]:
    prior = dict.fromkeys(("concentration", "rate"), dist.LogNormal(0, 2))
    for method in ("laplace", "quadrature", "nuts"):
        ours = lambda y, method=method: jx.posterior(dist.Gamma, y, prior=prior, method=method, seed=0).interval()
        yield Case(f"posterior by {method}", GAMMA, ours, sizes=FEW)


CASES = [
    case for cases in (families, estimators, tables, intervals, bootstraps, studies, posteriors) for case in cases()
]
