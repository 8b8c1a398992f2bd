"""Time jaxest beside the tools that its users would pick instead, and print a Markdown table.

Run as ``python benchmarks/compare.py [WORKLOAD ...] [--fresh] [--on-device]``, with the extra ``bench`` installed. The
JAX contenders use JAX's default devices, so the same command measures a GPU: with the transfer of their inputs or,
given ``--on-device``, without it.

Every contender gets float64 arrays and all cores. jaxest also pays for standard errors and statuses, which most
peers skip. Each timed call sees new data. "First call" includes compilation, and "warm" is the best of the later
calls, per dataset; a looping peer is given only a few datasets. "Agreement" is the share of datasets on which jaxest
converges and matches the first peer.
"""

import argparse
import time
import warnings
from typing import NamedTuple

import jax
import numpy as np
from report import duration, in_fresh_process, print_header, print_machine, print_row, times
from workloads import WORKLOADS, Workload

JAX_CONTENDERS = ("jaxest", "optimistix", "numpyro vmap")


class Timing(NamedTuple):
    figures: np.ndarray
    seconds: float
    per_unit: float


def timed(workload: Workload, label: str, arrays: tuple[np.ndarray, ...], on_device: bool) -> Timing:
    contender = workload.contenders[label]
    arrays = tuple(array[: contender.datasets] for array in arrays)
    if on_device and label in JAX_CONTENDERS:
        arrays = jax.block_until_ready(jax.device_put(arrays))
    with warnings.catch_warnings(action="ignore"):
        began = time.perf_counter()
        result = contender.run(*arrays)
        seconds = time.perf_counter() - began
    figures, units = workload.merit(result)
    return Timing(np.asarray(figures), seconds, seconds / units)


def agreement(ours: np.ndarray, theirs: np.ndarray, rtol: float) -> float:
    return np.isclose(ours[: len(theirs)], theirs, rtol=rtol, atol=rtol / 10).all(axis=1).mean()


def compare(name: str, seed: int, repeats: int, is_fresh: bool, on_device: bool) -> None:
    workload, rng = WORKLOADS[name](), np.random.default_rng(seed)
    rounds = [workload.draw(rng) for _ in range(1 + repeats)]
    for place, (label, contender) in enumerate(workload.contenders.items()):
        timings = [timed(workload, label, arrays, on_device) for arrays in rounds]
        first, warm, figures = timings[0].seconds, min(t.per_unit for t in timings[1:]), timings[-1].figures
        if is_fresh:
            options = [f"--seed={seed}", f"--first-call-of={label}", *["--on-device"] * on_device]
            first = float(in_fresh_process(__file__, name, *options))
        first_call = duration(first) + (f" for {contender.datasets}" if contender.datasets else "")
        if place == 0:
            our_time, our_figures = warm, figures
            print_row(workload.title, f"**{label}**", duration(warm), first_call, "", "")
        else:
            agrees = f"{agreement(our_figures, figures, workload.rtol):.1%}" if place == 1 else ""
            print_row("", label, duration(warm), first_call, times(warm / our_time), agrees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--fresh", action="store_true", help="time each first call in a process of its own")
    parser.add_argument("--on-device", action="store_true", help="put the JAX contenders' inputs on the device first")
    parser.add_argument("--repeats", type=int, default=3, help="the number of warm calls")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first-call-of", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if args.first_call_of:
        workload = WORKLOADS[args.names[0]]()
        arrays = workload.draw(np.random.default_rng(args.seed))
        print(timed(workload, args.first_call_of, arrays, args.on_device).seconds)
        return
    print_machine()
    print_header("Workload", "Tool", "Warm, per dataset", "First call", "jaxest is faster by", "Agreement")
    for name in args.names or WORKLOADS:
        compare(name, args.seed, args.repeats, args.fresh, args.on_device)


if __name__ == "__main__":
    main()
