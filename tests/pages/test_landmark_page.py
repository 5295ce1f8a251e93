"""The landmark page in a browser, served by the real command."""

import time

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from browser import chromium
from cytomorph.dataset import Dataset, Origin, Specimen
from cytomorph.files.landmarks import read_landmarks, write_landmarks
from cytomorph.files.models import load_model
from leaves import draw_leaves
from proofreader import PATIENCE, LandmarkHand, saved, serving, tab

SIZE = (220, 170)
NAMES = ("stalk", "<img src=x onerror=alert(1)>", "3", "4", "5", "6")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def leaves(tmp_path):
    """Write five images, and give their true points."""
    images, points = draw_leaves(range(5))
    (tmp_path / "leaves").mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"leaves/{number}.png"), image)
    return points.round(2)


@pytest.fixture
def file(tmp_path, leaves):
    """A file of predictions that nobody has checked, from which nothing is learned."""
    rating = {"origin": (Origin.PREDICTED,) * 6, "radius": np.full(6, 0.01)}
    specimens = [
        Specimen(f"{number}.png", points, confidence=np.full(6, 0.5 + number / 10), **rating)
        for number, points in enumerate(leaves)
    ]
    write_landmarks(Dataset("", NAMES, specimens), tmp_path / "points.csv")
    return tmp_path / "points.csv"


def proofreading(file, *options):
    return serving("landmarks", "proofread", "--images", file.parent / "leaves", "--landmarks", file, *options)


def stored(file, number):
    return next(one for one in read_landmarks(file).specimens if one.image == f"{number}.png")


def test_one_clicked_image_gives_predictions_to_approve_and_export(browser, tmp_path, leaves):
    file, model = tmp_path / "new.csv", tmp_path / "leaves.model"
    with proofreading(file, "--model", model) as served, tab(browser, served.address) as page:
        hand = LandmarkHand(page, SIZE)
        page.fill("#new-name", ", ".join(NAMES))
        for point in leaves[0]:
            hand.click(point)
        page.keyboard.press("Enter")
        page.wait_for_selector("#landmarks .predicted", timeout=PATIENCE)
        assert page.locator("#landmarks .name").all_inner_texts() == list(NAMES)
        second = hand.number
        page.keyboard.press("Enter")
        page.wait_for_selector("#rate:has-text('0 of 6')")
        page.click("#export-open")
        page.check("[name=format][value=wide]")
        with page.expect_download() as download:
            page.click("#export-form .primary")
        download.value.save_as(tmp_path / "wide.csv")
        page.wait_for_selector("#model:text-is('Model of 2 images.')", timeout=PATIENCE)
    first, approved = read_landmarks(tmp_path / "wide.csv", y_axis="down").specimens
    assert_allclose(first.points, leaves[0], atol=0.3)
    assert set(approved.origin) == {Origin.ACCEPTED}
    assert np.linalg.norm(approved.points - leaves[second], axis=1).mean() < 4
    assert load_model(model).names_ == NAMES


def test_the_mouse_and_the_keys_correct_a_file_of_predictions(browser, file, leaves):
    with proofreading(file) as served, tab(browser, served.address) as page:
        hand = LandmarkHand(page, SIZE)
        hand.drag(leaves[0, 0], leaves[0, 0] + [6, -4])
        hand.click(leaves[0, 1])
        page.keyboard.press("Delete")
        hand.drag(leaves[0, 2], (100, 100))
        page.keyboard.press("Control+z")
        saved(page)
        assert stored(file, 0).origin[:3] == (Origin.CORRECTED, Origin.REJECTED, Origin.PREDICTED)
        assert_allclose(stored(file, 0).points[[0, 2]], [leaves[0, 0] + [6, -4], leaves[0, 2]], atol=0.3)

        page.keyboard.press("s")
        hand.click((20, 10))
        hand.click((120, 10))
        page.fill("#length", "5")
        page.check("[name=scope][value=folder]")
        page.click("#scale-form .primary")
        page.wait_for_selector("#scale:has-text('0.05')")
        page.keyboard.press("Enter")
        hand.shows(1)
        page.keyboard.press("x")
        hand.shows(2)
        saved(page)
        assert stored(file, 0).origin[2] is Origin.ACCEPTED
        assert set(stored(file, 1).origin) == {Origin.REJECTED}
        assert stored(file, 4).scale == pytest.approx(0.05, rel=0.01)

        page.keyboard.press("c")
        page.click(".cell:has-text('4.png')")
        hand.shows(4)

        page.keyboard.press("z")
        close_up = page.locator("#close-ups .view").nth(3)
        box = close_up.bounding_box()
        close_up.click(position={"x": box["width"] / 2 + 40, "y": box["height"] / 2})
        saved(page)
        across, down = stored(file, 4).points[3] - leaves[4, 3]
        assert 1 < across < 6
        assert down == pytest.approx(0, abs=0.1)


