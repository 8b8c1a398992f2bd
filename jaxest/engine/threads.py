"""Spread independent pieces of work over the cores, with a progress bar when they take long."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_PROGRESS_DELAY_SECONDS = 2.0
_inside = threading.local()


def core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(work: Callable[[Task], Answer], tasks: Sequence[Task], label: str) -> list[Answer]:
    """Return ``work(task)`` for each task, in order."""
    return list(run_each(work, tasks, label))


def run_each(work: Callable[[Task], Answer], tasks: Sequence[Task], label: str) -> Iterator[Answer]:
    """Yield ``work(task)`` for each task, in order, keeping no answer that has been yielded.

    XLA and NumPy release the interpreter lock, so threads are enough. A call from inside ``work``
    runs on its own thread alone, as the cores are already taken.
    """
    if len(tasks) <= 1 or getattr(_inside, "worker", False):
        yield from map(work, tasks)
        return
    from tqdm.auto import tqdm

    pool = ThreadPoolExecutor(core_count(), initializer=lambda: setattr(_inside, "worker", True))
    try:
        answers = pool.map(work, tasks)
        yield from tqdm(answers, label, len(tasks), leave=False, delay=_PROGRESS_DELAY_SECONDS, disable=None)
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C waits only for the pieces that have begun.
