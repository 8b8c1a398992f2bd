"""Null hypotheses that fix some parameters, and the result of testing one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxest.distributions.conditions import describe
from jaxest.inference import wald
from jaxest.model.param import Param
from jaxest.model.space import Space

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest:
    """The outcome of a test, for one dataset or for each of a batch.

    Attributes
    ----------
    method : str
        The test and how it was calibrated.
    statistic, df, p_value : numpy.ndarray
        Each has the batch's shape. A p-value is NaN, with a warning that says why, where there is no valid one.
    labels : pandas.Index or None
        The label of each dataset.
    """

    method: str
    statistic: Any
    df: Any
    p_value: Any
    labels: pd.Index | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each dataset, indexed by its label or its position in the flattened batch."""
        import pandas as pd

        index = pd.RangeIndex(np.size(self.p_value), name="dataset") if self.labels is None else self.labels
        return pd.DataFrame({name: np.ravel(getattr(self, name)) for name in ("statistic", "df", "p_value")}, index)

    def __repr__(self) -> str:
        if not np.ndim(self.p_value):
            return f"{self.method}: statistic {self.statistic:.4g}, df {self.df}, p_value {self.p_value:.4g}"
        table = self.to_frame().to_string(max_rows=_MOST_ROWS, float_format="{:.4g}".format)
        return f"{self.method}, {self.p_value.size:,} datasets\n{table}"


class Held(NamedTuple):
    """Values ``(points, entries)`` for the entries of the estimated parameters that ``mask`` picks; NaN elsewhere."""

    mask: np.ndarray
    values: np.ndarray

    def coordinates(self, space: Space) -> tuple[np.ndarray, np.ndarray]:
        """Return which coordinates of θ are held, and their values, which are infinite at an edge."""
        shapes = {name: param.shape for name, param in space.params.items()}
        masks, values = wald.unflatten(self.mask, shapes, ()), wald.unflatten(self.values, shapes, (len(self.values),))
        held, theta = np.zeros(space.size, bool), np.zeros((len(self.values), space.size))
        for name, param in space.params.items():
            if not masks[name].any():
                continue
            if not (param.is_interval or masks[name].all()):
                raise ValueError(f"The entries of {name!r} constrain each other, so hold all of them or none.")
            held[space.slices[name]] = masks[name].ravel() if param.is_interval else True
            theta[:, space.slices[name]] = space.free(name, values[name])
        return held, theta[:, held]


def read_points(
    given: Mapping[str, Any], params: Mapping[str, Param], terms: Sequence[str], batch_shape: tuple[int, ...]
) -> tuple[Held, np.ndarray]:
    """Read values given by parameter or by term, whose leading axes broadcast with the batch's.

    ``terms`` names the entries of ``params``. The array returned holds each point's dataset, in the broadcast shape.
    """
    owners = np.repeat(list(params), [param.size for param in params.values()])
    arrays = {}
    for key, value in given.items():
        if key not in params and key not in terms:
            raise ValueError(
                f"{key!r} is not an estimated parameter or term; use one of {[*dict.fromkeys([*params, *terms])]}."
            )
        array, shape = np.asarray(value, float), params[key].shape if key in params else ()
        array = np.full(shape, array) if array.ndim == 0 else array
        if array.shape[max(array.ndim - len(shape), 0) :] != shape:
            raise ValueError(f"{key} has shape {array.shape}, which must end with the parameter's shape {shape}.")
        arrays[key] = array.reshape((*array.shape[: array.ndim - len(shape)], math.prod(shape)))
    try:
        leading = np.broadcast_shapes(batch_shape, *(array.shape[:-1] for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{key} {array.shape[:-1]}" for key, array in arrays.items())
        raise ValueError(
            f"The values ({shapes}) do not broadcast with each other and the batch's shape {batch_shape}. Put a "
            "grid's axes before the batch's, as in grid[:, None]."
        ) from None
    mask, values = np.zeros(len(terms), bool), np.full((*leading, len(terms)), np.nan)
    for key, array in arrays.items():
        entries = owners == key if key in params else np.array(terms) == key
        if (mask & entries).any():
            raise ValueError(f"{key!r} is given twice, once as a whole parameter and once as a term. Keep one.")
        mask[entries], values[..., entries] = True, array
        _check_range(key, array, params[owners[entries][0]], entries[owners == owners[entries][0]])
    index = np.broadcast_to(np.arange(math.prod(batch_shape)).reshape(batch_shape), leading)
    return Held(mask, values.reshape(-1, len(terms))), index


def _check_range(key: str, array: np.ndarray, param: Param, entries: np.ndarray) -> None:
    low, high = (end.ravel()[entries] for end in wald.entry_ends(param))
    has_edge = np.isfinite(low) | np.isfinite(high)  # Infinity is an edge of a positive parameter, not of a real one.
    is_inside = ((array >= low) & (array <= high) & (has_edge | np.isfinite(array))).all(axis=-1)
    if not param.is_interval and entries.all():
        is_inside = is_inside & np.asarray(param.constraint(array.reshape(-1, *param.shape))).reshape(
            *is_inside.shape, -1
        ).all(-1)
    if not is_inside.all():
        outside = array[~is_inside][0].squeeze().tolist()
        raise ValueError(f"{key}={outside} is out of range: it takes {describe(param.constraint)}.")


def quadratic_form(vectors: np.ndarray, matrices: np.ndarray, rank: int) -> np.ndarray:
    """Return vᵀM⁻¹v for each row, on the ``rank`` directions that M spans; NaN where it is not positive on them."""
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(np.einsum("mii->mi", matrices))
        scaled = matrices * scale[:, :, None] * scale[:, None, :]
    is_known = np.isfinite(scaled).all(axis=(1, 2)) & np.isfinite(vectors).all(axis=1)
    sizes, axes = np.linalg.eigh(scaled[is_known])
    parts = np.einsum("mi,mij->mj", vectors[is_known] * scale[is_known], axes[:, :, -rank:])
    form = np.full(len(vectors), np.nan)
    form[is_known] = (parts**2 / np.where(sizes[:, -rank:] > 1e-13, sizes[:, -rank:], np.nan)).sum(axis=1)
    return form
