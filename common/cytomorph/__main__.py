"""The `cytomorph` program."""

import gc
import threading

_START_UP_SECONDS = 2


def run() -> int:
    # Importing makes many objects and no garbage. Collecting then, and at exit, is a quarter of a small job's time.
    gc.disable()
    resume = threading.Timer(_START_UP_SECONDS, gc.enable)
    resume.daemon = True
    resume.start()
    from cytomorph.cli import main

    code = main()
    gc.freeze()
    return code


if __name__ == "__main__":
    raise SystemExit(run())
