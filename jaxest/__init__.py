"""Fit a model to one dataset or a million. Importing jaxest turns on float64 in JAX."""

import jax

jax.config.update("jax_enable_x64", True)

from jaxest.engine.status import Status
from jaxest.model.data import Data
from jaxest.estimators.comparison import compare
from jaxest.inference.interval import Interval

__all__ = [
    "Data",
    "Interval",
    "Status",
    "compare",
]
