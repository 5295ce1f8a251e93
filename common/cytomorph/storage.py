"""The stored form of models and states: JSON and named arrays, which are checked on the way back in.

Anyone may have made the file, and kernels do not check their indices. Each error's message follows the file's name.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from cytomorph.arrays import Array, IntArray
from cytomorph.errors import ModelError

Meta: TypeAlias = dict[str, Any]
Arrays: TypeAlias = Mapping[str, Array]
# None stands for any length.
Shape: TypeAlias = tuple[int | None, ...]
Schema = TypeVar("Schema", bound=BaseModel)


def nested(prefix: str, arrays: Arrays, separator: str = ".") -> dict[str, Array]:
    """Put a prefix before each array's name. Landmark models part the two by a dot, and knee files by a slash."""
    return {f"{prefix}{separator}{name}": array for name, array in arrays.items()}


def part(prefix: str, arrays: Arrays) -> dict[str, Array]:
    """Undo `nested`."""
    starts = (f"{prefix}.", f"{prefix}/")
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(starts)}


def validated(schema: type[Schema], meta: Mapping[str, Any], newest: int | None = None) -> Schema:
    """Parse stored JSON, or raise a ModelError. If it states a version, that may be at most `newest`."""
    if newest is not None and isinstance(version := meta.get("version"), int) and version > newest:
        raise ModelError(f"has version {version}, and this Cytomorph reads up to {newest}. Upgrade Cytomorph.")
    try:
        return schema.model_validate(meta)
    except ValidationError as error:
        first = error.errors()[0]
        entry = f"entry {'.'.join(map(str, first['loc']))!r}" if first["loc"] else "description"
        raise ModelError(f"is damaged: its {entry} is wrong ({first['msg']}).") from None


def checked(
    arrays: Arrays,
    name: str,
    shape: Shape,
    low: float = -1e9,
    high: float = 1e9,
    *,
    kinds: str = "biuf",
    allow_empty: bool = False,
) -> Array:
    """Give an array of this shape and one of NumPy's `kinds` of type, with values from `low` to `high`, or raise."""
    require(name in arrays, name)
    array = arrays[name]
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    if not fits or array.dtype.kind not in kinds or not (array.size or allow_empty):
        raise ModelError(f"is damaged: its array {name!r} cannot have the shape {array.shape} and type {array.dtype}.")
    # Python's numbers, since a large bound would be infinite as a float16.
    if array.size and not (low <= array.min().item() and array.max().item() <= high):
        raise ModelError(f"is damaged: its array {name!r} holds values outside {low:g} to {high:g}.")
    return array


def checked_indices(arrays: Arrays, name: str, shape: Shape, start: int, stop: int) -> IntArray:
    """Give an array of whole numbers from `start` up to but not including `stop`, which may be empty, or raise."""
    array = checked(arrays, name, shape, start, stop - 1, kinds="iu", allow_empty=True)
    # NumPy makes floats of sums of unsigned and signed 64-bit numbers.
    return array.astype(np.int64) if array.dtype == np.uint64 else array


def checked_floats(arrays: Arrays, name: str, shape: Shape) -> Array:
    """Give an array of lengths or weights, which are of a moderate size and may be none, or raise."""
    return checked(arrays, name, shape, -1e6, 1e6, kinds="f", allow_empty=True)


def require(condition: object, name: str) -> None:
    """Raise a ModelError about a part of the file, unless a condition holds."""
    if not condition:
        raise ModelError(f"is damaged: its {name!r} is missing or malformed.")
