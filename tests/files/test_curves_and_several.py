import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.dataset import Dataset, Origin, Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.choices import LandmarkInput
from cytomorph.files.landmarks import read_landmarks, write_landmarks
from cytomorph.files.landmarks.reading import read_chosen
from cytomorph.files.landmarks.table import by_image, merged
from cytomorph.shapes.curves import semilandmark_names

RIM = [[10, 20], [30, 15], [50, 22], [70, 40]]
ROWS = "".join(f"{x} {y}\n" for x, y in RIM)
PAIRS = ";".join(f"{x},{y}" for x, y in RIM)
SIZE = {"original_width": 100, "original_height": 100}
CURVES = {
    "TPS": (f"LM=0\nCURVES=1\nPOINTS=4\n{ROWS.replace('0 ', '0,000 ')}IMAGE=a.jpg\nSCALE=0,5\n", "curve_1"),
    "TPS outline": (f"LM=0\nOUTLINES=1\nPOINTS=4\n{ROWS}IMAGE=a.jpg\n", "outline_1"),
    "TPS ring": (f"LM=0\nCURVES=1\nPOINTS=5\n{ROWS}10 20\nIMAGE=a.jpg\n", "outline_1"),
    "StereoMorph": (f"<shapes><curves.pixel><rim type=matrix>\n{ROWS}</rim></curves.pixel></shapes>", "curve_rim"),
    "CVAT": (f'<annotations><image name="a"><polyline label="b" points="{PAIRS}"/></image></annotations>', "curve_b"),
    "labelme": ({"shapes": [{"label": "rim", "shape_type": "polygon", "points": RIM}]}, "outline_rim"),
    "Label Studio": ([{"image": "a.jpg", "label": [{"polygonlabels": ["rim"], "points": RIM, **SIZE}]}], "outline_rim"),
    "3D Slicer": (
        {"markups": [{"type": "Curve", "name": "rim", "controlPoints": [{"position": [*at, 0]} for at in RIM]}]},
        "curve_rim",
    ),
}  # fmt: skip

TWO = np.array([[[10, 20], [40, 25]], [[110, 22], [140, 28]]])
POINTS = [(number, name, x, y) for number in (0, 1) for name, (x, y) in zip("pq", TWO[number].tolist(), strict=True)]
BOXES = "".join(
    f"<box><part name='p' x='{a}' y='{b}'/><part name='q' x='{c}' y='{d}'/></box>" for (a, b), (c, d) in TWO
)
GROUPED = "".join(f'<points label="{name}" group_id="{number + 1}" points="{x},{y}"/>' for number, name, x, y in POINTS)
SEVERAL = {
    "TPS": "LM=2\n110 22\n140 28\nIMAGE=a.jpg\nLM=2\n10 20\n40 25\nIMAGE=a.jpg\n",
    "dlib": f"<dataset><images><image file='a.jpg'>{BOXES}</image></images></dataset>",
    "COCO": {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "keypoints": [a, b, 2, c, d, 2]} for (a, b), (c, d) in TWO.tolist()],
    },
    "CVAT": f'<annotations><image name="a.jpg">{GROUPED}</image></annotations>',
    "labelme": {"shapes": [{"label": name, "group_id": number, "points": [[x, y]]} for number, name, x, y in POINTS]},
    "Label Studio": [{"data": {"image": "a.jpg"}, "annotations": [{"result": [
        {"parentID": f"box{number}", "original_width": 200, "original_height": 100,
         "value": {"x": x / 2, "y": y, "keypointlabels": [name]}}
        for number, name, x, y in POINTS
    ]}]}],
    "long": "image,specimen,landmark,x,y\n" + "".join(f"a.jpg,{n + 1},{name},{x},{y}\n" for n, name, x, y in POINTS),
    "long with ids": "image,id,landmark,x,y\n" + "".join(f"a.jpg,fly{n},{name},{x},{y}\n" for n, name, x, y in POINTS),
    "SLEAP": "track,frame_idx,p.x,p.y,q.x,q.y\none,0,10,20,40,25\ntwo,0,110,22,140,28\n",
    "DeepLabCut": "scorer" + ",me" * 8 + "\nindividuals,a,a,a,a,b,b,b,b\nbodyparts,p,p,q,q,p,p,q,q\n"
    "coords,x,y,x,y,x,y,x,y\na.jpg,10,20,40,25,110,22,140,28\n",
}  # fmt: skip


def as_text(content):
    return content if isinstance(content, str) else json.dumps(content)


@pytest.mark.parametrize("format", CURVES)
def test_a_file_of_curves_alone_gives_their_points(read, format):
    content, stem = CURVES[format]
    table = read(as_text(content))
    assert table.names == tuple(f"{stem}_{number}" for number in (1, 2, 3, 4))
    assert_array_equal(table.specimens[0].points, RIM)
    assert not table.notes


@pytest.mark.parametrize("format", SEVERAL)
def test_several_specimens_on_an_image_are_numbered(read, format):
    (specimens,) = by_image(read(as_text(SEVERAL[format]))).values()
    assert [one.number for one in specimens] == [1, 2]
    assert_allclose([one.points for one in specimens], TWO)


