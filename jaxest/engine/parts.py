"""Work on a problem a few datasets at a time, so that each worker of a cluster gets only its own share of the data."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxest.engine import cluster
from jaxest.engine.problem import Problem
from jaxest.engine.threads import run_each
from jaxest.model.datasets import Datasets

Answer = TypeVar("Answer")


def split(datasets: Datasets, client: Any) -> list[np.ndarray]:
    """Return runs of dataset numbers that hold about as many rows each."""
    pieces = cluster.piece_count(client, sum(column.nbytes for column in datasets.columns.values()))
    ends = np.cumsum(datasets.lengths + 1)
    cuts = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], pieces + 1)[1:-1], side="right"))
    return np.split(np.arange(datasets.count), cuts[cuts > 0])


def run_on_parts(
    work: Callable[[Problem, Any], Answer],
    problem: Problem,
    parts: Sequence[np.ndarray],
    inputs_for: Callable[[np.ndarray], Any],
    label: str,
    client: Any,
) -> Iterator[Answer]:
    """Yield ``work(problem.take(part), inputs_for(part))`` for each part. ``work`` should hold no data of its own."""

    def share(part: np.ndarray) -> tuple[Datasets, Any]:
        own = problem.take(part)
        return dataclasses.replace(own.datasets, labels=None, origin=None, shared={}), own.given

    template, shared = problem.on(*share(np.zeros(1, int))), problem.datasets.shared

    def run(task: tuple[Datasets, Any, Any]) -> Answer:
        datasets, given, inputs = task
        return work(template.on(dataclasses.replace(datasets, shared=shared), given), inputs)

    return run_each(run, parts, label, client, lambda part: (*share(part), inputs_for(part)))


def solved_on(
    client: Any, solve: Callable[..., Answer], problem: Problem, start: np.ndarray | None, restarts: int | None
) -> Answer:
    """Return ``solve(problem, start, restarts)``, a pytree of arrays by dataset, from the client's workers if any."""
    if client is None or not problem.datasets.count:
        return solve(problem, start, restarts)
    work = lambda part, own_start: solve(part, own_start, restarts)
    start_for = lambda part: None if start is None else start[part]
    found = run_on_parts(work, problem, split(problem.datasets, client), start_for, "fitting", client)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *found)
