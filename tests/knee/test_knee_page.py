"""The knee page in a real browser, served by the real command."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from browser import LAPTOP, chromium
from cytomorph.files.knee_models import load_knee
from cytomorph.files.volumes import read_labels, write_volume
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_records import is_checked, is_pending
from cytomorph.workspace.folder.knee_results import stored_nudges
from drawn_knees import rows_of
from proofreader import lowest_cartilage

PATIENCE = 400_000
NAME = "a&amp; 'knee'"
SLICE_IS_BETWEEN = """([first, last]) => {
  const { valueAsNumber } = document.querySelector("#sagittal input");
  return first <= valueAsNumber && valueAsNumber <= last;
}"""


@pytest.fixture
def visit():
    """Start the command on some results, and open its page."""
    with chromium() as browser, ExitStack() as stack:
        errors = []

        def start(*results):
            command = [sys.executable, "-m", "cytomorph", "knee", "proofread", *map(str, results), "--no-browser"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            context = browser.new_context(viewport=LAPTOP)
            context.set_default_timeout(PATIENCE)
            context.on("weberror", lambda error: errors.append(error.error))
            page = context.new_page()
            page.goto(re.search(r"http\S+", server.stdout.readline())[0])
            page.wait_for_selector("#veil", state="hidden")
            return server, page

        yield start
        assert not errors


def shows(page, selector, text):
    page.wait_for_selector(f"{selector}:has-text({text!r})")


def draw_through(page, x, y):
    page.keyboard.press("2")
    page.mouse.move(x - 20, y)
    page.mouse.down()
    page.mouse.move(x + 20, y, steps=8)
    page.mouse.up()


def table(page):
    page.wait_for_selector("#measured:not(.outdated) #rows tr")
    return page.locator("#rows").text_content()


def test_a_batch_is_looked_at_corrected_and_checked(visit, result, tmp_path):
    first = shutil.copytree(result, tmp_path / NAME)
    server, page = visit(tmp_path)
    assert page.locator("#knees .name").all_text_contents() == [NAME, "result"]
    numbers, (x, y) = table(page), lowest_cartilage(page)
    start = int(page.locator("#sagittal input").input_value())

    draw_through(page, x, y + 8)
    shows(page, "#stroke-count", "1 stroke")
    assert len(stored_nudges(first)) == 1
    assert lowest_cartilage(page)[1] > y + 3
    assert table(page) != numbers
    page.keyboard.press("Control+z")
    shows(page, "#stroke-count", "No strokes")
    assert tuple(lowest_cartilage(page)) == (x, y)
    page.keyboard.press("Control+Shift+z")
    shows(page, "#stroke-count", "1 stroke")
    draw_through(page, x, y + 150)
    shows(page, "#toast", "cannot go that far")

    canvas = page.locator("#sagittal .view")
    picture = canvas.screenshot()
    page.locator("#level").fill("1")
    assert canvas.screenshot() != picture
    canvas.hover()
    page.mouse.wheel(0, 100)
    page.wait_for_function(SLICE_IS_BETWEEN, arg=[start + 1, start + 1])
    # This is a left knee, whose lateral side is further along the slider.
    femur = page.locator("#maps canvas").first
    box = femur.bounding_box()
    femur.click(position={"x": 0.75 * box["width"], "y": 0.5 * box["height"]})
    page.wait_for_function(SLICE_IS_BETWEEN, arg=[start + 20, start + 50])

    page.keyboard.press("Enter")
    shows(page, "#title", "result")
    shows(page, "#count", "1 of 2 knees checked")
    server.terminate()  # As Ctrl-C does, which a background job would ignore.
    assert server.wait(PATIENCE / 1000) == 0
    assert (is_checked(first), is_pending(first), is_checked(result)) == (True, False, False)
    assert load_knee(first / "state.cytomorph").nudges == stored_nudges(first)
    assert rows_of(first / "measurements.csv") != rows_of(result / "measurements.csv")


def test_no_stroke_is_lost_to_a_reload_a_second_tab_a_kill_or_another_program(visit, result):
    server, page = visit(result)
    x, y = lowest_cartilage(page)
    draw_through(page, x, y + 4)
    shows(page, "#stroke-count", "1 stroke")
    page.reload()
    shows(page, "#stroke-count", "1 stroke")
    second = page.context.new_page()
    second.goto(page.url)
    second.wait_for_selector("#veil", state="hidden")
    draw_through(second, x + 30, y)
    shows(page, "#stroke-count", "2 strokes")
    second.close()
    draw_through(page, x - 30, y)
    shows(page, "#stroke-count", "3 strokes")
    server.kill()
    draw_through(page, x, y)
    shows(page, "#saved", "Not saved")
    shows(page, "#alarm", "has stopped")
    assert is_pending(result)

    server, page = visit(result)
    shows(page, "#stroke-count", "3 strokes")
    table(page)
    page.wait_for_selector("#updating:empty", state="attached")
    assert len(load_knee(result / "state.cytomorph").nudges) == 3

    labels = read_labels(result / "labels.nii.gz")
    write_volume(Volume(labels.values * (labels.values != 4), labels.affine), result / "labels.nii.gz")
    theirs = (result / "labels.nii.gz").read_bytes()
    shows(page, "#notice", "Another program has changed labels.nii.gz")
    page.keyboard.press("Control+z")
    shows(page, "#stroke-count", "2 strokes")
    server.terminate()  # As Ctrl-C does, which a background job would ignore.
    assert server.wait(PATIENCE / 1000) == 1
    assert (result / "labels.nii.gz").read_bytes() == theirs