def test_a_guess_cannot_be_approved_until_the_user_has_asked_to_see_it(browser, file, leaves):
    file.write_text(file.read_text().replace(",0.5,", ",0,"))
    with proofreading(file) as served, tab(browser, served.address) as page:
        LandmarkHand(page, SIZE).shows(0)
        assert "No specimen was found" in page.inner_text("#hint")
        assert page.is_disabled("#approve")
        page.keyboard.press("g")
        page.keyboard.press("Enter")
        saved(page)
    assert set(stored(file, 0).origin) == {Origin.ACCEPTED}
    assert_allclose(stored(file, 0).points, leaves[0])


def test_a_second_tab_a_reload_a_changed_file_and_a_killed_process_lose_nothing(browser, file, leaves):
    with proofreading(file) as served, tab(browser, served.address) as one, tab(browser, served.address) as two:
        for landmark, page in enumerate((one, two)):
            LandmarkHand(page, SIZE).drag(leaves[0, landmark], (30, 30 + 20 * landmark))
            saved(page)
        one.reload()
        hand = LandmarkHand(one, SIZE)
        assert one.locator("#landmarks .corrected").count() == 2

        stage = one.locator("#stage").bounding_box()
        file.write_text(theirs := file.read_text().replace("stalk", "petiole"))
        one.wait_for_selector("#alarm")
        assert one.locator("#stage").bounding_box() == stage
        hand.drag(leaves[0, 2], (30, 70))
        one.wait_for_selector("#saved[data-state=failed]")
        assert file.read_text() == theirs
        one.click("#alarm-action")
        saved(one)

        served.process.kill()
        served.process.wait()
        hand.drag(leaves[0, 3], (30, 90))
        one.wait_for_selector("#saved[data-state=failed]")
        assert "stopped" in one.inner_text("#alarm")
    assert read_landmarks(file).names[0] == "petiole"
    assert_allclose(stored(file, 0).points[:4], [[30, 30], [30, 50], [30, 70], leaves[0, 3]], atol=0.3)


def test_landmarks_are_named_one_by_one_and_may_lie_close_together(browser, tmp_path, leaves):
    with proofreading(tmp_path / "new.csv") as served, tab(browser, served.address) as page:
        hand = LandmarkHand(page, SIZE)
        page.click("#new-name")
        for name, point in (("axis", (50, 50)), ("cross", (52, 50))):
            page.keyboard.type(name)
            hand.click(point)
        page.keyboard.press("Enter")
        hand.shows(1)
        saved(page)
    assert read_landmarks(tmp_path / "new.csv").names == ("axis", "cross")
    assert_allclose(stored(tmp_path / "new.csv", 0).points, [(50, 50), (52, 50)], atol=0.3)


def test_a_click_in_a_large_image_lands_on_the_pixel_that_is_shown(browser, tmp_path):
    size, spot, pixels = (4001, 3001), (2600, 1100), np.zeros((3001, 4001), np.uint8)
    pixels[spot[1], spot[0]] = 255
    (tmp_path / "leaves").mkdir()
    cv2.imwrite(str(tmp_path / "leaves/0.png"), pixels)
    with proofreading(tmp_path / "new.csv") as served, tab(browser, served.address) as page:
        page.mouse.move(*LandmarkHand(page, size).screen(spot))
        for _ in range(13):
            page.mouse.wheel(0, -120)
        page.mouse.move(0, 0)
        deadline, bright = time.monotonic() + 30, []
        while not len(bright) and time.monotonic() < deadline:
            bright = np.argwhere(cv2.imdecode(np.frombuffer(page.locator("#stage").screenshot(), np.uint8), 0) > 150)
        box = page.locator("#stage").bounding_box()
        y, x = (bright.mean(axis=0) + 0.5).tolist()
        page.mouse.click(box["x"] + x, box["y"] + y)
        saved(page)
    assert_allclose(stored(tmp_path / "new.csv", 0).points, [spot], atol=0.25)
