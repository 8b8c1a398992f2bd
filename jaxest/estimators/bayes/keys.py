"""JAX random keys backed by SplitMix64.

Once the likelihood costs O(1), a NUTS step on JAX's default keys spends most of its time splitting them.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl

from jaxest.numerics.splitmix import INCREMENT, split_mix


def key_for(stream: Array, number: Array) -> Array:
    """Return the key with this number in a dataset's stream."""
    return jax.random.wrap_key_data(_fold_in(_halves(stream), number), impl=_splitmix())


@functools.cache
def _splitmix() -> Any:
    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: _halves(seed.astype(jnp.uint64)),
        split=lambda key, shape: _halves(_words(key, _counters(shape))),
        random_bits=lambda key, width, shape: (_words(key, ~_counters(shape)) >> (64 - width)).astype(f"uint{width}"),
        fold_in=_fold_in,
        name="splitmix64",
        tag="mix",
    )


def _fold_in(key: Array, number: Any) -> Array:
    return _halves(_words(key, jnp.asarray(number, jnp.uint64) + 1))


def _counters(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape)


def _words(key: Array, counters: Any) -> Array:
    state = (key[0].astype(jnp.uint64) << 32) | key[1].astype(jnp.uint64)
    return split_mix(state + jnp.asarray(counters) * INCREMENT)


def _halves(words: Array) -> Array:
    return (words[..., None] >> np.array([32, 0], np.uint64)).astype(jnp.uint32)
