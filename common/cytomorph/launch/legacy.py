"""The entry point of an app that the legacy software router starts, or that somebody starts the same way."""

import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from cytomorph.errors import CytomorphError, RefusedError
from cytomorph.launch.apps import APPS
from cytomorph.launch.commands import App, Launch, Outcome
from cytomorph.launch.kernels import prepare_kernel_cache
from cytomorph.workspace.cytomine.connection import Connection, Keys
from cytomorph.workspace.cytomine.home import announce_done
from cytomorph.workspace.cytomine.job import JobStatus, LegacyJob
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.progress import StatusProgress

SERVER_INPUTS = {
    "cytomine_host": "String",
    "cytomine_public_key": "String",
    "cytomine_private_key": "String",
    "cytomine_id_project": "Number",
    "cytomine_id_software": "Number",
}
BIAFLOWS_SWITCHES = ("-nmc", "-nau")

log = partial(print, flush=True)


def run_app(name: str, arguments: Sequence[str]) -> int:
    """Run an app to its end, report that end to its job, and give the exit code."""
    prepare_kernel_cache()
    # Slurm warns with SIGTERM before it kills. The router would leave the job running for ever.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    inputs = parse_arguments(arguments)
    host, public, private, project, software = (inputs.pop(name, "") for name in SERVER_INPUTS)
    if not (host and public and private and project.isdecimal()):
        log(f"{name} needs --{', --'.join(list(SERVER_INPUTS)[:4])}, each with its value.", file=sys.stderr)
        return 2
    try:
        connection = Connection(host, Keys(public, private))
        job = LegacyJob.join(connection, int(project), int(software) if software.isdecimal() else None, inputs)
        return _run_and_report(APPS[name], inputs, int(project), job.connection if job else connection, job)
    except CytomorphError as error:
        log(f"Failed: {error}", file=sys.stderr)
        return 1


def parse_arguments(arguments: Sequence[str]) -> dict[str, str]:
    """Read `--flag value` pairs. Routers put `python run.py` in front, and give a blank input no value or `null`."""
    words: dict[str, list[str]] = {}
    value: list[str] = []
    for argument in arguments:
        if argument.startswith("--"):
            flag, _, attached = argument[2:].partition("=")
            value = words[flag] = [attached] if attached else []
        elif argument not in BIAFLOWS_SWITCHES:
            value.append(argument)
    return {flag: " ".join(value) for flag, value in words.items() if value not in ([], [""], ["null"])}


def _run_and_report(
    app: App, inputs: dict[str, str], project: int, connection: Connection, job: LegacyJob | None
) -> int:
    def report(status: JobStatus, comment: str, percent: int | None = None) -> None:
        if job:
            job.report(status, comment, percent)

    # Whatever forbids this will stop the job below, with a clearer message.
    with suppress(RefusedError):
        report(JobStatus.RUNNING, "Starting", 0)
    title = f"{app.name}, {inputs['mode']}" if "mode" in inputs else app.name
    try:
        with StatusProgress(partial(report, JobStatus.RUNNING), log) as progress:
            launch = Launch(Project(connection, project), progress, job.record if job else None)
            outcome = _run(app, inputs, launch)
    except CytomorphError as error:
        message = str(error)
    except KeyboardInterrupt:
        message = "Stopped from outside before it finished. Launch it again."
    except Exception as error:
        log(connection.keys.hide(traceback.format_exc()), file=sys.stderr)
        message = f"Unexpected {type(error).__name__}. The job's log has the details."
    else:
        # Only a successful job's results count, so a few bad images must not fail it.
        log(f"{outcome.details}\n{outcome}".lstrip("\n"))
        report(JobStatus.SUCCEEDED, str(outcome), 100)
        announce_done(launch.project, title, str(outcome))
        return 1 if outcome.failures else 0
    log(f"Failed: {message}", file=sys.stderr)
    report(JobStatus.FAILED, message)
    return 1


def _run(app: App, inputs: dict[str, str], launch: Launch) -> Outcome:
    modes = {command.mode: command for command in app.commands}
    mode = inputs.pop("mode", app.commands[0].mode)
    if mode not in modes:
        raise CytomorphError(f"The mode cannot be {mode!r}. Choose from {', '.join(modes)}.")
    command = modes[mode]
    # The form sends the defaults of every mode.
    texts = {name: text for name, text in inputs.items() if name in command.fields or name not in app.fields}
    return command.run(launch, command.fill(texts, picked=True))
