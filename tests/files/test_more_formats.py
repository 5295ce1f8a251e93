"""Files of annotation tools, and of the older morphometric programs."""

import json

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks import read_landmarks
from sample_files import (
    CVAT,
    FCSV,
    LABEL_STUDIO,
    LABELME,
    MARKUPS,
    MORPHOLOGIKA,
    NAMES,
    NAPARI,
    NTS,
    POINTS,
    SLEAP,
    TPS,
)

NUMBERED = ("1", "2", "3")


def edited(text, change):
    content = json.loads(text)
    change(content)
    return json.dumps(content)


def json_min(text):
    return json.dumps(
        [
            {"img": task["data"]["image"], "kp": [one | one["value"] for one in task["annotations"][0]["result"]]}
            for task in json.loads(text)
        ]
    )


def imagej(*rows, headings="Label,X,Y"):
    return f" ,{headings}\n" + "".join(f"{number},{row}\n" for number, row in enumerate(rows, start=1))


@pytest.mark.parametrize(
    ("text", "images", "names"),
    [
        (CVAT, ["a.jpg", "b.jpg"], NAMES),
        (CVAT.replace('<skeleton label="wing">', "").replace("</skeleton>", ""), ["a.jpg", "b.jpg"], NAMES),
        (LABEL_STUDIO, ["a.jpg", "b.jpg"], NAMES),
        (json_min(LABEL_STUDIO), ["a.jpg", "b.jpg"], NAMES),
        (
            LABEL_STUDIO.replace("upload/1/0a1b2c3d-", "local-files/?d=my%20wings/"),
            ["my wings/a.jpg", "my wings/b.jpg"],
            NAMES,
        ),
        (SLEAP, ["frame_0", "frame_7"], NAMES),
        (SLEAP.replace(",7,", ",7.0,"), ["frame_0", "frame_7"], NAMES),
        (SLEAP.replace("track_0", ""), ["frame_0", "frame_7"], NAMES),
        (
            SLEAP.replace("track,", "video_path,").replace("track_0,0", "a.jpg,0").replace("track_0,7", "b.jpg,0"),
            ["a.jpg", "b.jpg"],
            NAMES,
        ),
        (NTS, ["a.jpg", "b.jpg"], NUMBERED),
        (NTS.replace("6 1", "6L 1").replace("b.jpg\n", "b.jpg\nx1 y1 x2 y2 x3 y3\n"), ["a.jpg", "b.jpg"], NUMBERED),
        (
            NTS.replace("2L", "2B").replace("a.jpg b.jpg\n", "a.jpg ").replace("11 21", "b.jpg 11 21"),
            ["a.jpg", "b.jpg"],
            NUMBERED,
        ),
        (MORPHOLOGIKA, ["a.jpg", "b.jpg"], NUMBERED),
        (MORPHOLOGIKA.replace("[Names]\na.jpg\nb.jpg\n", ""), ["a.jpg", "b.jpg"], NUMBERED),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_of_many_specimens_gives_their_points(read, text, images, names):
    table = read(text, y_axis="down" if names is NUMBERED else None)
    assert ([specimen.image for specimen in table.specimens], table.names, table.y_axis) == (images, names, "down")
    assert_allclose([specimen.points for specimen in table.specimens], POINTS)


@pytest.mark.parametrize(
    ("text", "suffix", "names"),
    [
        (NAPARI, "csv", NUMBERED),
        ("index,axis-0,axis-1,label\n0,20,10.5,tip\n1,40.25,1300,base\n2,60,50,notch\n", "csv", NAMES),
        ("index,axis-0,axis-1,axis-2\n0,0,20,10.5\n1,0,40.25,1300\n2,0,60,50\n", "csv", NUMBERED),
        (LABELME, "json", NAMES),
        (MARKUPS, "mrk.json", NAMES),
        (MARKUPS.replace("tip", "F-1").replace("base", "F-2").replace("notch", "F-4"), "mrk.json", NUMBERED),
        (FCSV, "fcsv", NAMES),
        ("LM=3\n10.5 20\n1300 40.25\n50 60\nID=0\n", "tps", NUMBERED),
        ("1 3L 2 0 DIM=2\ntip base notch\n10.5 20\n1300 40.25\n50 60\n", "nts", NAMES),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_for_each_image_is_known_by_its_name(tmp_path, text, suffix, names):
    for name in "ab":
        (tmp_path / f"{name}.{suffix}").write_text(text.replace("a.jpg", name))
    table = read_landmarks(tmp_path, y_axis="down" if suffix in ("tps", "nts") else None)
    assert ([specimen.image for specimen in table.specimens], table.names) == (["a", "b"], names)
    assert_array_equal(table.specimens[1].points, POINTS[0])


def test_other_files_in_a_folder_of_coordinates_are_listed(tmp_path):
    for name, text in {"a.json": LABELME, "b.roi": "", "camera.json": "{}", "a.jpg": ""}.items():
        (tmp_path / name).write_text(text)
    assert any(note.endswith("no coordinates: b.roi; camera.json.") for note in read_landmarks(tmp_path).notes)


def test_morphologika_carries_its_groups_and_labels(read):
    text = MORPHOLOGIKA + "[groups]\nlake 1 river 1\n[labels]\nsex\n[labelvalues]\nf\nm\n"
    assert [(one.group, one.extras) for one in read(text, y_axis="up").specimens] == [
        ("lake", {"sex": "f"}),
        ("river", {"sex": "m"}),
    ]


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        (SLEAP, "predicted"),
        (SLEAP.replace("0.9", ""), "placed"),
        ("bodyparts,tip,tip,tip\ncoords,x,y,likelihood\na.jpg,10,20,0.9\n", "predicted"),
        (CVAT.replace('"wing"', '"wing" source="auto"'), "predicted"),
        (LABEL_STUDIO.replace('"annotations"', '"predictions"'), "predicted"),
        (LABEL_STUDIO.replace('"value"', '"origin": "prediction", "value"'), "accepted"),
        (LABEL_STUDIO.replace('"value"', '"origin": "prediction-changed", "value"'), "corrected"),
    ],
    ids=lambda value: value[:20],
)
def test_another_programs_predictions_are_known_as_such(read, text, origin):
    assert read(text).specimens[0].origin[0] == origin


@pytest.mark.parametrize(
    ("text", "images", "names"),
    [
        (
            imagej("a.jpg:tip,1,2", "a.jpg:base,13,4", "b.jpg:base,17,8", "b.jpg:tip,5,6"),
            ["a.jpg", "b.jpg"],
            ("tip", "base"),
        ),
        (imagej("a:tip,1,2", "a:base,13,4", "b:base,17,8", "b:tip,5,6"), ["a", "b"], ("tip", "base")),
        (imagej("stack.tif:a,1,2", "stack.tif:a,13,4", "stack.tif:b,5,6", "stack.tif:b,17,8"), ["a", "b"], ("1", "2")),
        (imagej("s:tip:a,1,2", "s:base:a,13,4", "s:base:b,17,8", "s:tip:b,5,6"), ["a", "b"], ("tip", "base")),
        (
            imagej(
                "s:0001-0002-0001:a,1,2", "s:0001-0004-0013:a,13,4", "s:0002-0006-0005:b,5,6", "s:0002-0008-0017:b,17,8"
            ),
            ["a", "b"],
            ("1", "2"),
        ),
        (imagej("a.tif:all,1,2", "a.tif:all,13,4", "b.tif:all,5,6", "b.tif:all,17,8"), ["a.tif", "b.tif"], ("1", "2")),
        (
            imagej("s.tif,1,2,1", "s.tif,13,4,1", "s.tif,5,6,2", "s.tif,17,8,2", headings="Label,X,Y,Slice"),
            ["s.tif:1", "s.tif:2"],
            ("1", "2"),
        ),
        (
            imagej("a.jpg,1,2,0", "a.jpg,13,4,1", "b.jpg,17,8,1", "b.jpg,5,6,0", headings="Label,X,Y,Counter"),
            ["a.jpg", "b.jpg"],
            ("0", "1"),
        ),
        ("image,id,x,y\na,1,1,2\na,2,13,4\nb,2,17,8\nb,1,5,6\n", ["a", "b"], ("1", "2")),
    ],
    ids=[
        "selections",
        "no suffix",
        "slices",
        "both",
        "automatic names",
        "multi-point",
        "bare slices",
        "counters",
        "ids",
    ],
)
def test_whatever_names_a_point_or_an_image_is_used(read, text, images, names):
    table = read(text, y_axis="down")
    assert ([specimen.image for specimen in table.specimens], table.names) == (images, names)
    assert_array_equal([specimen.points for specimen in table.specimens], [[[1, 2], [13, 4]], [[5, 6], [17, 8]]])


@pytest.mark.parametrize("line", ["*ID=0", "Scale factor=3", "MY_KEY-2=a=b", "Größe=1", "=5"])
@pytest.mark.parametrize("before", ["LM=3\n11", "IMAGE=a", "ID=7", "10.5 20", "LM=3\n10.5"])
def test_an_unknown_tps_line_does_no_harm_anywhere(read, line, before):
    table = read(TPS.replace(before, f"{line}\n{before}"))
    assert_array_equal([specimen.points for specimen in table.specimens], POINTS)
    assert [(one.image, one.id, one.scale) for one in table.specimens] == [("a.jpg", "7", 0.002), ("b.jpg", "8", 0.004)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotations><track/></annotations>", "CVAT for images"),
        (edited(LABEL_STUDIO, lambda tasks: tasks[0]["annotations"].append({})), "a.jpg has 2 annotations"),
        (LABEL_STUDIO.replace('"value"', '"image_rotation": 90, "value"'), "was turned in Label Studio"),
        ('[{"image_id": 1, "keypoints": [1, 2, 3]}]', "task 1: its data do not name one image"),
        (LABELME.replace("base", "tip"), "two points for landmark tip"),
        (LABELME[:-5], "not well-formed JSON"),
        (SLEAP.replace("frame_idx", "time"), "the first does not tell the rows apart"),
        ("index,axis-0,axis-1,axis-2\n0,0,20,10.5\n1,1,40,13\n", "holds 3D"),
        ("index,shape-type,vertex-index,axis-0,axis-1\n0,line,0,5,6\n", "not one of napari's layers of points"),
        (MARKUPS.replace("60, 0", "60, 3"), "holds 3D"),
        (NTS.replace("DIM=2", "DIM=3"), "holds 3D"),
        (NTS.replace("a.jpg", "a 1.jpg"), "promises 2 rows of 6 coordinates, but 15"),
        (MORPHOLOGIKA.replace("50 60\n", ""), "need 12 values under .rawpoints., but there are 10"),
        (imagej("a.jpg:tip,1,2", "a.jpg:base,13,4", "b.jpg,17,8", "b.jpg,5,6"), "line 4: a point has no landmark name"),
        ("image,landmark,x,y,scale\na,1,15,6,0.1\na,2,7,8,0.2\n", "line 3: a has another scale"),
        ("image,landmark,x,y,origin\na,1,15,6,predicted\na,2,7,8,fine\n", "line 3: the origin 'fine' is none of"),
    ],
    ids=lambda value: value[:30],
)
def test_what_would_be_misread_is_refused_with_its_cause(read, text, message):
    with pytest.raises(LandmarkFileError, match=rf"wings\.txt.*{message}"):
        read(text, y_axis="down")
