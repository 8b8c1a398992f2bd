"""Warn at the user's own line."""

import contextlib
import contextvars
import inspect
import warnings
from collections.abc import Iterator

from jaxest.engine.status import EstimationWarning

_is_silenced = contextvars.ContextVar("is_silenced", default=False)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Hold back this thread's warnings, for a caller that counts the troubles itself."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def warn(message: str) -> None:
    """Issue an `EstimationWarning` that points at the nearest line outside jaxest."""
    if _is_silenced.get():
        return
    frame, depth = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxest."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, EstimationWarning, stacklevel=depth)
