"""Time a command as a whole process."""

import compileall
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import cytomorph


class Usage(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def timed_process(*command, n_cores=None, **options):
    cores = sorted(os.sched_getaffinity(0))[:n_cores]
    start = perf_counter()
    process = subprocess.Popen(list(map(str, command)), preexec_fn=lambda: os.sched_setaffinity(0, cores), **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command[:3])
    return Usage(perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


@cache
def program():
    """Give the `cytomorph` program, with its bytecode in place as after any install."""
    compileall.compile_dir(Path(cytomorph.__file__).parent, quiet=1)
    return Path(sys.executable).with_name("cytomorph")


def timed_command(*arguments, n_cores=None):
    return timed_process(program(), *arguments, "--overwrite", "--quiet", n_cores=n_cores)
