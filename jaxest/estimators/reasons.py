"""Put a fit's status into words: what happened to which parameter, and what to try."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxest.engine.status import Status
from jaxest.engine.validity import explain_invalid
from jaxest.engine.verdict import Role
from jaxest.model.datasets import LEFT, RIGHT, WEIGHTS

if TYPE_CHECKING:
    from jaxest.estimators.fit_result import Fit


def explain(fit: Fit, dataset: int) -> str:
    """Return the reason for the status of one dataset."""
    status, value = Status(int(fit.maximum.status[dataset])), fit.maximum.value[dataset]
    if status == Status.INVALID_DATA:
        return explain_invalid(fit.problem, dataset)
    terms = _terms_by_role(fit, dataset)
    names = lambda role: _listed([term for term, _ in terms[role]])
    at = lambda role, verb: _listed([f"{term} {verb} {limit:.6g}" for term, limit in terms[role]])
    if status == Status.CONVERGED:
        kink = f" It is at a kink in {names(Role.KINK)}, whose standard error comes from the scores, not the Hessian."
        return (
            "A maximum, verified by its neighbourhood." + kink
            if terms[Role.KINK]
            else "A maximum, verified by its score and curvature."
        )
    if status == Status.BOUNDARY:
        places = [
            f"at {at(role, '=')}, {where}"
            for role, where in ((Role.EDGE, "an end of its range"), (Role.WALL, "where the support meets the data"))
            if terms[role]
        ]
        return (
            f"The likelihood is greatest {', and '.join(places)}. There is no standard error at an edge: use "
            "interval() for a bound, or a simpler model with the parameter held there."
        )
    if status == Status.NOT_IDENTIFIED:
        return (
            f"The likelihood is flat along a direction that involves {names(Role.FLAT)}, so the data do not "
            "determine the values shown for them. Remove a redundant parameter or covariate, or hold one with "
            "fixed=."
        )
    if status == Status.NO_MAXIMUM:
        moving = f" as {at(Role.RUNAWAY, 'goes to')}" if terms[Role.RUNAWAY] else ""
        if np.isposinf(value):
            return (
                f"The likelihood rises without bound{moving or ' as ' + names(Role.FLAT) + ' move'}: the model can "
                "fit some observations exactly, to within rounding. More varied data, a parameter held with fixed=, "
                "or a prior would give an answer."
            )
        lost = f", which leaves {names(Role.FLAT)} undetermined" if terms[Role.FLAT] else ""
        return (
            f"{_all_censored(fit, dataset)}The likelihood keeps rising{moving}{lost}, so there is no maximum. Use "
            "interval() for one-sided bounds, or a penalty (method='firth') or a prior for finite estimates."
        )
    if np.isneginf(value):
        return "No parameter values were found at which the likelihood is positive. Check the model, or give start=."
    return (
        f"No maximum of the likelihood in {_listed(list(fit.problem.space.params))} could be verified; the values "
        "shown are the last iterate. Try start= or restarts=, centre and scale the covariates, or hold a parameter "
        "with fixed=."
    )


def _terms_by_role(fit: Fit, dataset: int) -> dict[Role, list[tuple[str, float]]]:
    """Each role's terms with their limits. A parameter whose coordinates are not its entries is named whole."""
    problem, maximum = fit.problem, fit.maximum
    limits = problem.space.natural(maximum.theta[dataset, None])
    found: dict[Role, list[tuple[str, float]]] = {role: [] for role in Role}
    terms = iter(fit.terms)
    for name, param in problem.model.params.items():
        own = [next(terms) for _ in range(param.size)]
        if name in problem.integers:
            value = maximum.given[name][dataset]
            found[
                Role.RUNAWAY if np.isinf(value) else Role.WALL if not maximum.roles[dataset].any() else Role.REGULAR
            ].append((name, value))
        elif name in limits:
            roles, values = maximum.roles[dataset, problem.space.slices[name]], limits[name].ravel()
            if not param.is_interval:
                values = fit._flat(fit.params[name])[dataset].ravel()
                roles = np.where(
                    np.isnan(fit._flat(fit.se[name])[dataset].ravel())
                    | np.isfinite(fit._flat(fit.se[name])[dataset]).all(),
                    roles.max(),
                    Role.REGULAR,
                )
            for term, role, value in zip(own, roles, values, strict=True):
                found[Role(int(role))].append((term, value))
    return found


def _all_censored(fit: Fit, dataset: int) -> str:
    rows = fit.problem.datasets.rows(dataset)
    for mask, sentence in (
        (RIGHT, "There are no failures: every value is right-censored. "),
        (LEFT, "Every value is left-censored. "),
    ):
        if mask in rows and np.all(rows[mask] | (rows.get(WEIGHTS, 1) == 0)):
            return sentence
    return ""


def _listed(items: list[str]) -> str:
    items = items if len(items) <= 8 else [*items[:7], f"{len(items) - 7} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)
