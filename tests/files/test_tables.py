import re

import pytest
from numpy.testing import assert_array_equal

from cytomorph.errors import FileError, LandmarkFileError
from cytomorph.files.landmarks.text import decode_text
from sample_files import DEEPLABCUT, LONG, NAMES, POINTS, WIDE, workbook_bytes


def european(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";"))


def as_workbook(text):
    rows = [[float(cell) if cell[:1].isdigit() else cell or None for cell in row.split(",")] for row in text.split()]
    return workbook_bytes(notes=[["Digitised in May"]], points=[["Wings"], [], *rows])


SAVED_AS = {
    "clean": str,
    "semicolons and decimal commas": european,
    "thousands": lambda text: european(text).replace("1300", "1.300,00"),
    "Excel's sep line": lambda text: "sep=;\n" + european(text),
    "tabs": lambda text: text.replace(",", "\t"),
    "title": lambda text: "Wings, May 2019\n\n" + text,
    "title that mentions x and y": lambda text: "Positions as x, y\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,,\n\n"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "other letter case": lambda text: re.sub("image|landmark|bodyparts|coords|[xy]", lambda m: m[0].upper(), text),
    "quotes and spaces": lambda text: re.sub(r"([^,\n]+)", r' "\1"', text),
    "trailing delimiters": lambda text: text.replace("\n", ",,\n"),
    "NA": lambda text: text.replace(",,,", ",NA,NA,"),
    "-1": lambda text: text.replace(",,,", ",-1,-1,"),
    "total row": lambda text: text + "Total,3,10,20\n",
    "workbook": as_workbook,
}


