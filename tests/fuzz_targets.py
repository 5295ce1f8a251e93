"""What the fuzzer damages, and what must hold of anything that is still read."""

import gzip
import random
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import SimpleITK as sitk  # noqa: N813
from PIL import Image

import sample_files as samples
from cytomorph.errors import CytomorphError, ModelError
from cytomorph.files.disk import MAX_VOLUME_VOXELS, files_below
from cytomorph.files.images import decode_image
from cytomorph.files.knee_models import load_knee_model
from cytomorph.files.landmarks import read_landmarks, write_landmarks
from cytomorph.files.landmarks.matching import match_images
from cytomorph.files.models import model_from_bytes, model_from_container, model_to_bytes, model_to_container
from cytomorph.files.nudges import nudges_to_bytes, read_nudges
from cytomorph.files.volumes import read_scan, volume_to_bytes
from cytomorph.knee.graphs import GraphSize, KneeGraph
from cytomorph.knee.nudges import Nudge
from cytomorph.knee.segmentation import Findings, Segmentation
from cytomorph.knee.stored.model import model_from_arrays, model_to_arrays
from cytomorph.knee.stored.state import state_from_arrays, state_to_arrays
from cytomorph.landmarks.detectors import detector_class
from cytomorph.surfaces.columns import Columns
from cytomorph.surfaces.graph import pair_columns
from cytomorph.surfaces.volume import Volume
from damaging import damage_archive, damage_array, damage_bytes, damage_json, damage_text
from leaves import draw_leaf, draw_leaves
from sample_volumes import random_volume, save_enhanced, save_series

NAME = "fuzzed"


@cache
def landmark_samples():
    kinds = "TPS LONG WIDE DEEPLABCUT DLIB COCO STEREOMORPH IMAGEJ ISBI"
    kinds += " CVAT LABEL_STUDIO SLEAP NTS MORPHOLOGIKA NAPARI LABELME MARKUPS FCSV"
    texts = [getattr(samples, name) for name in kinds.split()]
    texts += [
        samples.TPS.replace("IMAGE=a", "CURVES=1\nPOINTS=2\n1 2\n3 4\nIMAGE=a"),
        samples.WIDE.replace(",", ";").replace(".5", ",5"),
        "image,landmark,x,y,confidence,radius,id,scale,origin\na,1,15,6,0.2,3,k,0.1,predicted\na,2,7,8,,,k,0.1,placed\n",
        samples.TPS.replace(
            "ID=7", "ID=7\nCOMMENT=torn cytomorph: mirrored; predicted (10500 20000) 0.9 2; rejected; end"
        ),
        "image,X1,Y1,X2,Y2,sex,origin1,origin2,predicted_at1\na,15,6,7,8,f,predicted,placed,(15000 6000)\n",
        " ,Label,X,Y,Slice\n1,s:tip:a,15,6,1\n2,s:tip:b,7,8,2\n",
        " ,Label,X,Y\n1,a.jpg:1,15,6\n2,b.jpg,7,8\n",
        "a\t15\t6\t7\t8\nb\t15\t6\tNA\tNA\n",
    ]
    return [text.encode() for text in texts]


@cache
def workbook_sample():
    return samples.workbook_bytes(points=[["image", "landmark", "x", "y"], ["a.jpg", 1, 10.5, 20], ["a.jpg", 2]])


