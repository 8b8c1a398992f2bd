"""Run a user's statistic over the resamples of a batch, whatever the sizes of its datasets."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxest.engine.cluster import piece_count
from jaxest.engine.replicates import Errors, replicate
from jaxest.engine.resampling import LeaveOut, Redraw, Scheme
from jaxest.engine.statistic import Statistic
from jaxest.engine.status import Status
from jaxest.engine.threads import run_each
from jaxest.estimators.resampled import LeftOut, Values
from jaxest.model.samples import Group, Samples


class Resampler:
    """A statistic and its data. Values are by name, start with the batch's axes, and are NaN for invalid datasets."""

    def __init__(self, function: Callable[..., Any], samples: Samples, client: Any = None):
        self._client = client
        self._samples, self._source = samples, samples.sources[0]
        self._faults = samples.faults()
        self._groups = list(samples.groups(without=self._faults))
        self._errors: dict[int, str] = {}
        datasets = (columns for group in self._groups for columns in zip(*group.columns, strict=True))
        self.statistic = _PortableStatistic(function, samples.keywords, datasets, many_sizes=len(self._groups) > 1)

    def estimates(self) -> Values:
        """Return the statistic of the data themselves."""
        values = self._empty(1)
        for group in self._groups:
            self._fill(values, group, LeaveOut(self._sizes(group)))
        return self._by_name(values[:, 0])

    def replicates(self, resamples: int, streams: np.ndarray) -> Values:
        """Return the statistic of each bootstrap resample."""
        values = self._empty(resamples)
        for group in self._groups:
            self._fill(values, group, Redraw(self._sizes(group), resamples), streams)
        return self._by_name(values)

    def left_out(self, at_most: float = np.inf) -> list[LeftOut]:
        """Return each sample's jackknife. Past ``at_most`` observations, random groups of them are left out."""
        jackknives = []
        for sample in sorted(set(self._samples.sample_of)):
            sizes = [self._sizes(group) for group in self._groups]
            schemes = [LeaveOut(size, sample, max(1, int(np.ceil(size[sample] / at_most)))) for size in sizes]
            values = self._empty(max((scheme.count for scheme in schemes), default=1))
            weights = np.zeros(values.shape[:2])
            for group, scheme in zip(self._groups, schemes, strict=True):
                self._fill(values, self._shuffled(group) if scheme.removed > 1 else group, scheme)
                weights[group.positions, : scheme.count] = 1
            jackknives.append(
                LeftOut(self._by_name(values), weights.reshape(*self._source.batch_shape, values.shape[1]))
            )
        return jackknives

    def origin(self) -> dict[str, Any]:
        """Return the fields of a result that describe the datasets, with the errors met so far."""
        source = self._source
        status, notes = np.zeros(source.count, np.int8), np.full(source.count, "", object)
        for position, error in self._errors.items():
            notes[position] = f"The statistic raised {error}"
        for position, fault in self._faults.items():
            status[position], notes[position] = Status.INVALID_DATA, fault
        return {
            "batch_shape": source.batch_shape,
            "labels": source.labels,
            "coords": source.coords,
            "estimate_status": status.reshape(source.batch_shape),
            "notes": notes.reshape(source.batch_shape),
        }

    def _empty(self, count: int) -> np.ndarray:
        return np.full((self._source.count, count, self.statistic.size), np.nan)

    def _fill(self, values: np.ndarray, group: Group, scheme: Scheme, streams: np.ndarray | None = None) -> None:
        own = np.zeros(len(group.positions), np.uint64) if streams is None else streams[group.positions]
        run = replicate if self._client is None else functools.partial(_replicate_on, self._client)
        found, errors = run(self.statistic, scheme, group.columns, self._samples.sample_of, own)
        values[group.positions, : scheme.count] = found
        for member, error in errors.items():
            self._errors.setdefault(int(group.positions[member]), error)

    def _by_name(self, values: np.ndarray) -> Values:
        return self.statistic.by_name(values.reshape((*self._source.batch_shape, *values.shape[1:])))

    def _sizes(self, group: Group) -> tuple[int, ...]:
        sizes = {sample: column.shape[1] for sample, column in zip(self._samples.sample_of, group.columns, strict=True)}
        return tuple(sizes.values())

    def _shuffled(self, group: Group) -> Group:
        """Break up the order of the rows, in which neighbours may be alike; paired columns get the same order."""
        shuffled = [column[:, np.random.default_rng(0).permutation(column.shape[1])] for column in group.columns]
        return Group(group.positions, shuffled)


class _PortableStatistic(Statistic):
    """What was learnt of the function goes with it to another process; its traces and its lock stay behind."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_traces": {}, "_code": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


def _replicate_on(
    client: Any,
    statistic: Statistic,
    scheme: Scheme,
    columns: Sequence[np.ndarray],
    sample_of: tuple[int, ...],
    streams: np.ndarray,
) -> tuple[np.ndarray, Errors]:
    """Like `replicate`, on a cluster. Few datasets share out their resamples: later ones lie further along a stream."""
    count, pieces = len(streams), piece_count(client, sum(column.nbytes for column in columns))
    datasets, resamples = -(-count // pieces), scheme.count
    if isinstance(scheme, Redraw):
        resamples = -(-scheme.count // max(1, piece_count(client) // count))
    tasks = [(slice(i, i + datasets), k) for i in range(0, count, datasets) for k in range(0, scheme.count, resamples)]

    def pack(task: tuple[slice, int]) -> tuple:
        members, first = task
        own_scheme, own_streams = scheme, streams[members]
        if isinstance(scheme, Redraw):
            own_scheme = Redraw(scheme.sizes, min(resamples, scheme.count - first))
            own_streams = scheme.keys(own_streams, np.array([first]))
        return own_scheme, [column[members] for column in columns], sample_of, own_streams

    values, errors = np.empty((count, scheme.count, statistic.size)), Errors()
    answers = run_each(lambda arguments: replicate(statistic, *arguments), tasks, "Resampling", client, pack)
    for (members, first), (found, own_errors) in zip(tasks, answers, strict=True):
        values[members, first : first + resamples] = found
        for member, error in own_errors.items():
            errors.setdefault(members.start + member, error)
    return values, errors
