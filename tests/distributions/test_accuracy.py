"""Log-densities and log-tails, with their first two derivatives, against mpmath."""

from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions.transforms import AffineTransform

from jaxest.distributions import GeneralizedExtremeValue, GeneralizedPareto, LogLogistic, catalogue
from jaxest.numerics.special import log_rising_ratio
from jaxest.numerics.special_logs import scaled_log1p


def gamma_tails(a, x):
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)


def beta_tails(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, 1 - x, regularized=True)


def from_hazard(slope, hazard):
    return slope * mp.exp(-hazard), -mp.expm1(-hazard), mp.exp(-hazard)


def located(standard):
    def truth(y, loc, scale, *shape):
        density, cdf, survival = standard((y - loc) / scale, *shape)
        return density / scale, cdf, survival

    return truth


def reduced(z, xi):
    return mp.log1p(xi * z) / xi if xi else z


def normal(z):
    return mp.npdf(z), mp.ncdf(z), mp.ncdf(-z)


def logistic(z):
    return 1 / (2 * mp.cosh(z / 2)) ** 2, 1 / (1 + mp.exp(-z)), 1 / (1 + mp.exp(z))


def laplace(z):
    half = mp.exp(-abs(z)) / 2
    return (half, half, 1 - half) if z < 0 else (half, 1 - half, half)


def cauchy(z):
    return 1 / (mp.pi * (1 + z * z)), 0.5 + mp.atan(z) / mp.pi, 0.5 - mp.atan(z) / mp.pi


def student(z, df):
    density = (1 + z * z / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))
    central = mp.sign(z) * mp.betainc(0.5, df / 2, 0, z * z / (df + z * z), regularized=True) / 2
    return density, 0.5 + central, 0.5 - central


def gev(z, xi=0):
    hazard = mp.exp(-reduced(z, xi))
    density, survival, cdf = from_hazard(hazard / (1 + xi * z), hazard)
    return density, cdf, survival


def gamma(y, a, rate):
    return rate**a * y ** (a - 1) * mp.exp(-rate * y) / mp.gamma(a), *gamma_tails(a, rate * y)


def poisson(y, rate):
    return rate**y * mp.exp(-rate) / mp.factorial(y), *gamma_tails(y + 1, rate)[::-1]


def binomial(y, p, n=40):
    masses = [mp.binomial(n, j) * p**j * (1 - p) ** (n - j) for j in range(n + 1)]
    return masses[int(y)], sum(masses[: int(y) + 1]), sum(masses[int(y) + 1 :])


def negative_binomial(y, mean, k):
    masses = [(k / (k + mean)) ** k]
    for j in range(int(y)):
        masses.append(masses[-1] * (k + j) / (j + 1) * mean / (k + mean))
    return masses[-1], sum(masses), 1 - sum(masses)


def transformed(truth, slope, flip=False):
    return truth[0] * slope, *(truth[:0:-1] if flip else truth[1:])


def mixed(weight, first, second):
    return [weight * a + (1 - weight) * b for a, b in zip(first, second, strict=True)]


def truncated_normal(y, loc, scale):
    at, low, high = (normal((x - loc) / scale) for x in (y, 0, 1))
    side = 1 if loc > 0 else 2
    mass = high[side] - low[side]
    return at[0] / scale / abs(mass), (at[side] - low[side]) / mass, (high[side] - at[side]) / mass


def mixture(weight, loc):
    return dist.MixtureSameFamily(
        dist.Categorical(jnp.array([weight, 1 - weight])), dist.Normal(jnp.array([loc, 0.0]), 1.0)
    )


expit = lambda x: 1 / (1 + mp.exp(-x))

