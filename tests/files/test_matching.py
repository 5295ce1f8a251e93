import numpy as np
import pytest

from cytomorph.dataset import Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.files.landmarks.matching import match_images
from cytomorph.files.names import natural_sorted


def match(wanted, images, root="photos"):
    table = LandmarkTable("wings.tps", (), [Specimen(name, np.empty((0, 2))) for name in wanted])
    return [None if index is None else images[index] for index in match_images(table, images, root)]


@pytest.mark.parametrize(
    ("wanted", "image"),
    [
        ("wing.jpg", "WING.JPG"),
        (r"C:\Users\Zoë\My wings\wing.jpg", "2019/wing.jpg"),
        ("ail\u00e9.jpg", "aile\u0301.jpg"),
        ("wing[1] & co.jpg", "wing[1] & co.jpg"),
        ("H.e.etylus", "H.e.etylus.tif"),
        ("wing.bmp", "wing.png"),
        ("wing_landmarks_LFW", "wing.jpg"),
        ("Results of wing", "wing.jpg"),
        ("landmarks_wing", "wing.jpg"),
        ("3f2a9c1e-left_wing_2.jpg", "left wing (2).jpg"),
        ("wing.jpg", "3f2a9c1e-wing.jpg"),
        ("wing_jpg.rf.0123456789abcdef0123456789abcdef.jpg", "wing.jpg"),
        ("wing.png", "wing_png.rf.0123456789abcdef0123456789abcdef.jpg"),
        ("left%20wing.jpg", "left wing.jpg"),
        ("wing.tif (RGB)", "wing.tif"),
        ("frame_7", "img0007.png"),
    ],
)
def test_an_image_is_found_under_the_names_that_files_give_it(wanted, image):
    assert match([wanted], ["other.jpg", image, "H.e.tif"]) == [image]


def test_similar_names_do_not_match():
    assert match(["wing_1_b", "wing.2", "wing_10"], ["wing_1.jpg", "wing.jpg"]) == [None] * 3


@pytest.mark.parametrize(("wanted", "image"), [("20190501-a", "a.jpg"), ("3f2a9c1e-a.jpg", "0a1b2c3d-a.jpg")])
def test_a_date_or_another_upload_is_another_image(wanted, image):
    assert match([wanted], [image]) == [None]


@pytest.mark.parametrize("prefix", ["", "frame_"])
def test_counting_from_0_never_meets_counting_from_1(prefix):
    wanted = [f"{prefix}{number}" for number in range(3)]
    assert match(wanted, ["0.png", "1.png"]) == ["0.png", "1.png", None]
    with pytest.raises(LandmarkFileError, match="numbers its specimens from 0"):
        match(wanted, ["1.png", "2.png", "3.png"])


def test_folders_and_suffixes_decide_between_images_of_one_name():
    images = ["left/1.jpg", "right/1.jpg", "2.jpg", "2.tif", "3.jpg", "old/3.jpg"]
    assert match([r"D:\data\Right\1.jpg", "2.TIF", "3.jpg"], images) == ["right/1.jpg", "2.tif", "3.jpg"]


def test_an_absent_image_is_not_replaced_by_its_namesake_in_another_folder():
    assert match(["day1/1.png", "day2/1.png", "day2/2.png"], ["1.png", "2.png"], root="day1") == ["1.png", None, None]
    assert match(["left/1.jpg"], ["left/2.jpg", "right/1.jpg"]) == [None]


@pytest.mark.parametrize("images", [["a/wing.jpg", "b/wing.jpg"], ["wing.png", "wing.tif"], ["Wing.jpg", "WING.jpg"]])
def test_an_ambiguous_match_is_refused(images):
    with pytest.raises(LandmarkFileError, match=f"wing.jpg could be any of {', '.join(images)}"):
        match(["wing.jpg"], images)


def test_numbers_in_names_sort_by_value():
    ordered = ["1", "02", "9", "10", "9" * 5000, "a", "LM9", "lm10", "LM10b"]
    assert natural_sorted(reversed(ordered)) == ordered
