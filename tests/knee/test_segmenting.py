import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from cytomorph.cli import main
from cytomorph.files.knee_models import load_knee, load_knee_model, state_from_bytes, state_to_bytes
from cytomorph.files.volumes import read_labels, write_volume
from cytomorph.knee import plausibility
from cytomorph.knee.atlas.outlines import MIRROR
from cytomorph.knee.bones import place
from cytomorph.knee.labels import FEMORAL_CARTILAGE, FEMUR, PATELLA, TIBIA, TIBIAL_CARTILAGE
from cytomorph.knee.measuring import measure_knee
from cytomorph.knee.measuring.assessment import KneeMap, assess
from cytomorph.knee.nudges import Nudge, NudgeError
from cytomorph.knee.pipeline import read_joint, segment_knee, solve_joint
from cytomorph.knee.preparing import NoKneeError, PreparedScan
from cytomorph.knee.scoring import dice, score_labels
from cytomorph.knee.segmentation import Findings
from cytomorph.surfaces.volume import Volume
from drawn_knees import drawn_knee
from sample_volumes import random_volume


def test_one_command_finds_all_six_structures_on_the_scans_grid(batch):
    truth, labels = drawn_knee(0, left=True).labels, read_labels(batch[1] / "out/knee/labels.nii.gz")
    assert_allclose(labels.affine, truth.affine, atol=1e-4)
    overlaps = [score.dice for score in score_labels(labels, truth).values()]
    assert (np.array(overlaps) > [0.97, 0.85, 0.97, 0.82, 0.94, 0.8]).all(), overlaps


def segmented_again(batch, values, costs="network"):
    """Segment other intensities around the bones that were found in the batch's scan."""
    first = load_knee(batch[1] / "out/knee/state.cytomorph")
    scan = PreparedScan.of(Volume(values, first.has_data.affine))
    model = load_knee_model()
    return solve_joint(read_joint(scan, model, first.graph), model, Findings("left", costs), 1)


def test_learned_costs_beat_gradients_on_a_scan_that_the_simulator_did_not_paint(batch):
    truth = drawn_knee(0, left=True).labels.values
    shades = np.array([0.75, 1.0, 0.4, 1.0, 0.4, 1.0, 0.4])[truth]
    is_bone = truth % 2 == 1
    shades[is_bone & ~ndimage.binary_erosion(is_bone, border_value=1)] = 0.1
    values = np.abs(ndimage.gaussian_filter(shades, 0.4) + np.random.default_rng(0).normal(0, 0.03, truth.shape))
    learned, gradient = (segmented_again(batch, values, costs).labels().values for costs in ("network", "gradient"))
    for cartilage in (FEMORAL_CARTILAGE, TIBIAL_CARTILAGE):
        least = max(dice(gradient == cartilage, truth == cartilage), 0.75)
        assert dice(learned == cartilage, truth == cartilage) > least


def test_a_hole_full_of_fluid_is_measured_as_denuded(batch):
    drawn = drawn_knee(0, left=True)
    femur, truth, values = measure_knee(drawn.labels).bones[FEMUR], drawn.labels.values.copy(), drawn.scan.values.copy()
    centre = np.average(femur.mesh.vertices, 0, femur.regions["ccMF"])
    hole = tuple(femur.voxels[np.linalg.norm(femur.mesh.vertices[femur.feet] - centre, axis=1) < 7.5].T)
    truth[hole], values[hole] = 0, 2.2 * np.median(values[truth == FEMORAL_CARTILAGE])
    true, found = (
        measure_knee(labels).regions
        for labels in (Volume(truth, drawn.labels.affine), segmented_again(batch, values).labels())
    )
    assert found["cMF"].denuded_percent == pytest.approx(true["cMF"].denuded_percent, rel=0.3)
    assert found["cLF"].denuded_percent < 3


def test_a_scan_that_hides_the_cartilage_gives_no_thickness_until_it_is_corrected(batch):
    drawn = drawn_knee(0, left=True)
    values = ndimage.gaussian_filter(drawn.scan.values.astype(float), 2.0)
    found = segmented_again(batch, np.abs(values + np.random.default_rng(0).normal(0, 120, values.shape)))
    found = state_from_bytes(state_to_bytes(found), "state")
    [assessed] = assess([KneeMap(found.labels(), gaps=found.unseen)])
    assert np.isnan(assessed.knee.regions["LT"].thickness)
    assert "does not show clearly" in " ".join(assessed.warnings)
    assert assessed.knee.bones[TIBIA].is_unseen.any()
    before, column = found.unseen.areas.sum(), found.uncertainty[1].argmax()
    found.nudge(Nudge("seen", TIBIAL_CARTILAGE, found.meshes()[TIBIAL_CARTILAGE].vertices[column]))
    assert 15 < before - found.unseen.areas.sum() < 200


