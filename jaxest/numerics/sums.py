"""Many sums over the rows of a block in one pass."""

import math
from collections.abc import Sequence

import numpy as np
from jax import Array, lax

from jaxest.numerics.elementary import split_for_log

_LONGEST_PRODUCT = 2_048  # Mantissas lie within √2 of 1, so this many can neither overflow nor underflow.


def row_sums(terms: Sequence[Array], factors: Sequence[Array] = ()) -> list[Array]:
    """Return the sum of each array of ``terms``, and then that of the logarithm of each of ``factors``.

    They go from (B, L) to (B,). A sum of logarithms is the logarithm of a product, with its exponent apart.
    """
    if len(terms) == 1 and not factors:  # XLA would store the terms of a lone sum, so it gets a companion.
        return [lax.add(*row_sums([terms[0], lax.full_like(terms[0], 0.0)]))]
    splits = list(map(split_for_log, factors))
    arrays = [*terms, *(exponent for _, exponent in splits), *(mantissa for mantissa, _ in splits)]
    lanes, length = arrays[0].shape
    is_tiled = bool(factors) and length > _LONGEST_PRODUCT
    if is_tiled:
        arrays = [x.reshape(-1, math.gcd(length, _LONGEST_PRODUCT)) for x in arrays]
    added = len(terms) + len(factors)
    combine = [lax.add] * added + [lax.mul] * len(factors)
    reducer = lambda a, b: [operation(x, y) for operation, x, y in zip(combine, a, b, strict=True)]
    totals = lax.reduce(arrays, [x.dtype.type(k >= added) for k, x in enumerate(arrays)], reducer, (1,))
    logs = [
        lax.add(lax.mul(exponent.astype(np.float64), math.log(2)), lax.log(product))
        for exponent, product in zip(totals[len(terms) : added], totals[added:], strict=True)
    ]
    totals = [*totals[: len(terms)], *logs]
    return row_sums([x.reshape(lanes, -1) for x in totals]) if is_tiled else totals
