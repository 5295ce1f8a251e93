"""Time the landmark page in headless Chromium: first predictions, the next image, and panning a large one."""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import Browser, Page

from cytomorph.dataset import Dataset, Origin
from cytomorph.files.images import read_header
from cytomorph.files.landmarks import read_landmarks, write_landmarks

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import chromium
from proofreader import PATIENCE, LandmarkHand, saved, serving, tab

SECONDS_A_CLICK, SECONDS_AN_IMAGE = 0.5, 1.0
LARGE = (8660, 5774)

# From the key's own time stamp until the frame with the new image has been handed to the screen.
TIME_THE_NEXT_IMAGE = """() => {
  const stage = document.getElementById("stage");
  let pressed = null, shown = stage.dataset.image;
  window.delays = [];
  addEventListener("keydown", (event) => { pressed = event.timeStamp; }, true);
  new MutationObserver(() => {
    if (!stage.dataset.image || stage.dataset.image === shown) return;
    shown = stage.dataset.image;
    setTimeout(() => delays.push(performance.now() - pressed));
  }).observe(stage, { attributeFilter: ["data-image"] });
}"""
TIME_THE_FRAMES = """() => {
  window.frameTimes = [];
  const note = (time) => { frameTimes.push(time); requestAnimationFrame(note); };
  requestAnimationFrame(note);
}"""


def proofreading(images: Path, landmarks: Path):
    return serving("landmarks", "proofread", "--images", images, "--landmarks", landmarks)


def report(what: str, milliseconds: list[float]) -> None:
    median, most, worst = np.percentile(milliseconds, [50, 95, 100])
    spread = f"median {median:.0f} ms, 95% within {most:.0f}, worst {worst:.0f}, of {len(milliseconds)}"
    print(f"{what}: {spread} (load {os.getloadavg()[0]:.1f})", flush=True)


def approve_images(page: Page, count: int, what: str) -> None:
    page.evaluate(TIME_THE_NEXT_IMAGE)
    n_training, saving = 0, []
    for number in range(count):
        page.wait_for_selector("#approve:enabled", timeout=PATIENCE)
        time.sleep(SECONDS_AN_IMAGE)
        n_training += "Learning" in page.inner_text("#model")
        start = time.perf_counter()
        page.keyboard.press("Enter")
        page.wait_for_function("(number) => delays.length > number", arg=number)
        saved(page)
        saving.append(1000 * (time.perf_counter() - start))
    report(f"Next image, {what}, {n_training} times while training", page.evaluate("delays"))
    report(f"Saved, {what}", saving)


def from_nothing(browser: Browser, data: Path, scratch: Path, count: int) -> None:
    truth = {one.image: one.points for one in read_landmarks(data / "train.csv").specimens}
    with proofreading(data / "train", scratch / "new.csv") as served, tab(browser, served.address) as page:
        hand, name = LandmarkHand(page, None), page.inner_text("#image-name")
        header = read_header(data / "train" / name)
        hand.size = header.width, header.height
        for point in truth[name]:
            time.sleep(SECONDS_A_CLICK)
            hand.click(point)
        start = time.perf_counter()
        page.keyboard.press("Enter")
        page.wait_for_selector("#landmarks .predicted", timeout=PATIENCE)
        print(f"First predictions: {time.perf_counter() - start:.1f} s (load {os.getloadavg()[0]:.1f})", flush=True)
        approve_images(page, count, f"{len(truth)} images")


def in_a_large_folder(browser: Browser, data: Path, scratch: Path, count: int, n_images: int) -> None:
    """The images repeat. All have points, as after `predict`, and the first twenty are a person's."""
    table, folder, specimens = read_landmarks(data / "train.csv"), scratch / "many", []
    folder.mkdir()
    for number in range(n_images):
        one = table.specimens[number % len(table.specimens)]
        (folder / f"{number}-{one.image}").symlink_to((data / "train" / one.image).absolute())
        rating = np.full(len(one.points), 0.9)
        if number >= 20:
            one = replace(one, origin=(Origin.PREDICTED,) * len(rating), confidence=rating, radius=3 * rating)
        specimens.append(replace(one, image=f"{number}-{one.image}"))
    write_landmarks(Dataset("", table.names, specimens), scratch / "many.csv")
    start = time.perf_counter()
    with proofreading(folder, scratch / "many.csv") as served, tab(browser, served.address) as page:
        LandmarkHand(page, None)
        print(f"Opened {n_images:,} images: {time.perf_counter() - start:.1f} s")
        approve_images(page, count, f"{n_images:,} images")


def panning(browser: Browser, data: Path, scratch: Path) -> None:
    (scratch / "large").mkdir()
    pixels = cv2.resize(cv2.imread(str(min((data / "train").iterdir()))), LARGE)
    grain = np.random.default_rng(0).integers(0, 12, pixels.shape, np.uint8)
    cv2.imwrite(str(scratch / "large/large.jpg"), cv2.subtract(pixels, grain))
    with proofreading(scratch / "large", scratch / "large.csv") as served, tab(browser, served.address) as page:
        x, y = LandmarkHand(page, LARGE).screen(np.divide(LARGE, 2))
        page.mouse.move(x, y)
        for _ in range(8):  # To about one image pixel for each of the screen's.
            page.mouse.wheel(0, -120)
        time.sleep(3)
        page.evaluate(TIME_THE_FRAMES)
        for _ in range(5):
            page.mouse.move(x + 350, y + 200)
            page.mouse.down()
            page.mouse.move(x - 350, y - 200, steps=40)
            page.mouse.up()
        report("Between frames, panning 50 megapixels", np.diff(page.evaluate("frameTimes")).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and train.csv")
    parser.add_argument("--approvals", type=int, default=20)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--only", choices=("first", "many", "large"))
    options = parser.parse_args()
    with chromium() as browser, tempfile.TemporaryDirectory() as scratch:
        if options.only in (None, "first"):
            from_nothing(browser, options.data, Path(scratch), options.approvals)
        if options.only in (None, "many"):
            in_a_large_folder(browser, options.data, Path(scratch), options.approvals, options.images)
        if options.only in (None, "large"):
            panning(browser, options.data, Path(scratch))


if __name__ == "__main__":
    main()
