import numpy as np
import pytest
from numpy.testing import assert_allclose

from cytomorph.cli import main
from cytomorph.files.knee_models import load_knee, load_knee_model
from cytomorph.files.volumes import read_labels, write_volume
from cytomorph.knee import plausibility
from cytomorph.knee.atlas.outlines import MIRROR
from cytomorph.knee.bones import place
from cytomorph.knee.labels import FEMORAL_CARTILAGE, FEMUR, TIBIA, TIBIAL_CARTILAGE
from cytomorph.knee.pipeline import segment_knee
from cytomorph.knee.preparing import NoKneeError, PreparedScan
from cytomorph.knee.scoring import score_labels
from cytomorph.surfaces.volume import Volume
from drawn_knees import drawn_knee
from sample_volumes import random_volume


def test_one_command_finds_all_without_extras_on_the_scans_grid(batch):
    truth, labels = drawn_knee(0, left=True).labels, read_labels(batch[1] / "out/knee/labels.nii.gz")
    assert_allclose(labels.affine, truth.affine, atol=1e-4)
    scores = score_labels(labels, truth)
    assert min(scores[FEMUR].dice, scores[TIBIA].dice) > 0.97
    assert min(scores[FEMORAL_CARTILAGE].dice, scores[TIBIAL_CARTILAGE].dice) > 0.75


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


def test_padding_is_not_data_but_black_marrow_is():
    values = np.zeros((40, 40, 40))
    values[5:35, 5:35, 5:35] = 1
    values[15:25, 15:25] = 0
    scan = PreparedScan.of(Volume(values, np.eye(4)))
    assert scan.sees(np.array([[20.0, 20, 20], [20, 20, 2], [20, 20, 50]])).tolist() == [True, False, False]
