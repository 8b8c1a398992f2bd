"""Figures from results, available as ``jx.plot``. They need matplotlib, which is imported on first use.

Each function draws on ``ax``, or on a new figure without it, and returns the axes. ``term`` names a scalar, such as
``"rate"`` or ``"beta[age]"``, and may be left out if there is only one. No global style is changed.
"""

from jaxest.plot.fit_to_data import density, ecdf, qq
from jaxest.plot.intervals import forest, ladder
from jaxest.plot.likelihoods import contour, likelihood
from jaxest.plot.posteriors import posterior
from jaxest.plot.replicates import bootstrap, sampling
from jaxest.plot.studies import performance

__all__ = [
    "bootstrap",
    "contour",
    "density",
    "ecdf",
    "forest",
    "ladder",
    "likelihood",
    "performance",
    "posterior",
    "qq",
    "sampling",
]
