"""Several estimators' answers side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxest.estimators.result import Result
from jaxest.estimators.selection import dataset_labels
from jaxest.inference.interval import DEFAULT_LEVEL, Tails

if TYPE_CHECKING:
    import pandas as pd


def compare(
    *, level: float = DEFAULT_LEVEL, side: str = "two-sided", tails: Tails | None = None, **results: Result
) -> pd.DataFrame:
    """Put the estimates, standard errors and intervals of several results in one table.

    Parameters
    ----------
    level, side, tails
        As for ``interval``. Each result uses its own default method.
    **results
        Results for the same datasets, each under the name to show: ``compare(mle=fit, bayes=post)``.

    Returns
    -------
    pandas.DataFrame
        One row per dataset, term and estimator, with the estimators of one term together.
    """
    import pandas as pd

    _check_same_datasets(results)
    frames, datasets = [], []
    for name, result in results.items():
        frame = result.to_frame(level, side=side, tails=tails)
        keys = list(frame.columns[: frame.columns.get_loc("term")])
        shown = [*keys, "term", "estimator", "estimate", "se", "low", "high", "status"]
        frames.append(frame.assign(estimator=name)[shown])
        datasets.append(np.arange(np.size(result.status)).repeat(len(result.terms)))
    table = pd.concat(frames, ignore_index=True)
    terms = list(dict.fromkeys(term for result in results.values() for term in result.terms))
    table["term"] = pd.Categorical(table["term"], terms)
    table["estimator"] = pd.Categorical(table["estimator"], list(results))
    return table.take(np.lexsort([table["term"].cat.codes, np.concatenate(datasets)])).reset_index(drop=True)


def _check_same_datasets(results: dict[str, Result]) -> None:
    if not results:
        raise TypeError("compare needs results, each under a name: compare(mle=fit, bayes=post).")
    first_name, first = next(iter(results.items()))
    for name, result in results.items():
        if not isinstance(result, Result):
            raise TypeError(f"{name}= is a {type(result).__name__}; compare takes results, such as those of jx.fit.")
        if result.batch_shape != first.batch_shape:
            raise ValueError(
                f"{name}= has batch shape {result.batch_shape} and {first_name}= has {first.batch_shape}; "
                "compare results for the same datasets."
            )
        ours, theirs = dataset_labels(result), dataset_labels(first)
        if not (ours is theirs if ours is None or theirs is None else ours.equals(theirs)):
            raise ValueError(f"{name}= and {first_name}= label their datasets differently; give both the same data.")
