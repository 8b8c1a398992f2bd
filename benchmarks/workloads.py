"""The ten workloads of compare.py: their data, the jaxest call, and the peers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import iminuit
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import statsmodels.api as sm
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import constraints
from numpyro.infer.hmc import hmc
from peers import loop, numba_gamma, numba_logistic, numba_weibull, numpy_irls, vmapped_bfgs
from scipy import special, stats

import jaxest as jx

POSITIVE, REAL = constraints.positive, constraints.real


@dataclass
class Contender:
    run: Callable  # Arrays with a leading dataset axis -> one row of figures per dataset.
    datasets: int | None = None  # A slow loop is given only this many.


@dataclass
class Workload:
    title: str
    draw: Callable  # A random generator -> arrays with a leading dataset axis.
    ours: Callable  # Like Contender.run.
    peers: dict[str, Contender]  # The first is the reference for agreement.
    rtol: float = 1e-4
    merit: Callable = lambda figures: (figures, len(figures))  # A result -> its figures and the units of work done.

    @property
    def contenders(self) -> dict[str, Contender]:
        return {"jaxest": Contender(self.ours), **self.peers}


def columns(fit, *names):
    """Estimates as one row per dataset; NaN unless it converged and has standard errors."""
    count = np.size(fit.status)
    table = lambda values: np.hstack([np.reshape(values[name], (count, -1)) for name in names])
    sound = (np.ravel(fit.status) == jx.Status.CONVERGED) & np.isfinite(table(fit.se).sum(axis=1))
    return np.where(sound[:, None], table(fit.params), np.nan)


def gamma_loglik(t, y):
    return dist.Gamma(jnp.exp(t[0]), jnp.exp(t[1]), validate_args=False).log_prob(y)


def gamma_start(y):
    return jnp.log(jnp.array([y.mean() ** 2, y.mean()]) / y.var())


def gamma():
    return Workload(
        "50,000 gamma datasets of 100",
        draw=lambda rng: (rng.gamma(2.5, 1.5, (50_000, 100)),),
        ours=lambda y: columns(jx.fit(dist.Gamma, y), "concentration", "rate"),
        peers={
            "numba": Contender(numba_gamma),
            "optimistix": Contender(vmapped_bfgs(gamma_loglik, gamma_start, jnp.exp)),
            "scipy": Contender(loop(lambda y: stats.gamma.fit(y, floc=0)), datasets=500),
        },
    )


def draw_lifetimes(rng, count):
    lifetime = 80 * rng.weibull(1.9, (count, 100))
    return np.minimum(lifetime, 100), lifetime > 100


def weibull():
    def loglik(t, y, censored):
        z = jnp.exp(t[0]) * (jnp.log(y) - t[1])
        return jnp.where(censored, 0, t[0] + z) - jnp.exp(z)

    def scipy_fit(y, censored):
        return stats.weibull_min.fit(stats.CensoredData.right_censored(y, censored), floc=0)

    def ours(y, censored):
        return columns(jx.fit(dist.Weibull, jx.Data(y, right_censored=censored)), "concentration", "scale")

    start = lambda y, _: jnp.log(jnp.array([1.28 / jnp.log(y).std(), y.mean()]))
    return Workload(
        "20,000 censored Weibull datasets of 100",
        draw=lambda rng: draw_lifetimes(rng, 20_000),
        ours=ours,
        peers={
            "numba": Contender(numba_weibull),
            "optimistix": Contender(vmapped_bfgs(loglik, start, jnp.exp)),
            "scipy": Contender(loop(scipy_fit), datasets=8),
        },
    )


def draw_logistic(rng, count, n, p):
    X = rng.normal(size=(count, n, p))
    X[..., 0] = 1
    return (rng.random((count, n)) < special.expit(X @ np.linspace(0.6, -0.4, p))) * 1.0, X


def logistic_ours(p, pick=slice(None)):
    model = jx.Model(lambda X, beta: dist.Bernoulli(logits=X @ beta), {"beta": jx.Param(shape=p)})
    return lambda y, X: columns(jx.fit(model, jx.Data(y[pick], covariates={"X": X[pick]})), "beta")


def statsmodels_logit(y, X):
    return sm.Logit(y, X).fit(disp=0).params


def logistic():
    loglik = lambda t, y, X: y * (X @ t) - jax.nn.softplus(X @ t)
    return Workload(
        "5,000 logistic regressions, n = 200, p = 5",
        draw=lambda rng: draw_logistic(rng, 5_000, 200, 5),
        ours=logistic_ours(5),
        peers={
            "numba": Contender(numba_logistic),
            "optimistix": Contender(vmapped_bfgs(loglik, lambda *_: jnp.zeros(5), lambda t: t)),
            "statsmodels": Contender(loop(statsmodels_logit), datasets=200),
        },
    )


def one_large():
    return Workload(
        "One logistic regression, n = 1,000,000, p = 20",
        draw=lambda rng: draw_logistic(rng, 1, 1_000_000, 20),
        ours=logistic_ours(20, pick=0),
        peers={"numpy": Contender(loop(numpy_irls)), "statsmodels": Contender(loop(statsmodels_logit))},
    )


def student_t():
    def loglik(t, y):
        return dist.StudentT(jnp.exp(t[0]), t[1], jnp.exp(t[2]), validate_args=False).log_prob(y)

    start = lambda y: jnp.array([1.6, y.mean(), jnp.log(0.75 * y.std())])
    natural = lambda t: jnp.exp(t).at[1].set(t[1])
    return Workload(
        "4,000 Student t datasets of 200",
        draw=lambda rng: (3 + 2 * rng.standard_t(3, (4_000, 200)),),
        ours=lambda y: columns(jx.fit(dist.StudentT, y), "df", "loc", "scale"),
        peers={
            "optimistix": Contender(vmapped_bfgs(loglik, start, natural)),
            "scipy": Contender(loop(stats.t.fit), datasets=8),
        },
        rtol=1e-3,
    )


def genes():
    X = np.column_stack([np.ones(100), np.arange(100) % 2, *np.random.default_rng(0).normal(size=(2, 100))])

    def draw(rng):
        beta = rng.normal([3, 0, 0, 0], [0.7, 0.5, 0.2, 0.2], (4_000, 4))
        return (rng.negative_binomial(3, 3 / (3 + np.exp(beta @ X.T))) * 1.0,)

    def loglik(t, y):
        eta, k, lgamma = X @ t[:4], jnp.exp(t[4]), jax.scipy.special.gammaln
        return lgamma(y + k) - lgamma(k) + k * t[4] + y * eta - (y + k) * jnp.log(k + jnp.exp(eta))

    model = jx.Model(
        lambda X, beta, size: dist.NegativeBinomial2(jnp.exp(X @ beta), size),
        {"beta": jx.Param(shape=4), "size": POSITIVE},
    )
    ours = lambda y: columns(jx.fit(model, jx.Data(y, shared={"X": X})), "beta", "size")

    start = lambda y: jnp.zeros(5).at[0].set(jnp.log(y.mean()))
    return Workload(
        "4,000 negative binomial regressions, n = 100, shared design",
        draw=draw,
        ours=ours,
        peers={
            "optimistix": Contender(vmapped_bfgs(loglik, start, lambda t: t.at[4].set(jnp.exp(t[4])))),
            "statsmodels": Contender(loop(lambda y: sm.NegativeBinomial(y, X).fit(disp=0).params), datasets=30),
        },
        rtol=1e-3,
    )


def signal_and_background():
    """A plain JAX log-density that no catalogue knows: a normal peak on an exponential slope."""

    def density(xp, y, share, loc, scale, rate):
        peak = xp.exp(-0.5 * ((y - loc) / scale) ** 2) / (scale * math.sqrt(2 * math.pi))
        return xp.log(share * peak + (1 - share) * rate * xp.exp(-rate * y))

    start = {"share": 0.4, "loc": 4.8, "scale": 0.6, "rate": 0.3}

    def draw(rng):
        size = (500, 2_000)
        return (np.where(rng.random(size) < 0.3, rng.normal(5, 0.5, size), rng.exponential(4, size)),)

    def minuit(y):
        solver = iminuit.Minuit(lambda t: -2 * density(np, y, *t).sum(), list(start.values()))
        solver.limits = [(0, 1), None, (0, None), (0, None)]
        return np.array(solver.migrad().hesse().values)

    model = jx.Model(
        lambda y, share, loc, scale, rate: density(jnp, y, share, loc, scale, rate),
        {"share": constraints.unit_interval, "loc": REAL, "scale": POSITIVE, "rate": POSITIVE},
    )
    ours = lambda y: columns(jx.fit(model, y, start=start), *start)

    natural = lambda t: jnp.array([jax.nn.sigmoid(t[0]), t[1], jnp.exp(t[2]), jnp.exp(t[3])])
    free_start = np.array([special.logit(0.4), 4.8, math.log(0.6), math.log(0.3)])
    bfgs = vmapped_bfgs(lambda t, y: density(jnp, y, *natural(t)), lambda _: jnp.asarray(free_start), natural)
    return Workload(
        "500 custom log-densities of 2,000",
        draw,
        ours,
        {"optimistix": Contender(bfgs), "iminuit": Contender(loop(minuit), datasets=30)},
    )


def profile():
    """Both 95% profile-likelihood intervals of a censored Weibull, the fit included."""

    def minos(y, censored):
        logs, failed = np.log(y), ~censored

        def deviance(k, scale):
            z = k * (logs - math.log(scale))
            return -2 * ((math.log(k) + z[failed]).sum() - np.exp(z).sum())

        solver = iminuit.Minuit(deviance, k=1.28 / logs.std(), scale=y.mean())
        solver.limits = (1e-6, None)
        solver.migrad().minos(cl=0.95)
        ends = [(solver.values[n], solver.merrors[n]) for n in ("k", "scale")]
        return [value + side for value, error in ends for side in (error.lower, error.upper)]

    def ours(y, censored):
        ends = jx.fit(dist.Weibull, jx.Data(y, right_censored=censored)).interval(0.95, method="profile")
        return np.column_stack([*ends["concentration"], *ends["scale"]])

    peers = {"iminuit": Contender(loop(minos), datasets=100)}
    return Workload(
        "5,000 censored Weibull fits with profile intervals",
        lambda rng: draw_lifetimes(rng, 5_000),
        ours,
        peers,
        rtol=5e-3,
    )


def bootstrap():
    """A BCa interval for a mean from 9,999 resamples of 1,000 skewed values."""

    ours = loop(lambda y: jx.bootstrap(jnp.mean, y, resamples=9_999, seed=0).interval(0.95, method="bca"))

    scipy_bca = loop(lambda y: stats.bootstrap((y,), np.mean, n_resamples=9_999).confidence_interval)
    values = stats.lognorm(2).ppf((np.arange(1_000) + 0.5) / 1_000)
    draw = lambda rng: (values * rng.uniform(0.9, 1.1, (5, 1_000)),)
    return Workload(
        "BCa interval of a mean, n = 1,000, 9,999 resamples", draw, ours, {"scipy": Contender(scipy_bca)}, rtol=0.05
    )


def posterior():
    """NUTS on many gamma datasets, charged per 1,000 effective draws of the shape."""
    prior = dist.LogNormal(0, 2)

    def chain(key, y):
        init, step = hmc(lambda t: t @ t / 8 - gamma_loglik(t, y).sum(), algo="NUTS")
        advance = lambda state, _: (lambda new: (new, new.z[0]))(step(state))
        state = init(gamma_start(y), 300, dense_mass=True, rng_key=key)
        return jnp.exp(jax.lax.scan(advance, state, None, 1_300)[1][None, 300:])

    compiled = jax.jit(jax.vmap(chain))
    numpyro_nuts = lambda y: np.asarray(compiled(jax.random.split(jax.random.key(0), len(y)), y))

    priors = {"concentration": prior, "rate": prior}
    sample = lambda y: jx.posterior(dist.Gamma, y, prior=priors, method="nuts", chains=1, draws=1_000, seed=0)
    ours = lambda y: np.asarray(sample(y).draws["concentration"])

    def merit(draws):  # (dataset, chain, draw)
        return draws.mean((1, 2))[:, None], effective_sample_size(np.moveaxis(draws, 0, -1)).sum() / 1_000

    peers = {"numpyro vmap": Contender(numpyro_nuts)}
    return Workload(
        "NUTS on 256 gamma datasets, per 1,000 effective draws",
        lambda rng: (rng.gamma(2.5, 1.5, (256, 100)),),
        ours,
        peers,
        rtol=0.03,
        merit=merit,
    )


WORKLOADS = {
    make.__name__: make
    for make in (gamma, weibull, logistic, student_t, genes, signal_and_background, one_large,
                 profile, bootstrap, posterior)
}  # fmt: skip
