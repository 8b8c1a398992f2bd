"""Truncated Taylor polynomials, for loops that carry their own derivatives."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from operator import add, or_

import jax
import jax.numpy as jnp
from jax import Array

Powers = tuple[int, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Taylor:
    """A polynomial in a few variables, without its terms above `degree`. Absent coefficients are zero."""

    coefficients: dict[Powers, Array]
    degree: int = field(metadata={"static": True})

    @classmethod
    def variables(cls, count: int, degree: int, *values: Array) -> list[Taylor]:
        """Independent variables at the first `count` of `values`, and constants at the rest."""
        units = [tuple(int(i == j) for j in range(count)) for i in range(count)]
        slopes = [{unit: jnp.ones_like(values[0])} for unit in units] + [{}] * (len(values) - count)
        return [cls({(0,) * count: x} | slope, degree) for x, slope in zip(values, slopes, strict=True)]

    @property
    def _origin(self) -> Powers:
        return min(self.coefficients)

    @property
    def _all_powers(self) -> list[Powers]:
        """Every term's powers, each after those that divide it."""
        return [p for p in product(range(self.degree + 1), repeat=len(self._origin)) if sum(p) <= self.degree]

    @property
    def value(self) -> Array:
        return self.coefficients[self._origin]

    def zeros_like(self) -> Taylor:
        return Taylor(dict.fromkeys(self._all_powers, jnp.zeros_like(self.value)), self.degree)

    def __add__(self, other: Taylor | Array | float) -> Taylor:
        total = dict(self.coefficients)
        for p, c in other.coefficients.items() if isinstance(other, Taylor) else [(self._origin, other)]:
            total[p] = total[p] + c if p in total else jnp.asarray(c)
        return Taylor(total, self.degree)

    def __neg__(self) -> Taylor:
        return Taylor({p: -c for p, c in self.coefficients.items()}, self.degree)

    def __sub__(self, other: Taylor | Array | float) -> Taylor:
        return self + -other

    def __rsub__(self, other: Array | float) -> Taylor:
        return -self + other

    def __mul__(self, other: Taylor | Array | float) -> Taylor:
        if not isinstance(other, Taylor):
            return Taylor({p: c * other for p, c in self.coefficients.items()}, self.degree)
        terms = {p: _products(self.coefficients, other.coefficients, p) for p in self._all_powers}
        return Taylor({p: reduce(add, parts) for p, parts in terms.items() if parts}, self.degree)

    __rmul__ = __mul__

    def __truediv__(self, other: Taylor) -> Taylor:
        return self * other.reciprocal()

    def reciprocal(self) -> Taylor:
        inverse = 1 / self.value
        result = {self._origin: inverse}
        for p in self._all_powers[1:]:
            if parts := _products(self.coefficients, result, p):
                result[p] = -inverse * reduce(add, parts)
        return Taylor(result, self.degree)

    def log(self) -> Taylor:
        # Multiplying each term by its degree is a derivation, so it takes log f to (its image of f) / f.
        graded = Taylor({p: c * sum(p) for p, c in self.coefficients.items()}, self.degree) / self
        terms = {p: c / sum(p) if any(p) else jnp.log(self.value) for p, c in graded.coefficients.items()}
        return Taylor(terms, self.degree)

    def where(self, condition: Array, other: Taylor) -> Taylor:
        """This polynomial where `condition` holds, and `other` elsewhere."""
        own, others = self.coefficients, other.coefficients
        return Taylor({p: jnp.where(condition, own.get(p, 0.0), others.get(p, 0.0)) for p in own | others}, self.degree)

    def exceeds(self, other: Taylor) -> Array:
        """Whether any coefficient is larger in size than that of `other`."""
        return reduce(or_, (jnp.abs(c) > jnp.abs(other.coefficients[p]) for p, c in self.coefficients.items()))


def _products(left: dict[Powers, Array], right: dict[Powers, Array], powers: Powers) -> list[Array]:
    """The products of a term from each side that have the given powers."""
    rests = {p: tuple(whole - part for whole, part in zip(powers, p, strict=True)) for p in left}
    return [left[p] * right[rest] for p, rest in rests.items() if rest in right]
