"""Nudges from 3D Slicer."""

import json

import pytest

from cytomorph.errors import FileError
from cytomorph.files.knee_models import load_knee
from cytomorph.files.nudges import read_nudges
from cytomorph.knee.nudges import Nudge
from drawn_knees import knee

ROW = "1,{},0,0,0,1,1,1,0,{},,"


def markups(kind, *points, **stated):
    points = [{"label": label, "position": position, **dict(more)} for label, position, *more in points]
    return json.dumps({"markups": [{"type": kind, "controlPoints": points, **stated}]})


def read(tmp_path, name, text, surface=None):
    (tmp_path / name).write_text(text)
    return read_nudges(tmp_path / name, surface)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "F.mrk.json",
            markups("Fiducial", ("tibia-1", [1, 2, 3]), ("tibia-2", [0, 0, 0], ("positionStatus", "undefined"))),
        ),
        ("F.mrk.json", markups("Fiducial", ("tibia-1", [-1, -2, 3]), coordinateSystem="RAS")),
        (
            "F.mrk.json",
            markups("Fiducial", ("tibia-1", [1000, 2000, 3000]), coordinateUnits=["um", "UCUM", "micrometer"]),
        ),
        (
            "F.fcsv",
            "# CoordinateSystem = LPS\n"
            + ROW.format("1,2,3", "tibia-1")
            + ",2,0\n"
            + ROW.format("0,0,0", "x")
            + ",0,0",
        ),
        ("F.fcsv", "# CoordinateSystem = 0\n" + ROW.format("-1,-2,3", "tibia-1")),
        ("F.fcsv", "# Markups fiducial file version = 4.4\n" + ROW.format("-1,-2,3", "tibia-1")),
    ],
    ids=["unplaced point", "RAS", "micrometres", "Slicer 5", "Slicer 4.10", "no system"],
)
def test_every_dialect_gives_the_same_point(tmp_path, name, text):
    assert read(tmp_path, name, text) == [Nudge("tibia-1", 3, [1, 2, 3])]


def test_a_curve_is_one_stroke_but_the_points_of_a_list_are_not_joined(tmp_path):
    points = [("a", [0, 0, 0]), ("a", [1, 0, 0]), ("b", [1, 1, 0])]
    (closed,) = read(tmp_path, "femoral cartilage_1.mrk.json", markups("ClosedCurve", *points))
    assert closed == Nudge("femoral cartilage_1", 2, [point for _, point in points + points[:1]])
    assert [nudge.stroke for nudge in read(tmp_path, "F.mrk.json", markups("Fiducial", *points), 1)] == [
        "a",
        "a (2)",
        "b",
    ]


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("F.mrk.json", markups("Fiducial", ("F-1", [1, 2, 3])), "--surface"),
        ("femur.mrk.json", markups("ROI", ("F-1", [1, 2, 3])), "points, lines or curves"),
        ("femur.mrk.json", markups("Curve"), "no points"),
        ("femur.fcsv", "# CoordinateSystem = 2\n" + ROW.format("1,2,3", "a"), "'LPS' or 'RAS'"),
        ("femur.fcsv", ROW.format("1,5,2,5,3,5", "a"), "do not fit the columns"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, name, text, complaint):
    with pytest.raises(FileError, match=complaint):
        read(tmp_path, name, text)


def test_refine_follows_markups(result, monkeypatch):
    monkeypatch.chdir(result)
    before = load_knee("state.cytomorph")
    column = (before.heights[3] - before.heights[2]).argmax()
    point = before.graph.columns[1].points[column, before.heights[3][column] - 6].tolist()
    (result / "F.mrk.json").write_text(markups("Fiducial", ("F-1", point)))
    assert knee("refine . --nudges F.mrk.json --surface tibial-cartilage") == 0
    assert load_knee("state.cytomorph").heights[3][column] == before.heights[3][column] - 6


def test_a_status_that_slicer_does_not_write_is_refused_rather_than_costing_its_point(tmp_path):
    text = markups("Curve", ("a", [1, 2, 3]), ("b", [2, 3, 4], ("positionStatus", "Defined")), name="tibia")
    with pytest.raises(FileError, match="positionStatus"):
        read(tmp_path, "c.mrk.json", text)


@pytest.mark.parametrize("above", ["sep=;\n", "Knee 12, left\n\n"], ids=["Excel's hint", "a title"])
def test_a_table_of_nudges_may_have_lines_above_its_headings(tmp_path, above):
    assert read(tmp_path, "n.csv", above + "stroke;surface;x;y;z\na;tibia;1,5;2;3\n") == [Nudge("a", 3, [[1.5, 2, 3]])]
