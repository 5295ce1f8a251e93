"""Small volumes at random places, and DICOM and Slicer files of them."""

import numpy as np
import pydicom
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from scipy.spatial.transform import Rotation

from cytomorph.surfaces.volume import Volume, to_canonical


def random_volume(seed, shape=(12, 7, 9)):
    rng = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=seed).as_matrix() * rng.uniform(0.3, 3, 3) * rng.choice([-1, 1], 3)
    affine[:3, 3] = rng.uniform(-100, 100, 3)
    return Volume(rng.integers(0, 4000, shape, np.uint16), affine)


def dicom_file(volume, pixels, series):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID, dataset.SeriesNumber = uid.MRImageStorage, f"1.2.{series}", series
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    dataset.PixelSpacing = volume.spacing[1:].round(6).tolist()
    dataset.ImageOrientationPatient = (volume.affine[:3, :3] / volume.spacing).T[:0:-1].ravel().round(6).tolist()
    return dataset


def position(volume, index):
    return volume.to_points(np.array([index, 0, 0])).round(4).tolist()


def save_series(volume, folder, *, series=1, **attributes):
    """Save slices under names and instance numbers that say nothing of their order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, number in enumerate(np.random.default_rng(series).permutation(len(volume.values))):
        dataset = dicom_file(volume, volume.values[index], series)
        dataset.update({"InstanceNumber": number, "ImagePositionPatient": position(volume, index), **attributes})
        paths.append(folder / f"S{series}E{attributes.get('EchoNumbers', '')}I{number}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def save_enhanced(volume, path):
    """Save one multi-frame file, with its frames in no order."""

    def holding(**attributes):
        dataset = pydicom.Dataset()
        dataset.update(attributes)
        return dataset

    order = np.random.default_rng(0).permutation(len(volume.values))
    dataset = dicom_file(volume, volume.values[order], 1)
    dataset.SOPClassUID = uid.EnhancedMRImageStorage
    dataset.SharedFunctionalGroupsSequence = [
        holding(
            PixelMeasuresSequence=[holding(PixelSpacing=dataset.pop("PixelSpacing").value)],
            PlaneOrientationSequence=[holding(ImageOrientationPatient=dataset.pop("ImageOrientationPatient").value)],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        holding(PlanePositionSequence=[holding(ImagePositionPatient=position(volume, index))]) for index in order
    ]
    dataset.save_as(path, enforce_file_format=True)


def save_segmentation(path, layers, affine, segments, *, keys=True):
    """Save as 3D Slicer does. Each segment is a name, a layer and a value."""
    is_layered, values = len(layers) > 1, np.stack(layers, axis=-1).astype(np.uint8)
    steps = [f"({','.join(map(str, column))})" for column in affine[:3].T.tolist()]
    lines = [
        f"NRRD0004\ntype: unsigned char\ndimension: {3 + is_layered}\nspace: left-posterior-superior\nencoding: raw",
        f"sizes: {' '.join(map(str, values.shape[::-1][not is_layered :]))}",
        f"space directions: {'none ' * is_layered}{' '.join(steps[2::-1])}\nspace origin: {steps[3]}",
        f"kinds: {'list ' * is_layered}domain domain domain",
    ]
    for index, (name, layer, value) in enumerate(segments):
        lines.append(f"Segment{index}_Name:={name}")
        lines += [f"Segment{index}_Layer:={layer}", f"Segment{index}_LabelValue:={value}"] * keys
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join([*lines, "\n"]).encode() + values.tobytes())


def assert_same_voxels_in_space(first, second):
    first, second = to_canonical(first), to_canonical(second)
    assert_array_equal(first.values, second.values)
    assert_allclose(first.affine, second.affine, atol=2e-3)
