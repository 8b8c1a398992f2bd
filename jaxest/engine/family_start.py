"""Starting values from what is known of a model's family, computed in the same passes as its statistics.

The family estimates its own arguments from averages of the data. θ is then chosen so that the model's arguments come
closest to those estimates on the unconstrained scale, which for the usual links is linear least squares.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.distributions import catalogue
from jaxest.engine.block import Block
from jaxest.engine.objective import Objective, Prepared
from jaxest.engine.staging.calculus import coordinates_of, variables_of
from jaxest.engine.staging.entries import Entries, by_dataset, is_fused, together
from jaxest.engine.staging.graph import PARAMETER, ROW, CannotStage, Node
from jaxest.engine.staging.reading import dataset_mean
from jaxest.engine.staging.staged import Expression, Staged
from jaxest.model.binding import FamilyModel
from jaxest.model.datasets import HIGH, LOW, RIGHT, Y
from jaxest.model.likelihood import covariates_of
from jaxest.model.model import Model
from jaxest.model.param import Param
from jaxest.model.space import Space, to_free
from jaxest.numerics.linalg import solve_positive


class FamilyStart:
    """The start for one objective.

    Attributes
    ----------
    covers
        Which coordinates it determines; the others need a search.
    is_unimodal
        Whether the model is of a kind that is known to have one maximum.
    is_scale_family
        Whether it is a family whose scale is estimated, so that a rival maximum needs data that it fits badly.
    floors
        Parameters and the values from which, if they are held, such a family has one maximum; None if there are none.
    """

    def __init__(self, objective: Objective, model: Model, space: Space) -> None:
        self.size, self.covers, self.is_unimodal = space.size, np.zeros(space.size, bool), False
        self.is_scale_family = False
        self.floors: Mapping[str, float] | None = None
        self._direct: dict[int, Node] = {}
        self._regression: Staged | None = None
        self._zero = objective.graph.zero
        if not model.is_bare:
            with contextlib.suppress(CannotStage):
                self._match(objective, model, space)

    def _match(self, objective: Objective, model: Model, space: Space) -> None:
        facts: dict[str, Any] = {}
        names: list[str] = []  # The argument that each link belongs to, unless the links are θ itself.

        def links_and_targets(theta: Array, given: dict[str, Array], row: dict[str, Array]) -> tuple[Array, Array]:
            held = {name: value for name, value in given.items() if name in model.params}
            d = model.distribution({**held, **space.constrain(theta), **covariates_of(row)})
            mean = lambda x: dataset_mean.bind(jnp.asarray(x, float))
            targets = catalogue.starting_arguments(d, row[Y], mean, ~row[RIGHT] if RIGHT in row else True)
            facts["uniqueness"], facts["is_truncated"] = catalogue.uniqueness(d), LOW in row or HIGH in row
            if isinstance(model, FamilyModel) and targets.keys() >= space.params.keys():
                return theta, space.unconstrain(
                    {name: jnp.broadcast_to(targets[name], p.shape) for name, p in space.params.items()}
                )
            arguments, constraints = catalogue.argument_values(d), catalogue.argument_constraints(d)
            pairs: list[Any] = [(jnp.zeros(0), jnp.zeros(0))]
            for name, target in targets.items():
                both = jnp.broadcast_arrays(arguments[name], target)
                param = Param(constraints[name], both[0].shape)
                if not param.is_integer:
                    pairs.append([jnp.ravel(to_free(param, value)) for value in both])
                    names.extend([name] * pairs[-1][0].size)
            return jnp.concatenate([link for link, _ in pairs]), jnp.concatenate([target for _, target in pairs])

        g, derivative = objective.graph, objective.calculus.derivative

        def is_linear(link: Node) -> bool:
            with contextlib.suppress(CannotStage):
                variables = variables_of([link])
                return bool(variables) and not any(derivative(link, x).varies & PARAMETER for x in variables)
            return False

        def is_regressed(link: Node) -> bool:
            return any((x.varies | derivative(link, x).varies) & ROW for x in variables_of([link]))

        links, targets = objective.read(objective.signature.trace(links_and_targets))
        moving = [(link, target) for link, target in zip(links, targets, strict=True) if link.varies & PARAMETER]
        linear = [(link, target) for link, target in moving if is_linear(link) and not target.varies & PARAMETER]
        if all(link.op == "leaf" for link, _ in linear):
            self._direct = {link.setting[2]: target for link, target in linear}
        else:
            misfit = g.add(*(g.scale(-0.5, g.power(g.subtract(target, link), 2)) for link, target in linear))
            self._regression = Staged(objective.calculus, Expression(misfit, g.zero, []), self.size, is_rough=True)
        self.covers = coordinates_of((link for link, _ in linear), self.size)
        # Arguments that share too few coordinates, as in N(θ, exp θ), trace a curve that may pass the data twice.
        if len(linear) == len(moving) and 0 < len({link for link, _ in linear}) <= self.covers.sum():
            known = facts["uniqueness"]
            self.is_scale_family = isinstance(model, FamilyModel) and "scale" in space.params
            self.floors = known.floors if self.is_scale_family and not facts["is_truncated"] else None
            is_plain = not any(is_regressed(x) for name, x in zip(names, links, strict=False) if name in known.common)
            self.is_unimodal = (known.is_log_concave and is_plain) or self.floors == {}

    @property
    def is_costly(self) -> bool:
        """Whether it takes a matrix product of its own, which is worth skipping when a start is given."""
        return self._regression is not None and bool(self._regression.predictors)

    @property
    def roots(self) -> list[Node]:
        """The nodes for `Objective.prepare` to compute along with its own."""
        return self._regression.roots(with_value=False) if self._regression else list(self._direct.values())

    def __call__(self, prepared: Prepared) -> Array | Entries:
        """Return θ, (p, B), with zeros where it is not determined."""
        origin = jnp.zeros((self.size, prepared.block.size))
        emit = prepared.emitter(origin)
        if self._regression:
            misfit = self._regression.local(emit, order=2, with_value=False)
            solve = lambda matrix, vector: solve_positive(matrix, vector, unroll=is_fused(self.size)).solution
            return by_dataset(solve, self.size)(misfit.information, misfit.score)
        entries = emit.per_dataset([self._direct.get(k, self._zero) for k in range(self.size)])
        return Entries(entries, (self.size,)) if self.size else origin


def filled_in(objective: Objective, block: Block, start: Array) -> tuple[Array, Prepared]:
    """Return ``start``, (p, B), with the family's values for its NaN entries, and the block as it was prepared."""
    family = objective.cache["start"]
    prepared = objective.prepare(block, family.roots)
    guess = jnp.nan_to_num(together(family(prepared)), posinf=0.0, neginf=0.0)
    return jnp.where(jnp.isnan(start), guess, start), prepared
