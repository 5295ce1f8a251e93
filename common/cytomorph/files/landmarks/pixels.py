"""Bring a file's coordinates into the pixels of its images, or say why they cannot be there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cytomorph.arrays import BoolArray, FloatArray
from cytomorph.dataset import Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.images.header import ImageHeader
from cytomorph.files.landmarks.table import LandmarkTable
from cytomorph.files.names import counted, some_of

# Programs disagree by up to a pixel on where an image's edge is.
EDGE_TOLERANCE = 1.0
# Points that all lie within this share of the image from its origin are lengths rather than pixels.
CORNER_SHARE = 0.12
MILLIMETRES = {"mm": 1.0, "cm": 10.0, "um": 0.001, "inch": 25.4}


def in_pixels(table: LandmarkTable, headers: Sequence[ImageHeader | None]) -> LandmarkTable:
    """Give specimens the size of their images, and points in their pixels. The y axis stays as it is.

    `headers` has None for a specimen without an image. For 3D Slicer's files, their pixel size is the one Slicer takes.
    """
    if table.unit in (*MILLIMETRES, "slicer", "percent"):
        unplaced = [one for one, header in zip(table.specimens, headers, strict=True) if header is None]
        if lost := [
            one.image for one in unplaced if one.is_digitised and not (one.scale and table.unit in MILLIMETRES)
        ]:
            unit = table.unit.replace("slicer", "mm")
            raise LandmarkFileError(
                f"{table.source}: is in {unit}, not in pixels, and there is no image to convert {some_of(lost)} with. "
                "Give --images a folder that holds them all."
            )
    specimens, conversions = [], dict[str, list[str]]()
    typical = _typical_extent(table, headers)
    for given, header in zip(table.specimens, headers, strict=True):
        factor, how = _factor(given, header, table, typical) if given.is_digitised else (1.0, "")
        specimen = _scaled(given, factor) if how else given
        if header is not None:
            specimen = replace(specimen, width=header.width, height=header.height)
        specimens.append(specimen.reflected_in_image() if header and specimen.reflected else specimen)
        conversions.setdefault(how, []).append(given.image)
    notes = [
        f"Converted to pixels {how} ({counted(len(images), 'specimen')}): {some_of(images)}."
        for how, images in conversions.items()
        if how
    ]
    return replace(table, specimens=specimens, unit="px").with_notes(*notes)


def check_inside(specimen: Specimen, names: Sequence[str], source: str) -> None:
    """Refuse a point, with y down, that does not lie on its image."""
    if specimen.width is None or specimen.height is None:
        return
    if (outside := lie_outside(specimen.points, specimen.width, specimen.height)).any():
        x, y = specimen.points[first := int(outside.argmax())]
        raise LandmarkFileError(
            f"{source}, {specimen.image}: landmark {names[first]} at ({x:g}, {y:g}) from the top left lies "
            f"outside the image, which is {specimen.width:g} x {specimen.height:g} pixels. "
            "Was the image resized, cropped or turned after it was digitised?"
        )


def lie_outside(points: FloatArray, width: float, height: float) -> BoolArray:
    """Mark the points that do not lie on an image of this size."""
    return ((points < -EDGE_TOLERANCE) | (points > np.array([width, height]) - 1 + EDGE_TOLERANCE)).any(axis=1)


def _scaled(specimen: Specimen, factor: float | FloatArray) -> Specimen:
    scaled = specimen.mapped(lambda points: np.round(points * factor, 6))
    # A scale that was given for the file's pixels must hold for the image's.
    is_resized = np.ndim(factor) == 1 and specimen.scale
    scale = float(specimen.scale / np.mean(factor)) if specimen.scale and is_resized else specimen.scale
    return replace(scaled, radius=specimen.radius * np.mean(factor), scale=scale)


def _factor(
    specimen: Specimen, header: ImageHeader | None, table: LandmarkTable, typical: float
) -> tuple[float | FloatArray, str]:
    """Give the pixels in one of the file's units, and the words for a conversion, if it takes one."""
    where, unit = f"{table.source}, {specimen.image}", table.unit
    if unit in MILLIMETRES:
        return _from_length(specimen, header, unit, where)
    if header is None:
        return 1.0, ""
    if unit == "percent":
        return np.array([header.width, header.height]) / 100, "from percentages"
    if unit == "slicer":
        return _from_slicer(header, where)
    if (stretch := _resizing(specimen, header, where)) is not None:
        return stretch, "of images that were resized after they were digitised"
    if unit == "imagej" and header.pixel_size:
        return _from_imagej(specimen, header, header.pixel_size, typical, where)
    return (1.0, "") if unit == "px" else _from_unnamed_unit(specimen, header, typical, where)


def _from_length(specimen: Specimen, header: ImageHeader | None, unit: str, where: str) -> tuple[float, str]:
    if specimen.scale:
        return 1 / specimen.scale, f"from {unit}, with the file's scale"
    if header and header.pixel_size:
        return MILLIMETRES[unit] / header.pixel_size, f"from {unit}, with the image's calibration"
    raise LandmarkFileError(
        f"{where}: holds lengths in {unit}, not pixel positions, and neither the file nor the image gives the size of "
        "a pixel. Use the file as it was digitised, or add its scale."
    )


