"""Curves, and images with several specimens, on the landmark page in a browser."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from browser import chromium
from cytomorph import (
    Dataset,
    Origin,
    Specimen,
    VotingCascade,
    read_landmarks,
    save_model,
    semilandmark_names,
    write_landmarks,
)
from leaves import draw_leaves, draw_tray
from proofreader import PATIENCE, LandmarkHand, saved, serving, tab
from shells import NAMES, SIZE, draw_shell, save_shells


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def proofreading(file, *options):
    return serving("landmarks", "proofread", "--images", file.parent / "images", "--landmarks", file, *options)


def draw(hand, stroke):
    hand.page.mouse.move(*hand.screen(stroke[0]))
    hand.page.mouse.down()
    for point in stroke[1:]:
        hand.page.mouse.move(*hand.screen(point))
    hand.page.mouse.up()
    saved(hand.page)


def first(file):
    return read_landmarks(file).specimens[0]


def test_a_stretch_is_dragged_or_retraced_and_an_end_follows_its_landmark(browser, tmp_path):
    save_shells([0], tmp_path / "images")
    line, file = np.linspace([30, 100], [210, 100], 10), tmp_path / "points.csv"
    specimen = Specimen("0.png", np.vstack([line[0], line]), origin=(Origin.PREDICTED,) * 11, radius=np.ones(11))
    write_landmarks(Dataset("", ("hinge", *semilandmark_names("rim", 10)), [specimen]), file)
    with proofreading(file) as served, tab(browser, served.address) as page:
        hand = LandmarkHand(page, SIZE)
        assert page.locator("#landmarks .name:visible").all_inner_texts() == ["hinge", "rim"]

        hand.drag((80, 100), (80, 80))
        saved(page)
        assert_allclose(first(file).points[1:, 1], [100, 100, 85, 85, *[100] * 6], atol=0.4)

        page.keyboard.down("Shift")
        draw(hand, [(200, 102), (170, 120), (140, 102)])
        page.keyboard.up("Shift")
        assert_allclose(first(file).points[7:10], [(150, 108), (170, 120), (190, 108)], atol=0.6)
        assert [number for number, one in enumerate(first(file).origin) if one is Origin.CORRECTED] == [3, 4, 7, 8, 9]
        page.keyboard.press("Control+z")
        saved(page)
        assert first(file).origin[8] is Origin.PREDICTED

        hand.drag(line[0], (25, 60))
        saved(page)
        assert_allclose(first(file).points[:2], [(25, 60)] * 2, atol=0.4)

        page.keyboard.press("Enter")
        saved(page)
        page.click("#export-open")
        with page.expect_download(lambda one: one.suggested_filename.endswith(".sliders.csv")):
            page.click("#export-form .primary")


def test_a_new_curve_is_drawn_and_then_traced_backwards_on_the_next_image(browser, tmp_path):
    save_shells([0, 1], tmp_path / "images")
    shells, file = [draw_shell(0), draw_shell(1)], tmp_path / "new.tps"
    with proofreading(file) as served, tab(browser, served.address) as page:
        hand = LandmarkHand(page, SIZE)
        page.fill("#new-name", ", ".join(NAMES))
        for point in shells[0][1]:
            hand.click(point)
        page.click("#new-curve")
        page.keyboard.type("rim")
        draw(hand, shells[0][2][1::7])
        page.wait_for_selector("#landmarks .curve:has-text('rim')")
        page.keyboard.press("Enter")
        hand.shows(1)
        page.click("#landmarks .curve:visible")
        page.keyboard.press("Delete")
        page.click("#landmarks .curve:visible")
        page.keyboard.press("t")
        draw(hand, shells[1][2][::-5])
    one, other = (specimen.points * [1, -1] + [0, SIZE[1]] for specimen in read_landmarks(file).specimens)
    assert_array_equal(one[[3, -1]], one[:2])
    assert_allclose(other[[3, -1]], shells[1][1][:2], atol=0.5)


def test_a_trays_specimens_are_approved_left_out_and_added_one_by_one(browser, tmp_path):
    (tmp_path / "images").mkdir()
    (image, points), file = draw_tray([20, 22, 23, 25]), tmp_path / "points.csv"
    cv2.imwrite(str(tmp_path / "images/tray.png"), image[..., ::-1])
    save_model(VotingCascade("fast").fit(*draw_leaves(range(8))), tmp_path / "m")
    with proofreading(file, "--several", "--model", tmp_path / "m") as served, tab(browser, served.address) as page:
        page.wait_for_selector("#specimens button:nth-of-type(4)", timeout=PATIENCE)
        page.wait_for_selector("#landmarks .predicted")
        for number, key in ((1, "x"), (2, "PageDown"), (3, "Delete")):
            page.wait_for_selector(f"#stage[data-specimen='{number}']")
            if key == "Delete":
                page.click("#landmarks .item")
            page.keyboard.press(key)
        saved(page)
        page.keyboard.press("n")
        page.wait_for_selector("#stage[data-specimen='5']")
        hand = LandmarkHand(page, image.shape[1::-1])
        hand.click((400, 300))
        saved(page)
        hand.click(points[3].mean(axis=0))
        page.wait_for_selector("#stage[data-specimen='4']")
    rejected, begun, added = read_landmarks(file).specimens
    assert [one.number for one in (rejected, begun, added)] == [1, 3, 5]
    assert set(rejected.origin) == {Origin.REJECTED}
    assert np.nanmax(np.abs(begun.points - points[2])) < 2
    assert_allclose(added.points[0], (400, 300), atol=0.5)

    # The place of the one that was left out is remembered, so it is not offered again.
    with proofreading(file, "--model", tmp_path / "m") as served, tab(browser, served.address) as page:
        page.wait_for_selector("#specimens button:nth-of-type(5)", timeout=PATIENCE)
        titles = [button.get_attribute("title") for button in page.locator("#specimens button").all()]
    assert titles == ["unusable", "predicted", "started", "predicted", "started"]
