"""An existing NumPyro model, unchanged: its maximum-likelihood fit beside its posterior.

The data are Spector and Mazzeo's (1980) 32 students, as shipped with statsmodels: did a new way of teaching
economics improve their grades?

Run: python examples/numpyro_model.py [folder for the figure]
"""

import sys

import numpyro
import numpyro.distributions as dist
from statsmodels.datasets import spector

import jaxest as jx


def grades(gpa, taught, y=None):
    intercept = numpyro.sample("intercept", dist.Normal(0, 2.5))
    per_point = numpyro.sample("per_point", dist.Normal(0, 2.5))
    teaching = numpyro.sample("teaching", dist.Normal(0, 1))
    numpyro.sample("improved", dist.Bernoulli(logits=intercept + per_point * (gpa - 3) + teaching * taught), obs=y)


gpa, taught, improved = spector.load_pandas().data[["GPA", "PSI", "GRADE"]].to_numpy().T

model = jx.Model.from_numpyro(grades, gpa, taught, y=improved)
fit = jx.fit(model, improved)  # Without the priors.
post = jx.posterior(model, improved, seed=0)  # With them.
print(jx.compare(mle=fit, bayes=post).round(2))
print(post.derive(helps=lambda teaching: teaching > 0).params)

if len(sys.argv) > 1:
    jx.plot.posterior(post, "teaching").figure.savefig(f"{sys.argv[1]}/numpyro_model.png")
