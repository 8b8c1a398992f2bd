"""A negative binomial regression and a likelihood-ratio test for each of 2,000 genes. The data are simulated.

Run: python examples/gene_expression.py [folder for the figure]
"""

import sys

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx

# All genes share 60 samples. The treatment changes the first 200 genes.
rng = np.random.default_rng(0)
X = pd.DataFrame({"intercept": 1.0, "treated": np.tile([0, 1], 30), "batch": np.repeat([0, 1], 30)})
depth = rng.lognormal(0, 0.3, size=60)
beta = rng.normal([4, 0, 0], [1, 1, 0.2], size=(2_000, 3))
beta[200:, 1] = 0
counts = rng.negative_binomial(5, 5 / (5 + depth * np.exp(beta @ X.to_numpy().T)))

model = jx.Model(
    lambda X, offset, beta, size: dist.NegativeBinomial2(jnp.exp(X @ beta + offset), size),
    {"beta": jx.Param(shape=3), "size": constraints.positive},
)
fit = jx.fit(model, jx.Data(counts, shared={"X": X, "offset": np.log(depth)}))
test = fit.test({"beta[treated]": 0})
print(fit, test, sep="\n")

found = np.flatnonzero(stats.false_discovery_control(test.p_value) < 0.05)
print(f"{len(found)} genes at a false discovery rate of 5%, of which {np.sum(found >= 200)} are false.")

if len(sys.argv) > 1:
    jx.plot.forest(fit[found[:20]], "beta[treated]", sort=True).figure.savefig(f"{sys.argv[1]}/gene_expression.png")
