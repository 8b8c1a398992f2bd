"""Time every public feature, small and large, beside its SciPy, statsmodels or iminuit equivalent.

Run as ``python benchmarks/breadth.py [WORD ...]`` for the features whose names hold one of the words. Times are for
the whole input, and warm unless said otherwise. A peer loops over the first few datasets, and is charged pro rata.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable

import numpy as np
from features import CASES, Case, Size
from report import duration, print_header, print_machine, print_row, times

SECONDS_EACH, MOST_CALLS = 0.2, 30


def seconds_for(calls: Iterable[Callable[[], object]], clock: Callable[[], float]) -> list[float]:
    """Time calls one by one, until they have had their share of the run."""
    seconds: list[float] = []
    for call in calls:
        began = clock()
        call()
        seconds.append(clock() - began)
        if sum(seconds) > SECONDS_EACH:
            break
    return seconds


def measure(case: Case, size: Size, clock: Callable[[], float]) -> float:
    """Print one row, and return how many times faster jaxest is."""
    arrays = case.draw(np.random.default_rng(0), size)
    call = lambda: case.ours(*arrays)
    first, ours = seconds_for([call], clock)[0], min(seconds_for([call] * MOST_CALLS, clock))
    cells = [case.name, " × ".join(f"{length:,}" for length in size), duration(first), duration(ours)]
    if case.peer is None:
        print_row(*cells, "", "", "")
        return np.inf
    name, peer = case.peer
    if len(size) == 1:
        theirs = min(seconds_for([lambda: peer(*arrays)] * MOST_CALLS, clock))
    else:
        datasets = zip(*(array[:MOST_CALLS] for array in arrays), strict=True)
        theirs = size[0] * np.median(seconds_for((lambda own=own: peer(*own) for own in datasets), clock))
    print_row(*cells, name, duration(theirs), times(theirs / ours))
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a busy machine")
    args = parser.parse_args()
    cases = [case for case in CASES if any(word.lower() in case.name.lower() for word in args.words or [""])]
    if not cases:
        parser.error(f"no feature matches; choose from: {'; '.join(case.name for case in CASES)}")
    print_machine()
    print_header("Feature", "Size", "First call", "Warm", "Peer", "Its time", "jaxest is faster by")
    clock = time.process_time if args.cpu else time.perf_counter
    with warnings.catch_warnings(action="ignore"):
        ratios = [measure(case, size, clock) for case in cases for size in case.sizes]
    print(f"\nSlower than the peer in {sum(ratio < 1 for ratio in ratios)} of {np.isfinite(ratios).sum()} comparisons.")


if __name__ == "__main__":
    main()
