import pytest

from cytomorph.errors import LandmarkFileError
from cytomorph.files.landmarks.individuals import read_groups, read_individuals

IMAGES = ["a left.jpg", "a right.jpg", "b.jpg", "c.jpg"]


def read(tmp_path, text):
    (tmp_path / "groups.csv").write_text(text)
    return read_individuals(tmp_path / "groups.csv", IMAGES)


@pytest.mark.parametrize(
    "text",
    [
        "a left.jpg,1\na right.jpg,1\nb.jpg,2\n",
        "Flies, 2024\n\nphoto;fly\nA LEFT;1\na right;1.0\nb;2\nc;NA\nlost;3\n",
        "image\tgroup\tIndividual\na left.jpg\tx\t1\na right.jpg\tx\t1\nb.jpg\tx\t2\nc.jpg\tx\n",
    ],
    ids=["bare", "from a spreadsheet", "more columns"],
)
def test_tables_as_people_save_them_give_the_same_individuals(tmp_path, text):
    assert read(tmp_path, text) == {0: "1", 1: "1", 2: "2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names none of the images"),
        ("1,b.jpg\n", "names none of the images"),
        ("b.jpg,1\nb.jpg,2\n", "line 2: gives b.jpg a second individual"),
        ("image,sex,fly\nb.jpg,f,1\n", "the heading individual"),
    ],
)
def test_a_table_that_does_not_say_is_refused(tmp_path, text, message):
    with pytest.raises(LandmarkFileError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "individuals", "groups"),
    [
        ("image,Species\na.jpg,A. mellifera\nb.jpg,a. Mellifera\n", {}, {0: "A. mellifera", 1: "A. mellifera"}),
        ("image,population,individual\na.jpg,Hill,7\nb.jpg,Vale,8\n", {0: "7", 1: "8"}, {0: "Hill", 1: "Vale"}),
        ("a.jpg,Left\nb.jpg,Right\n", {0: "left", 1: "right"}, {0: "Left", 1: "Right"}),
    ],
    ids=["species", "both", "no headings"],
)
def test_species_are_compared_but_not_held_out_together(tmp_path, text, individuals, groups):
    (path := tmp_path / "groups.csv").write_text(text)
    assert (read_individuals(path, ["a.jpg", "b.jpg"]), read_groups(path, ["a.jpg", "b.jpg"])) == (individuals, groups)
