import pytest
from numpy.testing import assert_array_equal

from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks import read_landmarks
from sample_files import COCO, DEEPLABCUT, DLIB, IMAGEJ, ISBI, NAMES, POINTS, STEREOMORPH, TPS

NUMBERED = ("1", "2", "3")


@pytest.mark.parametrize(
    "text", [DLIB, COCO, COCO.replace("0, 0, 0", "NaN, null, 0")], ids=["dlib", "COCO", "COCO with NaN"]
)
def test_datasets_give_named_points_with_y_down(read, text):
    table = read(text)
    assert (table.names, table.y_axis) == (NAMES, "down")
    assert [specimen.image for specimen in table.specimens] == ["a.jpg", "b.jpg"]
    assert_array_equal([specimen.points for specimen in table.specimens], POINTS)


def test_coco_knows_its_image_heights(read):
    assert [specimen.points[0, 1] for specimen in read(COCO).with_y_axis("up").specimens] == [80, 179]


def test_deeplabcut_may_split_the_path_over_columns_and_name_one_animal(read):
    text = DEEPLABCUT.replace("bodyparts", "individuals" + ",fly" * 6 + "\nbodyparts")
    for label in ("scorer", "individuals", "bodyparts", "coords"):
        text = text.replace(label, f"{label},,")
    table = read(text.replace("a.jpg", "data,day1,a.jpg").replace("b.jpg", "data,day2,b.jpg"))
    assert [specimen.image for specimen in table.specimens] == ["data/day1/a.jpg", "data/day2/b.jpg"]
    assert_array_equal([specimen.points for specimen in table.specimens], POINTS)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (STEREOMORPH, NAMES),
        ("tip\t10.5\t20\nbase\t1300\t40.25\nnotch\t50\t60\n", NAMES),
        ("name,x,y\ntip,10.5,20\nbase,1300,40.25\nnotch,50,60\n", NAMES),
        (IMAGEJ, NUMBERED),
        (IMAGEJ.replace("Y\n", "Y\n-,-,-,px,px\n"), NUMBERED),
        (ISBI, NUMBERED),
        ("10,5 20\n1300   40,25\n50 60\n", NUMBERED),
        ("Left wing\n1\t10.5\t20\n2\t1300\t40.25\n3\t50\t60\n", NUMBERED),
    ],
    ids=["StereoMorph", "named rows", "name column", "ImageJ", "units", "ISBI", "decimal commas", "running numbers"],
)
def test_a_folder_has_a_file_for_each_image(tmp_path, text, names):
    (tmp_path / "left").mkdir()
    for name in ("wing10.txt", "wing9.CSV", "left/wing.1.xls"):
        (tmp_path / name).write_text(text)
    for name in ("._wing9.txt", "wing9.jpg"):
        (tmp_path / name).write_bytes(b"\0")
    table = read_landmarks(tmp_path)
    assert [specimen.image for specimen in table.specimens] == ["left/wing.1", "wing9", "wing10"]
    assert (table.names, table.y_axis) == (names, "down")
    assert_array_equal(table.specimens[0].points, POINTS[0])


def test_imagej_labels_name_the_images_and_its_summary_is_no_point(read):
    rows = [
        "a.jpg:0001,10,20",
        "a.jpg:0002,30,40",
        "b.TIF,11,21",
        "b.TIF,31,41",
        "Mean,9,9",
        "SD,9,9",
        "Min,9,9",
        "Max,9,9",
    ]
    table = read(" ,Label,X,Y\n" + "".join(f"{number},{row}\n" for number, row in enumerate(rows, start=1)))
    assert [specimen.image for specimen in table.specimens] == ["a.jpg", "b.TIF"]
    assert_array_equal(table.specimens[1].points, [[11, 21], [31, 41]])


def test_imagej_labels_need_no_suffix(read):
    assert [specimen.image for specimen in read(" ,Label,X,Y\n1,a,5,6\n2,a,7,8\n3,b,5,6\n4,b,7,8\n").specimens] == [
        "a",
        "b",
    ]


def test_stereomorph_carries_its_image_and_scale(read):
    (specimen,) = read(
        STEREOMORPH.replace("list>\n", "list><image.name>mug.jpg</image.name>\n", 1), "mug.txt"
    ).specimens
    assert (specimen.image, specimen.scale) == ("mug.jpg", 0.5)


@pytest.mark.parametrize(
    ("other", "message"), [("5,6\n7,8\n", r"c\.txt: c has 2 landmarks, but others have 3"), (TPS, "different formats")]
)
def test_a_folder_must_be_of_one_kind(tmp_path, other, message):
    for name, text in {"a.txt": ISBI, "b.txt": ISBI, "c.txt": other}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(LandmarkFileError, match=message):
        read_landmarks(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DLIB[:-30], "not well-formed XML"),
        ('<!DOCTYPE d [<!ENTITY a "b">]><dataset>&a;</dataset>', "not well-formed XML"),
        ("<svg/>", "is XML, but neither dlib's"),
        (COCO.replace('"image_id": 6', '"image_id": 9'), "refers to image 9"),
        (COCO.replace("11, 21, 2, ", ""), "has 6 keypoint values, but 3 keypoints need 9"),
        ('{"images": []}', "is not COCO keypoint JSON"),
        ('{"camera": []}', "is JSON, but not that of COCO"),
        (STEREOMORPH[:210], "line 3: <landmarks.pixel> is never closed"),
        (STEREOMORPH.replace("\t60", "\t60\t70"), "line 6: holds 3D"),
        (STEREOMORPH.replace("landmarks.pixel", "other"), "scaled landmarks only"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_used_is_refused_with_its_cause(read, text, message):
    with pytest.raises(LandmarkFileError, match=rf"wings\.txt.*{message}"):
        read(text)
