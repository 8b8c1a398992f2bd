"""What the benchmarks have in common: the description of the machine, and Markdown tables."""

import os
import platform
import subprocess
import sys

import jax

from jaxest.engine.threads import core_count


def print_machine() -> None:
    devices = jax.local_devices()
    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, {core_count()} cores ({platform.machine()}), "
        f"JAX devices: {len(devices)} × {devices[0].device_kind}\n"
    )


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in [("s", 1), ("ms", 1e-3)] if seconds >= pair[1]), ("µs", 1e-6))
    return f"{_rounded(seconds / size)} {unit}"


def times(ratio: float) -> str:
    return f"{_rounded(ratio)}×"


def in_fresh_process(*arguments: str, **environment: str) -> str:
    """Return what Python prints for these arguments, with no compiled code from earlier runs unless asked for."""
    inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    return subprocess.check_output([sys.executable, *arguments], env=inherited | environment, text=True)


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
