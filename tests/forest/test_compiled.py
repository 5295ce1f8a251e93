from importlib import import_module
from pkgutil import walk_packages

from numba.core.dispatcher import Dispatcher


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
