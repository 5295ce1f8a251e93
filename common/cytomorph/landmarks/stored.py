"""A detector's stored form: JSON and named arrays, checked on the way back in."""

from collections.abc import Mapping
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from cytomorph.arrays import Array
from cytomorph.errors import ModelError
from cytomorph.landmarks.parameters import Preset

Meta: TypeAlias = dict[str, Any]
Arrays: TypeAlias = Mapping[str, Array]
Schema = TypeVar("Schema", bound=BaseModel)


class Description(BaseModel):
    """The JSON that every detector stores."""

    names: tuple[str, ...] = Field(min_length=1)
    image_counts: tuple[int, ...]
    preset: Preset
    seed: int = Field(ge=0)
    summary: Meta

    @model_validator(mode="after")
    def _each_landmark_once(self) -> Self:
        if not len(self.names) == len(set(self.names)) == len(self.image_counts):
            raise ValueError("it does not describe each of its landmarks once")
        return self


def validated(schema: type[Schema], meta: Meta) -> Schema:
    """Parse stored JSON, or raise ModelError."""
    try:
        return schema.model_validate(meta)
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(
            f"its entry {'.'.join(map(str, first['loc'])) or 'names'!r} is wrong: {first['msg']}"
        ) from None


def nested(prefix: str, arrays: Arrays) -> dict[str, Array]:
    """Put a prefix before each array's name."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part(prefix: str, arrays: Arrays) -> dict[str, Array]:
    """Undo `nested`."""
    return {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def checked(arrays: Arrays, name: str, shape: tuple[int | None, ...], low: float = -1e9, high: float = 1e9) -> Array:
    """Give a real array that has this shape, where None is any length but zero, and values within these bounds."""
    array = arrays[name]
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    if not fits or array.size == 0 or array.dtype.kind not in "biuf":
        raise ModelError(f"its array {name!r} has the shape {array.shape} and type {array.dtype}, which do not fit")
    if not np.all((low <= array) & (array <= high)):
        raise ModelError(f"its array {name!r} holds values outside {low:g} to {high:g}")
    return array
