"""Classical worked examples, the properties that every fit must have, and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import optimize, stats

import jaxest as jx
from jaxest import Status

REAL, POSITIVE = constraints.real, constraints.positive
COSINES = [0, 0.23, -0.05, 0.01, -0.89, 0.19, 0.28, 0.51, -0.25, 0.27]
SCATTER = jx.Model(
    lambda y, theta: jnp.log((1 + theta * y) / 2),
    {"theta": constraints.interval(-1, 1)},
    support=constraints.interval(-1, 1),
)
TYPHOONS = np.fromstring(
    "13 7 14 20 13 12 12 15 20 17 11 14 16 12 17 17 16 7 14 15 16 20 17 20 15 22 26 25 27 18 23 26 18 15 20 24 19 25 "
    "23 20 24 20 16 21 20 18 20 18 24 27 27 21 21 22 28 38 39 27 26 32 19 33 23 38 30 30 27 25 33 34 16 17 22 17 26 21 "
    "30 30 31 27 43 40 28 31 24 15 22 31",
    sep=" ",
)
SAMPLE = np.random.default_rng(0).gamma(3.0, 2.0, size=30)


def assert_same_fit(fit, other, rtol=1e-9):
    assert np.array_equal(fit.status, other.status)
    for name in fit.params:
        assert_allclose(fit.params[name], other.params[name], rtol=rtol)
        assert_allclose(fit.se[name], other.se[name], rtol=1e3 * rtol)
    assert_allclose(fit.loglik, other.loglik, rtol=rtol)


def test_proportions():
    """3 of 100 items are faulty; 5 of 25 and 20 of 100 seeds germinate."""
    fit = jx.fit(dist.Binomial, jx.Data([[3], [5], [20]]), fixed={"total_count": [100, 25, 100]})
    assert_allclose(fit.params["probs"], [0.03, 0.2, 0.2], rtol=1e-10)
    assert_allclose(fit.se["probs"] ** 2, [0.03 * 0.97 / 100, 0.0064, 0.0016], rtol=1e-6)


def test_emission_angles():
    fit = jx.fit(SCATTER, COSINES)
    assert fit.status == Status.CONVERGED
    assert fit.params["theta"] == pytest.approx(0.2003788, abs=5e-8)
    assert fit.se["theta"] == pytest.approx(0.772202, abs=5e-7)


@pytest.mark.parametrize("path", [[0.03, 0.2160061, 0.2005475], [0.09, 0.2075492, 0.2004140]])
def test_newtons_path_on_the_natural_scale(path):
    history = jx.fit(SCATTER, COSINES, start={"theta": path[0]}, reparameterize=False).history()
    assert_allclose(history["theta"][:3], path, atol=5e-8)
    assert history["theta"][-1] == pytest.approx(0.2003788, abs=5e-8)
    assert_allclose(history["loglik"], np.log((1 + np.outer(history["theta"], COSINES)) / 2).sum(axis=1))


def test_polonium_counts():
    frequencies = [57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1]
    fit = jx.fit(dist.Poisson, jx.Data(np.arange(15), weights=frequencies))
    assert fit.n_obs == 2608
    assert fit.params["rate"] == pytest.approx(10097 / 2608, rel=1e-10)
    assert fit.se["rate"] == pytest.approx(0.038529, abs=5e-7)
    loglik = frequencies @ stats.poisson.logpmf(np.arange(15), 10097 / 2608)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [loglik, 2 - 2 * loglik, np.log(2608) - 2 * loglik])


def test_waiting_for_a_genotype():
    assert jx.fit(dist.Geometric, [21]).params["probs"] == pytest.approx(1 / 22, rel=1e-10)
    tenth_carrier = jx.fit(dist.NegativeBinomial, [90], fixed={"total_count": 10})
    assert tenth_carrier.params["probs"] == pytest.approx(0.9, rel=1e-10)


def test_normal_sample():
    model = jx.Model(lambda mean, v: dist.Normal(mean, jnp.sqrt(v)), {"mean": REAL, "v": POSITIVE})
    n, v = len(SAMPLE), SAMPLE.var()
    fit = jx.fit(model, SAMPLE)
    assert_allclose([fit.params["mean"], fit.params["v"]], [SAMPLE.mean(), v], rtol=1e-9)
    assert_allclose(np.linalg.inv(fit.cov), np.diag([n / v, n / (2 * v**2)]), rtol=1e-5, atol=1e-6)


def test_normal_sample_with_one_parameter_held():
    known_scale = jx.fit(dist.Normal, SAMPLE, fixed={"scale": 2.0})
    assert_allclose([known_scale.params["loc"], known_scale.se["loc"]], [SAMPLE.mean(), 2 / np.sqrt(30)])
    means = np.array([0.0, 6.0, 9.0])
    known_mean = jx.fit(dist.Normal, np.tile(SAMPLE, (3, 1)), fixed={"loc": means})
    assert_allclose(known_mean.params["scale"] ** 2, np.mean((SAMPLE - means[:, None]) ** 2, axis=1), rtol=1e-9)
    assert np.array_equal(known_mean.params["loc"], means)
    assert_allclose(known_mean.aic, 2 - 2 * known_mean.loglik)


def test_a_line_with_normal_errors_is_least_squares():
    t = np.arange(1991.0, 2021.0)
    line = jx.Model(lambda t, a, b, sd: dist.Normal(a * t + b, sd), {"a": REAL, "b": REAL, "sd": POSITIVE})
    fit, expected = jx.fit(line, jx.Data(SAMPLE + t / 3, {"t": t})), stats.linregress(t, SAMPLE + t / 3)
    assert_allclose([fit.params["a"], fit.params["b"]], [expected.slope, expected.intercept], rtol=1e-8)
    assert fit.se["a"] == pytest.approx(expected.stderr * np.sqrt(28 / 30), rel=1e-6)


def test_typhoon_counts():
    poisson, overdispersed = jx.fit(dist.Poisson, TYPHOONS), jx.fit(dist.NegativeBinomial2, TYPHOONS)
    assert_allclose([poisson.params["rate"], poisson.loglik], [22.193182, -322.605910], atol=5e-7, rtol=0)
    found = [overdispersed.params["mean"], overdispersed.params["concentration"], overdispersed.loglik]
    assert_allclose(found, [22.193182, 15.305324, -298.494822], atol=5e-7, rtol=0)


def test_exponential_lifetimes_in_a_100_hour_test():
    life = np.random.default_rng(1).exponential(120.0, size=20)
    failures, hours = np.sum(life <= 100), np.minimum(life, 100)
    model = jx.Model(lambda mean: dist.Exponential(1 / mean), {"mean": POSITIVE})
    fit = jx.fit(model, jx.Data(hours, right_censored=life > 100))
    assert fit.params["mean"] == pytest.approx(hours.sum() / failures, rel=1e-9)
    assert fit.se["mean"] ** -2 == pytest.approx(failures / (hours.sum() / failures) ** 2, rel=1e-5)


def test_weibull_lifetimes_from_every_starting_shape():
    life = 80 * np.random.default_rng(2).weibull(1.9, size=20)
    t, failed = np.minimum(life, 100), life <= 100
    shape = optimize.brentq(lambda a: 1 / a + np.log(t[failed]).mean() - t**a @ np.log(t) / np.sum(t**a), 0.1, 20)
    starts = np.geomspace(0.001, 1000, 61)
    data = jx.Data(np.tile(t, (61, 1)), right_censored=~failed[None])
    fit = jx.fit(dist.Weibull, data, start={"concentration": starts})
    assert np.all(fit.status == Status.CONVERGED)
    assert_allclose(fit.params["concentration"], shape, rtol=1e-8)
    assert_allclose(fit.params["scale"], (np.sum(t**shape) / failed.sum()) ** (1 / shape), rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-12, 1e-3, 1e12])
def test_the_fit_follows_a_change_of_units(unit):
    fit, scaled = jx.fit(dist.Gamma, SAMPLE), jx.fit(dist.Gamma, SAMPLE * unit)
    assert fit.params["concentration"] == pytest.approx(stats.gamma.fit(SAMPLE, floc=0)[0], rel=1e-9)
    for name, factor in {"concentration": 1, "rate": unit}.items():
        assert scaled.params[name] * factor == pytest.approx(fit.params[name], rel=1e-9)
        assert scaled.se[name] * factor == pytest.approx(fit.se[name], rel=1e-6)
    assert scaled.loglik == pytest.approx(fit.loglik - 30 * np.log(unit), abs=1e-9)


@pytest.mark.parametrize("family", [dist.Normal, dist.Gumbel])
def test_the_fit_follows_a_change_of_origin(family):
    origins = np.array([0, -1e4, 1e9])
    fit = jx.fit(family, np.round(SAMPLE * 1024) / 1024 + origins[:, None])  # Rounded, so that the sums are exact.
    assert np.all(fit.status == Status.CONVERGED)
    assert_allclose(fit.params["loc"] - origins, fit.params["loc"][0], atol=4 * np.spacing(1e9), rtol=0)
    for values in (fit.params["scale"], fit.se["loc"], fit.se["scale"], fit.loglik):
        assert_allclose(values, values[0], rtol=1e-6)


def test_the_order_of_the_rows_changes_nothing():
    assert_same_fit(jx.fit(dist.Gamma, SAMPLE), jx.fit(dist.Gamma, np.sort(SAMPLE)))


def test_weights_are_repeats():
    weights = np.array([3, 0, 1, 7, 2, 0, 5, 1, 1, 10])
    weighted = jx.fit(dist.Gamma, jx.Data(np.where(weights > 0, SAMPLE[:10], np.nan), weights=weights))
    assert_same_fit(weighted, jx.fit(dist.Gamma, np.repeat(SAMPLE[:10], weights)))
    assert weighted.n_obs == 30


def test_an_answer_does_not_depend_on_its_neighbours():
    batch = np.random.default_rng(3).gamma(0.3, size=(300, 30))
    places = np.array([0, 63, 64, 127, 128, 255, 256, 299])
    batch[places] = SAMPLE
    batch[1, 4], batch[62, 0], batch[126, 29], batch[129] = np.nan, -1.0, np.inf, 2.5
    with pytest.warns(jx.EstimationWarning, match="4 of 300") as caught:
        fit = jx.fit(dist.Gamma, batch)
    assert len(caught) == 1
    assert fit.status[[1, 62, 126, 129]].tolist() == [Status.INVALID_DATA] * 3 + [Status.NO_MAXIMUM]
    assert np.isnan(fit.params["rate"][[1, 62, 126]]).all()
    for place in places:
        assert_same_fit(fit[place], jx.fit(dist.Gamma, SAMPLE), rtol=1e-12)


def test_a_ragged_batch_is_its_datasets_one_by_one():
    datasets = [SAMPLE[:9], SAMPLE, SAMPLE[10:]]
    fit = jx.fit(dist.Gamma, datasets)
    assert fit.n_obs.tolist() == [9, 30, 20]
    for k, y in enumerate(datasets):
        assert_same_fit(fit[k], jx.fit(dist.Gamma, y))


def test_groups_of_a_long_table_keep_their_labels():
    table = pd.DataFrame({"site": list("ba") * 15, "year": [2020] * 18 + [2021] * 12, "rain": SAMPLE})
    frame = jx.fit(dist.Gamma, jx.Data.from_frame(table, y="rain", by=["site", "year"])).to_frame()
    shapes = frame[frame["term"] == "concentration"].set_index(["site", "year"])["estimate"]
    expected = table.groupby(["site", "year"])["rain"].agg(lambda y: stats.gamma.fit(y, floc=0)[0])
    pd.testing.assert_series_equal(shapes, expected, check_names=False, rtol=1e-8)


@pytest.mark.parametrize(
    "convert",
    [list, pd.Series, jnp.asarray, np.int32, np.uint8, np.float32, lambda y: pd.Series(y, dtype="Int64")],
)
def test_every_type_of_input_gives_the_same_fit(convert):
    y = TYPHOONS[:30]
    assert_same_fit(jx.fit(dist.Gamma, convert(y)), jx.fit(dist.Gamma, y), rtol=1e-15)


def spoiled(value):
    return np.where(np.arange(30) == 7, value, SAMPLE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (spoiled(np.nan), r"y\[7\].*(nan|NaN|missing)"),
        (spoiled(np.inf), r"y\[7\].*inf"),
        (spoiled(-2.5), r"y\[7\].*-2\.5.*outside the support"),
        ([], "no observations|empty"),
        (jx.Data(SAMPLE, weights=spoiled(-1.0)), r"weights\[7\].*-1"),
        (SAMPLE[:, None], r"\(30, 1\)"),
    ],
)
def test_an_invalid_dataset_is_refused_with_its_row_and_value(data, message):
    with pytest.raises(ValueError, match=message):
        jx.fit(dist.Gamma, data)


def test_text_is_refused():
    with pytest.raises((TypeError, ValueError), match="1,5"):
        jx.fit(dist.Gamma, ["1,5", "2,5"])


def test_shapes_that_do_not_line_up_are_both_shown():
    with pytest.raises(ValueError, match=r"\(29,\).*\(30,\)"):
        jx.fit(dist.Gamma, jx.Data(SAMPLE, weights=np.ones(29)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {"shape": 1.0}}, "start names 'shape'.*concentration"),
        ({"fixed": {"shape": 1.0}}, "fixed names 'shape'.*concentration"),
        ({"start": {"rate": -1.0}}, r"start\['rate'\] holds -1"),
        ({"fixed": {"rate": np.nan}}, r"fixed\['rate'\] holds nan"),
        ({"fixed": {"rate": [1.0, 2.0]}}, r"has shape \(2,\)"),
        ({"method": "bfgs"}, "bfgs.*newton"),
        ({"covariance": "robust"}, "robust.*sandwich"),
        ({"restarts": -1}, "restarts=-1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jx.fit(dist.Gamma, SAMPLE, **options)


def test_results_are_read_only_numpy_arrays():
    fit = jx.fit(dist.Gamma, np.broadcast_to(SAMPLE, (2, 3, 30)))
    assert fit.cov.shape == (2, 3, 2, 2)
    for array in (*jax.tree.leaves((dict(fit.params), dict(fit.se))), fit.status, fit.loglik):
        assert isinstance(array, np.ndarray) and array.shape == (2, 3) and not array.flags.writeable