# name: (the distribution, its (density, cdf, survival) in mpmath, points (y, *arguments))
CASES = {
    "normal": (
        dist.Normal,
        located(normal),
        [(z, 0, 1) for z in (-1e4, -20.1, -6.01, -5.99, -3, 0, 7.9, 25)] + [(1, 3, 2)],
    ),
    "logistic": (dist.Logistic, located(logistic), [(-800, 0, 1), (2, 2, 3), (1, 3, 2), (40, 0, 1)]),
    "laplace": (dist.Laplace, located(laplace), [(-900, 0, 1), (1, 3, 2), (40, 0, 1)]),
    "cauchy": (dist.Cauchy, located(cauchy), [(-1e12, 0, 1), (2, 2, 3), (1, 3, 2), (4, 0, 1), (1e12, 0, 1)]),
    "gumbel": (dist.Gumbel, located(gev), [(-8, 0, 1), (1, 3, 2), (4.5, 0, 1), (4.7, 0, 1), (900, 0, 1)]),
    "student_t": (
        lambda loc, scale, df: dist.StudentT(df, loc, scale),
        located(student),
        [(2, 2, 3, 4), (0.005, 0, 1, 1), (0.02, 0, 1, 2), (1, 3, 2, 0.3), (-1e6, 0, 1, 3), (9, 0, 1, 1e6)],
    ),
    "gev": (
        GeneralizedExtremeValue,
        located(gev),
        [(2, 1, 2, 0), (2, 1, 2, 1e-9), (2, 1, 2, 0.039), (2, 1, 2, -0.041), (1e9, 0, 1, 0.5), (1.9, 0, 1, -0.5)],
    ),
    "gpd": (
        GeneralizedPareto,
        lambda y, scale, xi: from_hazard(1 / (scale + xi * y), reduced(y / scale, xi)),
        [(2, 3, 0), (1e-20, 3, 0.2), (2, 3, -1e-5), (1e9, 1, 0.5), (1.9, 1, -0.5)],
    ),
    "exponential": (dist.Exponential, lambda y, rate: from_hazard(rate, rate * y), [(1e-200, 2), (1, 0.3), (900, 2)]),
    "weibull": (
        dist.Weibull,
        lambda y, scale, k: from_hazard(k / y * (y / scale) ** k, (y / scale) ** k),
        [(1e-20, 2, 30), (1, 3, 0.5), (100, 80, 1.9), (900, 2, 2)],
    ),
    "lognormal": (
        dist.LogNormal,
        lambda y, loc, scale: transformed(located(normal)(mp.log(y), loc, scale), 1 / y),
        [(1e-30, 0, 1), (2, 1, 0.5), (1e30, 0, 1)],
    ),
    "log_logistic": (
        LogLogistic,
        lambda y, scale, k: transformed(logistic(k * mp.log(y / scale)), k / y),
        [(1e-30, 2, 20), (2, 2, 0.5), (1e30, 1, 3)],
    ),
    "half_normal": (
        dist.HalfNormal,
        lambda y, scale: (2 * mp.npdf(y, 0, scale), mp.erf(y / scale / mp.sqrt(2)), mp.erfc(y / scale / mp.sqrt(2))),
        [(1e-30, 2), (1, 2), (3, 2), (100, 2)],
    ),
    "half_cauchy": (
        dist.HalfCauchy,
        lambda y, s: (2 * s / mp.pi / (s * s + y * y), mp.atan(y / s) * 2 / mp.pi, mp.atan(s / y) * 2 / mp.pi),
        [(1e-30, 2), (1, 2), (1e30, 2)],
    ),
    "gamma": (
        dist.Gamma,
        gamma,
        [(1e-100, 5, 1), (0.1, 1e-3, 1), (2.5, 0.3, 1), (3, 2, 2), (3.9, 2, 1), (800, 2, 1), (95, 100, 1)],
    ),
    "inverse_gamma": (
        dist.InverseGamma,
        lambda y, a, rate: transformed(gamma(1 / y, a, rate), y**-2, flip=True),
        [(0.02, 2, 1), (1, 3.5, 2), (1e20, 2, 1)],
    ),
    "beta": (
        dist.Beta,
        lambda y, a, b: (y ** (a - 1) * (1 - y) ** (b - 1) / mp.beta(a, b), *beta_tails(a, b, y)),
        [(1e-50, 8, 3), (0.3, 2, 2), (0.5, 1, 1), (0.9, 0.1, 0.2), (0.41, 200, 300), (1 - 2**-40, 3, 50)],
    ),
    "pareto": (
        dist.Pareto,
        lambda y, scale, alpha: from_hazard(alpha / y, alpha * mp.log(y / scale)),
        [(2 + 2**-30, 2, 3), (5, 2, 3), (1e200, 2, 3)],
    ),
    "uniform": (dist.Uniform, lambda y, a, b: (1 / (b - a), (y - a) / (b - a), (b - y) / (b - a)), [(2, -1, 7)]),
    "poisson": (dist.Poisson, poisson, [(0, 1e-9), (0, 900), (3, 3.5), (200, 2), (1000, 990)]),
    "bernoulli_logits": (
        dist.BernoulliLogits,
        lambda y, logits: binomial(y, expit(logits), 1),
        [(0, 0), (0, 40), (0, -40)],
    ),
    "binomial": (
        lambda logits: dist.Binomial(40, logits=logits),
        lambda y, logits: binomial(y, expit(logits)),
        [(0, 0), (3, 0), (39, -30), (5, 30), (20, 0.1)],
    ),
    "geometric": (
        dist.GeometricProbs,
        lambda y, p: (p * (1 - p) ** y, 1 - (1 - p) ** (y + 1), (1 - p) ** (y + 1)),
        [(0, 1e-20), (3, 0.4), (5000, 0.5)],
    ),
    "negative_binomial": (
        dist.NegativeBinomial2,
        negative_binomial,
        [(0, 2, 1), (4, 2, 5), (3, 9, 0.01), (20, 22, 7.9), (20, 22, 15), (60, 2, 30), (1, 900, 100), (5, 3, 1e12)],
    ),
    "zero_inflated": (
        dist.ZeroInflatedPoisson,
        lambda y, gate, rate: mixed(gate, (y == 0, 1, 0), poisson(y, rate)),
        [(0, 0.2, 3), (2, 0.2, 3), (0, 0.2, 800), (90, 0.5, 1)],
    ),
    "reflected_weibull": (
        lambda end, scale: dist.TransformedDistribution(dist.Weibull(1.0, 2.0), AffineTransform(end, -scale)),
        lambda y, end, s: transformed(from_hazard(2 * (end - y) / s, ((end - y) / s) ** 2), 1 / s, flip=True),
        [(1, 3, 2), (-90, 3, 2)],
    ),
    "mixture": (
        mixture,
        lambda y, weight, loc: mixed(weight, normal(y - loc), normal(y)),
        [(1, 0.3, 2), (-60, 0.3, 2), (60, 0.3, 2)],
    ),
    "truncated_normal": (
        lambda loc, scale: dist.TruncatedNormal(loc, scale, low=0.0, high=1.0),
        truncated_normal,
        [(0.3, 0.5, 2), (0.1, -9, 1), (0.9, 40, 1)],
    ),
}


