"""One way out to TPS, long and wide CSV, and MorphoJ's text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from io import StringIO
from os import PathLike
from pathlib import Path

import numpy as np

from cytomorph.dataset import Dataset, Specimen
from cytomorph.files.choices import LandmarkOutput, OutputFormat, YAxis
from cytomorph.files.disk import write_file
from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.columns import cell, one_line, point_columns, specimen_columns
from cytomorph.files.landmarks.marks import MORPHOJ_HEADING, comment_of, with_check_digits
from cytomorph.files.landmarks.numbers import spell
from cytomorph.files.landmarks.pixels import in_pixels
from cytomorph.files.landmarks.table import COUNTED_FROM, LEAST_CONFIDENCE, LandmarkTable
from cytomorph.files.landmarks.tps import COMMENT
from cytomorph.files.names import counted, numbered_names, some_of, without_image_suffix

MORPHOJ_GAP = "9999"

_FORMAT_OF_SUFFIX: dict[str, OutputFormat] = {".csv": "long", ".tsv": "long", ".tps": "tps", ".txt": "morphoj"}
_FIXED_Y_AXIS: dict[OutputFormat, YAxis] = {"long": "down", "tps": "up"}


def output_format(path: Path, format: OutputFormat | None = None, y_axis: YAxis | None = None) -> OutputFormat:
    """Settle the format of an output, or refuse it. Call this before a long job."""
    suffix = path.suffix.lower()
    format = format or _FORMAT_OF_SUFFIX.get(suffix)
    if format is None or suffix in (".xls", ".xlsx", ".xml", ".json"):
        raise LandmarkFileError(
            f"{path}: landmarks are written as .csv, .tsv, .tps or MorphoJ's .txt. Use one of these suffixes."
        )
    if y_axis is not None and _FIXED_Y_AXIS.get(format, y_axis) != y_axis:
        raise LandmarkFileError(
            f"{path}: y always points {_FIXED_Y_AXIS[format]} in the {format} format. Leave out --out-y-axis."
        )
    return format


def output_y_axis(format: OutputFormat, asked: YAxis | None, current: YAxis | None) -> YAxis:
    """Formats that have no convention keep the direction that the points have."""
    return _FIXED_Y_AXIS.get(format) or asked or current or "down"


def write_landmarks(
    landmarks: Dataset | LandmarkTable,
    path: str | PathLike[str],
    format: OutputFormat | None = None,
    *,
    y_axis: YAxis | None = None,
    min_confidence: float | None = None,
    reflect_mirrored: bool = False,
    overwrite: bool = True,
) -> list[str]:
    """Write landmarks in pixels, with predictions marked, and return what its user should know.

    Parameters
    ----------
    format
        By default it follows the suffix: .csv and .tsv are long, .tps is TPS and .txt is MorphoJ's.
    y_axis
        Which way y should point in a wide or MorphoJ file. Wherever y is turned, specimens need their height.
    min_confidence
        Predictions of a lower confidence are written as missing. By default, a long table keeps all, and the other
        formats lose only those that have none at all.
    reflect_mirrored
        Reflect mirror images to the usual side. Those specimens need their width.
    overwrite
        Without it, a file of that name stays, the landmarks go to a name beside it, and a FileError says so.
    """
    path = Path(path)
    table = LandmarkTable.of(landmarks) if isinstance(landmarks, Dataset) else replace(landmarks, notes=[])
    table = in_pixels(table, [None] * len(table.specimens))
    format = output_format(path, format, y_axis)
    y_axis = output_y_axis(format, y_axis, table.y_axis)
    if min_confidence is None:
        min_confidence = 0.0 if format == "long" else LEAST_CONFIDENCE
    if reflect_mirrored:
        table = table.with_mirrored_reflected()
    table = table.with_y_axis(y_axis).without_doubtful(min_confidence)
    if not table.names and format != "tps":
        raise LandmarkFileError(f"{table.source}: lists specimens, but no landmarks to write.")
    if format == "tps":
        text = "".join(map(_tps_record, table.specimens))
    elif format == "morphoj":
        text = "".join("\t".join(row) + "\n" for row in _morphoj_rows(table))
    else:
        rows = _long_rows(table) if format == "long" else _wide_rows(table)
        text = _delimited(rows, "\t" if path.suffix.lower() in (".tsv", ".txt") else ",")
    write_file(path, text.encode(errors="replace"), overwrite=overwrite)
    return [f"{path.name}: {note}" for note in (*table.notes, *_notes(table, format, y_axis))]


def write_chosen(table: LandmarkTable, choice: LandmarkOutput, *, overwrite: bool) -> list[str]:
    """Write the landmark file that a user's options describe."""
    if choice.out is None:
        raise LandmarkFileError("There is no landmark file to write to.")
    return write_landmarks(
        table,
        choice.out,
        choice.format,
        y_axis=choice.out_y_axis,
        min_confidence=choice.min_confidence,
        reflect_mirrored=choice.reflect_mirrored,
        overwrite=overwrite,
    )


