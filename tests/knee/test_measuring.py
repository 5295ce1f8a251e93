from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from cytomorph.knee.labels import CARTILAGE_OF, FEMUR, TIBIA, AnatomyError, clean
from cytomorph.knee.measuring import REGIONS, SUB_REGIONS, measure_knee
from cytomorph.knee.measuring.thickness import bone_surface, thickness_on
from cytomorph.knee.scoring import score_labels
from cytomorph.surfaces.filling import fill_mesh
from cytomorph.surfaces.volume import Volume
from drawn_knees import relabelled
from held_out_shapes import held_out_shapes

DESS_VOXEL = (0.7, 0.365, 0.365)


def centred_grid(size, spacing):
    shape = np.ceil(np.divide(size, spacing)).astype(int)
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -(shape - 1) / 2 * spacing + 0.13
    return tuple(shape.tolist()), affine


def shell(radius, thickness, spacing=DESS_VOXEL, bone=FEMUR):
    shape, affine = centred_grid(2 * (radius + thickness) + 6, spacing)
    distances = np.linalg.norm(Volume(None, affine).to_points(np.moveaxis(np.indices(shape), 0, -1)), axis=-1)
    values = np.select([distances < radius, distances < radius + thickness], [bone, CARTILAGE_OF[bone]], 0)
    return Volume(values.astype(np.uint8), affine)


@cache
def coated_knee(degrees=0):
    """Mean bones, with 2 mm of cartilage on the femur, 1.5 mm on the tibia and 2.5 mm on the patella."""
    shapes, centres = held_out_shapes()
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(degrees * np.array([0.6, -0.48, 0.64]), degrees=True).as_matrix()
    shape, affine = centred_grid((104, 124, 124), (0.7, 0.5, 0.5))
    values = np.zeros(shape, np.uint8)
    # The joints are opened a little, so that the cartilages do not flatten each other.
    places = centres - centres[1] / 2 + [[0, 8, 1], [0, 8, -1], [0, 6, 1]]
    for bone, place, thickness in zip(shapes, places, (2.0, 1.5, 2.5), strict=True):
        mesh = bone.mean.moved(bone.mean.vertices + place)
        coated = mesh.moved(mesh.vertices + thickness * (bone.coverage > 0.5)[:, None] * mesh.normals)
        for value, surface in ((CARTILAGE_OF[bone.bone], coated), (bone.bone, mesh)):
            values[fill_mesh(surface.transformed(pose), shape, affine)] = value
    return Volume(values, affine)


@cache
def measured(degrees=0):
    return measure_knee(coated_knee(degrees))


def thicknesses(knee):
    return np.array([knee.regions[name].thickness for name in REGIONS])


@pytest.mark.parametrize(
    ("thickness", "spacing"), [(1.0, DESS_VOXEL), (2.2, DESS_VOXEL), (5.0, DESS_VOXEL), (2.2, (1.5, 0.31, 0.31))]
)
def test_a_shell_has_its_known_thickness(thickness, spacing):
    labels = shell(15, thickness, spacing)
    bone = bone_surface(labels, FEMUR)
    found = thickness_on(bone, Volume(labels.values == 2, labels.affine))
    assert np.average(found, weights=bone.areas) == pytest.approx(thickness, abs=0.05)


def test_central_regions_have_the_thickness_of_their_coat():
    regions = measured().regions
    assert_allclose([regions[name].thickness for name in ("ccMF", "ccLF", "cMT", "cLT")], [2, 2, 1.5, 1.5], atol=0.05)
    assert_allclose([regions[name].thickness for name in ("TrF", "pMF", "pLF", "P")], [2, 2, 2, 2.5], rtol=0.12)
    assert all(regions[plate].denuded_percent < 3 for plate in SUB_REGIONS)


def test_sub_regions_divide_their_plate_in_the_published_shares():
    knee = measured()
    for plate, parts in list(SUB_REGIONS.items())[:4]:
        areas = np.array([knee.regions[part].bone_area for part in parts]) / knee.regions[plate].bone_area
        assert areas.sum() == pytest.approx(1)
        assert_allclose(areas[:1] if len(parts) == 5 else areas, 0.2 if len(parts) == 5 else 1 / 3, atol=0.01)
    femoral = sum(knee.regions[plate].volume for plate in ("TrF", "cMF", "cLF", "pMF", "pLF"))
    assert (femoral, knee.regions["P"].volume) == pytest.approx((knee.volumes[2], knee.volumes[6]), rel=0.02)
    assert knee.regions["MT"].volume + knee.regions["LT"].volume == pytest.approx(knee.volumes[4], rel=0.01)


