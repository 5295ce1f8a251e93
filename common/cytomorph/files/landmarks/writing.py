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

from cytomorph.dataset import Dataset, Origin, Specimen
from cytomorph.errors import LandmarkFileError
from cytomorph.files.choices import LandmarkOutput, OutputFormat, YAxis
from cytomorph.files.disk import write_file
from cytomorph.files.landmarks.marks import MORPHOJ_HEADING, comment_of, position_cells, with_check_digits
from cytomorph.files.landmarks.pixels import in_pixels
from cytomorph.files.landmarks.table import COUNTED_FROM, LEAST_CONFIDENCE, LandmarkTable, with_curves_as_points
from cytomorph.files.landmarks.tables.rows import find_roles
from cytomorph.files.landmarks.text import as_text, is_number, spell
from cytomorph.files.landmarks.tps import COMMENT
from cytomorph.files.names import SLIDERS_SUFFIX, counted, numbered_names, some_of, without_image_suffix
from cytomorph.shapes.curves import CurveIndex, find_curves, on_curves, sliders

MORPHOJ_GAP = "9999"

_FORMAT_OF_SUFFIX: dict[str, OutputFormat] = {".csv": "long", ".tsv": "long", ".tps": "tps", ".txt": "morphoj"}
_FIXED_Y_AXIS: dict[OutputFormat, YAxis] = {"long": "down", "tps": "up"}

_TRUTHS = {None: "", True: "TRUE", False: "FALSE"}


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
    """Settle the y axis. Formats that have no convention keep the direction that the points have."""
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

    A file with curves gets geomorph's table of sliders beside it, whose name ends in .sliders.csv.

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
    (table,) = with_curves_as_points([table], None)
    table = in_pixels(table, [None] * len(table.specimens)).with_numbers()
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
        table = _in_tps_order(table)
        text = "".join(_tps_record(specimen, find_curves(table.names)) for specimen in table.specimens)
    elif format == "morphoj":
        text = "".join("\t".join(row) + "\n" for row in _morphoj_rows(table))
    else:
        rows = _long_rows(table) if format == "long" else _wide_rows(table)
        text = _delimited(rows, "\t" if path.suffix.lower() in (".tsv", ".txt") else ",")
    write_file(path, text.encode(errors="replace"), overwrite=overwrite)
    notes = [*table.notes, *_notes(table, format, y_axis)]
    if find_curves(table.names):
        beside = path.with_suffix(SLIDERS_SUFFIX)
        write_file(beside, sliders_table(table.names, format).encode())
        reading = " Read its curves with readland.tps(..., readcurves = TRUE)." * (format == "tps")
        notes.append(f"{beside.name} lists its sliding points, for the curves argument of geomorph's gpagen.{reading}")
    return [f"{path.name}: {note}" for note in notes]


def sliders_table(names: Sequence[str], format: OutputFormat) -> str:
    """Give geomorph's table of sliding semilandmarks, which counts points from 1 as a file of this format has them."""
    rows = sliders(find_curves(curves_last(names) if format == "tps" else names)) + 1
    return _delimited([["before", "slide", "after"], *rows.astype(str).tolist()], ",")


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


def curves_last(names: Sequence[str]) -> tuple[str, ...]:
    """Order landmarks as a TPS file has them."""
    order = [*np.flatnonzero(~on_curves(names)), *(index for curve in find_curves(names) for index in curve.indices)]
    return tuple(names[index] for index in order)


def _in_tps_order(table: LandmarkTable) -> LandmarkTable:
    if (names := curves_last(table.names)) == table.names:
        return table
    return replace(table, names=names, specimens=table.dataset.reordered(names).specimens)


def _tps_record(specimen: Specimen, curves: Sequence[CurveIndex]) -> str:
    image, stem = specimen.image, without_image_suffix(specimen.image)
    # A name that may be no more than the specimen's label is not passed off as a file's.
    names_image = specimen.key is not None or (specimen.id != image and (stem != image or bool(specimen.id)))
    remark = specimen.extras.get(COMMENT, "")
    closed = [number for number, curve in enumerate(curves, start=1) if curve.closed]
    labels = {
        "IMAGE": image if names_image else "",
        "ID": specimen.id or (f"{stem}_{specimen.number}" if specimen.number else stem),  # Some readers need one.
        "SCALE": spell(specimen.scale),
        "COMMENT": f"{remark if isinstance(remark, str) else ''} {comment_of(specimen, closed)}",
    }
    rows = [f"{spell(x, '-1')} {spell(y, '-1')}" for x, y in specimen.points.tolist()]
    n_landmarks = len(rows) - sum(len(curve.indices) for curve in curves)
    # Outlines are written as curves too, since neither geomorph nor ktch reads OUTLINES=.
    lines = [f"LM={n_landmarks}", *rows[:n_landmarks], *[f"CURVES={len(curves)}"] * bool(curves)]
    for curve in curves:
        lines += [f"POINTS={len(curve.indices)}", *(rows[index] for index in curve.indices)]
    lines += [f"{key}={one_line(value)}" for key, value in labels.items() if one_line(value)]
    return "\n".join(lines) + "\n"


