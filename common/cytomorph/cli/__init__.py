"""The command line: argument parsing and printing only.

Commands import their job when they run, so that `--help` needs none of the numerical libraries.
"""

import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version
from typing import TextIO, cast

from cyclopts import App, CycloptsError, Parameter

from cytomorph.cli import cytomine, demo, knee, landmarks
from cytomorph.cli.running import (
    FAILED,
    INTERRUPTED,
    WRONG_USAGE,
    SteadyStream,
    UsageError,
    complain,
    silence_decoders,
    usage_message,
)
from cytomorph.errors import MEMORY_ADVICE, CytomorphError, OutOfMemoryError, is_lack_of_memory

app = App(
    name="cytomorph",
    help="Place anatomical landmarks on images, and segment knee MRI.",
    version=lambda: version("cytomorph"),
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
)
app.command(demo.demo)
app.command(landmarks.app)
app.command(knee.app)
app.command(cytomine.app)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit code."""
    silence_decoders()
    output, errors = SteadyStream(sys.stdout), SteadyStream(sys.stderr)
    with redirect_stdout(cast(TextIO, output)), redirect_stderr(cast(TextIO, errors)):
        code = _run(sys.argv[1:] if arguments is None else arguments)
        output.flush()
        # A reader that has seen enough, such as `head`, is no failure.
        if output.failure and not isinstance(output.failure, BrokenPipeError):
            complain(f"The standard output cannot be written: {output.failure.strerror}.")
            return code or FAILED
    return code


def _run(arguments: Sequence[str]) -> int:
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        return command(*bound.args, **bound.kwargs) or 0
    except (CycloptsError, UsageError) as error:
        complain(f"{usage_message(error)}\nAdd --help to see the options.")
        return WRONG_USAGE
    except Exception as error:
        if is_lack_of_memory(error) and not isinstance(error, OutOfMemoryError):
            complain(f"There is not enough memory. {MEMORY_ADVICE}")
        elif isinstance(error, CytomorphError):
            complain(str(error))
        else:
            raise
        return FAILED
    except KeyboardInterrupt:
        complain("Interrupted.")
        return INTERRUPTED
