"""What a user would write instead of jaxest: a loop, vmapped optimistix, or a Numba kernel for one family."""

import math

import jax
import jax.numpy as jnp
import numba
import numpy as np
import optimistix
from scipy import special


def loop(fit_one):
    """Apply a function of one dataset to each in turn."""
    return lambda *arrays: np.array([fit_one(*row) for row in zip(*arrays, strict=True)])


def vmapped_bfgs(loglik, start, natural):
    """What a JAX user writes today: vmap over optimistix, then one Hessian."""

    def one(*data):
        loss = lambda t, data: -loglik(t, *data).mean()
        solver = optimistix.BFGS(rtol=1e-7, atol=1e-7)
        t = optimistix.minimise(loss, solver, start(*data), data, throw=False, max_steps=100).value
        return natural(t), jnp.linalg.inv(jax.hessian(loss)(t, data))

    compiled = jax.jit(jax.vmap(one))
    return lambda *arrays: jax.device_get(compiled(*arrays))[0]


# Hand-written kernels: analytic derivatives, one family each, threads and fast-math.
kernel = numba.njit(parallel=True, fastmath=True)


@numba.njit(fastmath=True)
def _digamma_trigamma(a):
    di = tri = 0.0
    while a < 8:
        di, tri, a = di - 1 / a, tri + 1 / a**2, a + 1
    r, q = 1 / a, 1 / a**2
    di += math.log(a) - r / 2 - q * (1 / 12 - q * (1 / 120 - q * (1 / 252 - q / 240)))
    return di, tri + r + q / 2 + r * q * (1 / 6 - q * (1 / 30 - q * (1 / 42 - q / 30)))


@kernel
def numba_gamma(y):
    out = np.empty((len(y), 2))
    for b in numba.prange(len(y)):
        total = logs = 0.0
        for value in y[b]:
            total, logs = total + value, logs + math.log(value)
        mean = total / y.shape[1]
        s = math.log(mean) - logs / y.shape[1]
        a = (3 - s + math.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
        for _ in range(3):
            di, tri = _digamma_trigamma(a)
            a -= (math.log(a) - di - s) / (1 / a - tri)
        out[b, 0], out[b, 1] = a, a / mean
    return out


@kernel
def numba_weibull(y, censored):
    out = np.empty((len(y), 2))
    for b in numba.prange(len(y)):
        logs = np.log(y[b])
        failures = centre = 0.0
        for i in range(len(logs)):
            failures += 1 - censored[b, i]
            centre += (1 - censored[b, i]) * logs[i]
        centre /= failures
        k, s0 = 1.28 / logs.std(), 0.0
        for _ in range(30):
            s0 = s1 = s2 = 0.0
            for value in logs:
                z = value - centre
                e = math.exp(k * z)
                s0, s1, s2 = s0 + e, s1 + e * z, s2 + e * z * z
            score = 1 / k - s1 / s0
            step = score / (1 / k**2 + s2 / s0 - (s1 / s0) ** 2)
            if score * step * failures < 1e-12:
                break
            k = max(k + step, k / 2)
        out[b, 0], out[b, 1] = k, math.exp(centre) * (s0 / failures) ** (1 / k)
    return out


@kernel
def numba_logistic(y, X):
    count, n, p = X.shape
    out = np.zeros((count, p))
    for b in numba.prange(count):
        beta, score, info = out[b], np.empty(p), np.empty((p, p))
        for _ in range(30):
            score[:], info[:] = 0.0, 0.0
            for i in range(n):
                eta = 0.0
                for j in range(p):
                    eta += X[b, i, j] * beta[j]
                mean = 1 / (1 + math.exp(-eta))
                for j in range(p):
                    score[j] += (y[b, i] - mean) * X[b, i, j]
                    for k in range(p):
                        info[j, k] += mean * (1 - mean) * X[b, i, j] * X[b, i, k]
            step = np.linalg.solve(info, score)
            beta += step
            if step @ score < 1e-8:
                break
    return out


def numpy_irls(y, X):
    beta = np.zeros(X.shape[1])
    for _ in range(30):
        mean = special.expit(X @ beta)
        score = X.T @ (y - mean)
        step = np.linalg.solve((X.T * (mean * (1 - mean))) @ X, score)
        beta += step
        if step @ score < 1e-8:
            break
    return beta
