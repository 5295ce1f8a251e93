from importlib import import_module
from itertools import chain
from pkgutil import walk_packages
from types import SimpleNamespace

import pytest
from numba.core.dispatcher import Dispatcher

from cytomorph import VotingCascade, compiled
from cytomorph.forest import trees
from cytomorph.landmarks.cascade import channels, voting
from cytomorph.launch.kernels import WARM_UPS
from cytomorph.surfaces import filling, sampling
from cytomorph.surfaces.maxflow import growing as maxflow
from leaves import draw_leaves


def kernels_in(package):
    modules = walk_packages(import_module(package).__path__, f"{package}.")
    return {
        one for module in modules for one in vars(import_module(module.name)).values() if isinstance(one, Dispatcher)
    }


def callees(kernel):
    named = (kernel.py_func.__globals__.get(name) for name in kernel.py_func.__code__.co_names)
    return [one for one in named if isinstance(one, Dispatcher)]


def test_a_kernel_that_others_call_keeps_its_arithmetic_so_that_a_first_run_equals_later_ones():
    kernels = kernels_in("cytomorph.forest") | kernels_in("cytomorph.landmarks")
    called = {callee for kernel in kernels for callee in callees(kernel)}
    assert called
    assert [kernel.__name__ for kernel in called if kernel.targetoptions["fastmath"]] == []


def test_helpers_start_once_and_share_the_warm_ups_among_the_spare_cores(monkeypatch):
    started, listener = [], compiled._FirstRun()
    monkeypatch.setattr(compiled, "_start_helper", started.append)
    monkeypatch.setattr(compiled, "worker_count", lambda _: 8)
    for kernel in (channels._fill_channels, trees._link_children, sampling._interpolate):
        listener.on_start(SimpleNamespace(data={"dispatcher": kernel}))
    assert started == [["voting"], ["solving"], ["filling"], ["nudging"]]


def test_the_warm_ups_compile_what_jobs_need_and_nothing_else():
    assert set(chain(*compiled.COMPILED_AHEAD.values())) == set(WARM_UPS)
    VotingCascade("fast").fit(*draw_leaves(range(2)))
    for warm_up in WARM_UPS.values():
        warm_up()
    kernels = (voting._vote, maxflow._grow, maxflow.add_excess, filling._mark_crossings)
    assert [len(kernel.signatures) for kernel in kernels] == [1] * 4


@pytest.mark.parametrize("warm_up", ["filling", "one that fails"])
def test_a_job_waits_for_its_helper_but_not_for_a_dead_one(monkeypatch, warm_up):
    monkeypatch.setattr(compiled, "_warmed_up", {})
    compiled._start_helper([warm_up, "solving"])
    assert compiled._warmed_up["solving"].wait(120)
    assert compiled._warmed_up[warm_up].is_set()
    compiled.wait_for_helper("never asked for")
