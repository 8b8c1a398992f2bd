"""A term's prior, likelihood and posterior."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
import numpy as np

from jaxest.distributions import catalogue
from jaxest.engine.problem import Problem
from jaxest.engine.warning import silenced
from jaxest.estimators.bayes import kernels
from jaxest.estimators.bayes.posterior import no_data
from jaxest.estimators.bayes.posterior_result import Posterior
from jaxest.estimators.bayes.target import Target, log_slope
from jaxest.estimators.fit_result import Fit
from jaxest.estimators.mle import fit
from jaxest.inference.interval import DEFAULT_LEVEL
from jaxest.inference.marginals import Atoms, Marginal
from jaxest.inference.smooth_marginal import Smooth
from jaxest.model.likelihood import provided
from jaxest.model.numpyro_model import NumPyroModel, is_improper
from jaxest.plot import style
from jaxest.plot.choices import locate, require_single, the_one

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 401
_TAIL = 0.001


def posterior(
    post: Posterior, term: str | None = None, *, level: float = DEFAULT_LEVEL, ax: Axes | None = None
) -> Axes:
    """Plot a term's posterior with its highest-density region shaded, beside its prior and its likelihood.

    The likelihood is maximised over any other parameters, and scaled to the posterior's height. A derived term has
    neither. The prior is drawn if it is a distribution of this term alone, or the model has no other term; the
    likelihood, unless the model is hierarchical or has discrete parameters beside this one.

    Parameters
    ----------
    post : Posterior
        For one dataset.
    term : str, optional
    level : float
        The probability of the region.
    ax : matplotlib.axes.Axes, optional
    """
    require_single(post, Posterior, "jx.posterior")
    term, rows = the_one("term", term, post.terms), np.ravel(post.rows)
    if not post.belief.has_answer[rows[0]]:
        raise ValueError(f"There is no posterior to plot. {post.reason()}")
    name, entry = locate(post, term)
    marginal = next(found.marginal for found in post.belief.terms(rows) if (found.name, found.entry) == (name, entry))
    pieces = np.column_stack([end.reshape(-1, end.shape[-1])[entry] for end in post.region(level)[name]])
    is_discrete = isinstance(marginal, Atoms)
    x, heights = _masses(marginal) if is_discrete else _density(marginal, pieces, _range_of(post, name, entry))
    inside = np.any((pieces[:, :1] <= x) & (x <= pieces[:, 1:]), axis=0)
    is_prior = post.belief.target.model.fn.function is no_data
    curves = _ingredients(post, term, x, heights) if post.belief.origin is post.belief and not is_prior else {}

    ax, region = style.axes(ax), f"{style.percent(level)} highest density"
    for label, curve in curves.items():
        colour, dashes = (style.GREY, "--") if label.startswith("prior") else (style.RED, "-.")
        ax.plot(x, curve, dashes, color=colour, linewidth=1.2, zorder=3, marker="." * is_discrete, label=label)
    ax.plot(
        x,
        heights,
        "o" if is_discrete else "-",
        color=style.BLUE,
        markersize=4,
        label="prior" if is_prior else "posterior",
    )
    if is_discrete:
        ax.vlines(x[inside], 0, heights[inside], style.BLUE, linewidth=4, alpha=0.3, label=region)
    else:
        ax.fill_between(x, 0, heights, inside, color=style.BLUE, label=region, **style.SHADE)
    ax.set_ylim(0, 1.05 * min(ax.dataLim.y1, 1.5 * heights.max()))
    return style.finish(ax, term, "probability" if is_discrete else "density", is_filled=True)


def _range_of(post: Posterior, name: str, entry: int) -> tuple[float, float]:
    low, high = (np.broadcast_to(end, post.belief.shapes[name]).flat[entry] for end in post.belief.ends(name))
    return low, high


def _masses(marginal: Marginal) -> tuple[np.ndarray, np.ndarray]:
    values, weights = (part[0] for part in marginal.points())
    atoms, places = np.unique(values[weights > 0], return_inverse=True)
    is_shown = (atoms <= marginal.quantile(1 - 10 * _TAIL)) & (atoms >= marginal.quantile(10 * _TAIL))
    is_shown |= len(atoms) <= 50
    return atoms[is_shown], np.bincount(places, weights[weights > 0])[is_shown]


def _density(marginal: Marginal, pieces: np.ndarray, ends: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """A grid that includes the ends of the region's pieces, and the density on it."""
    pieces = pieces[np.isfinite(pieces)]
    first, last, width = marginal.quantile(_TAIL)[0], marginal.quantile(1 - _TAIL)[0], np.ptp(pieces)
    low, high = min(max(first, pieces.min() - width), pieces.min()), max(min(last, pieces.max() + width), pieces.max())
    low, high = np.clip([low - width / 4, high + width / 4], *ends)
    x = np.union1d(np.linspace(low, high, _POINTS)[1:-1], pieces[(ends[0] < pieces) & (pieces < ends[1])])
    values, weights = (part[0] for part in marginal.points())
    if isinstance(marginal, Smooth):
        is_distinct = np.isfinite(values) & (np.diff(values, prepend=-np.inf) > 0)
        values, weights = values[is_distinct], weights[is_distinct]
        return x, np.interp(x, values, weights / np.gradient(values), left=0, right=0)
    from arviz_stats.base import array_stats

    evenly = (np.arange(min(len(values), 4096)) + 0.5) / min(len(values), 4096)
    draws = np.quantile(values[weights > 0], evenly, weights=weights[weights > 0], method="inverted_cdf")
    is_near = (low <= draws) & (draws <= high)
    nodes, density, _ = array_stats.kde(draws[is_near], bw_fct=1.3)
    return x, np.interp(x, nodes, density * is_near.mean(), left=0, right=0)


