"""Where the solver goes: the path of one climb, and the ends of many."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxest.engine.maximum import wide_starts
from jaxest.engine.newton import Solution
from jaxest.engine.problem import Problem
from jaxest.engine.search import SAME_HEIGHT, Search, climbs
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum
from jaxest.model.arguments import check_count

if TYPE_CHECKING:
    import pandas as pd

    from jaxest.estimators.fit_result import Fit

_LONGEST_HISTORY = 100


def history(problem: Problem, maximum: Maximum, solve: Callable[..., Solution]) -> dict[str, np.ndarray]:
    """Replay each climb with one more evaluation at a time, and keep the steps that were accepted."""
    count, size = maximum.origin.shape
    path, length = np.full((count, _LONGEST_HISTORY + 1, size + 1), np.nan), np.zeros(count, int)
    rows = np.flatnonzero(maximum.status != Status.INVALID_DATA)
    for steps in range(1, _LONGEST_HISTORY + 1):
        if not rows.size:
            break
        solution = solve(problem, maximum.origin[rows], rows, steps=steps)
        # A climb that converges takes one more step after its last evaluation, which is the one recorded.
        length[rows] = np.maximum(solution.iterations, 1)
        path[rows, length[rows] - 1] = np.column_stack([solution.theta, solution.value])
        rows = rows[~solution.converged]
    last = np.minimum(np.arange(max(length.max(), 1)), length[:, None] - 1)
    path = np.take_along_axis(path, np.maximum(last, 0)[..., None], axis=1)
    natural = problem.space.natural(path[..., :size].reshape(-1, size))
    return {**{name: x.reshape(count, -1, *x.shape[1:]) for name, x in natural.items()}, "loglik": path[..., size]}


def modes(fit: Fit, restarts: int) -> pd.DataFrame:
    """Return a table of the distinct local maxima of each dataset."""
    import pandas as pd

    check_count("restarts", restarts)
    problem, index = fit.problem, np.flatnonzero(np.isfinite(fit.maximum.value))
    anchor = fit.maximum.anchor[index]
    ends = climbs(
        problem, index, np.concatenate([anchor[:, None], wide_starts(Search(problem, index), anchor, restarts)], axis=1)
    )
    row, start = np.nonzero(ends.converged & ~ends.is_exhausted)
    order = np.lexsort((-ends.value[row, start], row))
    row, start = row[order], start[order]
    heights = ends.value[row, start]
    first = np.flatnonzero((np.diff(row, prepend=-1) != 0) | (np.diff(heights, prepend=np.inf) < -SAME_HEIGHT))
    datasets = index[row[first]]
    params = problem.space.natural(ends.theta[row[first], start[first]])
    params |= {name: values[datasets] for name, values in problem.given.items()}
    entries = np.hstack([params[name].reshape(len(first), param.size) for name, param in problem.model.params.items()])
    table = pd.DataFrame(
        {"loglik": heights[first], "starts": np.diff(first, append=len(row))}
        | dict(zip(fit.terms, entries.T, strict=True))
    )
    if fit.batch_shape:
        table.index = pd.Index(datasets, name="dataset") if fit.labels is None else fit.labels[datasets]
    return table.reset_index() if fit.batch_shape else table
