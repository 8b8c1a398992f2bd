"""A log-density of your own from start to finish. The data are a classroom exercise's ten cosines of emission angles.

Their density is (1 + θy) / 2 on [−1, 1], and the likelihood equation has no closed form.

Run: python examples/emission_angles.py [folder for the figure]
"""

import sys

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints

import jaxest as jx

y = [0.0, 0.23, -0.05, 0.01, -0.89, 0.19, 0.28, 0.51, -0.25, 0.27]


def scatter(y, theta):
    return jnp.log((1 + theta * y) / 2)


model = jx.Model(scatter, {"theta": constraints.interval(-1, 1)}, support=constraints.interval(-1, 1))
print(jx.check_model(model, {"theta": 0.2}))

fit = jx.fit(model, y)
post = jx.posterior(model, y, prior={"theta": dist.Uniform(-1, 1)}, method="quadrature")
print(fit, jx.compare(moments=jx.moments(model, y), mle=fit, bayes=post).round(3), sep="\n")

# Ten angles rule out no value of θ. The information says how many would give a standard error of 0.1.
print(f"Angles needed: {jx.cramer_rao(model, fit.params, n=1).variance['theta'] / 0.1**2:.0f}")
study = jx.study(model, truth=fit.params, n=300, estimators={"mle": jx.fit}, replications=1_000, seed=0)
print(study)

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    jx.plot.ecdf(fit, ax=axes[0, 0])
    jx.plot.likelihood(fit, wald=True, ax=axes[0, 1])
    jx.plot.posterior(post, ax=axes[1, 0])
    jx.plot.ladder(study, ax=axes[1, 1])
    figure.savefig(f"{sys.argv[1]}/emission_angles.png")
