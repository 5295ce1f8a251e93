"""One way in for every landmark format, which is told by content."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from defusedxml import ElementTree

from cytomorph.errors import LandmarkFileError
from cytomorph.files.choices import LandmarkInput, Unit, YAxis
from cytomorph.files.disk import MAX_LANDMARK_FILE_BYTES, files_below, read_file
from cytomorph.files.landmarks.entries import ParsedFile, assemble
from cytomorph.files.landmarks.json_formats import parse_coco, parse_label_studio, parse_labelme
from cytomorph.files.landmarks.matrices import looks_like_morphologika, looks_like_nts, parse_morphologika, parse_nts
from cytomorph.files.landmarks.slicer import parse_fcsv, parse_markups
from cytomorph.files.landmarks.table import COUNTED_FROM, LandmarkTable, with_curves_as_points
from cytomorph.files.landmarks.tables.recognising import parse_delimited, parse_workbook
from cytomorph.files.landmarks.text import decode_text, numbered_lines
from cytomorph.files.landmarks.tps import looks_like_tps, parse_tps
from cytomorph.files.landmarks.xml_formats import parse_cvat, parse_dlib, parse_stereomorph
from cytomorph.files.names import IMAGE_SUFFIXES, SLIDERS_SUFFIX, by_suffix, counted, some_of
from cytomorph.shapes.semilandmarks import Semilandmarks, with_curves

# ImageJ gives its tab-separated results the suffix .xls.
COORDINATE_SUFFIXES = frozenset({".csv", ".fcsv", ".json", ".nts", ".tps", ".tsv", ".txt", ".xls", ".xlsx", ".xml"})


class _OtherKindError(LandmarkFileError):
    """JSON or XML that is about something else, as cameras and editors leave beside images."""


def read_landmarks(
    path: str | PathLike[str],
    *,
    y_axis: YAxis | None = None,
    names: Sequence[str] | None = None,
    unit: Unit | None = None,
    semilandmarks: int | None = None,
) -> LandmarkTable:
    """Read a landmark file, or a folder with one coordinate file for each image.

    Coordinates stay as stored, and the table says which way their y axis points. `cytomorph.load_dataset` gives them
    in their images' pixels, with y down.

    Parameters
    ----------
    y_axis
        Which way y points in the file. It is required where the format does not say, and overrules it where it does.
    names
        New names for the landmarks, in order, which those for the curves may follow.
    unit
        Of the coordinates. It overrules the file.
    semilandmarks
        Resample every curve to this many points, or leave curves out with 0. Their points follow the landmarks.

    Raises
    ------
    FileError
        With the file, the line and the cause.
    """
    table = _with_y_axis(_read(Path(path), unit), y_axis)
    return with_curves_as_points([table if names is None else _renamed(table, tuple(names))], semilandmarks)[0]


def read_chosen(choice: LandmarkInput, semilandmarks: Semilandmarks = None) -> list[LandmarkTable]:
    """Read the landmark files that a user's options describe.

    Where files differ in their y axis, --y-axis applies only to those that state none. Among several files, --names
    leaves alone any whose landmarks already have names from that list.
    """
    if not choice.landmarks:
        raise LandmarkFileError("There is no landmark file to read.")
    tables, names = [_read(path, choice.unit) for path in choice.landmarks], chosen_names(choice.names)
    overrules = all(table.y_axis == tables[0].y_axis for table in tables)
    tables = [_with_y_axis(table, choice.y_axis if overrules or not table.y_axis else None) for table in tables]
    if names is not None:
        tables = [one if len(tables) > 1 and _has_only(one, names) else _renamed(one, names) for one in tables]
    tables = with_curves_as_points(tables, semilandmarks)
    return [table.with_predictions_accepted() for table in tables] if choice.accept_predictions else tables


def chosen_names(given: str | None) -> tuple[str, ...] | None:
    """Read the value of --names."""
    if given is not None and os.path.isfile(given):  # noqa: PTH113 (Path raises on a long list of names)
        return tuple(name for _, name in numbered_lines(decode_text(read_file(Path(given), MAX_LANDMARK_FILE_BYTES))))
    if given is None:
        return None
    return tuple(name.strip() for name in (given.splitlines() if "\n" in given else given.split(",")))


def _read(path: Path, unit: Unit | None) -> LandmarkTable:
    parsed = _parse_folder(path) if path.is_dir() else _parse_file(path, path.stem)
    if unit and parsed.unit == "percent":
        raise LandmarkFileError(f"{path}: holds percentages of each image's size. Leave out --unit.")
    return assemble(str(path), replace(parsed, unit=unit or parsed.unit))


def parse_landmarks(content: bytes, source: str, image: str) -> ParsedFile:
    """Parse a file of any format. `image` names the specimen of a file that names none."""
    if content.startswith(b"PK\x03\x04"):
        return parse_workbook(content, source, image)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise LandmarkFileError(f"{source}: is an old or locked Excel workbook. Save it as plain xlsx or as CSV.")
    text = decode_text(content)
    if "\0" in text:
        raise LandmarkFileError(f"{source}: is neither text nor an xlsx workbook, so it cannot be a landmark file.")
    return _parse_markup(text, source, image) or _parse_lines(text, source, image)


def _parse_markup(text: str, source: str, image: str) -> ParsedFile | None:
    if re.match(r"\s*(\{|\[\s*[\[\]{])", text):
        return _parse_json(text, source, image)
    if re.match(r"\s*<shapes", text):
        return parse_stereomorph(text, source, image)
    return _parse_xml(text, source) if re.match(r"\s*<", text) else None


def _parse_lines(text: str, source: str, image: str) -> ParsedFile:
    if re.match(r"\s*# Markups fiducial file", text):
        return parse_fcsv(text, source, image)
    if looks_like_tps(text):
        return parse_tps(text, source, image)
    if looks_like_morphologika(text):
        return parse_morphologika(text, source, image)
    if looks_like_nts(text, source):
        return parse_nts(text, source, image)
    return parse_delimited(text, source, image)


def _parse_json(text: str, source: str, image: str) -> ParsedFile:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LandmarkFileError(f"{source}: is not well-formed JSON ({error}).") from error
    if isinstance(content, list) or {"data", "annotations"} <= content.keys():
        return parse_label_studio(content, source)
    if "markups" in content:
        return parse_markups(content, source, image)
    if "shapes" in content:
        return parse_labelme(content, source, image)
    if "images" in content or "annotations" in content:
        return parse_coco(content, source)
    raise _OtherKindError(f"{source}: is JSON, but not that of COCO, labelme, Label Studio or 3D Slicer.")


def _parse_xml(text: str, source: str) -> ParsedFile:
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise LandmarkFileError(f"{source}: is not well-formed XML ({error}).") from error
    if parse := {"dataset": parse_dlib, "annotations": parse_cvat}.get(root.tag):
        return parse(root, source)
    raise _OtherKindError(f"{source}: is XML, but neither dlib's <dataset> nor CVAT's <annotations>.")


def _parse_file(path: Path, image: str) -> ParsedFile:
    return parse_landmarks(read_file(path, MAX_LANDMARK_FILE_BYTES), str(path), image)


def _parse_folder(folder: Path) -> ParsedFile:
    parts, others = {}, []
    for path in files_below(folder):
        name = path.relative_to(folder)
        if path.suffix.lower() in COORDINATE_SUFFIXES and not path.name.endswith(SLIDERS_SUFFIX):
            try:
                parts[name] = _parse_file(path, name.with_suffix("").as_posix())
            except _OtherKindError:
                others.append(name.as_posix())
        elif path.suffix.lower() not in IMAGE_SUFFIXES:
            others.append(name.as_posix())
    if not parts:
        raise LandmarkFileError(f"{folder}: holds no coordinate files ({', '.join(sorted(COORDINATE_SUFFIXES))}).")
    first_name, first = next(iter(parts.items()))
    for name, part in parts.items():
        if (part.y_axis, part.named, part.unit) != (first.y_axis, first.named, first.unit):
            raise LandmarkFileError(f"{folder}: {first_name} and {name} are in different formats. Keep to one.")
    notes = list(dict.fromkeys(note for part in parts.values() for note in part.notes))
    if others:
        notes.append(f"Passed over in {folder.name}, as they hold no coordinates: {by_suffix(others)}.")
    entries = [entry for part in parts.values() for entry in part.entries]
    aliases = {name: alias for part in parts.values() for name, alias in part.aliases.items()}
    return replace(first, entries=entries, notes=notes, aliases=aliases)


def _with_y_axis(table: LandmarkTable, y_axis: YAxis | None) -> LandmarkTable:
    if y_axis is None and table.y_axis is None:
        raise LandmarkFileError(
            f"{table.source}: a table of this kind does not say which way y points, and the wrong way would turn every "
            "shape upside down without any error. Pass --y-axis up if y counts from the bottom of the image (tpsDig, "
            "geomorph), or --y-axis down if it counts from the top (ImageJ, dlib)."
        )
    if y_axis is None or y_axis == table.y_axis:
        return table
    unusual = "" if table.y_axis is None else f", though its format counts from the {COUNTED_FROM[table.y_axis]}"
    note = f"As asked, y in the landmark file counts from the {COUNTED_FROM[y_axis]} of the image{unusual}."
    return replace(table, y_axis=y_axis).with_notes(note)


def _own_names(table: LandmarkTable) -> tuple[tuple[str, ...], list[str]]:
    """Give the names of its landmarks, and those of its curves."""
    dataset = with_curves(table.dataset)
    return dataset.names, list(dict.fromkeys(curve.name for one in dataset.specimens for curve in one.curves))


def _has_only(table: LandmarkTable, names: tuple[str, ...]) -> bool:
    landmarks, curves = _own_names(table)
    return {*(landmarks or curves)} <= {*names}


def _renamed(table: LandmarkTable, names: tuple[str, ...]) -> LandmarkTable:
    landmarks, curves = _own_names(table)
    if len(names) not in (len(table.names), len(landmarks), len(landmarks) + len(curves)):
        has = counted(len(landmarks), "landmark") + f" and {counted(len(curves), 'curve')}" * bool(curves)
        raise LandmarkFileError(f"{table.source}: has {has}, but the list of names has {len(names)}.")
    if len(set(names)) < len(names) or not all(names):
        raise LandmarkFileError(
            f"{table.source}: each of its landmarks needs a name of its own, not {some_of(names, 100)}."
        )
    if len(names) == len(table.names):
        return replace(table, names=names, named=True)
    new = dict(zip(curves, names[len(landmarks) :], strict=False))
    specimens = [
        replace(one, curves=tuple(replace(curve, name=new.get(curve.name, curve.name)) for curve in one.curves))
        for one in with_curves(table.dataset).specimens
    ]
    return replace(table, names=names[: len(landmarks)], specimens=specimens, named=True)
