"""The Numba options that every kernel shares, and a log entry for the wait while they compile."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.core import event
from numba.extending import register_jitable

# Sums may be reordered so that loops vectorise. NaN and infinity keep their meaning.
_REORDER_SUMS = {"reassoc", "contract", "nsz", "arcp"}
_ENTRY: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba's private switch for reference counts, for code that passes many arrays around and makes none. Counting them
# takes a third of the time of the max-flow search, and most of that of the simulator's painting.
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
step = njit(forceinline=True, fastmath={"contract", "nnan", "ninf", "nsz", "arcp"}, **_UNCOUNTED)
# A subkernel is compiled anew for each width of integer that it is given, so callers widen theirs.
wide: Callable[[Any], int] = np.int64  # type: ignore[assignment]


class _CompileNotice(event.Listener):
    given = False

    def on_start(self, _: event.Event) -> None:
        if not self.given:
            self.given = True
            logging.getLogger("cytomorph").info("Compiling for this computer. Only the first run has this wait.")

    def on_end(self, _: event.Event) -> None:
        pass


# Loading a kernel from the cache raises no such event.
event.register("numba:run_pass", _CompileNotice())
