import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist

import jaxest as jx


def test_threads_do_not_see_each_others_sites():
    def program(y=None):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
        threading.Event().wait(0.02)  # Lets the other thread in, if anything would.
        numpyro.sample("y", dist.Exponential(rate), obs=y)

    with ThreadPoolExecutor(2) as pool:
        models = pool.map(lambda _: jx.Model.from_numpyro(program, y=np.ones(3)), range(2))
    assert [list(model.params) for model in models] == [["rate"], ["rate"]]