def _long_rows(table: LandmarkTable) -> Iterable[Sequence[str]]:
    if repeated := [
        name for name, count in Counter(specimen.label for specimen in table.specimens).items() if count > 1
    ]:
        raise LandmarkFileError(
            f"{table.source}: has several specimens for {some_of(repeated)} that lie on top of each other, which a "
            "long table cannot tell apart. "
            "Write TPS or a wide table instead."
        )
    of_points, of_specimens, names = point_columns(table), specimen_columns(table), [cell(name) for name in table.names]
    # Ratings stand beside the coordinates, and marks at the end.
    ratings = {heading: of_points.pop(heading) for heading in ("confidence", "radius") if heading in of_points}
    numbers = {"specimen": of_specimens.pop("specimen")} if "specimen" in of_specimens else {}
    yield ["image", *numbers, "landmark", "x", "y", *ratings, *of_specimens, *of_points]
    for index, specimen in enumerate(table.specimens):
        image, labels = cell(specimen.image), [cells[index] for cells in of_specimens.values()]
        for number, (name, position) in enumerate(zip(names, specimen.points.tolist(), strict=True)):
            rated, marked = ([cells[index][number] for cells in part.values()] for part in (ratings, of_points))
            yield [
                image,
                *(cells[index] for cells in numbers.values()),
                name,
                *map(spell, position),
                *rated,
                *labels,
                *marked,
            ]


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
            _morphoj_label(cell(specimen.label)),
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
    if format == "tps":
        yield from _order_notes(table.names)
    if format in ("tps", "morphoj") and (unplaced := _without_a_place(table, format)):
        yield f"this format has no place for {some_of(unplaced)}. A long or a wide table has."
    if format == "morphoj":
        yield from _morphoj_notes(table, gaps if n_gaps else "", has_scales)
    elif has_scales and unscaled:
        yield f"only some specimens have a scale, so an analysis could mix units. Without one: {some_of(unscaled)}."


def _order_notes(names: Sequence[str]) -> Iterable[str]:
    landmarks = tuple(name for name, is_curve in zip(names, on_curves(names), strict=True) if not is_curve)
    for kind, own in {"landmark": landmarks, "curve": tuple(curve.name for curve in find_curves(names))}.items():
        if own != numbered_names(len(own)):
            yield f"TPS has no {kind} names. Their order is {some_of(own, 100)}."


def _side_notes(table: LandmarkTable, format: OutputFormat) -> Iterable[str]:
    if mirrored := [specimen.label for specimen in table.specimens if specimen.mirrored and not specimen.reflected]:
        yield f"mirror images of the usual side ({len(mirrored)}), with points as they lie: {some_of(mirrored, 100)}."
    if reflected := [specimen.label for specimen in table.specimens if specimen.reflected]:
        caution = " Do not train on this file, which cannot mark them." if format == "morphoj" else ""
        yield f"reflected to the usual side ({len(reflected)}): {some_of(reflected, 100)}.{caution}"


def _without_a_place(table: LandmarkTable, format: OutputFormat) -> list[str]:
    kept = ["specimen", "origin", "predicted_at", "scale"]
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


def one_line(name: str) -> str:
    """Join the lines of a name."""
    return " ".join(name.splitlines()).strip()


def cell(name: str) -> str:
    """Make a name fit for a spreadsheet's cell."""
    return as_text(one_line(name))


def specimen_columns(table: LandmarkTable) -> dict[str, list[str]]:
    """Give a cell for each specimen, by heading."""
    specimens = table.specimens
    has_several = any(one.number for one in specimens)
    own = {
        "specimen": [str(one.number or 1) if has_several else "" for one in specimens],
        "id": [cell(one.id or "") for one in specimens],
        "scale": [spell(one.scale) for one in specimens],
        "mirrored": [_TRUTHS[one.mirrored] for one in specimens],
        "reflected": [_TRUTHS[one.reflected] for one in specimens],
        "group": [cell(one.group or "") for one in specimens],
        "as_displayed": [_TRUTHS[one.as_displayed] for one in specimens],
    }
    others = {
        _other_heading(heading): [_other_cell(str(one.extras.get(heading, ""))) for one in specimens]
        for heading, is_per_point in _other_headings(table).items()
        if not is_per_point
    }
    return {heading: cells for heading, cells in own.items() if any(cells)} | others


def point_columns(table: LandmarkTable) -> dict[str, list[Sequence[str]]]:
    """Give a cell for each point of each specimen, by heading."""
    specimens = table.specimens
    columns: dict[str, list[Sequence[str]]] = {}
    if any((one.confidence >= 0).any() or (one.radius >= 0).any() for one in specimens):
        columns["confidence"] = [[*map(spell, one.confidence.tolist())] for one in specimens]
        columns["radius"] = [[*map(spell, one.radius.tolist())] for one in specimens]
    for heading in (heading for heading, is_per_point in _other_headings(table).items() if is_per_point):
        values = (one.extras.get(heading, "") for one in specimens)
        columns[_other_heading(heading)] = [
            [*map(_other_cell, [cells] * len(table.names) if isinstance(cells, str) else cells)] for cells in values
        ]
    origins = {origin for one in specimens for origin in one.origin}
    if Origin.PREDICTED in origins:
        columns["predicted_at"] = [position_cells(one) for one in specimens]
    if table.states_origins or origins - {None, Origin.PLACED}:
        columns["origin"] = [[origin or "" for origin in one.origin] for one in specimens]
    return columns


def _other_headings(table: LandmarkTable) -> dict[str, bool]:
    """Tell for each whether it has a value for each point."""
    headings: dict[str, bool] = {}
    for specimen in table.specimens:
        for heading, cells in specimen.extras.items():
            headings[heading] = headings.get(heading, False) or isinstance(cells, tuple)
    return headings


def _other_heading(heading: str) -> str:
    """Keep a user's column from being read back as one of ours."""
    return cell(f"other {heading}" if find_roles([heading]) else heading)


def _other_cell(text: str) -> str:
    return text if is_number(text) else cell(text)
