"""Measure how time and memory grow, and what a new process pays before its first answer.

Run as ``python benchmarks/growth.py [SECTION ...]`` on Linux, whose counters give the memory. All fits are of
``dist.Gamma``. Each section has a process of its own.
"""

import argparse
import compileall
import gc
import re
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
from report import duration, in_fresh_process, print_header, print_machine, print_row, times

import jaxest as jx

Clock = Callable[[], float]

FIRST_ANSWER = """
import sys, time
clock = getattr(time, sys.argv[1])
import numpy as np, numpyro.distributions as dist
y, began = np.random.default_rng(0).gamma(2.5, size=100), clock()
import jaxest as jx
imported = clock()
jx.fit(dist.Gamma, y)
print(imported - began, clock() - imported)
"""


def allocated() -> float:
    """The resident megabytes, without the pages of mapped files, which the system takes back when it needs them."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def peak_during(call: Callable[[], object]) -> float:
    """The most megabytes in use during the call, sampled each millisecond, beyond those in use before it."""
    samples, is_done = [allocated()], threading.Event()

    def watch() -> None:
        while not is_done.wait(0.001):
            samples.append(allocated())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        answer = call()
        samples.append(allocated())
        del answer
    finally:
        is_done.set()
        watcher.join()
    return max(samples) - samples[0]


def gamma_data(*size: int) -> np.ndarray:
    return np.random.default_rng(0).gamma(2.5, size=size)


def cost_of(y: np.ndarray, clock: Clock) -> tuple[float, float]:
    """The best warm time of a fit, and its peak megabytes with the result included."""
    jx.fit(dist.Gamma, y[:300])  # Compiles, but leaves no freed memory that a large fit could use unseen.
    peak, seconds = peak_during(lambda: jx.fit(dist.Gamma, y)), []
    for _ in range(3):
        began = clock()
        jx.fit(dist.Gamma, y)
        seconds.append(clock() - began)
    return min(seconds), peak


def growth(sizes: list[tuple[int, int]], clock: Clock) -> None:
    print_header("Datasets", "Observations", "Input", "Time", "Against the row above", "Memory beyond the input")
    before = None
    for count, n in sizes:
        y = gamma_data(count, n)
        seconds, peak = cost_of(y, clock)
        ratio = times(seconds / before) if before else ""
        print_row(f"{count:,}", f"{n:,}", f"{y.nbytes / 1e6:,.0f} MB", duration(seconds), ratio, f"{peak:.0f} MB")
        before = seconds


def datasets(clock: Clock) -> None:
    """Ten times the datasets"""
    growth([(10**power, 100) for power in range(3, 7)], clock)


def observations(clock: Clock) -> None:
    """Ten times the observations"""
    growth([(1_000, 10**power) for power in range(2, 6)], clock)


def mapped(clock: Clock) -> None:
    """A memory-mapped input"""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "y.npy")
        y = np.lib.format.open_memmap(path, "w+", np.float32, (100_000, 1_000))
        for start in range(0, len(y), 1_000):
            y[start : start + 1_000] = gamma_data(1_000, 1_000)
        seconds, peak = cost_of(np.load(path, mmap_mode="r"), clock)
    print(f"100,000 datasets of 1,000 in a float32 file of 400 MB: {duration(seconds)}, and {peak:.0f} MB of memory.")


def leaks(clock: Clock) -> None:
    """Ten thousand calls"""
    rng, marks = np.random.default_rng(0), []
    for calls in (500, 10_000):
        began = clock()
        for _ in range(calls):
            jx.fit(dist.Gamma, rng.gamma(2.5, size=100))
        seconds = (clock() - began) / calls
        gc.collect()
        marks.append((allocated(), len(gc.get_objects())))
    megabytes, objects = np.subtract(marks[1], marks[0])
    print(f"{duration(seconds)} a fit of 100 observations; they left {megabytes:.1f} MB and {objects:.0f} objects.")


def first_answer(clock: Clock) -> None:
    """A new process, and JAX's persistent cache"""
    compileall.compile_dir(Path(jx.__file__).parent, quiet=1)  # As installing does.
    print_header("Cache", "Importing jaxest after NumPyro", "First fit")
    with tempfile.TemporaryDirectory() as folder:
        cache = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        for label, environment in (("none", {}), ("empty", cache), ("filled", cache)):
            seconds = in_fresh_process("-c", FIRST_ANSWER, clock.__name__, **environment).split()
            print_row(label, *(duration(float(part)) for part in seconds))


SECTIONS = {section.__name__: section for section in (datasets, observations, mapped, leaks, first_answer)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a busy machine")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if args.here:
        SECTIONS[args.names[0]](time.process_time if args.cpu else time.perf_counter)
        return
    print_machine()
    for name in args.names or SECTIONS:
        print(f"### {SECTIONS[name].__doc__}\n")
        print(in_fresh_process(__file__, name, "--here", *["--cpu"] * args.cpu), flush=True)


if __name__ == "__main__":
    main()
