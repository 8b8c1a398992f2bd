"""A methods paper's table and figure: four estimators of a gamma distribution's shape, by simulation.

Run: python examples/methods_paper.py [folder for the figure]
"""

import sys
from functools import partial

import numpyro.distributions as dist

import jaxest as jx

prior = {"concentration": dist.LogNormal(0.0, 1.0), "rate": dist.LogNormal(0.0, 2.0)}
estimators = {
    "moments": jx.moments,
    "MLE": jx.fit,
    "corrected MLE": partial(jx.fit, method="cox_snell"),
    "posterior mean": partial(jx.posterior, prior=prior, method="quadrature"),
}
truth = {"concentration": 2.0, "rate": 1.0}
study = jx.study(
    dist.Gamma, truth=truth, n=[10, 18, 32], estimators=estimators, intervals=None, replications=500, seed=0
)

table = study.summary().query("term == 'concentration'").set_index(["n", "estimator"])
print(table[["bias", "bias_mcse", "mse", "mse_mcse", "efficiency", "used"]].round(3))

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
    jx.plot.sampling(study, "concentration", point=0, ax=left)
    jx.plot.performance(study, "concentration", measure="bias", ax=middle)
    jx.plot.performance(study, "concentration", measure="mse", ax=right)
    figure.savefig(f"{sys.argv[1]}/methods_paper.png")
