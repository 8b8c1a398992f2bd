"""Which vector parameter is the coefficient of which covariate, read from the model's own computation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
from jax.extend.core import Literal

if TYPE_CHECKING:
    from jaxest.engine.problem import Problem


def coefficients_of(problem: Problem) -> dict[str, str]:
    """Return, by parameter, the covariate with named columns that it is first multiplied by."""
    model, named = problem.model, problem.datasets.column_names
    signature = problem.objective.signature
    specs = {
        name: jax.ShapeDtypeStruct(param.shape, int if param.is_integer else float)
        for name, param in model.params.items()
    }
    specs |= signature.columns | signature.shared
    jaxpr = jax.make_jaxpr(
        lambda values: model.log_density(values["y"], {k: v for k, v in values.items() if k != "y" and k[0] != "#"})
    )(specs).jaxpr
    found: dict[str, str] = {}

    def follow(jaxpr: Any, sources: list[set[str]]) -> list[set[str]]:
        known = dict(zip(jaxpr.invars, sources, strict=True))
        read = lambda atom: set() if isinstance(atom, Literal) else known.get(atom, set())
        for equation in jaxpr.eqns:
            inputs = [read(atom) for atom in equation.invars]
            if equation.primitive.name == "jit":
                known.update(zip(equation.outvars, follow(equation.params["jaxpr"].jaxpr, inputs), strict=True))
                continue
            names = set().union(*inputs)
            if equation.primitive.name in ("dot_general", "mul") and len(columns := names & named.keys()) == 1:
                (covariate,) = columns
                for name in names & model.params.keys():
                    if model.params[name].shape == (len(named[covariate]),):
                        found.setdefault(name, covariate)
            # Once summed to a scalar, a value no longer has columns.
            known.update((variable, names if variable.aval.ndim else set()) for variable in equation.outvars)
        return [read(atom) for atom in jaxpr.outvars]

    follow(jaxpr, [{name} for name in sorted(specs)])
    return found