def test_one_specimen_that_was_digitised_twice_is_not_two(read):
    with pytest.raises(LandmarkFileError, match="lie on top of each other"):
        by_image(read(SEVERAL["TPS"].replace("110 22\n140", "11 22\n41")))


def test_a_column_of_specimen_labels_is_no_count(read):
    table = read("image,specimen,landmark,x,y\na.jpg,1,p,15,16\nb.jpg,2,p,17,18\nc.jpg,3,p,17,18\n")
    assert [(one.id, one.number) for one in table.specimens] == [("1", None), ("2", None), ("3", None)]


def test_a_damaged_or_missing_curve_costs_only_that_specimens_curves(read):
    curve = f"POINTS=4\n{ROWS}"
    blocks = [f"CURVES=2\n{curve * 2}"] * 2 + [f"CURVES=1\n{curve}", f"CURVES=2\n{curve}{curve[:-6]}", ""]
    table = read("".join(f"LM=1\n15 16\n{block}IMAGE={number}.jpg\n" for number, block in enumerate(blocks)))
    assert [int(one.present.sum()) for one in table.specimens] == [9, 9, 1, 1, 1]
    assert "POINTS=4 is followed by 3 coordinate rows" in table.notes[0]
    assert "it has 1 curve, and others have 2" in table.notes[1]


def test_names_are_for_the_landmarks_and_then_for_the_curves(read):
    text = f"LM=1\n15 16\nCURVES=1\nPOINTS=4\n{ROWS}"
    assert read(text, names=["tip"]).names[:2] == ("tip", "curve_1_1")
    assert read(text, names=["tip", "rim"]).names[:2] == ("tip", "curve_rim_1")
    assert read(text, semilandmarks=0).names == ("1",)
    with pytest.raises(LandmarkFileError, match="has 1 landmark and 1 curve, but the list of names has 3"):
        read(text, names="abc")


@pytest.fixture
def predicted():
    """Two specimens with a landmark between their curve and their outline."""
    names = (*semilandmark_names("1", 4), "1", *semilandmark_names("2", 3, closed=True))
    points = np.array([*RIM, [50, 50], [20, 60], [40, 80], [25, 85]]) + 0.125
    rating = {"origin": (Origin.PREDICTED,) * 8, "confidence": np.full(8, 0.5), "radius": np.arange(1.0, 9)}
    specimens = [
        Specimen("a.jpg", points + np.array([shift, 0]), number=number, width=300, height=100, **rating)
        for number, shift in ((1, 150), (3, 0))
    ]
    return Dataset("", names, specimens)


@pytest.mark.parametrize("format", ["long", "wide", "tps", "morphoj"])
def test_curves_numbers_and_marks_come_back_from_every_format(predicted, tmp_path, format):
    write_landmarks(predicted, tmp_path / "out.txt", format)
    table = read_landmarks(tmp_path / "out.txt", y_axis="up" if format == "tps" else "down")
    again = table.dataset.reordered(predicted.names)
    assert_allclose(again.points[..., 0], predicted.points[..., 0], atol=1e-3)
    assert [(one.image, one.number, one.predicted.all()) for one in again.specimens] == [
        ("a.jpg", n, True) for n in (1, 3)
    ]
    rows = [
        [table.names[int(cell) - 1] for cell in row.split(",")]
        for row in (tmp_path / "out.sliders.csv").read_text().split()[1:]
    ]
    assert rows[0] == ["curve_1_1", "curve_1_2", "curve_1_3"]
    assert [row[1] for row in rows] == ["curve_1_2", "curve_1_3", "outline_2_1", "outline_2_2", "outline_2_3"]


def test_a_curve_point_that_is_moved_in_tps_counts_as_corrected(predicted, tmp_path):
    write_landmarks(predicted, path := tmp_path / "out.tps")
    assert path.read_text().startswith("LM=1\n200.125 49.875\nCURVES=2\nPOINTS=4\n160.125 79.875\n")
    assert [line for line in path.read_text().splitlines() if line.startswith("ID")] == ["ID=a_1", "ID=a_3"]
    path.write_text(path.read_text().replace("180.125 84.875", "181 88"))
    assert read_landmarks(path).specimens[0].origin[1:4] == (Origin.PREDICTED, Origin.CORRECTED, Origin.PREDICTED)


def test_a_dense_tracing_joins_predictions_by_place_and_takes_their_number_of_points(predicted, tmp_path):
    names = semilandmark_names("1", 4)
    write_landmarks(replace(predicted.reordered(names)), tmp_path / "predicted.tps")
    rows = "".join(f"{x} {100 - y}\n" for x, y in np.linspace(RIM[0], RIM[-1], 90))
    (tmp_path / "traced.tps").write_text(f"LM=0\nCURVES=1\nPOINTS=90\n{rows}IMAGE=a.jpg\n")
    table = merged(read_chosen(LandmarkInput(landmarks=(tmp_path / "predicted.tps", tmp_path / "traced.tps"))))
    assert table.names == names
    assert [(one.number, set(one.origin)) for one in table.specimens] == [(1, {"predicted"}), (3, {"placed"})]
