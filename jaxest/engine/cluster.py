"""Run pieces of work on the workers of a dask.distributed client.

Nothing is scattered: the scheduler holds all that a piece needs until its answer is home, so a piece is run again if
its worker dies. Everything travels as bytes, so lambdas work, and jaxest has turned on float64 before they are opened.
"""

import collections
import functools
import itertools
import math
import pickle
from collections.abc import Callable, Generator, Iterable
from typing import Any

_PIECES_PER_THREAD, _FEWEST_IN_FLIGHT = 4, 16
_BYTES_PER_PIECE = 1 << 23  # Dask warns of messages over 10 MB.


def run_each(client: Any, work: Callable[[Any], Any], tasks: Iterable[Any]) -> Generator[Any]:
    """Yield ``work(task)`` for each task, in order. Only a few tasks for each thread are in flight at a time."""
    window = max(_FEWEST_IN_FLIGHT, piece_count(client))
    job = client.submit(bytes, _pickled(work), pure=False)
    futures = (client.submit(_run, job, _pickled(task), pure=False) for task in tasks)
    in_flight: collections.deque[Any] = collections.deque()
    try:
        in_flight.extend(itertools.islice(futures, window))
        while in_flight:
            answer = pickle.loads(in_flight[0].result())
            in_flight.popleft()
            in_flight.extend(itertools.islice(futures, 1))
            yield answer
    finally:
        client.cancel([*in_flight, job])


def piece_count(client: Any, size: float = 0) -> int:
    """Return how many pieces keep the workers evenly busy, and hold ``size`` bytes of data in small messages."""
    if not hasattr(client, "nthreads"):
        raise TypeError(f"client={client!r} must be a dask.distributed.Client, or None to use this machine's cores.")
    return max(_PIECES_PER_THREAD * max(1, sum(client.nthreads().values())), math.ceil(size / _BYTES_PER_PIECE))


def _pickled(value: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps(value)


def _run(job: bytes, task: bytes) -> bytes:
    return _pickled(_opened(job)(pickle.loads(task)))


@functools.lru_cache(maxsize=1)  # The pieces of a job share its model, which is then traced once.
def _opened(job: bytes) -> Callable[[Any], Any]:
    return pickle.loads(job)
