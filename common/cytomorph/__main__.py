"""The `cytomorph` program."""

import gc
import signal

# Importing makes many objects and no garbage. Collecting as often as Python does is a quarter of a small job's time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run() -> int:
    """Run the command on the command line, and give its exit code."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # A job that is told to stop removes its temporary files, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from cytomorph.cli import main

    code = main()
    gc.freeze()  # Or Python would look for garbage once more as it exits.
    return code


if __name__ == "__main__":
    raise SystemExit(run())
