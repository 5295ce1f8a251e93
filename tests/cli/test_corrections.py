"""The loop of predicting, correcting and training again, in files."""

import re
import shutil
from pathlib import Path

import pytest

from cytomorph import VotingCascade, load_dataset, read_landmarks
from cytomorph.errors import CytomorphError
from cytomorph.jobs.demo.wings import NAMES

OUTPUTS = {"long": "p.csv", "wide": "p.csv", "tps": "p.tps", "morphoj": "p.txt"}


@pytest.fixture
def predict(run, study):
    def predict(out, **options):
        assert run("landmarks predict", images=study.folder / "test", model=study.model, out=out, **options).code == 0

    return predict


def move_first_point(path, by=7):
    text = Path(path).read_text()
    Path(path).write_text(re.sub(r"\d+\.\d+", lambda match: f"{float(match[0]) + by:.3f}", text, count=1))


@pytest.mark.parametrize("format", OUTPUTS)
def test_predictions_are_no_reference_until_they_are_accepted(run, study, predict, format):
    predict(OUTPUTS[format], format=format)
    options = {"images": study.folder / "test", "landmarks": OUTPUTS[format], "names": ",".join(NAMES)}
    options |= {} if format == "tps" else {"y_axis": "down"}
    for command, model in (("train", "m"), ("evaluate", study.model)):
        outcome = run(f"landmarks {command}", **options, model=model)
        assert (outcome.code, outcome.out) == (1, "")
        assert "--accept-predictions" in outcome.err
    move_first_point(OUTPUTS[format])
    outcome = run("landmarks evaluate", **options, model=study.model)
    assert "mean error 7.00 px" in outcome.out
    assert "Left out 35 predicted points" in outcome.err
    outcome = run("landmarks evaluate --accept-predictions", **options, model=study.model)
    assert "36 points" in outcome.out
    assert "includes 35 accepted predictions" in outcome.err


def test_a_correction_on_a_flagged_image_is_kept_and_its_guesses_never_are(run, study):
    rows = "".join(f"wing-13.jpg,{name},{x},60,0,9,predicted,(50000 60000)\n" for name, x in (("a", 50), ("b", 120)))
    Path("p.csv").write_text("image,landmark,x,y,confidence,radius,origin,predicted_at\n" + rows)
    run("landmarks convert --accept-predictions", landmarks="p.csv", images=study.folder / "test", out="p.tps")
    assert re.match(r"LM=2\n-1 -1\n120 \d+\n", Path("p.tps").read_text())


@pytest.mark.parametrize("order", [1, -1])
def test_a_persons_point_beats_a_prediction_in_whichever_file(run, study, predict, order):
    predict("p.tps")
    header, first, *_ = (study.folder / "test.csv").read_text().splitlines()
    Path("mine.csv").write_text(f"{header}\n{first}\n")
    files = " ".join(["--landmarks p.tps", "--landmarks mine.csv"][::order])
    options = {"images": study.folder / "test", "out": "all.csv"}
    assert "--names names those" in run(f"landmarks convert {files}", **options).err
    assert run(f"landmarks convert {files} --accept-predictions", **options, names=",".join(NAMES)).code == 0
    assert Path("all.csv").read_text().splitlines()[1].startswith(first)
    assert read_landmarks("all.csv").specimens[0].origin[:2] == ("placed", "accepted")


def test_two_peoples_points_must_agree(tmp_path, study):
    truth, copy = study.folder / "test.csv", shutil.copy(study.folder / "test.csv", tmp_path)
    assert len(load_dataset(study.folder / "test", [truth, copy])[1]) == 3
    move_first_point(copy)
    with pytest.raises(CytomorphError, match=rf"put landmark {NAMES[0]} of wing-13\.jpg in two places, 7\.0 pixels"):
        load_dataset(study.folder / "test", [truth, copy])


def test_predicting_again_does_not_replace_corrections(run, study, predict):
    predict("p.csv")
    predict("p.csv", overwrite=True)
    move_first_point("p.csv")
    outcome = run("landmarks predict --overwrite", images=study.folder / "test", model=study.model, out="p.csv")
    assert "holds 1 proofread point, which would be lost" in outcome.err


def test_predicting_again_does_not_replace_accepted_points(run, study, predict):
    predict("p.csv")
    assert run("landmarks convert --landmarks p.csv --accept-predictions", out="accepted.csv").code == 0
    outcome = run("landmarks predict --overwrite", images=study.folder / "test", model=study.model, out="accepted.csv")
    assert "proofread points, which would be lost" in outcome.err


def test_a_file_that_appears_during_the_run_stays(run, study, monkeypatch):
    predict = VotingCascade.predict

    def meanwhile(self, image):
        Path("p.csv").write_text("mine")
        return predict(self, image)

    monkeypatch.setattr(VotingCascade, "predict", meanwhile)
    outcome = run("landmarks predict", images=study.folder / "test", model=study.model, out="p.csv")
    assert (outcome.code, Path("p.csv").read_text()) == (1, "mine")
    assert "The result is in p-new.csv" in outcome.err
    assert len(read_landmarks("p-new.csv").specimens) == 3
