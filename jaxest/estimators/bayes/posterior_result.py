"""The result of `jx.posterior`."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.estimators.bayes import export, predictive
from jaxest.estimators.bayes.belief import Belief, DerivedBelief, Values, Verdicts, blank_draws
from jaxest.estimators.bayes.diagnostics import Diagnostics, diagnose
from jaxest.estimators.bayes.nuts import Chains
from jaxest.estimators.result import Result, read_only
from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails, choose, tail_probabilities
from jaxest.inference.joint_credible import CredibleRegion
from jaxest.inference.marginals import MOST_PIECES, Loss, Marginal
from jaxest.model.arguments import seed_sequence

if TYPE_CHECKING:
    import xarray as xr


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Posterior(Result):
    """The posterior for one dataset or a batch. ``params`` and ``se`` are its means and standard deviations.

    Its status is CONVERGED if the computation passed its checks, NO_MAXIMUM if the posterior is improper,
    INVALID_DATA, or else NOT_CONVERGED. A dataset without a posterior has NaN throughout.
    """

    belief: Belief
    rows: np.ndarray  # Each dataset's flat number in the batch that `belief` was computed for.

    @classmethod
    def of(cls, belief: Belief, rows: np.ndarray, **naming: Any) -> Posterior:
        """Return the result for some datasets, in the shape of ``rows``."""
        moments = _summarise(belief, rows, lambda marginal, *_: np.stack(marginal.moments(), axis=-1), (2,))
        params, se = ({name: both[..., k] for name, both in moments.items()} for k in range(2))
        return cls(params=params, se=se, batch_shape=np.shape(rows), belief=belief, rows=rows, **naming)

    @property
    def method(self) -> str:
        """How it was computed."""
        return self.belief.method

    @functools.cached_property
    def status(self) -> np.ndarray:
        """One `Status` code per dataset. For NUTS, the first look at it computes the diagnostics."""
        return read_only(self._verdicts.status.reshape(self.batch_shape))

    @functools.cached_property
    def draws(self) -> Values:
        """Draws of shape ``(*batch, chain, draw, *parameter shape)``. Without NUTS, they are made on first use."""
        rows = np.ravel(self.rows)
        if (has_answer := self.belief.has_answer[rows]).all():
            return self._batched(self.belief.draws(rows))
        draws = blank_draws(len(rows), self.belief.draws_shape, self.belief.shapes)
        for name, values in self.belief.draws(rows[has_answer]).items() if has_answer.any() else ():
            draws[name][has_answer] = values
        return self._batched(draws)

    @property
    def mean(self) -> Mapping[str, np.ndarray]:
        """The posterior means."""
        return self.params

    @functools.cached_property
    def median(self) -> Values:
        """The posterior medians."""
        return self.quantile(0.5)

    @functools.cached_property
    def mode(self) -> Values:
        """The joint maximum of the posterior density, on the natural scale: the MLE, under a flat prior."""
        rows = np.ravel(self.rows)
        mode = {name: np.full((len(rows), *shape), np.nan) for name, shape in self.belief.shapes.items()}
        if (has_answer := self.belief.has_answer[rows]).any():
            for name, values in self.belief.mode(rows[has_answer]).items():
                mode[name][has_answer] = values
        return self._batched(mode)

    @property
    def log_marginal_likelihood(self) -> np.ndarray:
        """The log of the integral of prior × likelihood. A prior given as a function counts as it is, unnormalised."""
        if self.belief.log_evidence is None:
            raise AttributeError("NUTS gives no marginal likelihood. Use method='quadrature' or 'laplace'.")
        return self.belief.log_evidence[self.rows]

    @property
    def r_hat(self) -> Values:
        """The rank-normalised split R-hat of each term."""
        return {name: figures.r_hat for name, figures in self._diagnostics.items()}

    @property
    def ess_bulk(self) -> Values:
        """The effective sample size for the centre of each term's distribution."""
        return {name: figures.ess_bulk for name, figures in self._diagnostics.items()}

    @property
    def ess_tail(self) -> Values:
        """The effective sample size for the 5% and 95% quantiles."""
        return {name: figures.ess_tail for name, figures in self._diagnostics.items()}

    @property
    def divergences(self) -> np.ndarray:
        """The number of divergent NUTS transitions of each dataset; 0 for the other methods."""
        source = self.belief.origin
        return source.divergences[self.rows] if isinstance(source, Chains) else np.zeros(self.batch_shape, int)[()]

    def quantile(self, probability: float) -> Values:
        """Return each term's quantile at a probability strictly between 0 and 1."""
        if not 0 < probability < 1:
            raise ValueError(f"probability={probability!r} must be strictly between 0 and 1, such as 0.5.")
        return self._summarise(lambda marginal, *_: marginal.quantile(probability))

    def estimate(self, loss: str | Loss = "quadratic") -> Mapping[str, np.ndarray]:
        """Return the Bayes estimates: those with the least posterior expected loss.

        Parameters
        ----------
        loss : {"quadratic", "absolute", "zero_one"} or callable
            These give the mean, the median and the mode. A function ``loss(estimate, truth)`` must work entry by
            entry on arrays, and is minimised for each term in turn.
        """
        if callable(loss):
            return self._summarise(lambda marginal, *_: marginal.best_estimate(loss))
        summaries = {"quadratic": "mean", "absolute": "median", "zero_one": "mode"}
        return getattr(self, summaries[choose("loss", loss, summaries)])

    def interval(
        self,
        level: float = DEFAULT_LEVEL,
        *,
        method: str | None = None,
        side: str = "two-sided",
        tails: Tails | None = None,
    ) -> dict[str, Interval]:
        """Return a credible interval for each parameter.

        Parameters
        ----------
        level : float
            Its posterior probability.
        method : {"equal_tailed", "hpd"}
            ``"hpd"`` gives the shortest single interval; `region` gives the highest-density set in pieces.
        side : {"two-sided", "lower", "upper"}
            ``"lower"`` gives a lower bound and ``"upper"`` an upper bound.
        tails : (float, float), optional
            The probabilities below and above, in place of ``level`` and ``side``.
        """
        below, above = tail_probabilities(level, side, tails)
        is_shortest = choose("method", method or "equal_tailed", ("equal_tailed", "hpd")) == "hpd"
        if is_shortest and (tails is not None or side != "two-sided"):
            raise ValueError("method='hpd' places its own ends. Leave out side= and tails=, or use 'equal_tailed'.")

        def ends(marginal: Marginal, name: str, entry: int, places: np.ndarray) -> np.ndarray:
            if is_shortest:
                return np.stack(marginal.shortest(level), axis=-1)
            least, most = (np.broadcast_to(end, self.belief.shapes[name]).flat[entry] for end in self.belief.ends(name))
            low, high = marginal.quantile(below) if below else least, marginal.quantile(1 - above) if above else most
            return np.stack(np.broadcast_arrays(low, high), axis=-1)

        return {name: Interval(x[..., 0][()], x[..., 1][()]) for name, x in self._summarise(ends, (2,)).items()}

    def region(self, level: float = DEFAULT_LEVEL) -> dict[str, Interval]:
        """Return each term's highest-density region, which may fall into pieces.

        The ends have one more axis than an `interval`'s, for the pieces in increasing order; NaN pads it.
        """
        tail_probabilities(level)
        regions = {}
        for name, ends in self._summarise(lambda marginal, *_: marginal.pieces(level), (MOST_PIECES, 2)).items():
            most = np.max(np.sum(~np.isnan(ends[..., 0]), axis=-1), initial=1)
            regions[name] = Interval(ends[..., :most, 0], ends[..., :most, 1])
        return regions

    def joint_region(self, first: str, second: str, level: float = DEFAULT_LEVEL) -> CredibleRegion:
        """Return the highest-density region of two `terms`, for a single dataset."""
        tail_probabilities(level)
        chosen = [self.terms.index(choose("term", term, self.terms)) for term in (first, second)]
        if self.batch_shape:
            raise ValueError("A joint region is for one dataset. Select it first, as in post[0].joint_region(...).")
        if not self.belief.has_answer[self.rows]:
            raise ValueError(f"This dataset has no posterior. {self.reason()}")
        ((_, values, weights),) = self.belief.points(np.ravel(self.rows))
        columns = np.concatenate([values[name].reshape(weights.size, -1) for name in self.params], axis=1)
        return CredibleRegion.of((first, second), level, columns.T[chosen], weights[0])

    def ranks(self, truth: Mapping[str, Any], seed: int | None = None) -> Values:
        """Return the posterior probability below each true value, with ties broken at random.

        These are uniform on (0, 1) over datasets whose truth was drawn from the prior, if the posterior is right.
        """
        if missing := [name for name in self.params if name not in truth]:
            raise ValueError(f"truth has no value for {missing[0]!r}. Give one for each of {list(self.params)}.")
        rng, count = np.random.default_rng(seed_sequence(seed)), np.size(self.rows)
        flat = {name: np.broadcast_to(truth[name], x.shape).reshape(count, -1) for name, x in self.params.items()}
        uniforms = {name: rng.random(values.shape) for name, values in flat.items()}
        return self._summarise(lambda m, name, entry, at: m.rank(flat[name][at, entry], uniforms[name][at, entry]))

    def derive(self, **functions: Callable[..., Any]) -> Posterior:
        """Return the posterior of functions that take the parameters by name."""
        return Posterior.of(DerivedBelief(self.belief, functions), self.rows, labels=self.labels, coords=self.coords)

    def predictive(
        self, n: int | None = None, *, covariates: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> np.ndarray:
        """Draw one new dataset for each of the `draws`: ``(*batch, chain, draw, observation, *event_shape)``.

        Parameters
        ----------
        n : int, optional
            The number of new observations. By default each dataset is replicated, with its own covariates and
            truncation but no censoring; NaN then pads the shorter ones.
        covariates : dict, optional
            The new observations' covariates, with observations on the first axis, for all datasets.
        seed : int, optional
        """
        drawn = predictive.draw(self.belief.origin, np.ravel(self.rows), n, covariates, seed)
        return drawn.reshape(self.batch_shape + drawn.shape[1:])

    def to_arviz(self, log_likelihood: bool = False) -> xr.DataTree:
        """Return the draws, sampler statistics and data as a DataTree; if asked, the pointwise log-likelihood too."""
        return export.to_arviz(self, log_likelihood)

    @functools.cached_property
    def _verdicts(self) -> Verdicts:
        return self.belief.verdicts(np.ravel(self.rows))

    @functools.cached_property
    def _diagnostics(self) -> dict[str, Diagnostics]:
        if isinstance(self.belief, Chains):
            figures = self.belief.diagnostics(np.ravel(self.rows))
        else:
            figures = {name: diagnose(self._take(x, np.arange(np.size(self.rows)))) for name, x in self.draws.items()}
        return {name: Diagnostics(**self._batched(own._asdict())) for name, own in figures.items()}

    def _summarise(self, summary: Callable[..., np.ndarray], shape: tuple[int, ...] = ()) -> Values:
        return read_only(_summarise(self.belief, self.rows, summary, shape))

    def _batched(self, values: Values) -> Values:
        return read_only({name: x.reshape(self.batch_shape + x.shape[1:]) for name, x in values.items()})

    def _reason(self, flat_index: int) -> str:
        return self.belief.verdicts(np.ravel(self.rows)[[flat_index]]).reasons[0]

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        return {"rows": np.ravel(self.rows)[positions]}

    def _title(self) -> str:
        return f"Posterior by {self.method}"

    def _facts(self) -> Mapping[str, Any]:
        if self.belief.log_evidence is not None:
            return {"log marginal likelihood": self.log_marginal_likelihood}
        over_terms = lambda pick, figures: pick([pick(x, axis=None) for x in figures.values()])
        return {
            "draws": "{} × {:,}".format(*self.belief.draws_shape),
            "divergences": self.divergences,
            "greatest R-hat": f"{over_terms(np.fmax.reduce, self.r_hat):.3f}",
            "least effective sample size": f"{over_terms(np.fmin.reduce, self.ess_bulk):,.0f}",
        }


def _summarise(belief: Belief, rows: np.ndarray, summary: Callable[..., np.ndarray], shape: tuple[int, ...]) -> Values:
    """Lay out ``summary(marginal, name, entry, places)`` of every term like ``params``, with ``shape`` more axes."""
    flat = np.ravel(rows)
    answered = np.flatnonzero(belief.has_answer[flat])
    found = {name: np.full((len(flat), math.prod(own), *shape), np.nan) for name, own in belief.shapes.items()}
    for places, name, entry, marginal in belief.terms(flat[answered]):
        found[name][answered[places], entry] = summary(marginal, name, entry, answered[places])
    return {name: found[name].reshape((*np.shape(rows), *own, *shape)) for name, own in belief.shapes.items()}
