"""`Block`: the datasets that one turn of a compiled kernel sees."""

from __future__ import annotations

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.model.datasets import WEIGHTS


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Block:
    """B datasets, each padded to L rows with copies of its first.

    Attributes
    ----------
    columns, shared, given
        By name, of shape (B, L, ...), (L, ...) and (B, ...).
    lengths
        The number of rows before the padding, (B,), as floats.
    length
        L.
    """

    columns: dict[str, Array]
    shared: dict[str, Array]
    given: dict[str, Array]
    lengths: Array
    length: int = field(metadata={"static": True})

    @property
    def size(self) -> int:
        """B."""
        return self.lengths.shape[0]

    @property
    def frequencies(self) -> Array | None:
        """The weights that the user gave, if any."""
        return self.columns.get(WEIGHTS)

    def counted(self) -> Array:
        """Return which rows are neither padding nor of weight 0, (B, L)."""
        positions = lax.broadcasted_iota(np.int64, (self.size, self.length), 1)
        is_row = lax.lt(positions, lax.expand_dims(self.lengths.astype(np.int64), (1,)))
        return is_row if self.frequencies is None else lax.bitwise_and(is_row, lax.ne(self.frequencies, 0.0))

    def weights(self) -> Array:
        """Return each row's weight, (B, L), with zeros on the padding."""
        return jnp.where(self.counted(), 1.0 if self.frequencies is None else self.frequencies, 0.0)

    def total_weight(self) -> Array:
        """Return the number of observations, (B,)."""
        return self.lengths if self.frequencies is None else jnp.sum(self.weights(), axis=1)

    def rows_only(self) -> Block:
        """Return the block without anything but what `counted` and `weights` need."""
        return Block({} if self.frequencies is None else {WEIGHTS: self.frequencies}, {}, {}, self.lengths, self.length)