def _ingredients(post: Posterior, term: str, x: np.ndarray, heights: np.ndarray) -> dict[str, np.ndarray]:
    """The prior and the likelihood at ``x``, where they can be had, by their labels."""
    target, (name, entry) = post.belief.target.take(np.ravel(post.rows)), locate(post, term)
    scaled = lambda logs, height: height * np.exp(logs - np.max(logs, where=np.isfinite(logs), initial=-np.inf))
    log_prior, is_alone = _log_prior(target, name, entry, x), len(post.terms) == 1
    curves = {} if log_prior is None else {"prior": np.exp(log_prior)}
    if (loglik := _loglik(target, term, x, is_alone)) is None:
        return curves
    if not curves and is_alone and not target.prior.discrete:
        theta = target.space.free(name, x.reshape(-1, *post.belief.shapes[name]))
        joint = target.log_density(theta[None], np.zeros(1, int))[0] - log_slope(target.unknowns[name], theta[:, 0], np)
        with np.errstate(invalid="ignore"):
            curves["prior (scaled)"] = scaled(joint - loglik, heights.max() / 3)
    return curves | {f"likelihood ({'scaled' if is_alone else 'profile, scaled'})": scaled(loglik, heights.max())}


def _log_prior(target: Target, name: str, entry: int, x: np.ndarray) -> np.ndarray | None:
    """The log-density of one term's prior, if that is a proper distribution which no other factor changes."""
    prior, param = target.prior, target.unknowns[name]
    if name in prior.hypotheses:
        with np.errstate(divide="ignore"):
            return np.log(np.interp(x, *prior.hypotheses[name]))
    d = prior.distributions.get(name)
    if isinstance(target.model, NumPyroModel) and name in target.model.counted_priors:
        d = target.model.independent_prior(name)
    if d is None or d.event_dim or is_improper(d) or any(name in function.names for function in prior.functions):
        return None
    at = jnp.asarray(x).reshape(-1, *[1] * len(param.shape))
    log_density = provided(catalogue.support_conditions(d, at), catalogue.log_density(d, at))
    if catalogue.has_tails(d):  # The parameter's range may cut the distribution.
        log_density -= catalogue.log_probability_between(d, param.ends[0] - param.is_integer, param.ends[1])
    return np.broadcast_to(log_density, (len(x), *param.shape)).reshape(len(x), -1)[:, entry]


def _loglik(target: Target, term: str, x: np.ndarray, is_alone: bool) -> np.ndarray | None:
    model, datasets, name = target.model, target.problem.datasets, term.partition("[")[0]
    if isinstance(model, NumPyroModel):
        if model.random_effects:
            return None
        model = model.with_priors(())
    if target.prior.discrete and is_alone:
        rows = np.arange(len(x))
        problem = Problem.of(model, datasets.take(0 * rows), {**target.problem.take(0 * rows).given, name: x})
        return kernels.values(problem, np.zeros((len(x), 1, 0)), rows)[:, 0]
    if target.prior.discrete or not target.unknowns[name].is_interval:
        return None
    with silenced():  # A posterior needs no maximum; where the profile fails, the curve has a gap.
        loglik = cast(Fit, fit(model, datasets, fixed=target.problem.given)).profile(term, x).loglik[:, 0]
    return loglik if np.isfinite(loglik).any() else None
