"""Whatever a header states is obeyed, and one that contradicts itself is not believed."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.errors import FileError
from cytomorph.files.volumes import itk, read_label_map, read_scan, read_volume, write_volume
from cytomorph.surfaces.volume import Volume, on_grid
from sample_volumes import assert_same_voxels_in_space, random_volume, save_segmentation, save_series

MIRROR = np.diag([-1.0, 1, 1, 1])


def ras_of(volume):
    return np.diag([-1, -1, 1, 1]) @ volume.affine


def save_nifti(path, volume, *, sform, qform=None, code=1, kind=nibabel.Nifti1Image, unit="mm"):
    image = kind(volume.values, sform)
    image.set_qform(qform, int(qform is not None))
    image.header.set_sform(sform, code)
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_a_rounded_oblique_sform_is_read_and_results_on_it_open_in_itk(tmp_path, kind):
    for seed in range(20):
        volume = random_volume(seed)
        scan = read_scan(save_nifti(tmp_path / "a.nii.gz", volume, sform=ras_of(volume).round(4), kind=kind))
        assert (scan.is_oriented, scan.warnings) == (True, ())
        assert_same_voxels_in_space(scan.volume, volume)
        write_volume(scan.volume, tmp_path / "b.nii")
        assert_allclose(sitk.ReadImage(tmp_path / "b.nii").GetSpacing(), volume.spacing, rtol=1e-3)


@pytest.mark.parametrize(("unit", "length"), [("meter", 1e3), ("micron", 1e-3), ("unknown", 1)])
def test_nifti_units_hold_for_the_origin_too(tmp_path, unit, length):
    ras = np.diag([1 / length] * 3 + [1]) @ ras_of(volume := random_volume(0))
    assert_same_voxels_in_space(read_volume(save_nifti(tmp_path / "a.nii", volume, sform=ras, unit=unit)), volume)


@pytest.mark.parametrize("code", [1, 2])
def test_a_qform_that_mirrors_the_sform_tells_no_side_even_after_saving(tmp_path, code):
    ras = ras_of(volume := random_volume(0))
    scan = read_scan(save_nifti(tmp_path / "a.nii", volume, sform=ras, qform=MIRROR @ ras, code=code))
    assert not scan.is_oriented
    assert "qform and sform" in scan.warnings[0]
    write_volume(scan.volume, tmp_path / "b.nii", is_oriented=False)
    assert not read_scan(tmp_path / "b.nii").is_oriented


@pytest.mark.parametrize("code", [1, 2])
def test_of_two_places_the_one_that_itk_shows_is_taken_and_named(tmp_path, code):
    moved = (ras := ras_of(volume := random_volume(0))) + np.outer([5, 0, 0, 0], [0, 0, 0, 1])
    scan = read_scan(path := save_nifti(tmp_path / "a.nii", volume, sform=ras, qform=moved, code=code))
    assert_allclose(scan.volume.affine[:3, 3], sitk.ReadImage(path).GetOrigin(), atol=1e-3)
    assert "place it differently" in scan.warnings[0]


def test_two_voxel_sizes_are_refused(tmp_path):
    ras = ras_of(volume := random_volume(0))
    with pytest.raises(FileError, match="contradicts itself"):
        read_scan(save_nifti(tmp_path / "a.nii", volume, sform=ras, qform=ras * [2, 1, 1, 1]))


@pytest.mark.parametrize("order", "<>")
def test_scaled_values_are_those_of_itk_since_results_keep_their_checksum(tmp_path, order):
    volume = random_volume(0)
    image = nibabel.Nifti1Image(volume.values / 7.3 - 5, ras_of(volume), nibabel.Nifti1Header(endianness=order))
    image.set_data_dtype(np.int16)
    nibabel.save(image, path := tmp_path / "a.nii")
    assert_array_equal(read_volume(path).values, sitk.GetArrayFromImage(sitk.ReadImage(path)), strict=True)


def test_an_echo_is_chosen_from_a_nifti_file(tmp_path):
    volume = random_volume(0)
    echoes = Volume(np.stack([volume.values, volume.values // 2], axis=-1), volume.affine)
    path = save_nifti(tmp_path / "a.nii", echoes, sform=ras_of(volume))
    assert_same_voxels_in_space(read_scan(path, echo=2).volume, Volume(volume.values // 2, volume.affine))
    with pytest.raises(FileError, match="no echo 3"):
        read_scan(path, echo=3)


def text_file(folder, suffix, *lines):
    start, end = {
        ".nrrd": ("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nencoding: raw", ""),
        ".mha": ("NDims = 3\nDimSize = 4 4 4\nElementSpacing = 1 2 3\nOffset = 1 1 1", "ElementDataFile = LOCAL"),
    }[suffix]
    lines = [start, *lines, *["ElementType = MET_UCHAR"] * (suffix == ".mha"), end, ""]
    (folder / f"a{suffix}").write_bytes("\n".join(lines).encode() + bytes(64))
    return folder / f"a{suffix}"


NRRD_PLACE = "space directions: (1,0,0) (0,2,0) (0,0,3)\nspace origin: (1,1,1)"
IDENTITY = "TransformMatrix = 1 0 0 0 1 0 0 0 1"


@pytest.mark.parametrize(
    ("lines", "corner"),
    [
        ((".nrrd", "space: right-anterior-superior", NRRD_PLACE), (-2, -3, 4)),
        ((".nrrd", "space: LAS", NRRD_PLACE, 'space units: "cm" "cm" "cm"'), (20, -30, 40)),
        ((".nrrd", "space: 3D-right-handed", NRRD_PLACE), None),
        ((".nrrd", "space: scanner-xyz", NRRD_PLACE), None),
        ((".mha", IDENTITY, "DistanceUnits = cm"), (20, 30, 40)),
        ((".mha", "AnatomicalOrientation = ASL"), (-2, 2, -1)),
        ((".mha", IDENTITY, "AnatomicalOrientation = LAI"), None),
        ((".mha",), None),
    ],
)
def test_text_headers_give_their_place_or_no_side(tmp_path, lines, corner):
    scan = read_scan(text_file(tmp_path, *lines))
    assert scan.is_oriented == bool(corner)
    if corner:
        assert_allclose(scan.volume.to_points(np.ones(3)), corner)


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(FileError, match="'pixel'"):
        read_scan(text_file(tmp_path, ".nrrd", "space: LPS", NRRD_PLACE, 'space units: "pixel" "pixel" "pixel"'))


@pytest.mark.parametrize("name", ["génou.nii.gz", "génou.mha", "génou.mhd", "génou.nrrd", "génou.nhdr", "série"])
def test_itk_is_never_given_a_path_with_an_accent(tmp_path, monkeypatch, name):
    def as_on_windows(function):
        def checked(*arguments, **options):
            assert all(argument.isascii() for argument in arguments if isinstance(argument, str))
            return function(*arguments, **options)

        return checked

    volume, path = random_volume(0), tmp_path / "Zoë" / name
    if name == "série":
        save_series(volume, path)
    else:
        write_volume(volume, plain := path.with_name("plain.nii"))
        sitk.WriteImage(sitk.ReadImage(plain), path, useCompression=True)
    monkeypatch.setattr(itk, "gettempdir", lambda: str(path.parent))
    monkeypatch.setenv("PUBLIC", str(tmp_path))
    for owner, function in ((sitk, "ReadImage"), (sitk, "WriteImage"), (sitk.ImageFileReader, "SetFileName")):
        monkeypatch.setattr(owner, function, as_on_windows(getattr(owner, function)))
    write_volume(read_volume(path), path.with_name("copié.nrrd"))
    assert_same_voxels_in_space(read_volume(path.with_name("copié.nrrd")), volume)


@pytest.mark.parametrize("keys", [True, False], ids=["Slicer 5", "Slicer 4.10"])
def test_overlapping_segments_are_merged_with_cartilage_over_bone(tmp_path, keys):
    bone, cartilage, marker = np.zeros((3, 4, 5, 6), np.uint8)
    bone[:3], cartilage[2:, :2], marker[2, 0, 0] = 1, 1, 1
    segments = [("Femoral cartilage", 0, 1), ("Femur", 1, 1), ("Région", 2, 1)]
    save_segmentation(tmp_path / "a.seg.nrrd", [cartilage, bone, marker], random_volume(0).affine, segments, keys=keys)
    found = read_label_map(tmp_path / "a.seg.nrrd")
    assert found.label_names == {1: "Femoral cartilage", 2: "Femur", 3: "Région"}
    assert_array_equal(found.volume.values, np.where(cartilage, 1, 2 * bone))


def test_a_cropped_and_turned_volume_is_laid_back_on_its_grid():
    for seed in range(10):
        volume, rng = random_volume(seed), np.random.default_rng(seed)
        volume.values[:2] = volume.values[:, -1] = 0
        part = volume.crop(np.s_[2:, :-1, :]).crop(tuple(slice(None, None, step) for step in rng.choice([-1, 1], 3)))
        order = rng.permutation(3)
        turned = Volume(part.values.transpose(order), part.affine[:, [*order, 3]])
        assert_array_equal(on_grid(turned, volume).values, volume.values)
        assert on_grid(volume, turned) is on_grid(volume.crop(np.s_[::2, :, :]), volume) is None
