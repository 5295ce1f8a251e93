"""The knee page's requests, without a browser."""

import shutil
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from cytomorph.files.knee_models import load_knee
from cytomorph.files.nudges import nudges_to_bytes
from cytomorph.files.volumes import read_labels, write_volume
from cytomorph.knee.nudges import Nudge
from cytomorph.pages.knee import session as sessions
from cytomorph.pages.knee.planes import SCREEN_AXES, Planes, cross_section, cut
from cytomorph.pages.knee.routes import knee_page
from cytomorph.pages.server import LOOPBACK, create_app
from cytomorph.surfaces.mesh import Mesh
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_records import is_checked, is_pending
from cytomorph.workspace.folder.knee_results import stored_nudges
from drawn_knees import drawn_knee, knee, rows_of

FEMORAL_CARTILAGE = 2


class Page:
    """Asks the application itself about the first knee, through no socket."""

    def __init__(self, session):
        self.session, self.client = session, create_app(knee_page(session), "token", 80).test_client()

    def get(self, path=""):
        return self.client.get(f"/token/api/knees/0{path}", base_url=f"http://{LOOPBACK}")

    def edit(self, kind, **details):
        body = {"edit": {"kind": kind, **details}}
        return self.client.post("/token/api/knees/0/edits", base_url=f"http://{LOOPBACK}", json=body)

    def draw(self, lift=-1.0, **changes):
        """Draw below the lowest point of the femoral cartilage on the first sagittal slice."""
        layout = self.get().json
        index = int(layout["cursor"][0])
        outline = np.reshape(self.get(f"/overlay/0/{index}").json["outlines"][str(FEMORAL_CARTILAGE)], (-1, 2)) / 100
        back, down = outline[outline[:, 1].argmax()]
        voxels = [[index, down + lift, back + step] for step in (-2, 2)]
        return self.edit("draw", **{"scan": layout["scan"], "surface": FEMORAL_CARTILAGE, "voxels": voxels} | changes)

    def mark(self):
        return self.edit("mark", checked=True, revision=self.get("/status").json["revision"])

    def settled(self):
        deadline = time.monotonic() + 500
        while (status := self.get("/status").json)["is_pending"] or not status["is_measured"]:
            assert not status["failure"]
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return status


class NoUpdater:
    """Stands in for the second process, where a test is not about measurements."""

    def __init__(self):
        self.previews, self.outcomes, self.tasks = {}, {}, []
        self.request = self.tasks.append

    def is_following(self, folder):
        return False


@pytest.fixture
def page(result, monkeypatch):
    monkeypatch.setattr(sessions, "Updater", NoUpdater)
    return Page(sessions.KneeSession([result]))


def test_a_cross_section_has_the_area_of_the_solid_there():
    corners = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]], float)
    octahedron = Mesh(corners, np.array([[x, y, z] for x in (0, 1) for y in (2, 3) for z in (4, 5)]))
    rng = np.random.default_rng(0)
    for axis, level in zip(rng.integers(3, size=20), [0, *rng.uniform(-1, 1, 19)], strict=True):
        segments, _ = cross_section(octahedron, axis, level)
        assert_allclose(segments[..., axis], level, atol=1e-12)
        assert_allclose(np.abs(np.linalg.det(np.delete(segments, axis, axis=2))).sum() / 2, 2 * (1 - abs(level)) ** 2)


def test_the_planes_are_the_same_however_the_scan_is_turned_or_stored(result):
    solved, scan = load_knee(result / "state.cytomorph"), drawn_knee(0, left=True).scan
    first = Planes.of(scan, solved)
    assert first.ends[0] == ("medial", "lateral")
    assert_allclose(first.scan.affine[:3, :3] / first.scan.spacing, [[1, 0, 0], [0, 0, 1], [0, -1, 0]], atol=0.3)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([2, -1, 0.5]).as_matrix()
    meshes = {value: mesh.transformed(turn) for value, mesh in solved.meshes().items()}
    solved.meshes = lambda: meshes
    solved.has_data = Volume(scan.values.transpose(2, 0, 1), (turn @ scan.affine)[:, [2, 0, 1, 3]])
    assert_array_equal(Planes.of(solved.has_data, solved).scan.values, first.scan.values)


@pytest.mark.parametrize("axis", range(3))
def test_outlines_lie_on_the_borders_of_the_label_map(page, result, axis):
    layout = page.get().json
    index = int(layout["cursor"][axis]) - 8 * (axis == 1)
    planes = page.session.results[0].knee.planes
    femur = np.argwhere(cut(planes.upright(read_labels(result / "labels.nii.gz")), axis, index) == 1)[:, ::-1]
    outline = np.reshape(page.get(f"/overlay/{axis}/{index}").json["outlines"]["1"], (-1, 2)) / 100
    size = np.take(layout["shape"], SCREEN_AXES[axis])
    outline = outline.clip(0, size - 1)
    assert_allclose([outline.min(axis=0), outline.max(axis=0)], [femur.min(axis=0), femur.max(axis=0)], atol=1.6)
    assert len(page.get(f"/pixels/{axis}/{index}").data) == 2 * size.prod()


