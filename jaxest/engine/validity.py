"""Find and describe the row that makes a dataset impossible under a model."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.integers import first_guess
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.search import Search
from jaxest.model.datasets import LOW, Y
from jaxest.model.likelihood import covariates_of


def _first_impossible(objective: Objective, block: Block, points: Array, blames_all: bool) -> Array:
    def of_dataset(points: Array, given: dict[str, Array], columns: dict[str, Array], counted: Array) -> Array:
        terms = jax.vmap(jax.vmap(objective.row, (None, None, 0)), (0, None, None))(
            points, given, columns | block.shared
        )
        is_impossible = counted & ~jnp.isfinite(terms).any(axis=0)
        is_blamed = is_impossible.any() & (blames_all | (counted & ~is_impossible).any())
        return jnp.where(is_blamed, jnp.argmax(is_impossible), -1)

    return jax.vmap(of_dataset)(points, block.given, block.columns, block.counted())


def impossible_rows(problem: Problem, index: np.ndarray, points: np.ndarray, blames_all: bool = False) -> np.ndarray:
    """Return each dataset's first row that has no finite term at any of its ``points``, (m, K, p), or -1.

    If no row has one, the points are as likely to be at fault as the data, and none is blamed without ``blames_all``.
    """
    if problem.model.is_joint:
        return np.full(len(index), -1)
    return problem.run(_first_impossible, points, index, (blames_all,), fast_sums=False, blocks_per_call=1)


def explain_invalid(problem: Problem, dataset: int) -> str:
    """Return why a dataset is invalid, with the row, the value and the remedy."""
    if fault := problem.datasets.fault(dataset):
        return fault
    index, model = np.array([dataset]), problem.model
    guess = first_guess(problem, problem.integers, index)
    given = {name: np.broadcast_to(value, problem.datasets.count) for name, value in guess.items()}
    problem = problem.on(problem.datasets, {**problem.given, **given})
    points = Search(problem, index).points(np.full((1, problem.space.size), np.nan), 64)
    row = int(impossible_rows(problem, index, points, blames_all=True)[0])
    if row < 0:
        return "The data are impossible under the model at every parameter value. Check them against its support."
    cells = {name: column[row] for name, column in problem.datasets.rows(dataset).items()}
    given = {name: x[dataset] for name, x in problem.given.items() if name in model.params}
    observation, cache = problem.datasets.describe_row(dataset, row), problem.objective.cache
    if _inspector not in cache:
        cache[_inspector] = _inspector(problem)
    are_valid, facts = cache[_inspector]
    has_arguments = np.any(are_valid(points[0], given | covariates_of(cells)))
    if not has_arguments:
        return f"The distribution's arguments are invalid at {observation}. Check that row's covariates, and fixed=."
    if LOW in cells and cells[Y] == cells[LOW]:
        return f"{observation} is at the lower truncation limit, and only values above it can be seen. Lower the limit."
    support = f"the support of {model.name}, which is {facts['support']}" if facts["support"] else "the model's support"
    return f"{observation} is outside {support}. Correct or remove it, or choose a model that allows it."


def _inspector(problem: Problem) -> tuple[Callable[..., Array], dict[str, str | None]]:
    """Whether the distribution's arguments are valid at each θ; and its support in words, once that has been called."""
    model, space, facts = problem.model, problem.space, {}

    def inspect(theta: Array, known: dict[str, Array]) -> Array:  # Traced, so that NumPyro does not validate.
        values = {**space.constrain(theta), **known}
        facts["support"] = model.describe_support(values)
        return jnp.all(jnp.array([True, *model.argument_conditions(values)]))

    return jax.jit(jax.vmap(inspect, (0, None))), facts
