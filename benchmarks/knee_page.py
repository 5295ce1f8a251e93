"""Time strokes on the knee page in headless Chromium, from letting go of the mouse to the frame with the new outline.

python benchmarks/knee_page.py SCAN [--result FOLDER] [--strokes N]

The strokes follow each other quickly, so most are drawn while the one before is being measured. A result that is given
is copied, in place of segmenting the scan.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from processes import program, timed_command

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import LAPTOP, chromium

# The list of strokes changes together with the outlines. A message sent from the next frame arrives once it is drawn.
STOPWATCH = """() => {
  let start;
  addEventListener("pointerup", (event) => (start = event.timeStamp), true);
  window.times = [];
  new MutationObserver(() => requestAnimationFrame(() => {
    const channel = new MessageChannel();
    channel.port1.onmessage = () => times.push(performance.now() - start);
    channel.port2.postMessage(null);
  })).observe(document.getElementById("stroke-count"), { childList: true });
}"""
PIXELS_OF_COLOUR = """(number) => {
  const [red, green, blue] = getComputedStyle(document.querySelectorAll("#surfaces .dot")[number]).backgroundColor
    .match(/\\d+/g);
  const canvas = document.querySelector("#sagittal .lines");
  const { x, y } = canvas.getBoundingClientRect();
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const found = [];
  for (let at = 0; at < data.length / 4; at++) {
    const difference = Math.hypot(data[4 * at] - red, data[4 * at + 1] - green, data[4 * at + 2] - blue);
    if (difference < 70) found.push([x + (at % width), y + Math.floor(at / width)]);
  }
  return found;
}"""
# In screen pixels, of which about six make a millimetre.
HALF_LENGTH, OFFSETS = 30, (4, 12)


def draw_stroke(page, rng):
    """Draw a line of about 10 mm, 0.7 to 2 mm beside a random outline. Give False if the slice has none of it."""
    page.mouse.move(0, 0)
    page.keyboard.press(str(rng.choice(["ArrowUp", "ArrowDown"])))
    page.wait_for_timeout(150)
    number = int(rng.integers(1, page.locator("#surfaces li").count()))
    if len(outline := np.array(page.evaluate(PIXELS_OF_COLOUR, number))) < HALF_LENGTH:
        return False
    near = outline[np.linalg.norm(outline - rng.choice(outline), axis=1) < HALF_LENGTH]
    along, across = np.linalg.svd(near - near.mean(axis=0), full_matrices=False)[2]
    middle = near.mean(axis=0) + rng.choice([-1, 1]) * rng.uniform(*OFFSETS) * across
    page.locator("#surfaces li").nth(number).click()
    page.mouse.move(*(middle - HALF_LENGTH * along))
    page.mouse.down()
    page.mouse.move(*(middle + HALF_LENGTH * along), steps=15)
    page.mouse.up()
    page.wait_for_selector("#saved[data-state=saved]")
    return True


def seconds_until(page, selector):
    start = perf_counter()
    page.wait_for_function("(selector) => document.querySelector(selector)", arg=selector)
    return perf_counter() - start


def time_page(page, address, n_strokes):
    page.set_default_timeout(300_000)
    page.goto(address)
    print(f"the first knee shows after {seconds_until(page, '#veil[hidden]'):.1f} s")
    seconds_until(page, "#rows tr")
    page.evaluate(STOPWATCH)
    rng = np.random.default_rng(0)
    while page.evaluate("times.length") < n_strokes:
        draw_stroke(page, rng)
    measuring = seconds_until(page, "#measured:not(.outdated)")
    writing = seconds_until(page, "#updating:empty")
    times = np.array(page.evaluate("times"))
    print(
        f"{len(times)} strokes, to the new outline: median {np.median(times):.0f} ms, "
        f"90% within {np.quantile(times, 0.9):.0f} ms, longest {times.max():.0f} ms"
    )
    print(f"after the last: measurements in {measuring:.1f} s, all files in {measuring + writing:.1f} s")
    print(f"load average: {os.getloadavg()[0]:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scan", nargs="?")
    parser.add_argument("--result")
    parser.add_argument("--strokes", type=int, default=40)
    options = parser.parse_args()
    if not (options.scan or options.result):
        parser.error("give a scan or --result")

    with TemporaryDirectory() as out, chromium() as browser:
        if options.result:
            shutil.copytree(options.result, out, dirs_exist_ok=True)
        else:
            timed_command("knee", "segment", options.scan, "--out", out)
        command = [program(), "knee", "proofread", out, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.search(r"http\S+", server.stdout.readline())[0]
                time_page(browser.new_page(viewport=LAPTOP), address, options.strokes)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
