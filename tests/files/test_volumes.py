import gzip
import shutil
from io import BytesIO
from itertools import permutations

import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph.errors import FileError
from cytomorph.files.volumes import (
    placed_scan,
    read_labels,
    read_scan,
    read_volume,
    scan_from_bytes,
    stack_volume,
    volume_to_bytes,
    write_volume,
)
from cytomorph.surfaces.volume import CANONICAL_AXES, Volume, to_canonical
from sample_files import tiff_bytes, with_tag
from sample_volumes import assert_same_voxels_in_space, random_volume, save_enhanced, save_series

SUFFIXES = [".nii", ".nii.gz", ".mha", ".nrrd", ".ome.tif"]
OME = {"axes": "ZYX", "PhysicalSizeZ": 1500, "PhysicalSizeY": 400, "PhysicalSizeX": 500}


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".NII.GZ"])
def test_every_voxel_keeps_its_value_and_place(tmp_path, suffix):
    for seed in range(8):
        volume, path = random_volume(seed), tmp_path / f"génou {seed}.v2{suffix}"
        write_volume(volume, path)
        scan = read_scan(path)
        assert scan.is_oriented
        assert_same_voxels_in_space(scan.volume, volume)
        assert suffix == ".ome.tif" or scan.volume.values.shape == volume.values.shape


def test_a_voxel_lies_where_itk_puts_it(tmp_path):
    write_volume(volume := random_volume(0), tmp_path / "a.nii")
    image = sitk.ReadImage(tmp_path / "a.nii")
    assert image[5, 3, 2] == volume.values[2, 3, 5]
    assert_allclose(image.TransformIndexToPhysicalPoint((5, 3, 2)), volume.to_points(np.array([2, 3, 5])), atol=1e-4)


def test_any_order_and_direction_of_axes_has_the_same_canonical_form():
    volume = random_volume(1)
    for order in permutations(range(3)):
        swapped = Volume(volume.values.transpose(order), volume.affine[:, [*order, 3]])
        assert_same_voxels_in_space(swapped.crop(np.s_[::-1, :, ::-1]), volume)
    assert (np.diag(CANONICAL_AXES.T @ to_canonical(volume).affine[:3, :3]) > 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_dicom_slices_are_ordered_by_position(tmp_path, seed):
    save_series(volume := random_volume(seed), tmp_path)
    assert_same_voxels_in_space(read_volume(tmp_path), volume)


def test_what_lies_beside_a_series_is_passed_over(tmp_path):
    paths = save_series(volume := random_volume(0), tmp_path / "study/series")
    save_series(random_volume(1, (3, 5, 5)), tmp_path / "study/localiser", series=2)
    shutil.copy(paths[0], tmp_path / "copy.dcm")
    (tmp_path / "notes.txt").write_text("left knee")
    assert_same_voxels_in_space(read_volume(tmp_path), volume)


def test_dicom_values_are_rescaled(tmp_path):
    save_series(volume := random_volume(0), tmp_path, RescaleSlope=2.5, RescaleIntercept=-10)
    assert_same_voxels_in_space(read_volume(tmp_path), Volume(2.5 * volume.values - 10, volume.affine))


def test_the_frames_of_an_enhanced_file_are_ordered_by_position(tmp_path):
    save_enhanced(volume := random_volume(2), tmp_path / "enhanced.dcm")
    assert_same_voxels_in_space(read_volume(tmp_path / "enhanced.dcm"), volume)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda paths: paths[5].unlink(), "Are files missing"),
        (lambda paths: paths[5].write_bytes(paths[5].read_bytes()[:-40]), "cut short"),
        (lambda paths: paths[0].write_bytes(paths[0].read_bytes()[:-40]), "cut short"),
        (lambda paths: save_series(random_volume(0), paths[0].parent / "again"), "at the same place"),
        (lambda paths: [path.unlink() for path in paths[1:]], "single slice"),
        (lambda paths: [path.unlink() for path in paths], "no DICOM slices"),
    ],
    ids=["gap", "truncated", "first truncated", "repeat", "one slice", "empty"],
)
def test_a_folder_that_is_not_one_whole_series_is_refused(tmp_path, spoil, message):
    spoil(save_series(random_volume(0), tmp_path))
    with pytest.raises(FileError, match=message):
        read_volume(tmp_path)