def jax_derivatives(function, points):
    """For each point and each output of `function(y, *arguments)`: its value, gradient and Hessian in the arguments."""

    def at(y, arguments):
        def gradient(arguments):
            slope, value = jax.jacrev(lambda arguments: (jnp.stack(function(y, *arguments)),) * 2, has_aux=True)(
                arguments
            )
            return slope, (value, slope)

        hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(arguments)
        return jnp.concatenate([value[:, None], slope, hessian[:, *np.triu_indices(len(arguments))]], axis=1)

    points = np.array(points, float)
    compile_quickly = {"xla_backend_optimization_level": 0}
    return np.asarray(jax.jit(jax.vmap(at), compiler_options=compile_quickly)(points[:, 0], points[:, 1:]))


def true_derivatives(function, y, arguments, digits=100):
    """The same by central differences, whose error at this step is far below double precision."""
    with mp.workdps(digits):
        steps = [mp.mpf(10) ** -20 * (abs(a) or 1) for a in arguments]

        def at(*moves):
            moved = [
                a + h * sum(by for j, by in moves if j == i)
                for i, (a, h) in enumerate(zip(arguments, steps, strict=True))
            ]
            return np.array(function(mp.mpf(y), *moved))

        indices, signs = range(len(arguments)), (1, -1)
        first = [(at((i, 1)) - at((i, -1))) / (2 * steps[i]) for i in indices]
        second = [
            sum(s * t * at((i, s), (j, t)) for s in signs for t in signs) / (4 * steps[i] * steps[j])
            for i, j in combinations_with_replacement(indices, 2)
        ]
        return np.array([at(), *first, *second], float).T