def _tps_record(specimen: Specimen) -> str:
    image, stem = specimen.image, without_image_suffix(specimen.image)
    # A name that may be no more than the specimen's label is not passed off as a file's.
    names_image = specimen.key is not None or (specimen.id != image and (stem != image or bool(specimen.id)))
    remark = specimen.extras.get(COMMENT, "")
    labels = {
        "IMAGE": image if names_image else "",
        "ID": specimen.id or stem,  # Some readers reject a record without one.
        "SCALE": spell(specimen.scale),
        "COMMENT": f"{remark if isinstance(remark, str) else ''} {comment_of(specimen)}",
    }
    lines = [f"LM={len(specimen.points)}"]
    lines += [f"{spell(x, '-1')} {spell(y, '-1')}" for x, y in specimen.points.tolist()]
    lines += [f"{key}={one_line(value)}" for key, value in labels.items() if one_line(value)]
    return "\n".join(lines) + "\n"


def _long_rows(table: LandmarkTable) -> Iterable[Sequence[str]]:
    if repeated := [
        name for name, count in Counter(specimen.image for specimen in table.specimens).items() if count > 1
    ]:
        raise LandmarkFileError(
            f"{table.source}: has several specimens for {some_of(repeated)}, and a long table holds one an image. "
            "Write TPS or a wide table instead."
        )
    of_points, of_specimens, names = point_columns(table), specimen_columns(table), [cell(name) for name in table.names]
    # Ratings stand beside the coordinates, and marks at the end.
    ratings = {heading: of_points.pop(heading) for heading in ("confidence", "radius") if heading in of_points}
    yield ["image", "landmark", "x", "y", *ratings, *of_specimens, *of_points]
    for index, specimen in enumerate(table.specimens):
        image, labels = cell(specimen.image), [cells[index] for cells in of_specimens.values()]
        for number, (name, position) in enumerate(zip(names, specimen.points.tolist(), strict=True)):
            rated, marked = ([cells[index][number] for cells in part.values()] for part in (ratings, of_points))
            yield [image, name, *map(spell, position), *rated, *labels, *marked]


def _headings(names: Sequence[str], words: Sequence[str]) -> list[str]:
    """Head a column for each landmark and word: X1 and origin1, or nose_x and nose_origin."""
    if all(name.isdecimal() for name in names):
        return [f"{word.upper() if word in ('x', 'y') else word}{name}" for name in names for word in words]
    return [cell(f"{name}_{word}") for name in names for word in words]


def _wide_rows(table: LandmarkTable) -> Iterable[Sequence[str]]:
    of_points, of_specimens = point_columns(table), specimen_columns(table)
    details = [heading for word in of_points for heading in _headings(table.names, [word])]
    yield ["image", *_headings(table.names, "xy"), *of_specimens, *details]
    for index, specimen in enumerate(table.specimens):
        yield [
            cell(specimen.image),
            *map(spell, specimen.points.ravel().tolist()),
            *(cells[index] for cells in of_specimens.values()),
            *(value for cells in of_points.values() for value in cells[index]),
        ]


