"""Run a proofreading command, and work its page as a person would."""

import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from browser import LAPTOP

PATIENCE = 180_000  # Milliseconds. The first training on a machine compiles its kernels.
# The lowest pixel at which the sagittal pane shows a colour.
LOWEST_OF_COLOUR = """([red, green, blue]) => {
  const canvas = document.querySelector("#sagittal .lines");
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  for (let at = data.length - 4; at >= 0; at -= 4) {
    const difference = Math.hypot(data[at] - red, data[at + 1] - green, data[at + 2] - blue);
    if (difference < 70) return [(at / 4) % width, Math.floor(at / 4 / width)];
  }
}"""
FEMORAL_CARTILAGE = (255, 176, 0)


@dataclass
class Served:
    address: str
    process: subprocess.Popen


@contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "cytomorph", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Served(re.search(r"http://\S+", process.stdout.readline())[0], process)
        finally:
            process.terminate()


@contextmanager
def tab(browser, address, **options):
    """Open a page, and fail if a script on it does."""
    errors = []
    with browser.new_context(viewport=LAPTOP, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(address)
        yield page
    assert not errors, errors


def saved(page):
    page.wait_for_selector("#saved[data-state=saved]")


def lowest_cartilage(page):
    page.mouse.move(0, 0)
    page.evaluate("() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    box = page.locator("#sagittal .view").bounding_box()
    return np.add(page.evaluate(LOWEST_OF_COLOUR, FEMORAL_CARTILAGE), (box["x"], box["y"]))


class LandmarkHand:
    """Points with the mouse at the pixels of an image of `size`, which the page shows whole."""

    def __init__(self, page, size):
        self.page, self.size = page, size
        page.wait_for_selector("#stage[data-image]:not([data-image=''])")

    def screen(self, point):
        box, (width, height) = self.page.locator("#stage").bounding_box(), self.size
        zoom = min(int(box["width"]) / width, round(box["height"]) / height)
        x = box["x"] + int(box["width"]) / 2 + (point[0] - (width - 1) / 2) * zoom
        return float(x), float(box["y"] + round(box["height"]) / 2 + (point[1] - (height - 1) / 2) * zoom)

    def click(self, point):
        self.page.mouse.click(*self.screen(point))

    def drag(self, start, end):
        self.page.mouse.move(*self.screen(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.screen(end), steps=3)
        self.page.mouse.up()

    def shows(self, number):
        self.page.wait_for_selector(f"#stage[data-image='{number}']")

    @property
    def number(self):
        return int(self.page.get_attribute("#stage", "data-image"))