@pytest.mark.parametrize("end", [0, -1], ids=["first", "last"])
@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_an_outer_slice_that_is_cut_anywhere_is_not_passed_over(tmp_path, end):
    path = save_series(random_volume(0, (3, 4, 5)), tmp_path)[end]
    content = path.read_bytes()
    for kept in range(132, len(content), 3):
        path.write_bytes(content[:kept])
        with pytest.raises(FileError, match=f"{path.name} cannot be decoded"):
            read_volume(tmp_path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0.0, 0.02, 0.5, 0.9])
def test_a_file_that_was_cut_short_is_refused(suffix, kept):
    content = volume_to_bytes(random_volume(0, (20, 20, 20)), "a" + suffix)
    with pytest.raises(FileError, match=f"^scan{suffix}: "):
        scan_from_bytes(content[: int(kept * len(content))], "scan" + suffix)


def test_a_stack_whose_width_is_a_list_is_refused():
    content = with_tag(tiff_bytes(random_volume(0).values, ome=True, metadata=OME), "ImageWidth", (9, 9))
    with pytest.raises(FileError, match="its width is not one whole number"):
        scan_from_bytes(content, "a.ome.tif")


def test_a_huge_stack_is_refused_from_its_description():
    content = tiff_bytes(random_volume(0).values, ome=True, metadata=OME)
    description = tifffile.TiffFile(BytesIO(content)).ome_metadata.replace('SizeZ="12"', f'SizeZ="{10**12}"')
    with pytest.raises(FileError, match="over the limit"):
        scan_from_bytes(with_tag(content, "ImageDescription", description), "a.ome.tif")


def test_an_lzw_stack_is_read_unless_it_is_damaged():
    values = random_volume(0).values
    content = bytearray(tiff_bytes(values, ome=True, metadata=OME, compression="lzw", predictor=True))
    assert_array_equal(scan_from_bytes(bytes(content), "a.ome.tif").volume.values, values, strict=True)
    content[tifffile.TiffFile(BytesIO(content)).pages[3].dataoffsets[0] + 1] = 0x53
    with pytest.raises(FileError, match="not yet in table"):
        scan_from_bytes(bytes(content), "a.ome.tif")


def test_a_huge_volume_is_refused_from_its_header():
    content = bytearray(volume_to_bytes(random_volume(0), "a.nii"))
    content[42:48] = np.full(3, 2000, np.int16).tobytes()
    with pytest.raises(FileError, match="over the limit"):
        scan_from_bytes(gzip.compress(content), "a.nii.gz")


@pytest.mark.parametrize(("shape", "message"), [((8, 9), "not a 3D volume"), ((2, 7, 8, 9), "several volumes")])
def test_only_one_3d_volume_is_taken(tmp_path, shape, message):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones(shape, np.int16), isVector=False), tmp_path / "a.nii")
    with pytest.raises(FileError, match=message):
        read_volume(tmp_path / "a.nii")


