"""Warn at the user's own line."""

import inspect
import warnings

from jaxest.engine.status import EstimationWarning


def warn(message: str) -> None:
    """Issue an `EstimationWarning` that points at the nearest line outside jaxest."""
    frame, depth = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxest."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, EstimationWarning, stacklevel=depth)
