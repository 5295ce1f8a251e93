"""Following a knee over time, on synthetic knees."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from cytomorph.cli import main
from cytomorph.errors import FileError
from cytomorph.files import volumes
from cytomorph.files.knee_models import load_knee, load_knee_model
from cytomorph.files.knee_tables import cohort_summary, read_cohort, time_order
from cytomorph.files.nudges import nudges_to_bytes
from cytomorph.files.volumes import read_labels, write_volume
from cytomorph.knee.learned.column_network import DEPTHS, Posterior
from cytomorph.knee.learned.pooling import pooled
from cytomorph.knee.measuring import measure_knee
from cytomorph.knee.measuring.knee import measure_visits
from cytomorph.knee.measuring.thickness import bone_surface
from cytomorph.knee.nudges import Nudge
from cytomorph.knee.segmentation import Segmentation
from cytomorph.knee.simulation import simulate_scan
from cytomorph.knee.tracking import solve_together
from cytomorph.surfaces.registration import mean_surface
from cytomorph.surfaces.volume import Volume
from drawn_knees import drawn_knee, drawn_labels, knee, later_visit, rows_of

PLATES = ("MT", "LT", "cMF", "cLF")


def rigid_map(seed, degrees, millimetres):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix()
    pose[:3, 3] = rng.uniform(-millimetres, millimetres, 3)
    return pose


def moved(labels, seed):
    return Volume(labels.values, rigid_map(seed, 20, 30) @ labels.affine)


def another_person():
    return Volume(drawn_labels(1).values, np.diag([1.08, 1.0, 0.95, 1]) @ drawn_labels(1).affine)


def receded(labels):
    """Take away the back third of the tibial cartilage."""
    values, voxels = labels.values.copy(), np.argwhere(labels.values == 4)
    back = labels.to_points(voxels)[:, 1]
    values[tuple(voxels[back > np.quantile(back, 2 / 3)].T)] = 0
    return Volume(values, labels.affine)


@pytest.mark.parametrize("seed", range(4))
def test_registration_finds_a_rigid_map(seed):
    mesh, pose = bone_surface(drawn_labels(0), 3, spacing=1.5), rigid_map(seed, 180, 50)
    start, everywhere = pose @ rigid_map(seed + 10, 4, 2), np.ones(len(mesh.vertices), bool)
    mean = mean_surface([mesh, mesh.transformed(pose)], 0, [np.eye(4), start], everywhere)
    assert_allclose(mean.poses[1], pose, atol=1e-3)
    assert_allclose(mean.mesh.vertices, mesh.vertices, atol=1e-3)


def test_a_bent_knee_keeps_its_regions_and_its_thickness():
    labels = drawn_labels(0)
    lowered = np.where(np.isin(labels.values, (3, 4)), 0, labels.values)
    tibia = ndimage.shift(labels.values * np.isin(labels.values, (3, 4)), (1, 3, -2), order=0)
    bent = moved(Volume(np.where(lowered, lowered, tibia), labels.affine), 1)
    first, later = measure_visits([labels, bent], ["unknown"] * 2, "ab")
    for plate in PLATES:
        assert later.regions[plate].bone_area == pytest.approx(first.regions[plate].bone_area)
        assert later.regions[plate].thickness == pytest.approx(first.regions[plate].thickness, abs=0.01)


def test_receded_cartilage_counts_as_denuded_in_either_order():
    visits = [drawn_labels(0), moved(receded(drawn_labels(0)), 2)]
    first, later = measure_visits(visits, ["unknown"] * 2, "ab")
    assert measure_knee(visits[1]).regions["MT"].denuded_percent < 5
    assert later.regions["MT"].denuded_percent > first.regions["MT"].denuded_percent + 20
    lost = first.volumes[4] - later.volumes[4]
    assert sum(first.regions[plate].volume - later.regions[plate].volume for plate in PLATES) == pytest.approx(
        lost, 0.1
    )
    backwards = measure_visits(visits[::-1], ["unknown"] * 2, "ba")
    assert backwards[0].regions["MT"].thickness == pytest.approx(later.regions["MT"].thickness, abs=0.003)


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracked")
    write_volume(drawn_knee(0).scan, folder / "before.nii")
    write_volume(later_visit(), folder / "after.nii")
    assert main(["knee", "track", f"{folder}/before.nii", f"{folder}/after.nii", f"--out={folder}/out", "--quiet"]) == 0
    return folder


@pytest.fixture
def study(tracked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tracked / "out", "out")
    return f"track {tracked}/before.nii {tracked}/after.nii --out out"


def test_the_change_is_the_later_visit_minus_the_first(study):
    (first,), (later,) = (rows_of(f"out/{visit}/measurements.csv") for visit in ("before", "after"))
    (change,) = rows_of("out/change.csv")
    assert list(change) == list(first)
    assert (change["knee"], change["side"], change["central_femur_percent"]) == ("after", "right", "60")
    for column in list(first)[4:]:
        difference = float(later[column] or "nan") - float(first[column] or "nan")
        assert_allclose(float(change[column] or "nan"), difference, atol=2e-4)
    assert max(abs(float(change[f"{plate}_ThCtAB_mm"])) for plate in PLATES) < 0.05
    assert "Maps of the change" in Path("out/after/change.html").read_text("utf-8")
    assert_array_equal(
        load_knee("out/after/state.cytomorph").labels().values, read_labels(Path("out/after/labels.nii.gz")).values
    )


def test_current_results_are_kept_and_an_edited_table_is_not_lost(study, capsys):
    table = Path("out/change.csv").read_text()
    Path("out/change.csv").write_text(table + "my own line\n")
    assert knee(study) == 0
    assert "Kept the earlier results of 1 knee" in capsys.readouterr().out
    assert Path("out/change.csv").read_text() == table
    assert [path.read_text() for path in Path("out").glob("earlier-change*")] == [table + "my own line\n"]


def test_each_scan_is_read_once(study, monkeypatch):
    paths, read = [], volumes._read
    monkeypatch.setattr(volumes, "_read", lambda path, *others: paths.append(path.name) or read(path, *others))
    assert knee(study) == 0
    assert len(paths) == len(set(paths)) == 2


def thickest_column(solved):
    return int(np.argmax(solved.graph.base_mesh(1).smooth_values((solved.heights[3] - solved.heights[2]) * 1.0, 9)))


def test_a_nudge_on_one_visit_moves_the_other_and_the_change(study):
    before, after = (load_knee(f"out/{visit}/state.cytomorph") for visit in ("before", "after"))
    column, table = thickest_column(before), Path("out/change.csv").read_text()
    lower = before.graph.columns[1].points[column, before.heights[3][column] - 7]
    Path("nudge.csv").write_bytes(nudges_to_bytes([Nudge("thinner", 4, lower)]))
    assert knee("refine out/before --nudges nudge.csv") == 0
    assert load_knee("out/after/state.cytomorph").heights[3][column] < after.heights[3][column]
    assert Path("out/change.csv").read_text() != table

    shutil.rmtree("out/after")
    labels = Path("out/before/labels.nii.gz").read_bytes()
    assert knee("refine out/before --withdraw thinner") == 1
    assert Path("out/before/labels.nii.gz").read_bytes() == labels


def test_the_graph_lets_a_defect_and_two_nudges_through_and_stops_noise(tracked):
    before = load_knee(tracked / "out/before/state.cytomorph")
    own, mesh, nodes = before.unaided, before.graph.base_mesh(1), np.arange(before.graph.size.n_nodes)
    distances = np.linalg.norm(mesh.vertices - mesh.vertices[thickest_column(before)], axis=1)
    aside = np.flatnonzero((distances > 12) & (own[3] - own[2] > 7))
    hole, (speck, held) = distances < 5, aside[[0, -1]]
    wanted = np.where(hole, own[2], own[3])
    wanted[speck] += 3

    def visit(cartilage):
        costs = [100 * np.abs(nodes - heights[:, None]) for heights in (*own[:3], cartilage, *own[4:])]
        return Segmentation(before.graph, costs, before.has_data, before.findings)

    def solved(order):
        knees = [visit(own[3]), visit(wanted)]
        for solver, node in zip(knees, own[3][held] + np.array([0, -6]), strict=True):
            solver.nudge(Nudge("mine", 4, solver.graph.columns[1].points[held, node]))
        solve_together(knees[::order])
        return knees[1].heights[3] - knees[0].heights[3], knees[1].unaided[3] - knees[0].unaided[3]

    change, alone = solved(1)
    assert_array_equal(change[distances < 2], alone[distances < 2])
    assert (alone[distances < 2].max() < -8, alone[speck] >= 2) == (True, True)
    assert (abs(change[speck]) < 3, change[held]) == (True, -6)
    assert_array_equal(solved(-1)[0], change)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (another_person, "do not show the same knee"),
        (lambda: Volume(drawn_labels(0).values, np.diag([-1, 1, 1, 1]) @ drawn_labels(0).affine), "a left one"),
        (lambda: drawn_knee(0).scan, "some are scans and some are label maps"),
    ],
    ids=["another person", "the other side", "a scan"],
)
def test_what_is_not_one_knee_is_refused(tmp_path, monkeypatch, capsys, other, message):
    monkeypatch.chdir(tmp_path)
    write_volume(drawn_labels(0), Path("a.nii"))
    write_volume(other(), Path("b.nii"))
    assert knee("track a.nii b.nii --out out") == 1
    assert message in " ".join(capsys.readouterr().err.split())
    assert not list(Path().glob("out/*"))


def test_another_sequence_gives_no_change(tracked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voxels = {"slice_thickness": 1.2, "pixel_size": 0.8}
    other = simulate_scan(drawn_labels(0), np.random.default_rng(5), contrast="bright-marrow", **voxels)
    write_volume(other.scan, Path("other.nii"))
    assert knee(f"track {tracked}/before.nii other.nii --out out") == 0
    (change,) = rows_of("out/change.csv")
    assert change["warnings"].startswith("Left empty: all changes, since its contrast differs")
    assert not any(list(change.values())[4:])


def test_a_cohort_of_label_maps_gets_one_table_and_its_means(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, labels in enumerate((drawn_labels(0), another_person())):
        write_volume(labels, Path(f"maps/{seed}a.nii"))
        write_volume(moved(receded(labels), seed), Path(f"maps/{seed}b.nii"))
    lines = ["Subject;Visit;Scan", "=p/0;12m;0b.nii", "=p/0;6m;0a.nii", "q;6m;1a.nii", "q;12m;1b.nii", "lone;6m;0a.nii"]
    Path("maps/cohort.csv").write_text("\n".join([*lines, "mixed;6m;0a.nii", "mixed;12m;1b.nii"]))
    assert knee("track maps/cohort.csv --out out") == 1
    rows = {row["subject"]: row for row in rows_of("out/change.csv")}
    assert list(rows) == ["'=p/0", "q", "lone", "mixed"]
    assert (rows["lone"]["warnings"], rows["mixed"]["MT_ThCtAB_mm"]) == ("There is only one visit.", "")
    assert "do not show the same knee" in rows["mixed"]["warnings"]
    changes = [float(rows[subject]["MT_ThCtAB_mm"]) for subject in ("'=p/0", "q")]
    (mean,) = (row for row in rows_of("out/cohort.csv") if (row["region"], row["measure"]) == ("MT", "ThCtAB_mm"))
    assert (mean["first_visit"], mean["visit"], mean["knees"], max(changes) < -0.2) == ("6m", "12m", "2", True)
    expected = [np.mean(changes), np.mean(changes) / np.std(changes, ddof=1)]
    assert_allclose([float(mean["mean_change"]), float(mean["srm"])], expected, atol=1e-4)


@pytest.mark.parametrize(
    "visits",
    [
        "2|10",
        "V00|V01",
        "baseline|6m|12m",
        "1.25 years|1.5 years",
        "1 year|2 years",
        "2023-12-31|2024-01-01",
        "pre|post",
    ],
)
def test_visits_are_ordered_by_their_names(visits):
    assert time_order(visits.split("|")[::-1]) == visits.split("|")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("p,01/02/2024,a\np,02/01/2024,b", "can be read in several ways"),
        ("p,6m,a\np,1y,b\nq,1y,c\nq,6m,d", "Number the visits"),
        ("p,1,a\nP,1,b", "line 3: p has a second scan"),
        ("p,1,a\np,2,", "line 3: has no scan"),
    ],
)
def test_an_ambiguous_cohort_is_refused(tmp_path, rows, message):
    (tmp_path / "cohort.csv").write_text(f"subject,visit,scan\n{rows}\n")
    with pytest.raises(FileError, match=message):
        read_cohort(tmp_path / "cohort.csv")


def test_dated_visits_are_averaged_by_their_number():
    rows = [("p", "2020-01-01", "2021-01-05", "-0.1"), ("q", "2020-03-01", "2021-02-01", "-0.3")]
    (mean,) = cohort_summary(
        dict(zip(("subject", "first_visit", "visit", "MT_VC_mm3"), row, strict=True)) for row in rows
    )
    assert (mean["first_visit"], mean["visit"], mean["knees"], mean["mean_change"]) == ("1", "2", 2, -0.2)


def posterior_at(thickness, spread):
    bone, cartilage = (
        softmax(-(((DEPTHS - depth[:, None]) / spread[:, None]) ** 2), axis=1) for depth in (0 * thickness, thickness)
    )
    return Posterior(bone, cartilage, np.full(len(thickness), 8.0), 0.0)


def test_clear_columns_tell_the_change_of_unclear_ones_and_a_focal_loss_stays():
    shape, rng = load_knee_model().shapes[1], np.random.default_rng(0)
    places = shape.mean.vertices[shape.zone]
    is_clear = rng.random(len(places)) < 0.5
    is_focal = np.linalg.norm(places - places[shape.thickness[shape.zone].argmax()], axis=1) < 3
    spread, before = np.where(is_clear, 0.25, 1.0), np.full(len(places), 3.0)
    after = before + np.where(is_clear, -0.2, rng.normal(0, 0.15, len(places))) - 1.5 * is_focal
    visits = [posterior_at(before, spread), posterior_at(after, spread)]
    first, later = ((one.cartilage - one.bone) @ DEPTHS for one in pooled(visits, shape))
    assert np.median((later - first)[~is_clear]) == pytest.approx(-0.2, abs=0.03)
    assert (later - first)[is_focal].mean() < -1.3
    assert_allclose(pooled(visits[::-1], shape)[0].cartilage, pooled(visits, shape)[1].cartilage, atol=1e-9)


def test_visits_agree_on_an_unclear_rim_but_not_on_a_new_hole():
    shape = load_knee_model().shapes[1]
    ones = np.ones(np.count_nonzero(shape.zone))
    first, later = posterior_at(2 * ones, 0.3 * ones), posterior_at(2 * ones, 0.3 * ones)
    first.covered_logit[0], later.covered_logit[:2] = 2.0, -1.0
    assert (pooled([first, later], shape)[1].covered_logit[:2] > 0).tolist() == [True, False]
