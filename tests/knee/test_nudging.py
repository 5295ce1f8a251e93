import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cytomorph.cli import main
from cytomorph.errors import FileError, ModelError
from cytomorph.files.knee_models import load_knee
from cytomorph.files.nudges import nudges_to_bytes, read_nudges
from cytomorph.files.volumes import read_labels
from cytomorph.jobs.knee import results
from cytomorph.knee.labels import AnatomyError
from cytomorph.knee.nudges import Nudge, NudgeError
from cytomorph.knee.stored.state import state_from_arrays, state_to_arrays
from cytomorph.workspace.folder.knee_results import EarlierResult

HEADING = "stroke,surface,x,y,z\n"


@pytest.fixture(scope="module")
def loaded(batch):
    return load_knee(batch[1] / "out/knee/state.cytomorph")


@pytest.fixture
def knee(loaded):
    yield loaded
    loaded.set_nudges([])


def nudge_off(knee, surface, nodes, stroke="a"):
    """Give the column with the thickest cartilage, and a nudge so many nodes outside a surface there."""
    bone = (surface - 1) // 2
    column = (knee.heights[2 * bone + 1] - knee.heights[2 * bone]).argmax()
    return column, Nudge(
        stroke, surface, knee.graph.columns[bone].points[column, knee.heights[surface - 1][column] + nodes]
    )


@pytest.mark.parametrize(("surface", "nodes"), [(1, 6), (2, -8), (3, -7), (4, -9), (5, -6), (6, -8)])
def test_a_nudge_is_met_locally_and_can_be_withdrawn(knee, surface, nodes):
    before = knee.heights
    column, nudge = nudge_off(knee, surface, nodes)
    knee.nudge(nudge)
    moves = knee.heights[surface - 1] - before[surface - 1]
    assert abs(moves[column] - nodes) <= 1
    assert 4 <= np.count_nonzero(moves) < 300
    knee.withdraw("a")
    assert_array_equal(np.concatenate(knee.heights), np.concatenate(before))


def test_the_later_of_two_nudges_holds(knee):
    (column, first), (_, second) = nudge_off(knee, 2, -8), nudge_off(knee, 2, -3, "b")
    before = knee.heights[1][column]
    knee.nudge(first)
    knee.nudge(second)
    assert knee.heights[1][column] == before - 3
    assert knee.shortfall("a") > 0.7 > knee.shortfall("b")


def test_a_stroke_out_of_reach_changes_nothing(knee):
    with pytest.raises(NudgeError, match="'far' lies"):
        knee.nudge(nudge_off(knee, 2, -8)[1], Nudge("far", 2, [500, 0, 0]))
    assert knee.nudges == []


def test_refine_gives_what_nudging_in_python_gives(knee, result):
    nudge = nudge_off(knee, 4, -9)[1]
    (result / "mine.csv").write_bytes(nudges_to_bytes([nudge]))
    before = read_labels(result / "labels.nii.gz").values
    assert main(["knee", "refine", str(result), f"--nudges={result}/mine.csv", "--quiet"]) == 0
    knee.nudge(nudge)
    after = read_labels(result / "labels.nii.gz").values
    assert_array_equal(after, knee.labels().values)
    assert (after != before).any()
    assert load_knee(result / "state.cytomorph").nudges == read_nudges(result / "applied-nudges.csv") == [nudge]


def test_strokes_accumulate_whatever_their_names(result):
    first, second = Nudge("1", 2, [0, 0, 0]), Nudge("1", 2, [5, 0, 0])
    (result / "applied-nudges.csv").write_bytes(nudges_to_bytes([first]))
    assert [nudge.stroke for nudge in EarlierResult(result, [first, second, second]).nudges] == ["1", "1 (2)"]
    assert EarlierResult(result, [second], ["1"]).nudges == [second]
    with pytest.raises(NudgeError, match="no stroke named '2'"):
        EarlierResult(result, [], ["2"])


@pytest.mark.parametrize(
    "name", ["femur/faces", "contact/first", "costs/2", "femur/columns", "patella/contact/second", "uncertainty/5"]
)
def test_a_damaged_state_is_refused(knee, name):
    meta, arrays = state_to_arrays(knee)
    for damaged in (arrays[name] + 10**7, arrays[name][None]):
        with pytest.raises(ModelError, match="damaged"):
            state_from_arrays(meta, arrays | {name: damaged}, 10**9)


@pytest.mark.parametrize(
    "content",
    [
        HEADING.encode() + b"a,femoral cartilage,1.5,-2,3\na,2,4,5,6\n",
        b"\xef\xbb\xbfStroke;Surface;X;Y;Z\r\na;Femoral-Cartilage;1,5;-2;3\r\n\r\na;2;4;5;6",
        "z\ty\tx\tsurface\tstroke\n3\t-2\t1.5\tfemoral_cartilage\ta\n6\t5\t4\t2\ta\n".encode("utf-16"),
    ],
    ids=["plain", "spreadsheet", "tabs in another order"],
)
def test_nudge_file_dialects_give_the_same_stroke(tmp_path, content):
    (tmp_path / "n.csv").write_bytes(content)
    assert read_nudges(tmp_path / "n.csv") == [Nudge("a", 2, [[1.5, -2, 3], [4, 5, 6]])]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "headings must name"),
        (HEADING + "a,fibula,1,2,3", "line 2: the surface 'fibula'"),
        (HEADING + "a,1,1,2", "line 2: has 4 cells"),
        (HEADING + "a,1,1,2,x", "must be numbers"),
        (HEADING + "a,1,1,2,nan", "three numbers"),
        (HEADING + "a,1,1,2,3\na,3,1,2,3", "line 3: stroke 'a' is for two surfaces"),
    ],
)
def test_bad_nudge_files_name_the_cause(tmp_path, text, complaint):
    (tmp_path / "n.csv").write_text(text)
    with pytest.raises(FileError, match=complaint):
        read_nudges(tmp_path / "n.csv")


def test_a_knee_that_can_no_longer_be_measured_keeps_no_old_measurements(result, knee, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise AnatomyError("the bones do not form a knee.")

    monkeypatch.setattr(results, "assess", refuse)
    (tmp_path / "nudges.csv").write_bytes(nudges_to_bytes([nudge_off(knee, 2, 3)[1]]))
    assert (result / "measurements.csv").exists()
    assert main(["knee", "refine", str(result), f"--nudges={tmp_path}/nudges.csv", "--quiet"]) == 0
    assert not (result / "measurements.csv").exists()
    assert not (result / "thickness.nii.gz").exists()