@cache
def image_samples():
    colour = draw_leaf(0)[0][::8, ::8].copy()
    deep, picture, exif = colour[..., 0].astype(np.uint16) * 16, Image.fromarray(colour), Image.Exif()
    exif[274] = 6
    kinds = {"JPEG": "L RGB CMYK", "PNG": "L LA P RGBA", "BMP": "P RGB", "TIFF": "1 P RGBA CMYK"}
    kinds |= {"WEBP": "RGB RGBA", "JPEG2000": "L RGBA"}
    planes = colour.transpose(2, 0, 1)
    return [
        *(samples.pillow_bytes(picture.convert(m), kind, exif=exif) for kind in kinds for m in kinds[kind].split()),
        samples.pillow_bytes(picture, "JPEG", progressive=True),
        samples.pillow_bytes(deep, "PNG"),
        *(samples.tiff_bytes(colour, compression=method) for method in ("lzw", "zlib", "packbits", "jpeg")),
        samples.tiff_bytes(deep, bitspersample=12),
        samples.pillow_bytes(picture.convert("CMYK"), "TIFF", compression="tiff_lzw"),
        samples.tiff_bytes(deep, tile=(16, 16), bigtiff=True),
        samples.tiff_bytes(planes, imagej=True, resolution=(9, 9), metadata={"axes": "CYX", "unit": "mm"}),
        samples.tiff_bytes(planes, ome=True, photometric="minisblack", compression="lzw", metadata={"axes": "CYX"}),
        samples.dicom_bytes(deep, "MONOCHROME1"),
        samples.dicom_bytes(colour, "RGB"),
        samples.dicom_bytes(deep, syntax=pydicom.uid.JPEGLSLossless, frame=bytes(imagecodecs.jpegls_encode(deep))),
        samples.dicom_bytes(deep, syntax=pydicom.uid.JPEGLossless, frame=imagecodecs.jpeg8_encode(deep, lossless=True)),
    ]


@cache
def model_sample(method):
    model = detector_class(method)(preset="fast").fit(*draw_leaves(range(6)), n_jobs=1)
    return model_to_container(model), model_to_bytes(model), draw_leaf(9)[0]


@cache
def volume_samples():
    """Each sample is the name to read, and the files in its folder."""
    volume = random_volume(0, (4, 5, 6))
    ome = {"axes": "ZYX", "PhysicalSizeZ": 1500, "PhysicalSizeY": 400, "PhysicalSizeX": 500}
    imagej = {"axes": "ZYX", "spacing": 1.5, "unit": "mm"}
    options = {"photometric": "minisblack"}
    single = [(suffix, volume_to_bytes(volume, suffix)) for suffix in (".nii", ".nii.gz", ".mha", ".nrrd", ".ome.tif")]
    single += [
        (".ome.tif", samples.tiff_bytes(volume.values, ome=True, metadata=ome, compression="lzw", **options)),
        (".tif", samples.tiff_bytes(volume.values, imagej=True, resolution=(2, 2), metadata=imagej, **options)),
    ]
    found = [(NAME + suffix, {NAME + suffix: content}) for suffix, content in single]
    image = sitk.GetImageFromArray(volume.values)
    writers = {NAME + suffix: partial(sitk.WriteImage, image) for suffix in (".mha", ".nrrd", ".mhd", ".nhdr")}
    writers |= {NAME: partial(save_series, volume), f"{NAME}.dcm": partial(save_enhanced, volume)}
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, name))
            found.append(
                (name, {str(path.relative_to(folder)): path.read_bytes() for path in files_below(Path(folder))})
            )
    return found


@cache
def knee_model_sample():
    return model_to_arrays(load_knee_model())


@cache
def knee_state_sample():
    """A knee of two octahedra, with one nudge."""
    size, corners = GraphSize(4, 12, 2, n_nodes=13, spacing=0.5), np.vstack([np.eye(3), -np.eye(3)])
    faces = np.array([(x, y, z) if (x + y + z) % 2 else (x, z, y) for x in (0, 3) for y in (1, 4) for z in (2, 5)])
    rays = corners[:, None] * (3 + size.spacing * np.arange(size.n_nodes))[:, None]
    columns = tuple(Columns((rays + np.array([10, 10, z])).astype("f4"), size.base, size.spacing) for z in (24, 10))
    rim = corners[:, 2] == 0
    graph = KneeGraph(size, (faces, faces), columns, (pair_columns(*columns, 6.0),), (rim, rim))
    costs = list(np.random.default_rng(0).integers(0, 250, (4, 6, size.n_nodes), np.int32))
    knee = Segmentation(graph, costs, Volume(np.ones((20, 20, 34), bool), np.eye(4)), Findings("left", "gradient"))
    knee.nudge(Nudge("a", 2, columns[0].points[0, 6]))
    return state_to_arrays(knee)


def use_landmarks(content, rng):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, NAME)
        path.write_bytes(content)
        format, y_axis = rng.choice([("long", "down"), ("wide", "up"), ("morphoj", "down"), ("tps", "up")])
        table = read_landmarks(path, y_axis=y_axis)
        for specimen in table.specimens:
            assert specimen.points.shape == (len(table.names), 2)
            assert not np.isinf(specimen.points).any()
        match_images(table, ["a.jpg", "left/b.jpg"], "images")
        write_landmarks(table, path, format)


