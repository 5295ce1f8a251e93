"""Commands where the computer lets them down: streams that are closed or full, and too little memory."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from cytomorph.cli import main
from sample_files import LONG, pillow_bytes

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full or /proc")


def run(tmp_path, *arguments, **streams):
    (tmp_path / "in.csv").write_text(LONG)
    command = [sys.executable, "-m", "cytomorph", *(arguments or CONVERT)]
    return subprocess.run(command, cwd=tmp_path, text=True, check=False, **{"stderr": subprocess.PIPE} | streams)


CONVERT = ("landmarks", "convert", "--landmarks", "in.csv", "--out", "out.csv")


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize("arguments", [CONVERT, ("--help",)], ids=["job", "help"])
def test_a_closed_pipe_is_no_error(tmp_path, closed_pipe, arguments):
    outcome = run(tmp_path, *arguments, stdout=closed_pipe)
    assert (outcome.returncode, outcome.stderr) == (0, "")


def test_an_error_that_nobody_reads_keeps_its_exit_code(tmp_path, closed_pipe):
    assert run(tmp_path, "nonsense", stdout=closed_pipe, stderr=closed_pipe).returncode == 2


@linux_only
def test_a_full_output_is_reported_and_the_result_is_kept(tmp_path):
    with Path("/dev/full").open("w") as full:
        outcome = run(tmp_path, stdout=full)
    assert outcome.stderr == "Error: The standard output cannot be written: No space left on device.\n"
    assert outcome.returncode == 1 and "b.jpg" in (tmp_path / "out.csv").read_text()


READ_IN_LITTLE_MEMORY = """
import resource, sys
import cytomorph.files.images.photo, cytomorph.files.images.tiff, PIL.Jpeg2KImagePlugin
from cytomorph import read_image

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 30_000_000, resource.RLIM_INFINITY))
for name in sys.argv[1:]:
    try:
        read_image(name)
    except MemoryError as error:
        print(error)
"""


@linux_only
def test_a_sound_image_that_does_not_fit_in_memory_is_not_called_damaged(tmp_path):
    formats = {"JPEG": {"progressive": True}, "PNG": {}, "TIFF": {"compression": "tiff_lzw"}, "JPEG2000": {}}
    for format, options in formats.items():
        side = 3000 if format == "JPEG2000" else 6500
        (tmp_path / format).write_bytes(pillow_bytes(np.zeros((side, side), np.uint8), format, **options))
    command = [sys.executable, "-c", READ_IN_LITTLE_MEMORY, *formats]
    lines = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True).stdout.splitlines()
    assert [line.partition(".")[0] for line in lines] == [
        f"{format}: cannot be read: there is not enough memory" for format in formats
    ]


@pytest.mark.parametrize(
    "exhaust",
    [lambda: np.empty(2**60, np.uint8), lambda: cv2.resize(np.zeros((2, 2)), (2**28, 2**28))],
    ids=["NumPy", "OpenCV"],
)
def test_lack_of_memory_anywhere_is_said_plainly(monkeypatch, capsys, exhaust):
    monkeypatch.setattr("cyclopts.App.parse_args", lambda *_, **__: exhaust())
    assert main(["demo"]) == 1
    assert capsys.readouterr().err.startswith("Error: There is not enough memory.")


def test_a_misspelt_value_is_named_without_a_regular_expression(run):
    outcome = run("knee measure maps", out="table.csv", label_values="5:4")
    assert outcome.code == 2
    assert "--label-values: '5:4' is not written in the form" in outcome.err