def test_a_scan_without_a_patella_gives_the_other_structures():
    drawn = drawn_knee(0, left=True)
    behind = np.flatnonzero((drawn.labels.values == PATELLA).any(axis=(0, 1)))[-1]
    box = np.s_[:, :, behind - 3 :]
    found = segment_knee(drawn.scan.crop(box), load_knee_model())
    assert found.graph.bones == [FEMUR, TIBIA]
    assert any("patella is left out" in warning for warning in found.findings.warnings)
    assert dice(found.labels().values == TIBIAL_CARTILAGE, drawn.labels.values[box] == TIBIAL_CARTILAGE) > 0.8
    with pytest.raises(NudgeError, match="does not have"):
        found.nudge(Nudge("a", PATELLA, [0, 0, 0]))


def test_the_side_is_found_and_shafts_are_bare(batch):
    knee = load_knee(batch[1] / "out/knee/state.cytomorph")
    assert (knee.findings.side, knee.findings.warnings) == ("left", ())
    meshes = knee.meshes()
    for shape in load_knee_model().shapes:
        thickness = np.linalg.norm(meshes[shape.bone + 1].vertices - meshes[shape.bone].vertices, axis=1)
        assert np.mean(thickness[~shape.zone] > 0) < 0.005


def test_a_failed_scan_is_listed_and_a_second_call_resumes(batch, capsys):
    code, folder = batch
    written = (folder / "out/knee/labels.nii.gz").stat().st_mtime_ns
    assert code == main(["knee", "segment", str(folder / "scans"), f"--out={folder}/out"]) == 1
    out, err = capsys.readouterr()
    assert "Kept 1 earlier result" in out
    assert "damaged.nii" in err
    assert (folder / "out/knee/labels.nii.gz").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("options", "complaint"), [([], "holds the result of"), (["--overwrite", "--costs=forest"], "no forest costs")]
)
def test_wrong_requests_leave_a_result_alone(result, capsys, options, complaint):
    write_volume(random_volume(0), other := result.parent / "other.nii")
    assert main(["knee", "segment", str(other), f"--out={result}", *options]) == 1
    assert complaint in capsys.readouterr().err
    assert (result / "state.cytomorph").exists()


def test_a_cut_off_condyle_is_flagged():
    knee = drawn_knee(0, left=True)
    first = np.flatnonzero((knee.labels.values == FEMORAL_CARTILAGE).any(axis=(1, 2)))[0]
    scan = PreparedScan.of(knee.scan.crop((slice(first + 10, None), slice(None), slice(None))))
    warnings = plausibility.check(scan, place(scan, load_knee_model(), [MIRROR], 1))
    assert any("femur is cut off" in warning for warning in warnings)


def test_noise_is_refused():
    scan = PreparedScan.of(Volume(np.random.default_rng(0).random((50, 50, 50)), np.diag([2.0, 2, 2, 1])))
    with pytest.raises(NoKneeError, match="shows no knee"):
        plausibility.check(scan, place(scan, load_knee_model(), [MIRROR], 1))


@pytest.mark.parametrize(("voxel", "complaint"), [(2.0, "is blank"), (0.002, "Check its voxel size")])
def test_what_cannot_be_a_knee_scan_is_refused_at_once(voxel, complaint):
    with pytest.raises(NoKneeError, match=complaint):
        segment_knee(Volume(np.ones((40, 40, 40)), np.diag([voxel, voxel, voxel, 1])), load_knee_model())


def test_a_label_map_is_refused_as_a_scan():
    with pytest.raises(NoKneeError, match="must be a label map"):
        segment_knee(drawn_knee(0, left=True).labels, load_knee_model())


def test_padding_is_not_data_but_black_marrow_is():
    values = np.zeros((40, 40, 40))
    values[5:35, 5:35, 5:35] = 1
    values[15:25, 15:25] = 0
    scan = PreparedScan.of(Volume(values, np.eye(4)))
    assert scan.sees(np.array([[20.0, 20, 20], [20, 20, 2], [20, 20, 50]])).tolist() == [True, False, False]
