"""One real dataset, then 100,000 simulated ones."""

import time

import numpy as np
import numpyro.distributions as dist

import jaxest as jx

# Rutherford and Geiger (1910): how many of 2,608 intervals held 0, 1, ..., 14 scintillations from polonium.
intervals = [57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1]
fit = jx.fit(dist.Poisson, jx.Data(np.arange(15), weights=intervals))
low, high = fit.interval(0.95)["rate"]
print(fit)
print(f"95% profile-likelihood interval for the rate: {low:.4f} to {high:.4f}\n")

# Each row is a dataset, with its own estimates, standard errors and status.
y = np.random.default_rng(0).gamma(2.0, 1.0, size=(100_000, 100))
for call in ("first call, which compiles", "second call"):
    began = time.perf_counter()
    fits = jx.fit(dist.Gamma, y)
    print(f"{len(y):,} gamma fits in {time.perf_counter() - began:.2f} s ({call})")
print(f"\n{fits}")
