import itertools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.studies.outcomes import Multisets

pytestmark = pytest.mark.filterwarnings("error")

THETAS = np.array([0.0, 0.1, 0.5, 0.8])


def test_the_proportion_in_three_trials():
    study = jx.exact_study(
        dist.Bernoulli, truth={"probs": THETAS}, n=3, estimators={"mean": np.mean, "y1": lambda y: y[0]}
    )
    table = study.summary().set_index("estimator")
    assert table.efficiency["y1"].to_numpy() == pytest.approx([np.nan, 1 / 3, 1 / 3, 1 / 3], nan_ok=True)
    assert table.bias.to_numpy() == pytest.approx(0, abs=1e-14)
    assert table.mse["mean"].to_numpy() == pytest.approx(THETAS * (1 - THETAS) / 3)
    assert table.mse["mean"].max() == pytest.approx(1 / 12)
    assert table.variance["y1"].to_numpy() == pytest.approx(THETAS * (1 - THETAS))
    assert (table.mse_mcse == 0).all()
    distribution = study.distribution("mean", point=1)
    assert distribution.estimate.to_numpy() == pytest.approx([0, 1 / 3, 2 / 3, 1])
    assert distribution.probability.to_numpy() == pytest.approx(stats.binom.pmf(range(4), 3, 0.1))


def test_coverage_of_the_wald_interval_for_a_proportion():
    wald = lambda y: {"probs": y.mean(), "probs_se": (y.mean() * (1 - y.mean()) / len(y)) ** 0.5}
    study = jx.exact_study(dist.Bernoulli, truth={"probs": THETAS}, n=200, estimators={"wald": wald}, symmetric=True)
    p = np.arange(201) / 200
    covers = np.abs(p - THETAS[:, None]) <= stats.norm.isf(0.025) * np.sqrt(p * (1 - p) / 200)
    expected = (covers * stats.binom.pmf(np.arange(201), 200, THETAS[:, None])).sum(axis=1)
    assert study.summary(efficiency=False).coverage.to_numpy() == pytest.approx(expected, rel=1e-10)


def test_an_unbounded_support_with_truncation():
    options = {"n": 3, "estimators": {"mean": np.mean}, "symmetric": True}
    table = jx.exact_study(dist.Poisson, truth={"rate": [0.5, 30.0]}, **options).summary(efficiency=False)
    assert table.mse.to_numpy() == pytest.approx([0.5 / 3, 10], rel=1e-10)
    table = jx.exact_study(dist.Poisson, truth={"rate": 1.0}, truncation=(0, None), **options).summary(efficiency=False)
    assert table.bias[0] == pytest.approx(1 / np.expm1(1), rel=1e-10)


def test_covariates_give_each_row_its_own_probabilities():
    model = jx.Model(lambda x, b: dist.Binomial(2, logits=b * x), {"b": constraints.real})
    x = np.array([-1.0, 0.5, 2.0])
    study = jx.exact_study(model, truth={"b": 1.0}, n=3, covariates={"x": x}, estimators={"score": lambda y, x: x @ y})
    p = np.asarray(jax.nn.sigmoid(x))
    assert study.summary(efficiency=False).variance[0] == pytest.approx(2 * (x**2 * p * (1 - p)).sum())


def test_multisets_are_listed_once_with_their_multinomial_probabilities():
    outcomes, chances = Multisets(4, 5), np.array([0.1, 0.2, 0.3, 0.4])
    datasets = outcomes.datasets(np.arange(outcomes.count))
    assert sorted(map(tuple, datasets)) == list(itertools.combinations_with_replacement(range(4), 5))
    counts = (datasets[..., None] == np.arange(4)).sum(axis=1)
    assert outcomes.probabilities(np.log(chances)[None]) == pytest.approx(stats.multinomial(5, chances).pmf(counts))


@pytest.mark.parametrize(
    ("model", "truth", "n", "message"),
    [
        (dist.Bernoulli, {"probs": 0.5}, 24, "jx.study instead.*symmetric=True"),
        (dist.Bernoulli, {"probs": 0.5}, 10**7, "jx.study instead"),
        (dist.Exponential, {"rate": 1.0}, 2, "whole numbers"),
        (dist.Poisson, {"rate": dist.Exponential()}, 2, "not a prior"),
    ],
)
def test_what_cannot_be_enumerated_is_refused(model, truth, n, message):
    with pytest.raises(ValueError, match=message):
        jx.exact_study(model, truth=truth, n=n, estimators={"mean": np.mean})
