"""B10 life of 300 part types from a long table of censored lifetimes. The data are simulated.

Run: python examples/fleet_reliability.py [folder for the figure]
"""

import sys

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jaxest as jx

# One row per unit: its hours in service so far, and whether it has failed.
rng = np.random.default_rng(0)
part = np.repeat(np.arange(300), rng.integers(8, 60, size=300))
life = rng.lognormal(8.8, 0.6, size=300)[part] * rng.weibull(rng.uniform(1, 3, size=300)[part])
age = rng.uniform(500, 6_000, size=len(part))
table = pd.DataFrame({"part": [f"P{i:03}" for i in part], "hours": np.minimum(life, age), "failed": life <= age})

fit = jx.fit(dist.Weibull, jx.Data.from_frame(table, y="hours", event="failed", by="part"))
print(fit)

# The time by which a tenth have failed, with its profile-likelihood interval.
b10 = fit.derive(b10=lambda scale, concentration: scale * (-jnp.log(0.9)) ** (1 / concentration))
report = b10.to_frame(0.95).set_index("part")
print(report[report.status == "CONVERGED"].nsmallest(5, "estimate"))

# A part without failures has no estimate, only a lower bound. It is flagged, and the others are unaffected.
flagged = report[report.status != "CONVERGED"]
print(flagged.head(), fit.reason(flagged.index[0]), sep="\n")

if len(sys.argv) > 1:
    ax = jx.plot.forest(b10[20:44], sort=True, log=True)
    ax.set_xlabel("B10 life in hours, with 95% interval")
    ax.figure.savefig(f"{sys.argv[1]}/fleet_reliability.png")
