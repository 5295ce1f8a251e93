"""The Numba options that every kernel shares, and a log entry for the wait while they compile."""

import logging
from typing import Any

from numba import njit
from numba.core import event

# Sums may be reordered so that loops vectorise. NaN and infinity keep their meaning.
_REORDER_SUMS = {"reassoc", "contract", "nsz", "arcp"}

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=_REORDER_SUMS)
# For a kernel that others call. It is optimised again inside each caller, and which copy runs depends on what came from
# the cache. Were it free to reorder its arithmetic, a first run would differ from later ones.
subkernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=False)
# For many small steps that pass arrays to each other and make none. Counting references would take most of their time.
_UNCOUNTED: dict[str, Any] = {"_nrt": False}
step = njit(forceinline=True, error_model="numpy", fastmath={"contract", "nnan", "ninf", "nsz", "arcp"}, **_UNCOUNTED)
inlined = njit(inline="always", error_model="numpy", fastmath=_REORDER_SUMS)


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
