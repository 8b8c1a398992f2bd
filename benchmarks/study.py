"""A study of gamma moments against maximum likelihood at n = 30: jaxest, NumPy by hand, and a SciPy loop.

Run as ``python benchmarks/study.py [replications]``. Each finds the bias, the MSE and the coverage of Wald intervals.
"""

import resource
import sys
import time
from collections.abc import Callable

import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

import jaxest as jx

SHAPE, RATE, N = 2.0, 1.0, 30
Z = special.ndtri(0.975)
BLOCK = 16_384
SCIPY_REPLICATIONS = 2_000

Table = dict[tuple[str, str], tuple[float, float, float]]


def with_jaxest(replications: int) -> Table:
    study = jx.study(
        dist.Gamma,
        truth={"concentration": SHAPE, "rate": RATE},
        n=N,
        estimators={"moments": jx.moments, "mle": jx.fit},
        intervals="wald",
        replications=replications,
        seed=0,
    )
    rows = study.summary(efficiency=False).itertuples()
    return {(row.estimator, row.term): (row.bias, row.mse, row.coverage) for row in rows}


def moments_by_hand(y: np.ndarray) -> np.ndarray:
    """Standard errors are by the delta method from the sample's third and fourth moments, as in jaxest."""
    mean = y.mean(axis=-1)
    deviations = y - mean[..., None]
    squares = deviations * deviations
    m2, m3, m4 = squares.mean(axis=-1), np.vecdot(squares, deviations) / N, np.vecdot(squares, squares) / N
    rate = mean / m2
    # Each estimate is mean**power / m2.
    relative = lambda power: np.sqrt((power**2 * m2 / mean**2 - 2 * power * m3 / (mean * m2) + m4 / m2**2 - 1) / N)
    return np.array([mean * rate, rate, mean * rate * relative(2), rate * relative(1)])


def with_errors(shape: np.ndarray, rate: np.ndarray) -> np.ndarray:
    trigamma = special.zeta(2, shape)
    determinant = N * (shape * trigamma - 1)
    return np.array([shape, rate, np.sqrt(shape / determinant), rate * np.sqrt(trigamma / determinant)])


def mle_by_hand(y: np.ndarray) -> np.ndarray:
    mean = y.mean(axis=-1)
    gap = np.log(mean) - np.log(y).mean(axis=-1)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(3):  # The start is within 1.5%, so three Newton steps reach rounding.
        shape -= (np.log(shape) - special.digamma(shape) - gap) / (1 / shape - special.zeta(2, shape))
    return with_errors(shape, shape / mean)


def score(found: dict[str, np.ndarray]) -> Table:
    table = {}
    for name, rows in found.items():
        for term, truth, estimate, se in zip(("concentration", "rate"), (SHAPE, RATE), rows[:2], rows[2:], strict=True):
            errors = estimate - truth
            table[name, term] = errors.mean(), (errors**2).mean(), (np.abs(errors) <= Z * se).mean()
    return table


def with_numpy(replications: int) -> Table:
    rng, moments, mle = np.random.default_rng(0), [], []
    for start in range(0, replications, BLOCK):
        y = rng.gamma(SHAPE, 1 / RATE, (min(BLOCK, replications - start), N))
        moments.append(moments_by_hand(y))
        mle.append(mle_by_hand(y))
    return score({"moments": np.hstack(moments), "mle": np.hstack(mle)})


def with_scipy(replications: int) -> Table:
    rng, moments, mle = np.random.default_rng(0), [], []
    for _ in range(replications):
        y = stats.gamma.rvs(SHAPE, scale=1 / RATE, size=N, random_state=rng)
        shape, _, scale = stats.gamma.fit(y, floc=0)
        moments.append(moments_by_hand(y))  # SciPy's own method="MM" is far slower.
        mle.append(with_errors(shape, 1 / scale))
    return score({"moments": np.array(moments).T, "mle": np.array(mle).T})


def measure(name: str, run: Callable[[int], Table], replications: int) -> float:
    times = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        table = run(replications)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = (seconds / replications * 1e6 for seconds in min(times[1:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name}: {wall:.2f} µs a replication ({cpu:.2f} of CPU); first run {times[0][0]:.1f} s; peak {peak:.0f} MB")
    for (estimator, term), (bias, mse, coverage) in table.items():
        print(f"  {estimator:8} {term:14} bias {bias:.4f}  mse {mse:.4f}  coverage {coverage:.4f}")
    return wall


if __name__ == "__main__":
    replications = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    ours = measure("jaxest", with_jaxest, replications)
    by_hand = measure("NumPy", with_numpy, replications)
    looped = measure("SciPy", with_scipy, SCIPY_REPLICATIONS)
    print(f"jaxest is {by_hand / ours:.1f}× NumPy by hand and {looped / ours:.0f}× the SciPy loop.")
