"""Coordinates without the walls that a moving support puts into a posterior, such as θ > max y for U(0, θ)."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class Box(NamedTuple):
    """Each dataset's walls on the θ scale, infinite where it has none, and the distance over which they are rounded."""

    low: Any
    high: Any
    scale: Any

    @classmethod
    def open(cls, count: int, size: int) -> "Box":
        """Return boxes without walls."""
        return cls(np.full((count, size), -np.inf), np.full((count, size), np.inf), np.ones((count, size)))

    @property
    def has_walls(self) -> np.ndarray:
        """Which datasets have any."""
        return (np.isfinite(self.low) | np.isfinite(self.high)).any(axis=-1)

    def at(self, index: Any) -> "Box":
        """Index each array."""
        return Box(*(part[index] for part in self))

    def to_theta(self, free: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """Map the whole line, increasingly, to between the walls; return θ and the log of its derivative."""
        if xp is np and not self.has_walls.any():
            return free, np.zeros((1,) * free.ndim)
        has_low, has_high = xp.isfinite(self.low), xp.isfinite(self.high)
        low, high = xp.where(has_low, self.low, 0.0), xp.where(has_high, self.high, 0.0)
        width = xp.where(has_low & has_high, high - low, 1.0)
        above, below = xp.logaddexp(0.0, free), xp.logaddexp(0.0, -free)

        def choose(between: Any, over_low: Any, under_high: Any, unwalled: Any) -> Any:
            return xp.where(has_low, xp.where(has_high, between, over_low), xp.where(has_high, under_high, unwalled))

        theta = choose(low + width * xp.exp(-below), low + self.scale * above, high - self.scale * below, free)
        log_scale = xp.log(self.scale)
        return theta, choose(xp.log(width) - above - below, log_scale - below, log_scale - above, 0.0)

    def to_free(self, theta: np.ndarray) -> np.ndarray:
        """Invert `to_theta`."""
        with np.errstate(all="ignore"):
            over, under = (theta - self.low) / self.scale, (self.high - theta) / self.scale
            return np.select(
                [np.isfinite(over + under), np.isfinite(over), np.isfinite(under)],
                [np.log(over / under), over + np.log(-np.expm1(-over)), -under - np.log(-np.expm1(-under))],
                theta,
            )
