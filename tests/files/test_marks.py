"""A prediction stays one in every format, until a person moves it."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cytomorph.dataset import Dataset, Origin, Specimen
from cytomorph.files.landmarks import read_landmarks, write_landmarks

FORMATS = {"long": "out.csv", "wide": "out.csv", "tps": "out.tps", "morphoj": "out.txt"}
POINTS = np.array([[101.704, 150.242], [320.518, 40.251], [55.127, 260.983], [402.336, 299.609]])
PREDICTED = Specimen(
    "a.jpg", POINTS, height=400, origin=(Origin.PREDICTED,) * 4, confidence=np.full(4, 0.9), radius=np.full(4, 2.5)
)
COORDINATE = re.compile(r"\d\d+\.\d+")


@pytest.fixture(params=FORMATS)
def saved(request, tmp_path):
    """Write specimens, let somebody change the text, and read the first."""

    def saved(change=str, specimens=(PREDICTED,)):
        path, format = tmp_path / FORMATS[request.param], request.param
        names = tuple(str(number + 1) for number in range(len(specimens[0].points)))
        write_landmarks(Dataset("made up", names, specimens), path, format)
        path.write_text(change(path.read_text()))
        return read_landmarks(path, y_axis=None if format == "tps" else "down").specimens[0]

    saved.format = request.param
    return saved


@pytest.mark.parametrize("x", ["320.9", "320", "90"])
def test_a_changed_point_is_corrected_and_the_others_stay_predicted(saved, x):
    assert saved().origin == ("predicted",) * 4
    specimen = saved(lambda text: re.sub(r"320\.51\d+", x, text))
    assert specimen.origin == ("predicted", "corrected", "predicted", "predicted")
    assert specimen.points[1, 0] == float(x)
    assert np.isnan(specimen.confidence[1])


@pytest.mark.parametrize("spelling", ["{:.5f}", "{:.2f}", "{:.0f}", "whole"])
def test_saving_with_other_decimals_corrects_nothing(saved, spelling):
    def spell(match):
        return match[0].partition(".")[0] if spelling == "whole" else spelling.format(float(match[0]))

    assert saved(lambda text: COORDINATE.sub(spell, text)).origin == ("predicted",) * 4


def test_scaling_every_point_corrects_nothing(saved):
    assert saved(lambda text: COORDINATE.sub(lambda m: f"{2 * float(m[0]):.3f}", text)).origin == ("predicted",) * 4


def test_any_mixture_of_origins_keeps_its_predictions_apart(saved):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        origin = tuple(Origin(word) for word in rng.choice(list(Origin), 9))
        points = rng.uniform(10, 3000, (9, 2)).round(rng.integers(0, 4))
        written = Specimen("a.jpg", points, height=4000, origin=origin, mirrored=True)
        written = written.without(np.array(origin) == "rejected")
        back = saved(specimens=[written])
        assert back.predicted.tolist() == written.predicted.tolist(), seed
        assert_allclose(back.points, (written.flipped() if saved.format == "tps" else written).points, atol=1e-9)
        assert saved.format == "morphoj" or (back.origin, back.mirrored) == (origin, True), seed


def test_a_prediction_that_was_deleted_is_rejected(read):
    text = "image,landmark,x,y,origin,predicted_at\na,1,,,predicted,(5000 6000)\na,2,17,8,rejected,(17000 8000)\n"
    text += "a,3,19,9,accepted,(19000 9000)\n"
    (specimen,) = read(text).specimens
    assert (specimen.origin, specimen.present.tolist()) == (("rejected", "rejected", "accepted"), [False, False, True])


def test_the_first_releases_predictions_are_known_by_their_confidence(read):
    assert read("image,landmark,x,y,confidence,radius\na,1,15,6,0.9,2\na,2,7,8,,\n").specimens[0].origin == (
        "predicted",
        "placed",
    )


@pytest.mark.parametrize(
    ("change", "origin"),
    [
        (lambda text: text[:-45], ("predicted",) * 4),
        (lambda text: text.replace("LM=4\n", "LM=5\n33 44\n"), ("placed", *["predicted"] * 4)),
        (lambda text: text.replace("LM=4\n101.704 249.758\n", "LM=3\n"), ("predicted",) * 3),
        (lambda text: text.replace("COMMENT=", "COMMENT=torn; old "), ("predicted",) * 4),
    ],
    ids=["comment cut short", "landmark added", "landmark removed", "remark added"],
)
def test_tps_marks_outlast_editing(tmp_path, read, change, origin):
    write_landmarks(Dataset("made up", tuple("1234"), [PREDICTED]), tmp_path / "out.tps")
    assert read(change((tmp_path / "out.tps").read_text())).specimens[0].origin == origin


def test_a_tps_mark_is_one_comment_that_no_reader_takes_for_another_line(tmp_path):
    specimen = replace(PREDICTED, mirrored=True, as_displayed=True)
    write_landmarks(Dataset("made up", tuple("1234"), [specimen]), tmp_path / "out.tps")
    *others, last = (tmp_path / "out.tps").read_text().splitlines()
    assert others[5:] == ["IMAGE=a.jpg", "ID=a"]
    assert re.fullmatch("COMMENT=[^A-Z=]+", last)


@pytest.mark.parametrize("names", [("1", "2"), ("radius", "origin")])
def test_tables_lose_no_column(tmp_path, read, names):
    text = "image,landmark,x,y,confidence,radius,id,scale,mirrored,group,site,predicted_at,origin\n"
    text += f"a.jpg,{names[0]},15,6,0.25,3,k,0.1,FALSE,lake,-3.5,(15000 6000),predicted\n"
    text += f"a.jpg,{names[1]},7,8,,,k,0.1,FALSE,lake,-3.5,,corrected\n"
    write_landmarks(read(text), tmp_path / "wide.csv", "wide")
    write_landmarks(read_landmarks(tmp_path / "wide.csv", y_axis="down"), tmp_path / "long.csv")
    assert (tmp_path / "long.csv").read_text() == text
    assert "no place for group, site" in " ".join(write_landmarks(read(text, y_axis="up"), tmp_path / "out.tps"))


def test_notes_on_single_points_and_places_of_origin_are_kept(tmp_path, read):
    write_landmarks(read("image,landmark,x,y,origin,note\na,1,15,6,Peru,=torn\na,2,7,8,Peru,\n"), tmp_path / "out.csv")
    assert (
        tmp_path / "out.csv"
    ).read_text() == "image,landmark,x,y,other origin,note\na,1,15,6,Peru,'=torn\na,2,7,8,Peru,\n"
