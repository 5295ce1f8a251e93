import csv
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.dataset import Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks import LandmarkTable, read_landmarks, write_landmarks
from sample_files import LONG, TPS

OUTPUTS = [("long", "csv"), ("long", "tsv"), ("wide", "csv"), ("wide", "tsv"), ("tps", "tps"), ("morphoj", "txt")]
WORDS = [
    "wing",
    "é",
    "крыло",
    "翅",
    "a b",
    "x",
    "Y",
    "z_",
    "=A1",
    "+",
    "-",
    "@",
    "'",
    "#",
    "NA",
    "10",
    "9",
    ".",
    "/",
    "&",
]
DELIMITERS = [",", ";", '"', "|"]


def random_names(rng, count, words):
    names = {}
    while len(names) < count:
        name = "".join(rng.choice(words, rng.integers(1, 4))) + rng.choice(list("abcdefgh"))
        names[name.casefold()] = name
    return list(names.values())


def random_table(rng, format):
    words = WORDS if format == "morphoj" else WORDS + DELIMITERS
    n_specimens, n_landmarks = rng.integers(1, 6), rng.integers(1, 14)
    named = format != "tps" and rng.random() < 0.6
    names = random_names(rng, n_landmarks, words) if named else [str(i + 1) for i in range(n_landmarks)]
    specimens = []
    for image, label in zip(*(random_names(rng, n_specimens, words) for _ in range(2)), strict=True):
        points = rng.uniform(2, rng.choice([20, 5000]), (n_landmarks, 2)).round(rng.integers(0, 7))
        points[rng.random(n_landmarks) < rng.choice([0, 0.3, 1], p=[0.5, 0.4, 0.1])] = np.nan
        scale = float(f"{10 ** rng.uniform(-7, 2):.4g}") if rng.random() < 0.6 else None
        height = int(rng.integers(5010, 6000))
        specimens.append(Specimen(image + rng.choice(["", ".jpg"]), points, label, scale, height=height))
    return LandmarkTable("random", tuple(names), specimens)


@pytest.mark.parametrize(("format", "suffix"), OUTPUTS)
def test_every_format_reads_back_as_it_was_written(tmp_path, format, suffix):
    path = tmp_path / f"out.{suffix}"
    for seed in range(100):
        rng = np.random.default_rng(seed)
        table = random_table(rng, format)
        y_axis = rng.choice(["up", "down"]) if format in ("wide", "morphoj") else None
        write_landmarks(table, path, format, y_axis=y_axis)
        back = read_landmarks(path, y_axis=y_axis)
        assert back.names == table.names, seed
        for read, written in zip(back.specimens, table.specimens, strict=True):
            upright = read if back.y_axis == "down" else replace(read, height=written.height).flipped()
            assert_allclose(upright.points, written.points, atol=1e-7, rtol=0)
            assert read.image == written.image, seed
            assert format == "morphoj" or (read.id, read.scale) == (written.id, written.scale), seed


def test_tps_is_written_as_its_strictest_readers_need(tmp_path, read):
    write_landmarks(read(TPS.replace("ID=8\n", "").replace("0.004", "4e-5")), tmp_path / "out.tps")
    assert (tmp_path / "out.tps").read_text() == TPS.replace("ID=8", "ID=b").replace("0.004", "0.00004")


def test_morphoj_gets_a_label_and_coordinates_only(tmp_path, read):
    notes = write_landmarks(read(TPS.replace("a.jpg", "a,1.jpg")), tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text().splitlines() == [
        "ID\tX1\tY1\tX2\tY2\tX3\tY3",
        "a_1.jpg\t10.5\t20\t1300\t40.25\t50\t60",
        "b.jpg\t11\t21\t9999\t9999\t51\t61.5",
    ]
    for remark in ("y counts from the bottom", "1 point missing", "no place for a scale", "underscores: a,1.jpg"):
        assert any(remark in note for note in notes)


@pytest.mark.parametrize("format", ["long", "wide", "morphoj"])
def test_names_never_run_as_formulas(tmp_path, format):
    names = ("=1+1", "+a", "-b", "@c", "\t=d")
    table = LandmarkTable("t", names, [Specimen(name, np.full((5, 2), 7.0), name) for name in names])
    write_landmarks(table, tmp_path / "out.tsv", format)
    with (tmp_path / "out.tsv").open() as file:
        assert not [
            cell for row in csv.reader(file, delimiter="\t") for cell in row if cell.startswith(tuple("=+-@\t"))
        ]


def test_a_name_cannot_add_lines_to_a_tps_file(tmp_path):
    table = LandmarkTable("t", ("1",), [Specimen("a\nSCALE=9", np.array([[5.0, 6.0]]))], "up")
    write_landmarks(table, tmp_path / "out.tps")
    assert read_landmarks(tmp_path / "out.tps").specimens[0].scale is None


def test_confidence_radius_and_origin_survive_a_long_table(tmp_path, read):
    text = "image,landmark,x,y,confidence,radius,predicted_at,origin\n"
    text += "a,1,5,6,0.25,3,(5000 6000),predicted\na,2,7,8,0.1,2,,accepted\na,3,9,9,,,,placed\n"
    table = read(text)
    write_landmarks(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text
    assert_array_equal(table.without_doubtful(0.5).specimens[0].points, [[np.nan, np.nan], [7, 8], [9, 9]])


def test_a_guess_is_left_out_of_a_format_that_goes_straight_into_an_analysis(tmp_path, read):
    table = read("image,landmark,x,y,confidence\na,1,5,6,0\na,2,7,8,0.001\n")
    write_landmarks(table, tmp_path / "out.csv", "wide")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("a,,,7,8,")


@pytest.mark.parametrize(
    ("text", "name", "options", "message"),
    [
        (LONG, "out.tps", {}, "needs the height of each image, and there is no image for a.jpg, b.jpg"),
        (LONG, "out.xlsx", {}, "Use one of these suffixes"),
        (LONG, "out.csv", {"y_axis": "up"}, "y always points down"),
        ("LM=0\nIMAGE=a.jpg", "out.txt", {}, "no landmarks to write"),
        ("LM=1\n0 0\nID=a\n" * 2, "out.csv", {}, "several specimens for a"),
    ],
)
def test_nothing_is_written_that_would_be_misread(tmp_path, read, text, name, options, message):
    with pytest.raises(LandmarkFileError, match=message):
        write_landmarks(read(text), tmp_path / name, **options)
    assert not (tmp_path / name).exists()