def test_regions_lie_where_their_names_say():
    knee = measured()
    left, back = (
        {
            name: np.average(bone.mesh.vertices[:, axis], weights=shares)
            for bone in knee.bones.values()
            for name, shares in bone.regions.items()
        }
        for axis in (0, 1)
    )
    assert knee.side == "right"
    for order in (["eLT", "cLT", "iLT", "iMT", "cMT", "eMT"], ["ecLF", "ccLF", "icLF", "icMF", "ccMF", "ecMF"]):
        assert sorted(order, key=left.get) == order
    assert back["P"] < back["TrF"] < back["cMF"] < back["pMF"]
    assert left["pLF"] < left["TrF"] < left["pMF"]
    assert back["aMT"] < back["cMT"] < back["pMT"]
    assert back["aLT"] < back["cLT"] < back["pLT"]


def test_turning_or_mirroring_a_knee_leaves_its_thickness():
    labels = coated_knee()
    mirrored = measure_knee(Volume(labels.values[::-1], labels.affine))
    assert mirrored.side == "left"
    for copy in (mirrored, measured(20)):
        before = thicknesses(measured())
        assert (np.abs(thicknesses(copy) - before) <= np.maximum(0.05, 0.03 * before)).all()


def test_a_hole_counts_as_denuded_bone():
    labels, whole = coated_knee(), measured()
    tibia = whole.bones[TIBIA]
    centre = np.average(tibia.mesh.vertices, 0, tibia.regions["cMT"])
    values = labels.values.copy()
    values[tuple(tibia.voxels[np.linalg.norm((labels.to_points(tibia.voxels) - centre)[:, :2], axis=1) < 7].T)] = 0
    before, after = whole.regions["MT"], measure_knee(Volume(values, labels.affine)).regions["MT"]
    assert after.bone_area == pytest.approx(before.bone_area, rel=0.02)
    assert before.covered_area - after.covered_area == pytest.approx(np.pi * 7**2, rel=0.15)
    assert after.covered_thickness == pytest.approx(before.covered_thickness, abs=0.05)
    assert after.thickness == pytest.approx(after.covered_thickness * (1 - after.denuded_percent / 100))


def test_bones_without_cartilage_measure_nothing():
    knee = measure_knee(relabelled(coated_knee(), {2: 0, 4: 0, 6: 0}))
    assert not any(region.volume or region.covered_area for region in knee.regions.values())
    assert not knee.thickness_volume().values.any()


def test_what_is_no_knee_is_refused():
    with pytest.raises(AnatomyError, match="tibia"):
        measure_knee(shell(15, 2))
    femur, tibia = shell(15, 2, (1, 1, 1)), shell(15, 2, (1, 1, 1), TIBIA)
    with pytest.raises(AnatomyError, match="cannot be found"):
        measure_knee(Volume(np.concatenate([femur.values, 0 * femur.values, tibia.values]), femur.affine))


def test_cleaning_closes_a_thin_gap_below_cartilage_and_nothing_else():
    def cleaned(line):
        return clean(Volume(np.array(line, np.uint8).reshape(1, 1, -1), np.diag([*DESS_VOXEL, 1]))).values.ravel()

    assert_array_equal(cleaned([7, 1, 0, 2, 0, 4, 0, 0, 3, 8, 5]), [1, 1, 1, 2, 0, 4, 3, 3, 3, 3, 5])
    assert_array_equal(cleaned([1, 0, 0, 0, 2, 0, 3]), [1, 0, 0, 0, 2, 0, 3])


@pytest.mark.parametrize("change", [-1.0, 0.0, 1.0])
def test_surface_error_has_the_size_and_sign_of_an_offset(change):
    truth = shell(12, 4, (0.4, 0.4, 0.4))
    distances = np.linalg.norm(truth.to_points(np.moveaxis(np.indices(truth.values.shape), 0, -1)), axis=-1)
    predicted = np.select([distances < 12 - change, distances < 16 + change], [1, 2], 0)
    scores = score_labels(Volume(predicted, truth.affine), truth)
    assert_allclose([scores[1].signed, scores[2].signed], [-change, change], atol=0.15)
    assert_allclose([scores[1].unsigned, scores[2].unsigned], abs(change), atol=0.15)
    assert scores[1].dice == pytest.approx(2 * min(12, 12 - change) ** 3 / (12**3 + (12 - change) ** 3), abs=0.01)
    assert np.isnan(scores[3].dice)


def test_the_cut_end_of_a_shaft_is_no_surface_error():
    truth = coated_knee()
    shortened = truth.values.copy()
    shortened[:, :, :6] = shortened[:, :, -6:] = 0
    for bone, score in score_labels(Volume(shortened, truth.affine), truth).items():
        assert score.unsigned == 0
        assert (score.dice < 1) == (bone in (FEMUR, TIBIA))
