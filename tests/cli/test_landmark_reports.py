import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from cytomorph.workspace.folder import FolderImages

HOSTILE = "<b onclick=x()>$\\bad{$&"


def rewrite(study, change):
    """Write the four vein tips' training points with `change` applied to the rows."""
    study.save_few_landmarks("points.csv")
    header, *rows = (line.split(",") for line in Path("points.csv").read_text().splitlines())
    change(rows)
    Path("points.csv").write_text("\n".join(",".join(row) for row in [header, *rows]))
    return {"images": study.folder / "train", "landmarks": "points.csv", "preset": "fast"}


def read_report():
    page = Path("report.html").read_text()
    assert all(source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    return page, re.findall("<h2>(.*)</h2>", page)


def test_training_names_a_swap_and_reports_with_names_as_text(run, study):
    def swap_and_rename(rows):
        rows[8][2:], rows[11][2:] = rows[11][2:], rows[8][2:]
        for row in rows[1::4]:
            row[1] = HOSTILE

    outcome = run(
        "landmarks train --learning-curve", **rewrite(study, swap_and_rename), model="m", report="report.html"
    )
    page, sections = read_report()
    assert outcome.code == 0
    for text in (outcome.err, page, Path("m.summary.txt").read_text()):
        assert re.search(r"Check wing-03\.jpg: landmarks .* seem to be swapped", text)
    assert "<b onclick" not in page
    assert "&lt;b onclick=x()&gt;" in page
    assert sections == [
        "Error per landmark",
        "Errors on the mean shape",
        "Shape variance kept",
        "Learning curve",
        "Largest errors",
        "Procrustes principal components",
    ]


def test_an_upside_down_file_is_refused_unless_trusted(run, study):
    def turn(rows):
        for row in rows:
            row[3] = str(len(study.unseen[0].image) - float(row[3]))

    options = rewrite(study, turn)
    outcome = run("landmarks train", **options, model="m")
    assert outcome.code == 1
    assert "points.csv: its y axis seems to be upside down" in outcome.err
    assert "wing-01.jpg" in outcome.err
    assert not Path("m").exists()
    assert run("landmarks train --trust-labels", **options, model="m").code == 0


def test_the_evaluation_report_shows_the_printed_error(run, study):
    options = {"images": study.folder / "test", "landmarks": study.folder / "test.csv", "model": study.model}
    outcome = run("landmarks evaluate", **options, pixel_size=0.5, report="report.html")
    assert outcome.out.splitlines()[-1] in read_report()[0]
    assert run("landmarks evaluate", **options, report="report.html").code == 1


@pytest.mark.parametrize("keep", [False, True])
def test_flagged_images_head_the_proofreading_list(run, study, keep):
    shutil.copytree(study.folder / "test", "images")
    cv2.imwrite("images/z&<i>.png", np.full((250, 400), 200, np.uint8))
    run(
        f"landmarks predict {'--keep-flagged' * keep}",
        images="images",
        model=study.model,
        out="o.tps",
        report="report.html",
    )
    listed = re.findall(r"<td>(\S+)</td><td>([\d.]+)</td>", read_report()[0])
    assert listed[0] == ("z&amp;&lt;i&gt;.png", "0.00")
    assert len(listed) == 4
    assert listed == sorted(listed, key=lambda row: row[1])
    assert ("-1 -1" in Path("o.tps").read_text()) != keep


@pytest.mark.parametrize(
    "command",
    [
        "train --landmarks points.csv --model points.csv",
        "train --landmarks points.csv --model model --report ./model",
        "train --landmarks points.csv --model images/wing-13.jpg",
        "evaluate --landmarks points.csv --model model --report points.csv",
        "predict --model model --out new.csv --report model",
        "predict --model model --out new.csv --report new.csv",
    ],
)
def test_no_output_replaces_an_input_or_another_output(run, study, command):
    shutil.copytree(study.folder / "test", "images")
    shutil.copy(study.folder / "test.csv", "points.csv")
    shutil.copy(study.model, "model")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "another name" in run(f"landmarks {command} --overwrite", images="images").err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_a_flagged_image_stays_flagged_through_a_resumed_run_and_is_no_label(run, study, monkeypatch):
    shutil.copytree(study.folder / "test", "images")
    cv2.imwrite("images/blank.png", np.full((250, 400), 200, np.uint8))
    options, read = {"images": "images", "model": study.model, "jobs": 1}, FolderImages.read

    def interrupted(self, image, **options):
        if image.name == "wing-14.jpg":
            raise KeyboardInterrupt
        return read(self, image, **options)

    with monkeypatch.context() as patch:
        patch.setattr(FolderImages, "read", interrupted)
        assert run("landmarks predict --keep-flagged", **options, out="out.csv").code == 130
    resumed = run("landmarks predict", **options, out="out.csv")
    assert "Resuming" in resumed.err
    assert "on 3 images. No specimen was found in blank.png." in resumed.out
    assert "Tested on 3 images" in run("landmarks evaluate --accept-predictions", **options, landmarks="out.csv").out
