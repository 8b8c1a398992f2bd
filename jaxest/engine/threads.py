"""Spread independent pieces of work over the cores or a cluster, with a progress bar when they take long."""

import collections
import contextvars
import functools
import os
import queue
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from jaxest.engine import cluster

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_PROGRESS_DELAY_SECONDS = 2.0
_is_inside = contextvars.ContextVar("is_inside", default=False)


def core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(work: Callable[[Task], Answer], tasks: Sequence[Task], label: str) -> list[Answer]:
    """Return ``work(task)`` for each task, in order."""
    return list(run_each(work, tasks, label))


def run_each(
    work: Callable[[Any], Answer],
    tasks: Sequence[Task],
    label: str,
    client: Any = None,
    pack: Callable[[Task], Any] = lambda task: task,
) -> Iterator[Answer]:
    """Yield ``work(pack(task))`` for each task, in order, keeping no answer that has been yielded.

    XLA and NumPy release the interpreter lock, so threads are enough. With a Dask ``client``, ``work`` is sent to each
    worker once, and ``pack`` runs here, as late as possible, to gather the data that one task needs.
    """
    if client is not None:
        answers = cluster.run_each(client, functools.partial(on_one_thread, work), map(pack, tasks))
    elif len(tasks) <= 1 or _is_inside.get():
        return map(work, map(pack, tasks))
    else:
        answers = _in_threads(lambda number: work(pack(tasks[number])), len(tasks))
    return _with_progress(answers, len(tasks), label)


def on_one_thread(work: Callable[..., Answer], *arguments: Any) -> Answer:
    """Return ``work(*arguments)`` without spreading it further, for when the other cores are already taken."""
    token = _is_inside.set(True)
    try:
        return work(*arguments)
    finally:
        _is_inside.reset(token)


def _in_threads(work: Callable[[int], Answer], count: int) -> Generator[Answer]:
    """The calling thread takes pieces too, so short work never waits for another thread to wake."""
    unclaimed = iter(range(count))
    finished: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()
    claim_the_rest = lambda: collections.deque(unclaimed, maxlen=0)

    def attempt(number: int, kept: type[BaseException]) -> None:
        try:
            finished.put((number, on_one_thread(work, number), None))
        except kept as error:  # Raised in its turn, so that the error does not depend on timing.
            claim_the_rest()
            finished.put((number, None, error))

    def assist() -> None:
        for number in unclaimed:
            attempt(number, BaseException)

    assistants = []
    ready: dict[int, list[Any]] = {}
    try:
        for _ in range(min(core_count(), count) - 1):
            assistants.append(_pool().submit(contextvars.copy_context().run, assist))
        for wanted in range(count):
            while wanted not in ready:
                if finished.empty() and (number := next(unclaimed, None)) is not None:
                    attempt(number, Exception)
                number, *ready[number] = finished.get()
            answer, error = ready.pop(wanted)
            if error is not None:
                raise error
            yield answer
    except BaseException:  # Ctrl-C waits only for the pieces that have begun.
        claim_the_rest()
        for assistant in assistants:
            if not assistant.cancel():
                assistant.result()
        raise


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "jaxest")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool, but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _with_progress(answers: Generator[Answer], count: int, label: str) -> Iterator[Answer]:
    patience = time.monotonic() + _PROGRESS_DELAY_SECONDS
    with closing(answers):
        for done, answer in enumerate(answers, 1):
            yield answer
            if done < count and time.monotonic() > patience:
                from tqdm.auto import tqdm

                yield from tqdm(answers, label, count, initial=done, leave=False, disable=None)