def units(arguments):
    """Factors that put derivatives on one scale: relative changes of positive arguments, absolute ones of others."""
    sizes = [a if a > 0 else 1 for a in arguments]
    return np.array([1, *sizes, *(a * b for a, b in combinations_with_replacement(sizes, 2))], float)


@pytest.mark.parametrize("name", CASES)
def test_density_and_tails_with_two_derivatives(name):
    make, truth, points = CASES[name]
    parts = (catalogue.log_density, catalogue.log_cdf, catalogue.log_survival)
    found = jax_derivatives(lambda y, *arguments: [part(make(*arguments), y) for part in parts], points)
    for (y, *arguments), actual in zip(points, found, strict=True):
        expected = true_derivatives(lambda *point: [mp.log(p) for p in truth(*point)], y, arguments)
        scale = 1 if name == "binomial" else units(arguments)  # A logit is relative already.
        np.testing.assert_allclose(actual * scale, expected * scale, rtol=1e-9, atol=1e-11, err_msg=f"{y}, {arguments}")


def log_beta_binomial(y, total, n=20, p=0.25):
    a, b = p * total, (1 - p) * total
    return mp.log(mp.binomial(n, y) * mp.beta(a + y, b + n - y) / mp.beta(a, b))


def log_student(y, df):
    return -(df + 1) / 2 * mp.log1p(y * y / df) - mp.log(mp.sqrt(df) * mp.beta(df / 2, 0.5))


def test_negative_binomial_and_t_keep_relative_accuracy_up_to_their_limits():
    # NumPyro keeps size / mean, whose rounding would hide a score of 1e-30, so the terms in the size are tested bare.
    def log_densities(y, log_size):
        size = jnp.exp(log_size)
        negative_binomial = log_rising_ratio(y, size) - (1 + y / size) * scaled_log1p(4.0, size)
        return negative_binomial, catalogue.log_density(dist.StudentT(size), y)

    def truth(y, log_size):
        size = mp.exp(log_size)
        return mp.log(negative_binomial(y, 4, size)[0] * mp.factorial(y) / 4**y), log_student(y, size)

    points = [(y, np.log(size)) for y in (0, 9) for size in (1e-3, 7, 1e3, 1e8, 1e15, 1e30)]
    expected = [true_derivatives(truth, y, [log_size], digits=150) for y, log_size in points]
    np.testing.assert_allclose(jax_derivatives(log_densities, points), expected, rtol=1e-10)


def test_densities_on_the_way_to_their_limits():
    def log_densities(y, log_size):
        size = jnp.exp(log_size)
        spellings = (
            dist.NegativeBinomial2(4.0, size),
            dist.GammaPoisson(size, size / 4),
            dist.NegativeBinomialProbs(size, 4 / (4 + size)),
            dist.NegativeBinomialLogits(size, jnp.log(4.0) - log_size),
        )
        return [catalogue.log_density(d, y) for d in (*spellings, dist.BetaBinomial(0.25 * size, 0.75 * size, 20))]

    def truth(y, log_size):
        return *[mp.log(negative_binomial(y, 4, mp.exp(log_size))[0])] * 4, log_beta_binomial(y, mp.exp(log_size))

    points = [(y, np.log(size)) for y in (0, 9) for size in (0.01, 1, 4, 1e3, 1e8, 1e30)]
    expected = [true_derivatives(truth, y, [log_size], digits=150) for y, log_size in points]
    np.testing.assert_allclose(jax_derivatives(log_densities, points), expected, rtol=1e-11, atol=1e-13)
