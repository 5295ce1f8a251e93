import pytest
from numpy.testing import assert_array_equal

from cytomorph.errors import LandmarkFileError
from sample_files import POINTS, TPS

DIALECTS = {
    "plain": TPS,
    "decimal commas": TPS.replace(".5", ",5").replace(".25", ",25").replace("0.00", "0,00"),
    "bare dots and tabs": TPS.replace("50 60", "50.\t60.\t"),
    "exponents": TPS.replace("1300", "1.3E+03"),
    "comma between": TPS.replace("1300 40.25", "1300,40.25").replace("50 60", "50, 60"),
    "lower case": TPS.lower(),
    "spaces and blank lines": TPS.replace("=", " = ").replace("\n", " \n\n"),
    "Windows": TPS.replace("\n", "\r\n") + "\x1a",
    "old Mac": TPS.replace("\n", "\r"),
    "UTF-16": TPS.encode("utf-16"),
    "byte-order mark": TPS.encode("utf-8-sig"),
    "NA": TPS.replace("-1 -1", "NA NA"),
    "comments": TPS.replace("ID=7", "COMMENT=LM=9, torn\nover two lines\nID=7\nVARIABLES=Area=2.5"),
    "outline": TPS.replace("IMAGE=a", "OUTLINES=1\nPOINTS=2\n1 2\n3 4\nIMAGE=a"),
    "chain code": TPS.replace("IMAGE=a", "OUTLINES=1\nCHAIN=4\n7 7\n0 1 2 3\nIMAGE=a"),
    "image first": "IMAGE=a.jpg\n"
    + TPS.replace("IMAGE=a.jpg\n", "").replace("IMAGE=b.jpg\n", "").replace("0.002\n", "0.002\nIMAGE=b.jpg\n"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_give_the_same_specimens(read, dialect):
    table = read(DIALECTS[dialect])
    assert_array_equal([specimen.points for specimen in table.specimens], POINTS)
    assert [(one.image, one.id, one.scale) for one in table.specimens] == [("a.jpg", "7", 0.002), ("b.jpg", "8", 0.004)]
    assert (table.names, table.y_axis) == (("1", "2", "3"), "up")


def test_the_id_names_the_image_when_nothing_else_does(read):
    assert read("LM=1\n5 6\nID=wing.jpg\n").specimens[0].image == "wing.jpg"


@pytest.mark.parametrize("record", ["LM=0\n", "LM=3\n0 0\n0 0\n0 0\n"], ids=["to-do list", "zeros"])
def test_a_specimen_that_is_not_digitised_yet_has_no_points(read, record):
    table = read(f"{TPS}{record}IMAGE=c.jpg\n")
    assert [specimen.is_digitised for specimen in table.specimens] == [True, True, False]
    assert "Not digitised (1 specimen): c.jpg." in table.notes


def test_a_wrong_count_among_curves_leaves_the_landmarks_usable(read):
    table = read(TPS.replace("IMAGE=a", "CURVES=2\nPOINTS=1\n1 2\nIMAGE=a"))
    assert_array_equal(table.specimens[0].points, POINTS[0])
    assert "Left out a specimen's curves, at line 5: CURVES=2 is followed by 1 curve." in table.notes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("11 21\n", "", "line 8: LM=3 is followed by 2 coordinate rows"),
        ("LM=3\n11 21\n", "LM=2\n", "line 8: b.jpg has 2 landmarks, but others have 3"),
        ("LM=3\n11", "LM=three\n11", "line 8: LM= must give the number"),
        ("LM=3\n11", "11", "line 8: '11 21' belongs to no LM="),
        ("LM=3\n10.5", "10.5", "line 1: coordinates come before any LM="),
        ("ID=8", "IMAGE=c.jpg", "line 13: a second IMAGE="),
        ("11 21", "11 2l", "line 9: '2l' is not a usable number"),
        ("11 21", "11,21", "line 9: expected x and y"),
        ("1300 40", "1,300 40", "line 3: 1,300 could mean 1300 or 1.300"),
        ("11 21", "11 NA", "line 9: landmark 1 has only one"),
        ("11 21", "11 21 31", "line 9: holds 3D"),
        ("LM=", "LM3=", "line 1: holds 3D"),
        ("LM=3\n11", "LM=999999999\n11", "line 8: LM=999999999 is followed by 3"),
    ],
)
def test_a_fault_is_located(read, old, new, message):
    with pytest.raises(LandmarkFileError, match=f"wings.tps, {message}"):
        read(TPS.replace(old, new), "wings.tps")