@pytest.mark.parametrize("layout", [LONG, WIDE, DEEPLABCUT], ids=["long", "wide", "DeepLabCut"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, layout, way):
    table = read(SAVED_AS[way](layout), y_axis="down" if layout is WIDE else None)
    assert (table.names, table.y_axis) == (NAMES, "down")
    assert [specimen.image for specimen in table.specimens] == ["a.jpg", "b.jpg"]
    assert_array_equal([specimen.points for specimen in table.specimens], POINTS)


@pytest.mark.parametrize(
    "headings",
    ["id,X1,Y1,X2,Y2", "File,x_1,y_1,x_2,y_2", ",1.X,1.Y,2.X,2.Y", "photo,1 x (px),1 y (px),2 x (px),2 y (px)"],
)
def test_wide_headings_come_in_many_spellings(read, headings):
    table = read(f"{headings},sex,year\na.jpg,10,20,30,40,f,2019\n", y_axis="up")
    assert (table.names, table.specimens[0].image) == (("1", "2"), "a.jpg")
    assert_array_equal(table.specimens[0].points, [[10, 20], [30, 40]])


def test_columns_are_found_by_heading_not_by_position(read):
    wide = read("Y1,Y2,X1,X2,image\n20,40,10,30,a.jpg\n", y_axis="down")
    long = read("y,x,landmark,image,\n40,30,2.0,a.jpg,7\n20,10,1.0,a.jpg,8\n")
    for table in (wide, long):
        assert table.names == ("1", "2")
        assert_array_equal(table.specimens[0].points, [[10, 20], [30, 40]])


@pytest.mark.parametrize("order", [(1, 2, 3, 4, 5, 6), (3, 2, 1, 6, 5, 4), (1, 4, 2, 5, 3, 6), (3, 6, 2, 5, 1, 4)])
def test_deeplabcut_columns_may_come_in_any_order(read, order):
    rows = ["bodyparts tip tip tip base base base", "coords x y likelihood x y likelihood", "a.jpg 10 20 0.9 30 40 0.8"]
    table = read("\n".join(",".join(row.split()[column] for column in (0, *order)) for row in rows))
    assert (table.names, table.specimens[0].image) == (("tip", "base"), "a.jpg")
    assert_array_equal(table.specimens[0].points, [[10, 20], [30, 40]])


def test_a_landmark_that_the_first_image_lacks_keeps_its_place(read):
    assert read("image,landmark,x,y\na,tip,5,5\na,notch,5,6\nb,tip,5,5\nb,base,7,7\nb,notch,5,6\n").names == NAMES


def test_joined_files_may_repeat_their_headings(read):
    assert len(read(LONG.replace("b.jpg,tip", "image,landmark,x,y\n# day two\nb.jpg,tip")).specimens) == 2


@pytest.mark.parametrize(
    "text",
    [WIDE, LONG.replace("image,landmark", "specimen,point"), "a.jpg,10,20,30,40\n"],
    ids=["wide", "foreign long", "wide without headings"],
)
def test_the_y_axis_is_never_guessed(read, text):
    with pytest.raises(LandmarkFileError, match=r"does not say which way y points.*--y-axis up"):
        read(text)
    assert read(text, y_axis="up").y_axis == "up"


def test_three_decimals_are_decimals_when_the_file_shows_it(read):
    assert_array_equal(read("image;landmark;x;y\na;1;12,345;678,901\n").specimens[0].points, [[12.345, 678.901]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image;landmark;x;y\na;1;1.404;707\n", "line 2: 1.404 could mean 1404 or 1.404"),
        ('image,landmark,x,y\na,1,"1,404",707.5\n', "line 2: 1,404 could mean 1404 or 1.404"),
        (LONG.replace("10.5", "10,5"), "line 2: has 5 cells under 4 headings. Is a comma both"),
        (LONG.replace("b.jpg,notch", "b.jpg,tip"), "line 6: b.jpg has two points for landmark tip"),
        (LONG.replace("b.jpg,tip", "b.jpg,Tip"), "some images have landmark 'Tip' and others 'tip'"),
        (LONG.replace("b.jpg,tip", ",tip"), "line 5: the row names no image"),
        (LONG.replace("11,21", "11,#REF!"), "line 5: '#REF!' is not a usable number"),
        (LONG.replace("11,21", "11,inf"), "line 5: 'inf' is not a usable number"),
        (LONG.replace("11,21", "11,"), "line 5: landmark tip has only one of its two"),
        (LONG.replace("x,y", "x (mm),y (cm)"), "mixes the units cm and mm"),
        (LONG[:-8], "line 6: has 3 cells under 4 headings"),
        ("Bild;Punkt;x;y\na;1;5;6\nb;1;7;8\n", "it is unclear what 'Bild' holds"),
        (" ,X,Y,Slice\n1,5,6,1\n2,7,8,2\n", "it is unclear what 'Slice' holds"),
        ('image,landmark,x,y,note\na,1,5,6,"torn\na,2,7,8,\n', "line 2: an unclosed quotation mark"),
        ("image,landmark,x,y,x\na,1,5,6,7\n", "line 1: two columns have the heading x"),
        ("image,landmark,x,y,z\na,1,5,6,7\n", "holds 3D"),
        ("id,X1,Y1,Z1\na,5,6,7\n", "holds 3D"),
        ("5.5 6 7\n8 9 10\n", "holds 3D"),
        ("id,X1,Y1,X2\na,5,6,7\n", "landmark 2 needs one x column and one y column"),
        ("X1,Y1,X2,Y2\n5,6,7,8\n", "no column names the images"),
        ("a.jpg,1,10,20\na.jpg,2,30,40\n", "4 columns without headings"),
        ("row,column\n10,20\n30,40\n", "is not a landmark file of a known kind"),
        ("image,landmark,x,y\na,1,0.25,0.5\n", "aligned, centred or scaled shapes"),
        (DEEPLABCUT.replace("coords,x,y", "coords,x,x"), "line 3: landmark tip needs one x column and one y column"),
        ("image,landmark,x,y\n", "lists no specimens"),
        ("\n", "is empty"),
        (b"\xd0\xcf\x11\xe0 old", "old or locked Excel workbook"),
        (as_workbook(LONG)[:900], "cannot be read as an xlsx workbook"),
        (workbook_bytes(May=[["x", "y"], [5, 6]], June=[["x", "y"], [7, 8]]), r"several sheets.*\(May, June\)"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "workbook",
)
def test_an_ambiguous_or_faulty_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(LandmarkFileError, match=rf"wings\.txt.*{message}"):
        read(text, y_axis="down")


def test_limits_are_checked_before_the_array_is_made(read, monkeypatch):
    with pytest.raises(LandmarkFileError, match="4,000 landmarks on 4,000 specimens is over the limit"):
        read("image,landmark,x,y\n" + "".join(f"{i},{i},5,5\n" for i in range(4000)))
    monkeypatch.setattr("cytomorph.files.landmarks.reading.MAX_LANDMARK_FILE_BYTES", 1_000_000)
    with pytest.raises(FileError, match="2 MB is over the limit of 1 MB"):
        read(bytes(2_000_000))


def test_a_table_may_be_as_wide_as_the_limit(read):
    headings = ",".join(f"X{number},Y{number}" for number in range(1, 10_001))
    assert len(read(f"id,{headings}\na" + ",1234.5678" * 20_000, y_axis="up").names) == 10_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["aile é.jpg", "Müller\u2019s ÄÖ.jpg", "12µm.jpg"])
def test_one_accented_name_among_many_rows_keeps_its_spelling(name, encoding):
    rows = [f'"IMG_{number}.JPG";"1";"{number},5";"?"\n' for number in range(2000)]
    text = "".join([*rows[:777], name, *rows[777:]])
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("name", ["\N{GREEK SMALL LETTER ALPHA}", "β2", "wing翅g"])
def test_a_short_foreign_name_in_utf_8_is_not_taken_for_western_letters(name):
    text = f"image,landmark,x,y\n{name}.jpg,tip,12.5,3\n"
    assert decode_text(text.encode()) == text
