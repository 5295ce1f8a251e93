"""Stacks of planes, which is all that Cytomine keeps of a volume: one orientation for them, and OME-TIFF."""

import json
from io import BytesIO
from itertools import groupby
from pathlib import Path

import numpy as np
import tifffile
from defusedxml import ElementTree

from cytomorph.arrays import Array, FloatArray
from cytomorph.errors import VolumeError
from cytomorph.files.tiff_pages import check_pixels_present, decode_lzw, with_plain_sizes
from cytomorph.files.volumes.scan import NO_SPACING, Scan, check_shape, has_valid_axes, millimetres
from cytomorph.surfaces.volume import CANONICAL_AXES, Volume, to_canonical

SUFFIXES = (".ome.tif", ".ome.tiff", ".tif", ".tiff")

_PLACEMENT_KEY = "cytomorph_placement"
_PLACEMENT_VERSION = 1


def stack_volume(planes: Array, spacing: FloatArray) -> Volume:
    """Place (slice, row, column) values, with their spacing in millimetres, as if their orientation were canonical."""
    affine = np.eye(4)
    affine[:3, :3] = CANONICAL_AXES * spacing
    return Volume(planes, affine)


def encode(scan: Scan) -> bytes:
    """Write 16-bit OME-TIFF in the canonical orientation, with the scan's place in the patient as its description."""
    volume = to_canonical(scan.volume) if scan.is_oriented else scan.volume
    metadata: dict[str, object] = {"axes": "ZYX"}
    for axis, size in zip("ZYX", volume.spacing, strict=True):
        # Micrometres are OME's default unit, so they survive readers that ignore the unit.
        metadata[f"PhysicalSize{axis}"] = round(1000 * float(size), 6)
    if scan.is_oriented:
        placement = {_PLACEMENT_KEY: _PLACEMENT_VERSION, "shape": volume.values.shape, "lps": volume.affine.tolist()}
        metadata["Description"] = json.dumps(placement)
    content = BytesIO()
    planes = _to_16_bits(volume.values)
    tifffile.imwrite(content, planes, ome=True, photometric="minisblack", compression="zlib", metadata=metadata)
    return content.getvalue()


def _to_16_bits(values: Array) -> Array:
    low, high = float(values.min()), float(values.max())
    largest = np.iinfo(np.uint16).max
    if low >= 0 and high <= largest and np.array_equal(whole := values.astype(np.uint16), values):
        return whole
    low = min(low, 0.0)
    return np.rint((values.astype(np.float32) - low) * (largest / (high - low or 1))).astype(np.uint16)


def read(path: Path) -> Scan:
    """Read an OME-TIFF or ImageJ stack."""
    with tifffile.TiffFile(path) as tiff:
        # The header is checked first, since tifffile takes memory by its sizes to list the series.
        with_plain_sizes(tiff.pages.first)
        _check_planes_end(tiff)
        spacing, description = _ome_header(tiff.ome_metadata) if tiff.ome_metadata else (_imagej_spacing(tiff), "")
        series = _only_series(tiff)
        if not (spacing > 0).all():
            raise VolumeError(NO_SPACING)
        volume = stack_volume(_planes(series), spacing)
    return placed_scan(volume, description)


def _check_planes_end(tiff: tifffile.TiffFile) -> None:
    """Each plane points to the next, and tifffile would follow a loop until the memory is full."""
    seen = set()
    for page in tiff.pages:
        if page.offset in seen:
            raise VolumeError("is damaged: its list of planes runs in a circle.")
        seen.add(page.offset)


def _only_series(tiff: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    if len(tiff.series) != 1:
        raise VolumeError(f"holds {len(tiff.series)} separate images. Save the one to use as a stack of its own.")
    series = tiff.series[0]
    with_plain_sizes(series.keyframe)
    check_shape(series.shape)
    if series.axes != "ZYX":
        raise VolumeError(NO_SPACING if series.axes[0] in "QI" else f"has the axes {series.axes}, not Z, Y and X.")
    return series


def _planes(series: tifffile.TiffPageSeries) -> Array:
    pages = [page for page in series.pages if page is not None]
    if len(pages) != len(series.pages) or len(pages) not in (1, series.shape[0]):
        raise VolumeError("some of its planes are missing.")
    for page in pages:
        check_pixels_present(page, series.keyframe)
    if series.keyframe.compression != tifffile.COMPRESSION.LZW:
        return series.asarray()
    planes = []
    for tiff, own in groupby(pages, lambda page: page.parent):  # OME may spread a stack over several files.
        planes += decode_lzw(tiff, [page.index for page in own], series.keyframe)
    return np.stack(planes).reshape(series.shape)


def _ome_header(xml: str) -> tuple[FloatArray, str]:
    image = ElementTree.fromstring(xml).find("{*}Image")
    pixels = image.find("{*}Pixels")
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "TCZYX"}
    check_shape([size for axis, size in sizes.items() if size != 1 or axis in "YX"])
    spacing = [
        float(pixels.get(f"PhysicalSize{axis}", 0)) * millimetres(pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    ]
    return np.array(spacing), image.findtext("{*}Description", "")


def _imagej_spacing(tiff: tifffile.TiffFile) -> FloatArray:
    metadata = tiff.imagej_metadata or {}
    across, down = tiff.pages.first.resolution
    units = [metadata.get(key, metadata.get("unit", "")) for key in ("zunit", "yunit", "unit")]
    return np.array([metadata.get("spacing", 0), 1 / down, 1 / across]) * [millimetres(unit) for unit in units]


def placed_scan(stack: Volume, description: str) -> Scan:
    """Restore the place that `encode` recorded in a description, unless the stack was since cropped or resampled."""
    try:
        placement = json.loads(description)
        placed = Volume(stack.values, np.array(placement["lps"], float).reshape(4, 4))
        fits = (
            placement[_PLACEMENT_KEY] == _PLACEMENT_VERSION
            and tuple(placement["shape"]) == stack.values.shape
            and has_valid_axes(placed)
            and np.allclose(placed.spacing, stack.spacing, rtol=1e-3)
        )
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        fits = False
    return Scan(placed if fits else stack, is_oriented=fits)