def test_a_stroke_is_on_disk_when_it_is_answered_and_can_be_taken_back_and_restored(page, result):
    before = page.get(f"/overlay/0/{int(page.get().json['cursor'][0])}").json
    names = [page.draw(lift).json["name"] for lift in (-1.0, -0.5)]
    drawn = stored_nudges(result)
    assert [nudge.stroke for nudge in drawn] == names == ["stroke 1", "stroke 2"]
    assert is_pending(result)
    page.edit("withdraw", name="stroke 1")
    page.edit("restore", name="stroke 1")
    assert stored_nudges(result) == drawn
    for name in names:
        page.edit("withdraw", name=name)
    assert page.get(f"/overlay/0/{int(page.get().json['cursor'][0])}").json == before


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"lift": -500}, 422),
        ({"surface": 99}, 422),
        ({"scan": 1}, 422),
        ({"voxels": []}, 400),
        ({"voxels": [[1]]}, 400),
    ],
    ids=["out of reach", "no such surface", "another scan", "no points", "a point of one number"],
)
def test_a_bad_stroke_changes_nothing(page, result, changes, code):
    assert page.draw(**changes).status_code == code
    assert (stored_nudges(result), is_pending(result)) == ([], False)


def test_strokes_that_another_program_stored_are_shown_and_kept(page, result):
    page.draw()
    theirs = Nudge("<b>theirs</b>", 1, load_knee(result / "state.cytomorph").meshes()[1].vertices[:1])
    lines = nudges_to_bytes([*stored_nudges(result), theirs, Nudge("far", 1, [[900, 0, 0]])]).decode().splitlines()
    (result / "applied-nudges.csv").write_text(annotated := "".join(f"{line},comment\n" for line in lines))
    seen = page.get("/status").json["revision"]
    strokes = page.draw().json["status"]["strokes"]
    assert [stroke["name"] for stroke in strokes] == ["stroke 1", "<b>theirs</b>", "far", "stroke 4"]
    assert strokes[2]["shortfall"] is None
    assert [path.read_text() for path in result.glob("earlier-nudges-*")] == [annotated]
    assert page.edit("mark", checked=True, revision=seen).status_code == 422
    assert not is_checked(result)


def test_a_damaged_file_of_strokes_is_left_alone(page, result):
    scan = page.get().json["scan"]
    (result / "applied-nudges.csv").write_text("half a fi")
    answer = page.edit("draw", scan=scan, surface=1, voxels=[[1, 1, 1]])
    assert (answer.status_code, "applied-nudges.csv" in answer.json["error"]) == (503, True)
    assert (result / "applied-nudges.csv").read_text() == "half a fi"


def test_a_batch_comes_worst_first_and_a_damaged_result_holds_up_no_other(page, result, tmp_path):
    shutil.copytree(result, tmp_path / "z-damaged", ignore=shutil.ignore_patterns("measurements.csv", "state.*"))
    page = Page(sessions.KneeSession([tmp_path, result]))
    assert [(one.name, one.summary()["concern"]) for one in page.session.results] == [
        ("z-damaged", "not measured"),
        ("result", None),
    ]
    assert "has no state.cytomorph" in page.get().json["error"]
    assert page.client.get("/token/api/knees/1", base_url=f"http://{LOOPBACK}").status_code == 200
    assert page.client.get("/token/api/knees/2", base_url=f"http://{LOOPBACK}").status_code == 404


def test_changed_labels_stay_until_asked_for_and_the_files_end_as_refine_makes_them(result, tmp_path):
    session = sessions.KneeSession([result])
    try:
        page = Page(session)
        page.get()
        labels = read_labels(result / "labels.nii.gz")
        erased = labels.values == 4
        erased[np.arange(len(erased)) != erased.sum(axis=(1, 2)).argmax()] = False
        write_volume(Volume(labels.values * ~erased, labels.affine), result / "labels.nii.gz")
        edited = (result / "labels.nii.gz").read_bytes()
        assert page.draw().json["status"]["has_new_edits"]
        assert page.mark().status_code == 422
        assert (result / "labels.nii.gz").read_bytes() == edited
        by_command = shutil.copytree(result, tmp_path / "by-command")
        page.edit("update", follows_edits=True)
        assert knee(f"refine {by_command} --quiet") == 0
        page.settled()
        assert page.mark().json["status"]["checked"]
        shown = {row["name"]: row["cells"][0] for row in page.get("/measurements").json["rows"]}
        opened = session.results[0].knee
    finally:
        session.close()
    for name in ("labels.nii.gz", "measurements.csv", "applied-nudges.csv"):
        assert (result / name).read_bytes() == (by_command / name).read_bytes()
    assert shown["MT"] == f"{float(rows_of(result / 'measurements.csv')[0]['MT_ThCtAB_mm']):.2f}"
    assert np.count_nonzero(opened.edits.values) == erased.sum()
    assert_allclose(opened.solver.meshes()[4].vertices, load_knee(result / "state.cytomorph").meshes()[4].vertices)
    assert [path.read_bytes() for path in result.glob("earlier-labels-*")] == [edited]


def test_unclear_columns_are_hatched_on_the_planes_until_a_stroke_settles_them(page):
    def hatched():
        return np.reshape(page.get(f"/overlay/0/{index}").json["unseen"], (-1, 2)) / 100

    index, opened = int(page.get().json["cursor"][0]), page.session.results[0].knee
    opened.solver.uncertainty = [0 * own for own in opened.solver.uncertainty]
    opened.follow([])
    assert not len(hatched())
    opened.solver.uncertainty[0] += 5
    opened.follow([])
    outline = np.reshape(page.get(f"/overlay/0/{index}").json["outlines"][str(FEMORAL_CARTILAGE)], (-1, 2)) / 100
    lowest = outline[outline[:, 1].argmax()]
    assert np.linalg.norm(hatched() - lowest, axis=1).min() < 1
    page.draw()
    assert np.linalg.norm(hatched() - lowest, axis=1).min() > 2
