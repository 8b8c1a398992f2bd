"""Studies of jaxest's own estimators."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

pytestmark = pytest.mark.filterwarnings("error")


def test_fits_agree_with_their_formula_and_cover():
    estimators = {"mle": jx.fit, "moments": jx.moments, "formula": lambda y: {"rate": 1 / y.mean()}}
    study = jx.study(
        dist.Exponential,
        truth={"rate": 2.0},
        n=10,
        estimators=estimators,
        intervals={"mle": ["wald", "profile"]},
        derive={"mean": lambda rate: 1 / rate},
        replications=4_000,
        seed=0,
    )
    found = study.estimates[0]
    for name in ("mle", "moments"):
        assert found[name].params["rate"] == pytest.approx(found["formula"].params["rate"], rel=1e-6)
    table = study.summary(efficiency=False).set_index(["estimator", "term", "interval"]).sort_index().loc["mle"]
    total, z = stats.gamma(10, scale=0.1), stats.norm.isf(0.025) / np.sqrt(10)  # The law of rate × mean.
    for row, expected in [
        (("rate", "wald"), total.cdf(1 + z) - total.cdf(1 - z)),
        (("mean", "wald"), total.cdf(1 / (1 - z)) - total.cdf(1 / (1 + z))),
    ]:
        assert abs(table.coverage[row] - expected) < 4 * table.coverage_mcse[row]
    assert table.coverage["rate", "profile"] == table.coverage["mean", "profile"]
    assert study.replay(3_999).results["mle"].params["rate"] == pytest.approx(found["mle"].params["rate"][-1])


def test_studentized_estimates_are_normal_by_any_information():
    model = jx.Model(
        lambda y, theta: jnp.log((1 + theta * y) / 2),
        {"theta": constraints.interval(-1, 1)},
        support=constraints.interval(-1, 1),
    )
    n, theta = 1_000, 0.2
    study = jx.study(
        model, truth={"theta": theta}, n=n, estimators={"mle": jx.fit}, intervals=None, replications=500, seed=0
    )
    frame = study.to_frame()
    assert stats.kstest(frame.studentized, "norm").pvalue > 1e-4
    expected = lambda theta: n * (np.arctanh(theta) - theta) / theta**3
    y = jx.simulate(model, {"theta": theta}, n, datasets=500, seed=0)
    fit = jx.fit(model, y)
    estimate = fit.params["theta"]
    for information in (
        fit.se["theta"] ** -2,
        ((y / (1 + theta * y)) ** 2).sum(axis=1),
        expected(theta),
        expected(estimate),
    ):
        assert stats.kstest(np.sqrt(information) * (estimate - theta), "norm").pvalue > 1e-4


def test_failed_fits_are_counted_by_status_with_one_warning():
    options = {"n": 5, "estimators": {"mle": jx.fit}, "intervals": None, "replications": 2_000, "seed": 0}
    with pytest.warns(EstimationWarning, match="NO_MAXIMUM") as caught:
        study = jx.study(
            jx.Model(lambda logit: dist.Bernoulli(logits=logit), {"logit": constraints.real}),
            truth={"logit": 0.0},
            **options,
        )
    assert len(caught) == 1
    row = study.summary(efficiency=False).iloc[0]
    assert abs(row.no_maximum - 2_000 / 16) < 4 * np.sqrt(2_000 * 15 / 256)
    assert row.used == row.converged == 2_000 - row.no_maximum


def test_exact_coverage_of_fitted_intervals():
    thetas, n = np.array([0.03, 0.2, 0.5]), 40
    study = jx.exact_study(dist.Bernoulli, truth={"probs": thetas}, n=n, estimators={"mle": jx.fit})
    k = np.arange(n + 1)
    chances = stats.binom.pmf(k, n, thetas[:, None])
    covers = 2 * np.log(stats.binom.pmf(k, n, k / n) / chances) <= stats.chi2.ppf(0.95, 1)
    table = study.summary(efficiency=False)
    assert table.coverage.to_numpy() == pytest.approx((chances * covers).sum(axis=1))
    assert table.boundary.to_numpy() == pytest.approx(chances[:, 0] + chances[:, -1])


def test_bayes_risk_and_calibration_ranks():
    prior = dist.Gamma(3.0, 2.0)
    bayes = lambda prior: partial(jx.posterior, prior={"rate": prior}, method="quadrature")
    estimators = {"right": bayes(prior), "wrong": bayes(dist.Gamma(30.0, 2.0))}
    study = jx.study(dist.Poisson, truth={"rate": prior}, n=4, estimators=estimators, replications=600, seed=0)
    row = study.summary().iloc[0]
    assert abs(row.mse - 3 / (2 * (2 + 4))) < 4 * row.mse_mcse
    assert abs(row.coverage - 0.95) < 4 * row.coverage_mcse
    right, wrong = study.calibration().p_value
    assert wrong < 1e-4 < right
