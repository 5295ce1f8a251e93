"""Every value of a label map is accounted for, or the map is refused."""

from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from cytomorph.files.volumes import write_volume
from cytomorph.knee.label_values import in_our_values
from cytomorph.knee.labels import NAMES, AnatomyError, bounding_box, structure_named, without_extras
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder import knee_maps
from drawn_knees import drawn_knee, knee, numbers_of, relabelled, rows_of
from sample_volumes import save_segmentation

FOUR = (1, 2, 3, 4)


@cache
def without_patella():
    return relabelled(drawn_knee(0, left=True).labels, {5: 0, 6: 0})


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return without_patella()


@cache
def place(kind):
    """Give the voxels of something else that maps label."""
    values = without_patella().values
    if kind == "medial":
        return (values == 4) & (np.indices(values.shape)[0] < np.argwhere(values == 3)[:, 0].mean())
    if kind == "lesion":
        return (
            (values == 3) & (ndimage.distance_transform_edt(values != 4) < 7) & (np.indices(values.shape)[0] % 40 < 9)
        )
    to_femur, to_tibia = (ndimage.distance_transform_edt(values != bone, (1.2, 0.8, 0.8)) for bone in (1, 3))
    front = np.indices(values.shape)[2] < np.argwhere(values == 2)[:, 2].min() + 4
    near, far = {"patellar cartilage": (4, 6), "spur": (0, 2)}[kind]
    return (values == 0) & front & (to_femur > near) & (to_femur < far) & (to_tibia > 20)


def painted(labels, kind, value):
    return Volume(np.where(place(kind), np.uint8(value), labels.values), labels.affine)


def read(labels, pairs=None, names=None):
    return without_extras(in_our_values(labels, names or {}, pairs)[0].values)


@pytest.mark.parametrize("order", list(permutations(FOUR))[::4])
def test_any_numbering_is_read_by_where_the_values_lie(truth, order):
    assert_array_equal(read(relabelled(truth, dict(zip(FOUR, order, strict=True)))), truth.values)


def test_the_patella_and_its_cartilage_are_read_by_where_they_lie():
    whole = drawn_knee(0, left=True).labels
    assert_array_equal(read(whole), whole.values)
    assert_array_equal(read(relabelled(whole, {4: 5, 5: 9, 6: 4})), whole.values)


def test_a_value_that_was_not_named_does_not_keep_its_number(truth):
    theirs = painted(painted(relabelled(truth, {1: 5, 2: 1, 3: 6, 4: 2}), "medial", 3), "patellar cartilage", 4)
    for pairs in ("5=1,1=2,6=3,2=4,3=4", None):
        assert_array_equal(read(theirs, pairs), truth.values)
    assert "Left out the values 4" in in_our_values(theirs, {}, None)[1][-1]


@pytest.mark.parametrize(
    ("kind", "value"), [("patellar cartilage", 7), ("patellar cartilage", 8), ("lesion", 20), ("medial", 5)]
)
def test_a_further_value_counts_as_what_it_lies_in_or_on(truth, kind, value):
    assert_array_equal(read(painted(truth, kind, value)), truth.values)


@pytest.mark.parametrize(
    ("change", "pairs", "complaint"),
    [
        (lambda labels: painted(labels, "spur", 5), None, "5=2 if it is"),
        (lambda labels: relabelled(labels, {4: 2}), None, "label 2 lies on the femur, but"),
        (lambda labels: labels, "2=4,4=2", "does not lie on the femur"),
        (lambda labels: labels, "1=3,3=1", "swapped"),
        (lambda labels: labels, "2=1,1=2", "too thin for a bone"),
    ],
    ids=["a second coat", "one value for all cartilage", "wrong cartilages", "wrong bones", "cartilage as bone"],
)
def test_what_is_unclear_or_wrong_is_refused(truth, change, pairs, complaint):
    with pytest.raises(AnatomyError, match=f"{complaint}.*--label-values|--label-values.*{complaint}"):
        read(change(truth), pairs)


def test_a_name_or_the_user_settles_what_its_place_does_not(truth):
    spurred = painted(truth, "spur", 5)
    assert_array_equal(read(spurred, "5=0"), truth.values)
    assert_array_equal(read(spurred, names={5: "Ligament"}), truth.values)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Femur", 1),
        ("FemoralCartilage", 2),
        ("tibia_bone_1", 3),
        ("Medial tibial cartilage", 4),
        ("cartilage of patella", 6),
        ("Medial meniscus", 0),
        ("Segment_1", None),
        ("Femur osteophyte", None),
        ("tibial cartilage lesion", None),
    ],
)
def test_names_are_understood_only_if_they_are_certain(name, value):
    assert structure_named(name) == value


def test_slicer_segmentations_measure_and_score_as_their_plain_map(truth):
    write_volume(truth, "maps/plain.nii")
    cropped = truth.crop(bounding_box(truth.values > 0))
    layers = [relabelled(cropped, pairs).values for pairs in ({2: 0, 3: 2, 4: 0}, {1: 0, 2: 2, 3: 0, 4: 1})]
    segments = [("Tibial cartilage", 1, 1), ("Tibia", 0, 2), ("Femur", 0, 1), ("Femoral cartilage", 1, 2)]
    save_segmentation(Path("maps/slicer/plain.seg.nrrd"), layers, cropped.affine, segments)
    assert knee("measure maps --out table.csv") == 0
    plain, layered = rows_of("table.csv")
    assert (layered["side"], layered["warnings"]) == ("left", "")
    assert numbers_of(layered) == pytest.approx(numbers_of(plain), rel=1e-3, abs=0.01)
    assert knee("evaluate --predicted maps/plain.nii --labels maps/slicer --out scores.csv") == 0
    assert rows_of("scores.csv")[0]["tibial_cartilage_dice"] == "1"


@pytest.mark.parametrize("lacking", [(4,), (3, 4), (1, 3)])
def test_a_structure_that_the_truth_lacks_is_not_scored(truth, lacking):
    write_volume(truth, "predicted/a.nii")
    write_volume(relabelled(truth, dict.fromkeys(lacking, 0)), "truth/a.nii")
    assert knee("evaluate --predicted predicted --labels truth --out scores.csv") == 0
    (row,) = rows_of("scores.csv")
    for value, name in list(NAMES.items())[:4]:
        cells = {key: cell for key, cell in row.items() if key.startswith(name.replace(" ", "_") + "_")}
        assert not any(cells.values()) if value in lacking else cells[name.replace(" ", "_") + "_dice"] == "1"


def test_no_kind_of_bad_map_ends_a_batch(truth, monkeypatch, capsys):
    def fail_on_the_shifted(labels):
        if labels.affine[0, 3] > 900:
            raise np.linalg.LinAlgError("Singular matrix")
        return labels

    monkeypatch.setattr(knee_maps, "clean", fail_on_the_shifted)
    write_volume(Volume(truth.values, truth.affine + np.outer([2000, 0, 0, 0], [0, 0, 0, 1])), "maps/odd.nii")
    write_volume(Volume(0 * truth.values, truth.affine), "maps/twin.mha")
    write_volume(truth, "maps/twin.nii")
    assert knee("measure maps --out table.csv") == 1
    assert [row["knee"] for row in rows_of("table.csv")] == ["twin.nii"]
    assert "odd.nii: cannot be used" in capsys.readouterr().err
