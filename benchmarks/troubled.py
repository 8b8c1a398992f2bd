"""Time a batch in which one dataset in twenty has no ordinary maximum, beside a clean one.

Run as ``python benchmarks/troubled.py``.
"""

import timeit
import warnings

import numpy as np
import numpyro.distributions as dist
from report import duration, print_header, print_machine, print_row, times
from scipy import special

import jaxest as jx


def lifetimes(rng: np.random.Generator, troubled: slice) -> tuple[object, jx.Data]:
    lifetime = 80 * rng.weibull(1.9, (20_000, 100))
    lifetime[troubled] += 100
    return dist.Weibull, jx.Data(np.minimum(lifetime, 100), right_censored=lifetime > 100)


def regressions(rng: np.random.Generator, troubled: slice) -> tuple[object, jx.Data]:
    X = rng.normal(size=(5_000, 200, 5))
    X[..., 0] = 1
    y = rng.random((5_000, 200)) < special.expit(X @ np.linspace(0.6, -0.4, 5))
    y[troubled] = X[troubled, :, 1] > 0
    model = jx.Model(lambda X, beta: dist.Bernoulli(logits=X @ beta), {"beta": jx.Param(shape=5)})
    return model, jx.Data(y * 1.0, covariates={"X": X})


def counts(rng: np.random.Generator, troubled: slice) -> tuple[object, jx.Data]:
    y = rng.negative_binomial(3, 0.2, (10_000, 100)) * 1.0
    y[troubled] = rng.binomial(20, 0.6, y[troubled].shape)
    return dist.NegativeBinomial2, jx.Data(y)


def seconds(model: object, data: jx.Data) -> float:
    return min(timeit.repeat(lambda: jx.fit(model, data), number=1, repeat=8))


def main() -> None:
    warnings.simplefilter("ignore", jx.EstimationWarning)
    print_machine()
    print_header("Trouble in 5% of datasets", "Clean", "Troubled", "Ratio")
    kinds = {"Weibull without failures": lifetimes, "Separated logistic": regressions, "Underdispersed counts": counts}
    for name, make in kinds.items():
        clean, troubled = (seconds(*make(np.random.default_rng(0), some)) for some in (slice(0), slice(None, None, 20)))
        print_row(name, duration(clean), duration(troubled), times(troubled / clean))


if __name__ == "__main__":
    main()