def fuzz_landmarks(rng):
    use_landmarks(damage_text(rng.choice(landmark_samples()), rng), rng)


def fuzz_workbooks(rng):
    use_landmarks(damage_archive(workbook_sample(), rng), rng)


def fuzz_images(rng):
    image = decode_image(damage_bytes(rng.choice(image_samples()), rng), NAME, colour=rng.random() < 0.5)
    assert image.size and image.shape[2:] in ((), (3,)) and image.ndim >= 2 and image.dtype.kind in "uif"


def fuzz_volumes(rng):
    name, files = rng.choice(volume_samples())
    victim = rng.choice(list(files))
    if name.endswith(".gz") and rng.random() < 0.7:
        damaged = gzip.compress(damage_bytes(gzip.decompress(files[victim]), rng))
    else:
        damaged = rng.choice([damage_bytes, damage_text])(files[victim], rng)
    with tempfile.TemporaryDirectory() as folder:
        for relative, content in (files | {victim: damaged}).items():
            Path(folder, relative).parent.mkdir(exist_ok=True)
            Path(folder, relative).write_bytes(content)
        volume = read_scan(Path(folder, name)).volume
    assert volume.values.ndim == 3 and min(volume.values.shape) > 1 and np.isfinite(volume.values).all()
    assert np.isfinite(volume.affine).all() and (volume.spacing > 0).all()


def fuzz_nudges(rng):
    text = rng.choice([samples.NUDGES, samples.NUDGES.replace(",", ";").replace(".", ",")])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, NAME)
        path.write_bytes(damage_text(text.encode(), rng))
        nudges = read_nudges(path)
        path.write_bytes(nudges_to_bytes(nudges))
        try:
            assert read_nudges(path) == nudges
        except CytomorphError as error:
            raise AssertionError("nudges that were read cannot be read back") from error


def damage_stored(meta, arrays, rng):
    """A checksum stops accidents, but not a file that was written wrongly."""
    arrays, name, choice = dict(arrays), rng.choice(sorted(arrays)), rng.random()
    if choice < 0.35:
        meta = damage_json(meta, rng)
    elif choice < 0.39:
        del arrays[name]
    else:
        arrays[name] = damage_array(arrays[name], rng)
    return meta if isinstance(meta, dict) else {}, arrays


def load_damaged(load, sample, rng):
    """Leave out the archive, which `fuzz_models` damages, and which takes long to pack."""
    try:
        with np.errstate(all="ignore"):
            load(*damage_stored(*sample, rng))
    except ModelError as error:
        raise ModelError(f"{NAME}: {error}") from error


def fuzz_knee_models(rng):
    load_damaged(model_from_arrays, knee_model_sample(), rng)


def fuzz_knee_states(rng):
    load_damaged(partial(state_from_arrays, max_voxels=MAX_VOLUME_VOXELS), knee_state_sample(), rng)


def fuzz_models(rng, method="cascade"):
    container, content, image = model_sample(method)
    with np.errstate(all="ignore"):
        if rng.random() < 0.15:
            model = model_from_bytes(damage_archive(content, rng), NAME)
        else:
            meta, arrays = damage_stored(container.meta, container.arrays, rng)
            model = model_from_container(replace(container, meta=meta, arrays=arrays), NAME)
        prediction = model.predict(image)
    assert prediction.points.shape == (len(model.names_), 2)
    assert np.isfinite([*prediction.points.T, prediction.confidence, prediction.radius]).all()


TARGETS = {
    "landmarks": fuzz_landmarks,
    "workbooks": fuzz_workbooks,
    "images": fuzz_images,
    "volumes": fuzz_volumes,
    "nudges": fuzz_nudges,
    "models": fuzz_models,
    "knee-models": fuzz_knee_models,
    "knee-states": fuzz_knee_states,
}


def run_case(target, number, **options):
    """Give "read" or "refused". Any other ending raises."""
    try:
        TARGETS[target](random.Random(f"{target} {number}"), **options)
    except CytomorphError as error:
        assert NAME in str(error), f"the message does not name the file: {error}"
        return "refused"
    except Exception as error:
        error.add_note(f"--target {target} --first {number} --cases 1")
        raise
    return "read"
