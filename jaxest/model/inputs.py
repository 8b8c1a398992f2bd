"""What a `Data` holds: numbers not yet lined up, since only the model knows the axes of one observation."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxest.model.arrays import Ragged
from jaxest.model.origin import HIGH, LEFT, LOW, RIGHT, UPPER, WEIGHTS, Y

_FEATURES = {
    UPPER: "intervals",
    RIGHT: "right-censored",
    LEFT: "left-censored",
    LOW: "truncated below",
    HIGH: "truncated above",
    WEIGHTS: "weighted",
}


@dataclass(eq=False)
class Inputs:
    """The arguments of `Data` as numeric arrays, with their labels.

    `roles` holds the response under `Y` (with `UPPER`, the two ends of intervals), weights, flags and truncation.
    `batch_shape` is None where it depends on the model's event axes. `table_columns` gives the columns of the
    table that each role or covariate came from. A role or covariate that is on an accelerator is still a JAX array.
    """

    roles: dict[str, np.ndarray | Ragged]
    covariates: dict[str, np.ndarray | Ragged] = field(default_factory=dict)
    shared: dict[str, np.ndarray] = field(default_factory=dict)
    missing: str = "raise"
    batch_shape: tuple[int, ...] | None = None
    labels: Any = None
    coords: dict[Hashable, Any] | None = None
    row_labels: Any = None
    column_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    table_columns: dict[str, tuple[Any, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.missing not in ("raise", "drop"):
            raise ValueError(f"missing must be 'raise' or 'drop', got {self.missing!r}.")
        for name in (*self.covariates, *self.shared):
            if not isinstance(name, str) or not name.isidentifier() or name == Y:
                raise ValueError(
                    f"A covariate is passed to the model by name, so {name!r} cannot name one. "
                    "Use an identifier other than 'y', as in covariates={'x': ...}."
                )
            if name in self.covariates and name in self.shared:
                raise ValueError(f"{name!r} is in both covariates and shared. Keep one of them.")
        if UPPER in self.roles and (RIGHT in self.roles or LEFT in self.roles):
            raise TypeError("Intervals already say what is censored. Leave out the flags, and use ±inf for open ends.")

    def summary(self) -> str:
        """Describe the size and the features in one line, without reading the values."""
        y = self.roles[Y]
        if isinstance(y, Ragged):
            shortest, longest = y.lengths.min(), y.lengths.max()
            sizes = f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
            parts = [f"{len(y.lengths):,} datasets of {sizes} observations"]
        else:
            parts = [f"{len(y):,} observations" if y.ndim == 1 else f"y of shape {y.shape}"]
        if self.labels is not None:
            parts.append("by " + " and ".join(map(str, self.labels.names)))
        parts += [feature for key, feature in _FEATURES.items() if key in self.roles]
        for kind, arrays in (("covariates", self.covariates), ("shared", self.shared)):
            if arrays:
                parts.append(f"{kind}={list(arrays)}")
        if self.missing == "drop":
            parts.append("missing='drop'")
        return ", ".join(parts)
