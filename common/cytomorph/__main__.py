"""The `cytomorph` program."""

import gc
import signal
import threading

_START_UP_SECONDS = 2


def run() -> int:
    # Importing makes many objects and no garbage. Collecting then, and at exit, is a quarter of a small job's time.
    gc.disable()
    resume = threading.Timer(_START_UP_SECONDS, gc.enable)
    resume.daemon = True
    resume.start()
    # A job that is told to stop removes its temporary files, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from cytomorph.cli import main

    code = main()
    gc.freeze()
    return code


if __name__ == "__main__":
    raise SystemExit(run())
