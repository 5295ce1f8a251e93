"""The Numba options that every kernel shares, and what happens while a first run compiles them."""

import atexit
import logging
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread
from typing import IO, Any

import numpy as np
from numba import njit
from numba.core import event
from numba.extending import register_jitable

from cytomorph.parallel import worker_count

# Sums may be reordered so that loops vectorise. NaN and infinity keep their meaning.
_REORDER_SUMS = {"reassoc", "contract", "nsz", "arcp"}
_ENTRY: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba's private switch for reference counts, for code that passes many arrays around and makes none. Counting them
# takes a third of the time of the max-flow search, and most of that of the simulator's painting. Other
# kernels that make no arrays have it too, as it leaves less code to compile.
_UNCOUNTED: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# Python calls a kernel.
kernel = njit(fastmath=_REORDER_SUMS, **_ENTRY)
uncounted_kernel = njit(**_ENTRY | _UNCOUNTED)
# Both Python and kernels call a shared kernel. It is optimised again inside each caller, and which copy runs depends on
# what came from the cache. Were it free to reorder its arithmetic, a first run would differ from later ones.
shared_kernel = njit(fastmath=False, **_ENTRY)
# Only kernels call a subkernel. It needs no wrapper for Python, and is not compiled anew for each constant argument.
subkernel = register_jitable(fastmath=False, **_UNCOUNTED)
inlined = register_jitable(forceinline=True, fastmath=False, **_UNCOUNTED)
# A step of the simulator may cut corners in its arithmetic.
step = njit(forceinline=True, fastmath={"contract", "nnan", "ninf", "nsz", "arcp"}, **_UNCOUNTED)
# A subkernel is compiled anew for each width of integer that it is given, so callers widen theirs.
wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]


# Numba compiles on one core. When a job begins with the kernels of one of these modules, other processes put those that
# it needs later into the cache. The values name warm-ups in `launch.kernels`, in the order in which they are needed.
COMPILED_AHEAD = {
    "cytomorph.landmarks.cascade.channels": ("voting",),
    "cytomorph.forest.trees": ("voting",),
    "cytomorph.surfaces.sampling": ("solving", "filling", "nudging"),
}
_warmed_up: dict[str, Event] = {}
_PATIENCE_SECONDS = 30


class _FirstRun(event.Listener):
    """Says once that there is a wait, and shortens it. A job does without helpers that fail or come late."""

    def __init__(self) -> None:
        self._has_begun = False
        self._asked: set[str] = set()

    def on_start(self, compiling: event.Event) -> None:
        module = compiling.data["dispatcher"].py_func.__module__
        if module.startswith("cytomorph.") and not self._has_begun:
            self._has_begun = True
            logging.getLogger("cytomorph").info("Compiling for this computer. Only the first run has this wait.")
        if names := [name for name in COMPILED_AHEAD.get(module, ()) if name not in self._asked]:
            self._asked.update(names)
            n_helpers = min(worker_count(None) - 1, len(names))
            for first in range(n_helpers):
                _start_helper(names[first::n_helpers])

    def on_end(self, _: event.Event) -> None:
        pass


def _start_helper(warm_ups: list[str]) -> None:
    # With -P, no module in the user's working folder can take the place of ours.
    command, nowhere = [sys.executable, "-P", "-m", "cytomorph.launch.kernels", *warm_ups], subprocess.DEVNULL
    with suppress(OSError):
        helper = subprocess.Popen(command, stdin=nowhere, stdout=subprocess.PIPE, stderr=nowhere)
        atexit.register(helper.wait)
        atexit.register(helper.kill)
        _warmed_up.update({name: Event() for name in warm_ups})
        Thread(target=_listen, args=(helper.stdout, warm_ups), daemon=True).start()


def _listen(output: IO[bytes], warm_ups: list[str]) -> None:
    """Read the line that a helper writes after each warm-up. If it dies, nothing is left to wait for."""
    with output:
        for name in warm_ups:
            output.readline()
            _warmed_up[name].set()


def wait_for_helper(warm_up: str) -> None:
    """Let a helper finish these kernels, if one has them in hand. Compiling them here too would take longer."""
    if done := _warmed_up.get(warm_up):
        done.wait(_PATIENCE_SECONDS)
        done.set()


# Loading a kernel from the cache raises no such event.
event.register("numba:compile", _FirstRun())
