"""Model files: JSON and plain arrays in a zip archive, and landmark models in that form.

Nothing in such a file is code, and no size in it is trusted, since any member of a Cytomine project can upload one.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from cytomorph.arrays import Array
from cytomorph.errors import ModelError, OutOfMemoryError
from cytomorph.files.disk import MAX_MODEL_BYTES, MEGABYTE, read_file, write_file
from cytomorph.landmarks.detectors import Detector, detector_class

FORMAT_VERSION = 1
MANIFEST = "cytomorph.json"
MAX_MANIFEST_BYTES = 50 * MEGABYTE
CHUNK_BYTES = 1 << 22
_PROBE_BYTES = 1 << 16

# zipfile reports damage with all of these.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, OverflowError, RuntimeError, ValueError)

KIND = "landmark model"


@dataclass(frozen=True)
class Container:
    """A file's JSON and arrays. `kind` says what is stored, in words fit for a message, such as "landmark model"."""

    kind: str
    meta: Mapping[str, Any]
    arrays: Mapping[str, Array]


class _ArrayEntry(BaseModel, strict=True):
    dtype: Literal[
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
        "float16", "float32", "float64",
    ]  # fmt: skip
    shape: list[Annotated[int, Field(ge=0, le=MAX_MODEL_BYTES)]] = Field(max_length=8)

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class _Version(BaseModel, strict=True):
    format_version: int = Field(ge=1)


class _Manifest(_Version):
    kind: str
    meta: dict[str, Any]
    arrays: dict[str, _ArrayEntry]


def pack(container: Container) -> bytes:
    """Store a container. The same content gives the same bytes."""
    arrays = dict(sorted(container.arrays.items()))
    manifest = _Manifest.model_validate(
        {
            "format_version": FORMAT_VERSION,
            "kind": container.kind,
            "meta": dict(container.meta),
            "arrays": {name: {"dtype": array.dtype.name, "shape": list(array.shape)} for name, array in arrays.items()},
        }
    )
    _check_size(manifest, f"The {container.kind}")
    stream = BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        _add(archive, MANIFEST, json.dumps(manifest.model_dump(), indent=1, allow_nan=False).encode())
        for name, array in arrays.items():
            _add(archive, f"arrays/{name}", array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    return stream.getvalue()


def unpack(content: bytes, name: str, kind: str) -> Container:
    """Read a container of the expected kind, or raise a ModelError that starts with `name`."""
    if not content.startswith(b"PK"):
        raise ModelError(f"{name}: is not a Cytomorph {kind}.")
    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            manifest = _read_manifest(archive, name, kind)
            arrays = {key: _read_array(archive, key, entry) for key, entry in manifest.arrays.items()}
    except ValidationError as error:
        raise ModelError(f"{name}: the {kind} is damaged: its list of contents is malformed.") from error
    except MemoryError as error:
        raise OutOfMemoryError.at(name, "read") from error
    except _DAMAGE as error:
        raise ModelError(f"{name}: the {kind} is damaged or incomplete ({error}). Copy it again.") from error
    return Container(manifest.kind, manifest.meta, arrays)


def _add(archive: zipfile.ZipFile, name: str, content: bytes) -> None:
    entry = zipfile.ZipInfo(name)  # Dated 1980 rather than now.
    entry.create_system = 3
    entry.external_attr = 0o644 << 16
    # Trees and measured numbers hardly shrink, and would take most of the time of saving and loading.
    middle = content[len(content) // 2 : len(content) // 2 + _PROBE_BYTES]
    shrinks = len(content) < _PROBE_BYTES or len(zlib.compress(middle, 1)) < len(middle) / 2
    archive.writestr(entry, content, zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED, compresslevel=3)


def _check_size(manifest: _Manifest, name: str) -> None:
    size = sum(entry.n_bytes for entry in manifest.arrays.values())
    if size > MAX_MODEL_BYTES:
        raise ModelError(
            f"{name}: its arrays take {size // MEGABYTE:,} MB, over the limit of {MAX_MODEL_BYTES // MEGABYTE:,} MB."
        )


def _read_manifest(archive: zipfile.ZipFile, name: str, kind: str) -> _Manifest:
    if MANIFEST not in archive.namelist():
        raise ModelError(f"{name}: is a zip archive, but not a Cytomorph {kind}.")
    # Python bounds the output of no other compression method.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in archive.infolist()):
        raise ValueError("unknown compression")
    with archive.open(MANIFEST) as file:
        text = file.read(MAX_MANIFEST_BYTES)
    version = _Version.model_validate_json(text).format_version
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{name}: has format version {version}, and this Cytomorph reads up to {FORMAT_VERSION}. Upgrade Cytomorph."
        )
    manifest = _Manifest.model_validate_json(text)
    if manifest.kind != kind:
        raise ModelError(f"{name}: is a {manifest.kind}, not a {kind}.")
    _check_size(manifest, name)
    return manifest


def _read_array(archive: zipfile.ZipFile, key: str, entry: _ArrayEntry) -> Array:
    member = archive.getinfo(f"arrays/{key}")
    if member.file_size != entry.n_bytes:
        raise ValueError(f"{key} has {member.file_size} bytes instead of {entry.n_bytes}")
    content = bytearray()
    with archive.open(member) as file:
        while chunk := file.read(CHUNK_BYTES):
            content += chunk
    return (
        np.frombuffer(content, np.dtype(entry.dtype).newbyteorder("<"))
        .astype(entry.dtype, copy=False)
        .reshape(entry.shape)
    )


def model_to_bytes(model: Detector) -> bytes:
    """Give the content of a landmark model's file."""
    return pack(model_to_container(model))


def model_from_bytes(content: bytes, name: str) -> Detector:
    """Rebuild a model, or raise a ModelError that starts with `name`."""
    return model_from_container(unpack(content, name, KIND), name)


def model_to_container(model: Detector) -> Container:
    """Give a detector's stored form, with the name of its method."""
    meta, arrays = model.to_arrays()
    return Container(KIND, {"method": model.method, "detector": meta}, arrays)


def model_from_container(container: Container, name: str) -> Detector:
    """Rebuild the detector of the method that a container names."""
    method, meta = container.meta.get("method"), container.meta.get("detector")
    if not isinstance(method, str) or not isinstance(meta, dict):
        raise ModelError(f"{name}: the {KIND} is damaged: it does not describe a detector.")
    try:
        return detector_class(method).from_arrays(meta, dict(container.arrays))
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from error


def save_model(model: Detector, path: str | PathLike[str]) -> None:
    """Write a fitted detector to one file, replacing any file of that name."""
    write_file(Path(path), model_to_bytes(model))


def load_model(path: str | PathLike[str]) -> Detector:
    """Read a detector that `save_model` or a training job wrote. The file is checked, and nothing in it is run."""
    return model_from_bytes(read_file(Path(path), MAX_MODEL_BYTES), str(path))
