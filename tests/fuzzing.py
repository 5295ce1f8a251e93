"""Damage sample files at random, and check that reading them ends in a result or in an error meant for users.

A case depends only on its target and its number, so a failure can be repeated:

    python tests/fuzzing.py --target landmarks --seconds 60
    python tests/fuzzing.py --target images --first 1234 --cases 1
"""

import argparse
import faulthandler
import itertools
import math
import os
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager

from cytomorph.cli.running import silence_decoders
from fuzz_targets import TARGETS, run_case

DEFAULT_SECONDS = 60
SLOW_SECONDS = 10
WARM_UP_CASES = 20


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--target", choices=TARGETS, default="landmarks")
    parser.add_argument("--method", default="cascade", help="the kind of model to damage")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--cases", type=int, help="run this many cases, however long they take")
    length.add_argument("--seconds", type=float, default=DEFAULT_SECONDS, help="of processor time")
    return parser.parse_args()


@contextmanager
def case_notes():
    """Give a function that notes a case's number in a file, which outlives a crash in compiled code.

    What compiled decoders print goes there too, instead of into the log.
    """
    sys.stdout = sys.stderr = os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace")
    faulthandler.enable()
    with tempfile.NamedTemporaryFile("ab", buffering=0, prefix="fuzzing-", suffix=".txt") as notes:
        print(f"After a crash, the case is named in {notes.name}")
        for descriptor in (1, 2):
            os.dup2(notes.fileno(), descriptor)

        def note(number):
            notes.truncate(0)
            notes.seek(0)
            notes.write(f"--first {number} --cases 1\n".encode())

        yield note


class TooSlow(BaseException):
    """No reader may catch this and call it damage."""


def too_slow(*_):
    raise TooSlow


def main():
    arguments = parse_arguments()
    options = {"method": arguments.method} if arguments.target == "models" else {}
    silence_decoders()
    signal.signal(signal.SIGPROF, too_slow)

    with case_notes() as note:
        # The first cases may have to compile.
        for number in range(WARM_UP_CASES):
            run_case(arguments.target, number, **options)
        outcomes, started = Counter(), time.process_time()
        deadline = started + arguments.seconds if arguments.cases is None else math.inf
        for number in itertools.islice(itertools.count(arguments.first), arguments.cases):
            if time.process_time() > deadline:
                break
            note(number)
            signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
            try:
                outcomes[run_case(arguments.target, number, **options)] += 1
            except (Exception, TooSlow):
                print(f"Case {number} failed:")
                outcomes["failed"] += 1
                traceback.print_exc()
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{arguments.target}: {dict(outcomes)} in {time.process_time() - started:.0f} s")
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    raise SystemExit(main())
