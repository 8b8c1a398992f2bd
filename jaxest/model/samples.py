"""Read complete samples, for methods that need no model: closed forms and resampling."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxest.model.arrays import is_table
from jaxest.model.datasets import HIGH, LOW, MASKS, WEIGHTS, Datasets, Y, as_datasets


def read_sample(data: Any, event_ndim: int = 0) -> Datasets:
    """Lay out data in which every value was observed exactly."""
    datasets = as_datasets(data, event_ndim)
    if any(key in datasets.columns for key in (*MASKS, LOW, HIGH)):
        raise ValueError("Censored or truncated data need a model: use jx.fit, and the intervals of that fit.")
    return datasets.on_host()


def check_same_batch(samples: Sequence[Datasets]) -> None:
    """Refuse samples whose datasets do not correspond one to one."""
    first = samples[0]
    for other in samples[1:]:
        if other.batch_shape != first.batch_shape:
            raise ValueError(
                f"The samples have batch shapes {first.batch_shape} and {other.batch_shape}. Give them the same "
                "leading axes (np.broadcast_to repeats one sample for a whole batch)."
            )
        if first.labels is not None and other.labels is not None and not first.labels.equals(other.labels):
            raise ValueError("The samples have different groups. Keep only the groups that are in all of them.")


def check_paired(samples: Sequence[Datasets]) -> None:
    """Refuse samples whose rows do not correspond one to one."""
    check_same_batch(samples)
    first = samples[0]
    for other in samples[1:]:
        for index in np.flatnonzero(other.lengths != first.lengths)[:1]:
            raise ValueError(
                f"Paired samples must have equal lengths, not {first.lengths[index]} and {other.lengths[index]}."
            )
        if not np.array_equal(first.columns.get(WEIGHTS, 1), other.columns.get(WEIGHTS, 1)):
            raise ValueError("Paired samples differ in their weights or missing rows. Drop incomplete pairs from both.")


class Group(NamedTuple):
    """Datasets of equal size: their flat positions, and each argument's values as ``(dataset, row, ...)``."""

    positions: np.ndarray
    columns: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Samples:
    """The arguments of a statistic, for a batch of datasets.

    Attributes
    ----------
    sources
        The arrays that the user gave.
    arguments
        The source and the column of each argument.
    keywords
        The name of each argument, or None for one passed by position.
    paired
        Whether all sources share their rows, rather than being independent samples.
    """

    sources: list[Datasets]
    arguments: list[tuple[int, str]]
    keywords: list[str | None]
    paired: bool

    @property
    def sample_of(self) -> tuple[int, ...]:
        """The independent sample to which each argument belongs."""
        return tuple(0 if self.paired else source for source, _ in self.arguments)

    def faults(self) -> dict[int, str]:
        """Return what is wrong with each dataset that cannot be resampled; a single dataset raises instead."""
        faults = {}
        for number, source in enumerate(self.sources):
            place = f"In {self.keywords[number] or f'data[{number}]'}: " if len(self.sources) > 1 else ""
            for index in np.flatnonzero(source.n_obs < 2):
                faults[int(index)] = f"{place}Resampling needs at least 2 observations, not {source.n_obs[index]:g}."
            for index in np.flatnonzero(source.faulty()):
                faults[int(index)] = f"{place}{source.fault(int(index))}"
        if faults and not self.sources[0].batch_shape:
            raise ValueError(faults[0])
        return faults

    def groups(self, without: Mapping[int, str]) -> Iterator[Group]:
        """Yield the datasets that are not in ``without``, those of equal size together."""
        positions = np.delete(np.arange(self.sources[0].count), list(without))
        sizes, groups = np.array([source.n_obs[positions] for source in self.sources]), [positions]
        if (sizes != sizes[:, :1]).any():
            order = np.lexsort(sizes)
            groups = np.split(positions[order], 1 + np.flatnonzero(np.diff(sizes[:, order]).any(axis=0)))
        for members in groups:
            if members.size:
                yield Group(members, [_stack(self.sources[source], key, members) for source, key in self.arguments])


def read_samples(data: Any, paired: bool | None, event_ndim: int) -> Samples:
    """Read one sample, or a tuple or dict of them."""
    if is_table(data):
        raise ValueError(
            "A DataFrame is ambiguous. To resample its rows, pass dict(frame) and paired=True, so that the statistic "
            "takes the columns by name, or frame.to_numpy() and event_ndim=1, so that it takes a matrix. For one "
            "dataset per group, pass jx.Data.from_frame(frame, y=..., by=...)."
        )
    if isinstance(data, Mapping):
        named = list(data.items())
    elif isinstance(data, tuple) and not all(map(np.isscalar, data)):
        named = [(None, sample) for sample in data]
    else:
        named = [(None, data)]
    if not named:
        raise ValueError("data={} holds no sample. Pass at least one array.")
    sources = [read_sample(sample, event_ndim) for _, sample in named]
    (check_paired if paired else check_same_batch)(sources)
    could_be_paired = any(np.array_equal(sources[0].lengths, other.lengths) for other in sources[1:])
    if paired is None and could_be_paired:
        raise ValueError(
            "The samples have equal lengths, so say how they are related: paired=True resamples whole rows, and "
            "paired=False resamples each on its own."
        )
    covariates = [key for source in sources for key in (*source.columns, *source.shared) if key not in (Y, WEIGHTS)]
    if covariates and len(sources) > 1:
        raise ValueError(f"Covariates {covariates} are for a single jx.Data. Pass each as a sample of its own.")
    arguments = [(number, Y) for number in range(len(sources))] + [(0, key) for key in covariates]
    return Samples(sources, arguments, [name for name, _ in named] + covariates, bool(paired))


def _stack(source: Datasets, key: str, members: np.ndarray) -> np.ndarray:
    if WEIGHTS in source.columns:
        return np.stack([_repeat_by_weight(source.rows(index), key) for index in members])
    if key in source.shared:
        return np.broadcast_to(source.shared[key], (len(members), *source.shared[key].shape))
    if source.offsets is not None:
        return source.columns[key][source.offsets[members, None] + np.arange(source.lengths[members[0]])]
    return source.columns[key] if len(members) == source.count else source.columns[key][members]


def _repeat_by_weight(rows: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    weights = rows[WEIGHTS]
    for weight in weights[weights % 1 != 0][:1]:
        raise ValueError(f"A weight of {weight:g} is not a frequency. To resample, give whole numbers as weights.")
    return np.repeat(rows[key], weights.astype(int), axis=0)
