"""Apply a user's function of one dataset, written with JAX or NumPy, to a block of datasets."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxest.engine.replicates import replicate
from jaxest.engine.resampling import LeaveOut
from jaxest.engine.statistic import UNNAMED, Statistic
from jaxest.estimators.result import Result
from jaxest.model import functions
from jaxest.model.binding import covariate_names
from jaxest.model.datasets import LEFT, RIGHT, UPPER, WEIGHTS, Datasets, Y

Function = Callable[..., Any]

_ARGUMENTS = {RIGHT: "right_censored", LEFT: "left_censored", UPPER: "upper", WEIGHTS: "weights"}


def arguments_of(function: Function) -> dict[str, bool]:
    """Return the names that a function takes, and whether each is required."""
    try:
        names, required, _ = functions.arguments_of(function)
    except ValueError:  # Built-ins such as max do not say.
        return {}
    return {name: name in required for name in names}


def is_ours(function: Function) -> bool:
    """Return whether a function is jaxest's own, perhaps with options: it takes batches, and ignores rows' order."""
    return (getattr(getattr(function, "func", function), "__module__", None) or "").startswith("jaxest.")


def call_on(function: Function, datasets: Datasets, index: int) -> Any:
    """Return what the function itself returns for one dataset."""
    rows = datasets.rows(index)
    return function(rows[Y], **{name: rows[key] for key, name in _wanted(function, datasets).items()})


def evaluate(
    function: Function, datasets: Datasets, convert: Function | None = None
) -> tuple[dict[str, np.ndarray], str]:
    """Return the function's values by name for each dataset, NaN where it raised, and its first exception."""
    wanted = _wanted(function, datasets)
    shared = {name: datasets.shared[key] for key, name in wanted.items() if key in datasets.shared}
    names = {key: name for key, name in wanted.items() if key not in datasets.shared}

    @functools.wraps(function)
    def on_columns(y: Any, **columns: Any) -> Any:
        masks = {names[key]: columns[names[key]] != 0 for key in (RIGHT, LEFT) if key in names}
        output = function(y, **shared, **(columns | masks))
        if isinstance(output, Result):
            raise TypeError(
                "A function of one dataset must return numbers. To use a jaxest result, take the whole batch, as in "
                "lambda model, data: jx.fit(model, data)."
            )
        return output if convert is None else convert(output)

    columns = [np.asarray(datasets.columns[key]) for key in (Y, *names)]
    statistic = Statistic(on_columns, [None, *names.values()], zip(*columns, strict=True), many_sizes=False)
    whole = LeaveOut((columns[0].shape[1],))
    values, errors = replicate(statistic, whole, columns, (0,) * len(columns), np.zeros(datasets.count, np.uint64))
    return statistic.by_name(values[:, 0]), errors[min(errors)] if errors else ""


def interval_ends(function: Function, datasets: Datasets, options: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return the ends by name, with shape ``(datasets, 2, *shape)``, of a function that returns (low, high)."""
    takes, bound = arguments_of(function), getattr(function, "keywords", {})
    if not options.keys() & bound.keys():
        function = functools.partial(function, **{name: value for name, value in options.items() if name in takes})
    if is_ours(function):
        if RIGHT in datasets.columns or LEFT in datasets.columns:
            raise ValueError("The closed forms of jx.intervals would ignore the censoring. Use a fit's own intervals.")
        return {UNNAMED: np.stack(function(datasets.columns[Y]), axis=1)}
    ends = evaluate(function, datasets, lambda output: output if isinstance(output, Mapping) else {UNNAMED: output})[0]
    if any(pair.shape[1:2] != (2,) for pair in ends.values()):
        raise TypeError("An interval function must return (low, high), or a dict of such pairs by parameter.")
    return ends


def _wanted(function: Function, datasets: Datasets) -> dict[str, str]:
    """Return the columns that the function names, after the response, each with its argument's name."""
    offered = {key: name for key, name in _ARGUMENTS.items() if key in datasets.columns}
    offered |= {name: name for name in covariate_names(datasets)}
    takes = dict(list(arguments_of(function).items())[1:])
    if missing := [name for name, is_required in takes.items() if is_required and name not in offered.values()]:
        raise TypeError(
            f"A function of one dataset takes {missing[0]!r}, but besides y the data offer {list(offered.values())}. "
            "If it is meant for a whole batch, name its arguments (model, data)."
        )
    return {key: name for key, name in offered.items() if name in takes}