def _from_slicer(header: ImageHeader, where: str) -> tuple[float, str]:
    if header.pixel_size is None:
        raise LandmarkFileError(
            f"{where}: is in 3D Slicer's mm, and the size that Slicer gave this image's pixels is not known. "
            "If it was 1 mm, pass --unit px."
        )
    return 1 / header.pixel_size, "" if header.pixel_size == 1 else "from 3D Slicer's mm"


def _resizing(specimen: Specimen, header: ImageHeader, where: str) -> FloatArray | None:
    """Give the stretch from the size that the file states to the image's, where the two differ."""
    width, height = specimen.width or header.width, specimen.height or header.height
    if (width, height) == (header.width, header.height):
        return None
    stretch = np.array([header.width / width, header.height / height])
    rounding = 1 / min(width, header.width) + 1 / min(height, header.height)
    if abs(stretch[0] / stretch[1] - 1) > rounding or lie_outside(specimen.points, width, height).any():
        raise LandmarkFileError(
            f"{where}: the file says that the image is {width:g} x {height:g} pixels, but it is {header.width} x "
            f"{header.height}, and not merely resized. Use the images that were digitised."
        )
    return stretch


def _from_imagej(
    specimen: Specimen, header: ImageHeader, pixel_size: float, typical: float, where: str
) -> tuple[float, str]:
    """ImageJ measures a calibrated image in its unit, and does not write down which that is."""
    factors = {"px": 1.0} | {unit: length / pixel_size for unit, length in MILLIMETRES.items()}
    points = specimen.points[specimen.present]
    possible = {unit: factor for unit, factor in factors.items() if _fills(points * factor, header)}
    on_grid = {unit: factor for unit, factor in possible.items() if _lie_on_grid(points, factor, 0.5)}
    likely = on_grid or possible or {"px": 1.0}
    if max(likely.values()) > 1.001 * min(likely.values()):
        raise LandmarkFileError(
            f"{where}: the image is calibrated, so ImageJ may have measured in {' or '.join(likely)}. "
            "Say which with --unit."
        )
    unit, factor = next(iter(likely.items()))
    if unit == "px":
        return _from_unnamed_unit(specimen, header, typical, where)
    return factor, f"from ImageJ's {unit}, with the image's calibration"


def _lie_on_grid(points: FloatArray, factor: float, step: float) -> bool:
    """Clicks land on whole or half pixels, unless the view was enlarged. Files give at least three decimals."""
    return bool((np.abs(points * factor - step * np.round(points * factor / step)) <= min(0.0006 * factor, 0.1)).all())


def _from_unnamed_unit(specimen: Specimen, header: ImageHeader, typical: float, where: str) -> tuple[float, str]:
    """Take coordinates for lengths if they are too small for pixels, or become whole pixels when divided."""
    size, how = specimen.scale, "with the file's scale"
    if size is None:
        size, how = header.pixel_size, "from mm, with the image's calibration"
    points, huddles = specimen.points[specimen.present], _huddles(specimen.points, header, typical)
    if size and _fills(points / size, header):
        were_clicks = len(points) >= 3 and _lie_on_grid(points, 1 / size, 1) and not _lie_on_grid(points, 1, 0.25)
        if huddles or were_clicks:
            return 1 / size, how
    if not huddles:
        return 1.0, ""
    raise LandmarkFileError(
        f"{where}: all its landmarks huddle within {np.nanmax(specimen.points):.3g} pixels of a corner of the image, "
        f"which is {header.width} x {header.height}. They look scaled to millimetres or another unit, but must be in "
        "pixels. Use the file as it was digitised, or add its scale. If they are pixels, pass --unit px."
    )


def _reach(points: FloatArray, header: ImageHeader) -> float:
    """How far points go from the origin, as a share of the image."""
    return float(np.nanmax(points / [header.width, header.height]))


def _fills(points: FloatArray, header: ImageHeader) -> bool:
    return _reach(points, header) >= CORNER_SHARE and not lie_outside(points, header.width, header.height).any()


def _extent(points: FloatArray, header: ImageHeader) -> float:
    return _reach(points - np.nanmin(points, axis=0), header)


def _typical_extent(table: LandmarkTable, headers: Sequence[ImageHeader | None]) -> float:
    """Give the median size of the specimens that lie away from the origin; 0 if most lie in its corner."""
    pairs = [
        (one.points, header)
        for one, header in zip(table.specimens, headers, strict=True)
        if header and one.is_digitised
    ]
    extents = [_extent(points, header) for points, header in pairs if _reach(points, header) >= CORNER_SHARE]
    return float(np.median(extents)) if 2 * len(extents) > len(pairs) else 0.0


def _huddles(points: FloatArray, header: ImageHeader, typical: float) -> bool:
    """Tell whether points crowd at the origin.

    A small animal may really sit in the corner, but then it is as large as those elsewhere.
    """
    present = points[np.isfinite(points[:, 0])]
    if len(present) < 3 or not (present % 1).any() or _reach(present, header) >= CORNER_SHARE:
        return False
    return typical == 0 or _extent(present, header) < typical / 4
