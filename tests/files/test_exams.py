"""DICOM as scanners export it: whole exams, several echoes, and strays inside a series."""

import numpy as np
import pydicom
import pytest

from cytomorph.errors import FileError
from cytomorph.files.volumes import SeriesChoice, read_scan, stack_volume
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_scans import find_scans
from sample_volumes import assert_same_voxels_in_space, random_volume, save_series

STUDY = {"StudyInstanceUID": "1.2.3", "PatientID": "p1"}


def sagittal(seed, distance=1.0):
    return stack_volume(random_volume(seed).values, np.array([distance, 0.5, 0.5]))


def save_exam(folder, **study):
    """A folder for each series, of which number 5 is the one for cartilage."""
    coronal = Volume(sagittal(3).values, sagittal(3).affine[[1, 0, 2, 3]])
    for number, volume, attributes in (
        (1, sagittal(1), {"SeriesDescription": "3-plane localizer"}),
        (2, sagittal(2, 3.5), {"SliceThickness": 3}),
        (5, sagittal(5), {"SeriesDescription": "DESS"}),
        (6, coronal, {"ImageType": ["DERIVED", "PRIMARY", "MPR"]}),
    ):
        save_series(volume, folder / f"SE{number}", series=number, **attributes, **STUDY | study)


def test_the_obvious_series_of_an_exam_is_taken_and_named(tmp_path):
    save_exam(tmp_path)
    scan = read_scan(tmp_path)
    assert_same_voxels_in_space(scan.volume, sagittal(5))
    assert scan.notes[0].startswith('Took series 5 "DESS" (12 sagittal slices of 1 mm)')
    assert_same_voxels_in_space(read_scan(tmp_path, series=2).volume, sagittal(2, 3.5))
    with pytest.raises(FileError, match="no series 9, only series 1"):
        read_scan(tmp_path, series=9)


def test_series_that_suit_equally_are_listed(tmp_path):
    save_exam(tmp_path)
    save_series(sagittal(7), tmp_path / "SE5", series=7, **STUDY)
    with pytest.raises(FileError, match=r"series 5 .* series 7 .* --series"):
        read_scan(tmp_path)


def test_nothing_is_chosen_between_two_people(tmp_path):
    save_series(sagittal(1), tmp_path, **STUDY)
    save_series(sagittal(2, 3.5), tmp_path, series=2, PatientID="p2")
    with pytest.raises(FileError, match="different people"):
        read_scan(tmp_path)


def test_an_exam_is_one_scan_of_a_batch_unless_it_has_both_knees(tmp_path):
    save_exam(tmp_path / "p1")
    save_exam(tmp_path / "p2", PatientID="p2")
    save_series(sagittal(7), tmp_path / "p2/SE7", series=7, **STUDY | {"PatientID": "p2"})
    assert list(find_scans([tmp_path])) == ["p1", "SE5", "SE7"]
    assert list(find_scans([tmp_path], SeriesChoice(series=5))) == ["p1", "p2"]


@pytest.mark.parametrize(
    "echoes",
    [
        [{"EchoNumbers": 1}, {"EchoNumbers": 2}],
        [{"EchoNumbers": 1, "EchoTime": 9}, {"EchoNumbers": 1, "EchoTime": 10}],
        [{"EchoTime": 9}, {"EchoTime": 30, "SeriesInstanceUID": "1.9"}],
    ],
    ids=["numbers", "times", "a series each"],
)
def test_the_first_echo_is_taken_unless_another_is_chosen(tmp_path, echoes):
    for number, attributes in enumerate(echoes, 1):
        save_series(sagittal(number), tmp_path / str(number), **attributes, **STUDY)
    assert list(find_scans([tmp_path]).values()) == [tmp_path]
    assert "Took echo 1" in read_scan(tmp_path).notes[0]
    for echo, seed in ((None, 1), (2, 2)):
        assert_same_voxels_in_space(read_scan(tmp_path, echo=echo).volume, sagittal(seed))
    with pytest.raises(FileError, match="no echo 3"):
        read_scan(tmp_path, echo=3)


@pytest.mark.parametrize(
    ("stray", "kind"),
    [(random_volume(1, (1, 7, 9)), "LOCALIZER"), (random_volume(1, (1, 5, 5)), "OTHER"), (sagittal(1), "P")],
    ids=["localiser", "another size", "phase"],
)
def test_strays_in_a_series_are_passed_over_by_name(tmp_path, stray, kind):
    save_series(sagittal(0), tmp_path)
    paths = save_series(stray, tmp_path / "more", ImageType=["ORIGINAL", "PRIMARY", kind])
    scan = read_scan(tmp_path)
    assert_same_voxels_in_space(scan.volume, sagittal(0))
    assert paths[0].name in scan.notes[0]


def test_a_slice_without_a_position_is_named(tmp_path):
    def strip(path):
        dataset = pydicom.dcmread(path)
        del dataset.ImagePositionPatient
        dataset.save_as(path)

    paths = save_series(sagittal(0), tmp_path)
    strip(paths[0])
    assert f"{paths[0].name}: no position" in read_scan(tmp_path).notes[0]
    strip(paths[5])
    with pytest.raises(FileError, match=f"No position is stated in .*{paths[5].name}"):
        read_scan(tmp_path)
