"""Stored arrays are checked before use, as anyone may have made the file and kernels do not check their indices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from cytomorph.arrays import Array, FloatArray, IntArray
from cytomorph.errors import ModelError

Meta = TypeVar("Meta", bound=BaseModel)

_LARGEST_NUMBER = 1e6


def checked_meta(kind: type[Meta], meta: Mapping[str, Any], newest: int) -> Meta:
    if isinstance(version := meta.get("version"), int) and version > newest:
        raise ModelError(f"has version {version}, and this Cytomorph reads up to {newest}. Upgrade Cytomorph.")
    try:
        return kind.model_validate(meta)
    except ValidationError as error:
        raise ModelError("is damaged: its description is malformed.") from error


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


@dataclass(frozen=True)
class Stored:
    """Arrays by name. In a shape, None stands for any length."""

    arrays: Mapping[str, Array]

    def under(self, prefix: str) -> "Stored":
        start = f"{prefix}/"
        return Stored(
            {name.removeprefix(start): array for name, array in self.arrays.items() if name.startswith(start)}
        )

    def floats(self, name: str, *shape: int | None) -> FloatArray:
        array = self._shaped(name, "f", shape)
        require(bool((np.abs(array.astype(np.float32)) < _LARGEST_NUMBER).all()), name)
        return array

    def integers(self, name: str, low: int, high: int, *shape: int | None) -> IntArray:
        """Give an array whose values lie from `low` up to but not including `high`."""
        array = self._shaped(name, "iu", shape)
        require(array.size == 0 or low <= array.min() <= array.max() < high, name)
        # NumPy makes floats of sums of unsigned and signed 64-bit numbers.
        return array.astype(np.int64) if array.dtype == np.uint64 else array

    def _shaped(self, name: str, kinds: str, shape: tuple[int | None, ...]) -> Array:
        require(name in self.arrays, name)
        array = self.arrays[name]
        require(array.dtype.kind in kinds and array.ndim == len(shape), name)
        require(all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)), name)
        return array


def require(condition: object, name: str) -> None:
    if not condition:
        raise ModelError(f"is damaged: its {name!r} is missing or malformed.")
