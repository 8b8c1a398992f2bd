import _thread
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from jaxest.engine import threads
from jaxest.engine.threads import run_all, run_each


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 2)


def on_two_threads(work=lambda task: threading.current_thread()):
    """Neither piece can end before both have begun."""
    meeting = threading.Barrier(2, timeout=60)
    return run_all(lambda task: (meeting.wait(), work(task))[1], range(2), "")


def test_answers_come_in_order():
    assert run_all(lambda task: task**2, range(1_000), "") == [task**2 for task in range(1_000)]
    assert list(run_each(str, range(3), "", pack=lambda task: -task)) == ["0", "-1", "-2"]
    assert run_all(str, [], "") == []


def test_threads_are_used_again():
    assert len({thread for _ in range(20 * os.cpu_count()) for thread in on_two_threads()}) <= 1 + os.cpu_count()


def test_nested_work_stays_on_its_thread():
    nested = lambda _: set(run_all(lambda _: threading.get_ident(), range(50), "")) == {threading.get_ident()}
    assert on_two_threads(nested) == [True, True]


def test_every_thread_has_the_callers_context():
    with np.errstate(divide="raise"):
        assert on_two_threads(lambda _: np.geterr()["divide"]) == ["raise", "raise"]


def test_the_earliest_error_is_raised():
    with pytest.raises(KeyError, match="0"):
        on_two_threads(lambda task: {}[task])


def test_ctrl_c_starts_no_further_pieces(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits an ignored SIGINT.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    begun, ended = [], []

    def work(task):
        begun.append(task)
        if task == 10:
            _thread.interrupt_main()
        threading.Event().wait(0.02)
        ended.append(task)

    with pytest.raises(KeyboardInterrupt):
        run_all(work, range(2_000), "")
    assert 10 < len(begun) < 100
    assert len(ended) >= len(begun) - 1  # Only the interrupted piece is unfinished: nothing runs on.


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_of_its_own():
    on_two_threads()
    child = multiprocessing.get_context("fork").Process(target=on_two_threads)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_only_long_work_shows_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(threads, "_PROGRESS_DELAY_SECONDS", np.inf)
    run_all(str, range(5), "Counting")
    assert not terminal.getvalue()
    monkeypatch.setattr(threads, "_PROGRESS_DELAY_SECONDS", -1.0)
    assert run_all(str, range(5), "Counting") == list("01234")
    assert "Counting" in terminal.getvalue()
    assert "1/5" in terminal.getvalue()


ON_THREE_DEVICES = """
import jax, numpy as np, numpyro.distributions as dist
import jaxest as jx
from jaxest.engine import blocks

used, compile = set(), jax.jit

def spying(function, **options):
    compiled = compile(function, **options)
    def call(*arguments):
        outputs = compiled(*arguments)
        used.update(outputs[0].devices())
        return outputs
    return call if function.__module__ == blocks.__name__ else compiled

jax.jit = spying
y = np.random.default_rng(0).exponential(size=(5_000, 20))
rates = jx.fit(dist.Exponential, y).params["rate"]
np.testing.assert_allclose(rates, 1 / y.mean(axis=1), rtol=1e-12)
assert len(used) == 3, used
np.testing.assert_array_equal(rates[-10:], jx.fit(dist.Exponential, y[-10:]).params["rate"])
"""


def test_blocks_spread_over_all_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", ON_THREE_DEVICES], env=environment, check=True)
