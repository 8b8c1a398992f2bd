"""Fit a model to one dataset or a million. Importing jaxest turns on float64 in JAX."""

import jax

jax.config.update("jax_enable_x64", True)

from jaxest import plot
from jaxest.engine.status import EstimationWarning, Status
from jaxest.estimators.bayes.posterior import posterior, prior
from jaxest.estimators.bootstrap import bootstrap
from jaxest.estimators.chunks import map_chunks
from jaxest.estimators.comparison import compare
from jaxest.estimators.gmm import gmm
from jaxest.estimators.jackknife import jackknife
from jaxest.estimators.mle import fit
from jaxest.estimators.moments import moments
from jaxest.inference import intervals
from jaxest.inference.bounds import cramer_rao, information
from jaxest.inference.ecdf import ecdf
from jaxest.inference.interval import Interval
from jaxest.inference.model_check import check_model
from jaxest.inference.pooling import pool, pooled_sd
from jaxest.inference.sufficiency import sufficient_statistics
from jaxest.model import censoring
from jaxest.model.data import Data
from jaxest.model.model import Model
from jaxest.model.param import Param
from jaxest.model.simulation import simulate
from jaxest.studies.exact import exact_study
from jaxest.studies.simulated import study

__all__ = [
    "Data",
    "EstimationWarning",
    "Interval",
    "Model",
    "Param",
    "Status",
    "bootstrap",
    "censoring",
    "check_model",
    "compare",
    "cramer_rao",
    "ecdf",
    "exact_study",
    "fit",
    "gmm",
    "information",
    "intervals",
    "jackknife",
    "map_chunks",
    "moments",
    "plot",
    "pool",
    "pooled_sd",
    "posterior",
    "prior",
    "simulate",
    "study",
    "sufficient_statistics",
]