def _morphoj_label(name: str) -> str:
    """MorphoJ splits at any tab, comma or semicolon, and knows no quotes."""
    return re.sub(r'[\t,;"]', "_", name)


def _morphoj_rows(table: LandmarkTable) -> Iterable[Sequence[str]]:
    heading = MORPHOJ_HEADING if any(specimen.predicted.any() for specimen in table.specimens) else "ID"
    yield [heading, *map(_morphoj_label, _headings(table.names, "xy"))]
    for specimen in table.specimens:
        points = zip(specimen.points.tolist(), specimen.predicted, strict=True)
        marked = [with_check_digits(*point) if is_predicted else point for point, is_predicted in points]
        yield [
            _morphoj_label(cell(specimen.image)),
            *(spell(value, MORPHOJ_GAP) for point in marked for value in point),
        ]


def _delimited(rows: Iterable[Sequence[str]], delimiter: str) -> str:
    text = StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _notes(table: LandmarkTable, format: OutputFormat, y_axis: YAxis) -> Iterable[str]:
    gaps = counted(n_gaps := sum(int(np.isnan(specimen.points[:, 0]).sum()) for specimen in table.specimens), "point")
    unscaled = [specimen.image for specimen in table.specimens if specimen.scale is None]
    has_scales = len(unscaled) < len(table.specimens)
    yield from _side_notes(table, format)
    if format not in _FIXED_Y_AXIS:
        yield f"y counts from the {COUNTED_FROM[y_axis]} of the image, so read it back with --y-axis {y_axis}."
    if format == "tps" and n_gaps:
        yield f"{gaps} missing, written as -1 -1. geomorph takes these for gaps only with negNA = TRUE."
    if format == "tps" and table.names != numbered_names(len(table.names)):
        yield f"TPS has no landmark names. Their order is {some_of(table.names, 100)}."
    if format in ("tps", "morphoj") and (unplaced := _without_a_place(table, format)):
        yield f"this format has no place for {some_of(unplaced)}. A long or a wide table has."
    if format == "morphoj":
        yield from _morphoj_notes(table, gaps if n_gaps else "", has_scales)
    elif has_scales and unscaled:
        yield f"only some specimens have a scale, so an analysis could mix units. Without one: {some_of(unscaled)}."


def _side_notes(table: LandmarkTable, format: OutputFormat) -> Iterable[str]:
    if mirrored := [specimen.image for specimen in table.specimens if specimen.mirrored and not specimen.reflected]:
        yield f"mirror images of the usual side ({len(mirrored)}), with points as they lie: {some_of(mirrored, 100)}."
    if reflected := [specimen.image for specimen in table.specimens if specimen.reflected]:
        caution = " Do not train on this file, which cannot mark them." if format == "morphoj" else ""
        yield f"reflected to the usual side ({len(reflected)}): {some_of(reflected, 100)}.{caution}"


def _without_a_place(table: LandmarkTable, format: OutputFormat) -> list[str]:
    kept = ["origin", "predicted_at", "scale"]
    if format == "tps":
        kept += ["confidence", "radius", "id", "mirrored", "reflected", "as_displayed", COMMENT]
    return [heading for heading in (*specimen_columns(table), *point_columns(table)) if heading not in kept]


def _morphoj_notes(table: LandmarkTable, gaps: str, has_scales: bool) -> Iterable[str]:
    if gaps:
        yield f"{gaps} missing, written as {MORPHOJ_GAP}."
    if has_scales:
        yield "coordinates are in pixels, as this format has no place for a scale. MorphoJ also reads TPS, which has."
    if changed := [specimen.image for specimen in table.specimens if _morphoj_label(specimen.image) != specimen.image]:
        yield f"delimiters and quotes in these names became underscores: {some_of(changed)}."