def test_a_fourth_axis_of_one_and_missing_values_do_no_harm(tmp_path):
    values = np.ones((1, 7, 8, 9), np.float32)
    values[0, 0] = np.nan
    sitk.WriteImage(sitk.GetImageFromArray(values, isVector=False), tmp_path / "a.nrrd")
    assert_array_equal(read_volume(tmp_path / "a.nrrd").values, np.nan_to_num(values[0]))


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": OME},
        {"imagej": True, "resolution": (2, 2.5), "metadata": {"axes": "ZYX", "spacing": 1.5, "unit": "mm"}},
        {
            "imagej": True,
            "resolution": (0.002, 0.0025),
            "metadata": {"axes": "ZYX", "spacing": 1.5, "unit": "micron", "zunit": "mm"},
        },
    ],
    ids=["OME", "ImageJ", "ImageJ with two units"],
)
def test_a_stack_from_elsewhere_has_a_spacing_but_no_side_even_after_saving(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", random_volume(0).values, **options)
    scan = read_scan(tmp_path / "a.tif")
    assert_allclose(scan.volume.spacing, [1.5, 0.4, 0.5])
    assert not scan.is_oriented
    for name in ("b.nii.gz", "b.ome.tif"):
        assert not scan_from_bytes(volume_to_bytes(scan.volume, name, is_oriented=False), name).is_oriented


@pytest.mark.parametrize("options", [{}, {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 500}}])
def test_a_stack_without_spacing_is_refused(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", random_volume(0).values, **options)
    with pytest.raises(FileError, match="voxel size"):
        read_volume(tmp_path / "a.tif")


@pytest.mark.parametrize(
    "header",
    [
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nencoding: raw\n\n",
        "ObjectType = Image\nNDims = 3\nDimSize = 4 4 4\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n",
    ],
    ids=["NRRD", "MetaImage"],
)
def test_a_text_header_without_spacing_is_refused(header):
    with pytest.raises(FileError, match="voxel size"):
        scan_from_bytes(header.encode() + bytes(64), "a.nrrd" if header.startswith("NRRD") else "a.mha")


@pytest.mark.parametrize("description", ["", "[1]", '{"cytomorph_placement": 1, "shape": [12, 7, 9], "lps": [0]}'])
def test_a_description_that_does_not_fit_is_ignored(description):
    stack = stack_volume(random_volume(0).values, np.ones(3))
    assert not placed_scan(stack, description).is_oriented


def test_floats_fill_the_16_bits_of_a_stack():
    volume = to_canonical(random_volume(0))
    stack = scan_from_bytes(volume_to_bytes(Volume(volume.values / 7e3, volume.affine), "a.ome.tif"), "a.ome.tif")
    assert stack.volume.values.dtype == np.uint16
    assert_allclose(stack.volume.values, volume.values * (65535 / volume.values.max()), atol=0.51)


def test_labels_may_be_floats_but_not_a_scan(tmp_path):
    volume = random_volume(0)
    write_volume(Volume(volume.values % 5 * 1.0, volume.affine), tmp_path / "labels.nii")
    assert_array_equal(read_labels(tmp_path / "labels.nii").values, (volume.values % 5).astype(np.uint8), strict=True)
    write_volume(volume, tmp_path / "scan.nii")
    with pytest.raises(FileError, match="not a label map"):
        read_labels(tmp_path / "scan.nii")


def test_a_stack_whose_planes_run_in_a_circle_is_refused(tmp_path):
    path = tmp_path / "loop.tif"
    tifffile.imwrite(path, np.ones((5, 8, 8), np.uint8), photometric="minisblack", metadata=None)
    with tifffile.TiffFile(path) as tiff:
        last_link, first = tiff.pages.next_page_offset, tiff.pages.first.offset
    with path.open("r+b") as file:
        file.seek(last_link)
        file.write(first.to_bytes(4, "little"))
    with pytest.raises(FileError, match="runs in a circle"):
        read_volume(path)


@pytest.mark.parametrize("count", [b"-1", b"0", b"4000", b""])
def test_a_metaimage_with_an_impossible_number_of_dimensions_is_refused(tmp_path, count):
    path = tmp_path / "scan.mha"
    write_volume(random_volume(0), path)
    path.write_bytes(path.read_bytes().replace(b"NDims = 3", b"NDims = " + count))
    with pytest.raises(FileError, match="NDims"):
        read_volume(path)


@pytest.mark.parametrize(
    ("good", "bad"),
    [(b"\x10\0OW\0\0\xf0\0\0\0", b"\x10\0OW\0\0\0\0\0\xf0"), (b"\x02\0\x12\0UI", b"\x02\0\x12\0U\\")],
    ids=["length of the pixels", "type in the file's preface"],
)
def test_dicom_that_would_take_gigabytes_is_refused_before_itk_reads_it(tmp_path, monkeypatch, good, bad):
    path = tmp_path / "scan.dcm"
    save_enhanced(random_volume(0, (4, 5, 6)), path)
    path.write_bytes(path.read_bytes().replace(good, bad))
    monkeypatch.delattr("SimpleITK.ReadImage")
    with pytest.raises(FileError, match="cannot be decoded"):
        read_volume(path)
