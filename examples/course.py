"""A course in estimation: classic exercises in teaching order.

The counts are Rutherford and Geiger's (1910) scintillations of polonium. The lifetimes are simulated, and the rest
are classroom figures.

Run: python examples/course.py [folder for the figure]
"""

import sys

import numpy as np
import numpyro.distributions as dist

import jaxest as jx

print("1. The likelihood: 8 successes in 10 trials")
trials = jx.fit(dist.Binomial, [8], fixed={"total_count": 10})
print(f"p = {trials.params['probs']:.1f} is {1 / trials.relative_likelihood(probs=0.3):.1f} times as likely as 0.3.")

print("\n2. Maximum likelihood, and whether the model fits: 2,608 counts of alpha particles")
counts = jx.Data(np.arange(15), weights=[57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1])
polonium = jx.fit(dist.Poisson, counts)
print(polonium, polonium.frequencies().test(), sep="\n")

print("\n3. Two parameters, censoring and Newton's method: 20 lifetimes in a 100-hour test")
test_ends = jx.censoring.Fixed(right=100)
lives = jx.simulate(dist.Weibull, {"scale": 80, "concentration": 1.9}, 20, censoring=test_ends, seed=0)
weibull = jx.fit(dist.Weibull, lives, start={"scale": 150, "concentration": 1})
print(weibull.to_frame(0.95), weibull.history()["concentration"].round(4), sep="\n")

print("\n4. Bias and risk, exactly: the proportion in 3 trials, and Laplace's rule")
rules = {"proportion": np.mean, "Laplace's rule": lambda y: (y.sum() + 1) / 5}
exact = jx.exact_study(dist.Bernoulli, truth={"probs": np.linspace(0.02, 0.98, 25)}, n=3, estimators=rules)
print(exact.summary().groupby("estimator")[["bias", "mse"]].max().round(4))

print("\n5. Efficiency, by simulation: three unbiased estimators of a normal mean")
rules = {"mean": np.mean, "median": np.median, "first": lambda y: y[0]}
normal = jx.study(dist.Normal, truth={"loc": 0}, fixed={"scale": 1}, n=9, estimators=rules, seed=0)
print(normal.summary()[["estimator", "bias", "variance", "bound", "efficiency"]].round(3))

print("\n6. Intervals: 3 faulty items in 100; then mean ± 1.96 s / √n against Student's t at n = 9")
print(jx.intervals.proportion(3, 100), jx.intervals.proportion(3, 100, method="clopper_pearson"), sep="\n")
mean = {"mean": lambda y: {"loc": y.mean(), "loc_se": y.std(ddof=1) / 3}}
methods = {"mean": {"1.96": "wald", "t": jx.intervals.mean}}
cover = jx.study(dist.Normal, truth={"loc": 0}, fixed={"scale": 1}, n=9, estimators=mean, intervals=methods, seed=0)
print(cover.summary(efficiency=False)[["interval", "coverage", "coverage_mcse"]])

print("\n7. The bootstrap: the mean of 30 counts")
y = [8, 6, 5, 10, 8, 12, 9, 9, 8, 11, 7, 3, 6, 7, 5, 8, 10, 7, 8, 8, 10, 8, 5, 10, 8, 6, 10, 6, 8, 14]
print(jx.bootstrap(np.mean, y, seed=0).interval(0.95, method="percentile"))

print("\n8. Bayes: counts of 0, 1 and 2 turn a Gamma(6, 2) prior into a Gamma(9, 5) posterior")
post = jx.posterior(dist.Poisson, [0, 1, 2], prior={"rate": dist.Gamma(6, 2)}, method="quadrature")
print(post, post.interval(0.9), post.interval(0.9, method="hpd"), sep="\n")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 3, figsize=(12.5, 6), layout="constrained")
    jx.plot.density(polonium, ax=axes[0, 0]).set_xlabel("scintillations")
    jx.plot.contour(weibull, ax=axes[0, 1])
    jx.plot.likelihood(weibull, "scale", wald=True, ax=axes[0, 2])
    jx.plot.performance(exact, ax=axes[1, 0])
    jx.plot.ladder(cover, interval="1.96", ax=axes[1, 1])
    jx.plot.posterior(post, level=0.9, ax=axes[1, 2])
    figure.savefig(f"{sys.argv[1]}/overview.png", dpi=72)
