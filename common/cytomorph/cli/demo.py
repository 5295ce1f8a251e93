"""The `cytomorph demo` command."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from cytomorph.cli.options import Flat, Overwrite, Quiet
from cytomorph.cli.running import finish
from cytomorph.jobs.demo.settings import DemoSettings
from cytomorph.workspace.progress import TerminalProgress

DEFAULTS = DemoSettings()


def demo(*, settings: Flat[DemoSettings] = DEFAULTS, overwrite: Overwrite = False, quiet: Quiet = False) -> int:
    """Learn and place landmarks on synthetic wings, and segment a synthetic knee."""
    with TerminalProgress(quiet=quiet) as progress:
        from cytomorph.jobs.demo.run import run_demo

        summary = run_demo(settings, progress, overwrite=overwrite)
    return finish(f"{summary}\n\n{_invitation(settings)}", quiet=quiet)


def _invitation(settings: DemoSettings) -> str:
    """Say how to proofread. The wings' corrections get a file of their own, which another demo leaves alone."""
    out = settings.out
    wings = ["--images", out / "test", "--landmarks", out / "proofread.csv", "--model", out / "wings.model"]
    commands: dict[str, Sequence[object]] = {
        "wings": ["landmarks", "proofread", *wings],
        "knee": ["knee", "proofread", out / "knee" / "result"],
    }
    # `make demo` runs in an environment that is not activated.
    program = ["cytomorph"] if shutil.which("cytomorph") else [sys.executable, "-m", "cytomorph"]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    lines = [join([*program, *map(str, words)]) for name, words in commands.items() if settings.only in (None, name)]
    return "\n  ".join(["To proofread the results in your browser, run:", *lines])
