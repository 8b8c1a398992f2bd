"""Check that a user's log-density and sampler describe one and the same probability distribution."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jaxest.inference.bounds import why_unsettled
from jaxest.inference.experiment import GROUPS, Experiment
from jaxest.model.expectation import TOLERANCE

_FALSE_ALARM = 1e-6  # The chance that a sound sampler fails.


@dataclass(frozen=True, eq=False, repr=False)
class ModelCheck:
    """The findings of `check_model`; true if it found no fault.

    Attributes
    ----------
    mass : float
        The integral or sum of the density, averaged over the rows of the covariates; NaN for array observations.
    score_z : dict of str to numpy.ndarray
        The mean score under the sampler, in Monte Carlo standard errors. Empty if that was not checked.
    faults, notes : tuple of str
        What is wrong, and what was and was not checked.
    """

    mass: float
    score_z: dict[str, np.ndarray]
    faults: tuple[str, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.faults

    def __repr__(self) -> str:
        return "\n".join(["The model has faults." if self.faults else "No fault found.", *self.faults, *self.notes])


def check_model(
    model: Any,
    params: Mapping[str, Any],
    *,
    fixed: Mapping[str, Any] | None = None,
    covariates: Mapping[str, Any] | None = None,
    seed: int | None = 0,
) -> ModelCheck:
    """Check that a model's density totals one, and that its score has mean zero under its sampler.

    The arguments are those of `information`, for one set of parameters.

    Examples
    --------
    >>> assert jx.check_model(scatter, {"theta": 0.2})
    """
    experiment = Experiment.of(model, params, None, fixed, covariates)
    if experiment.batch_shape:
        raise ValueError(f"params has the batch shape {experiment.batch_shape}. Check one set of values at a time.")
    faults, notes, mass, moves = [], [], np.nan, np.zeros(experiment.space.size, bool)
    if experiment.method == "simulation":
        notes.append("The total probability was not checked, as an observation is an array.")
    else:
        expected = experiment.expected()
        mass, moves = float(expected.mass[0]), expected.moves_support[0] > 0
        if abs(mass - 1) < TOLERANCE:
            notes.append(f"The density totals 1, within {TOLERANCE:g}.")
        else:
            faults.append(f"At {experiment.describe(0)} {why_unsettled(mass).removesuffix(' See jx.check_model.')}")
    if moves.any():
        notes.append(f"The support depends on {experiment.names_of(moves)}, whose score need not have mean zero.")
    if experiment.model.is_bare and experiment.model.sample is None:
        return ModelCheck(mass, {}, tuple(faults), (*notes, "The model has no sampler of its own to check."))

    scores = experiment.simulated(seed)[0][0]
    with np.errstate(all="ignore"):
        z = np.where((scores == 0).all(axis=0), 0.0, scores.mean(axis=0) / scores.std(axis=0) * np.sqrt(GROUPS - 1))
    is_biased = ~moves & (np.abs(z) > -special.stdtrit(GROUPS - 1, _FALSE_ALARM / 2 / len(z)))
    if np.isnan(scores).any():
        faults.append("The sampler draws values that the log-density rules out, or at which it has no derivative.")
    elif is_biased.any():
        faults.append(
            f"The score of {experiment.names_of(is_biased)} has a mean {np.abs(z[is_biased]).max():.3g} standard "
            "errors from zero under the sampler. Check that the sampler and the log-density use the parameters alike."
        )
    elif not moves.all():
        notes.append(f"The score of {experiment.names_of(~moves)} has mean zero under the sampler.")
    score_z = {name: z[where].reshape(experiment.space.shapes[name]) for name, where in experiment.space.slices.items()}
    return ModelCheck(mass, score_z, tuple(faults), tuple(notes))
