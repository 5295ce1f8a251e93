"""What the formats in JSON share."""

import math
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from cytomorph.files.errors import LandmarkFileError
from cytomorph.files.landmarks.numbers import LARGEST

Content = TypeVar("Content")


class Schema(BaseModel, coerce_numbers_to_str=True, defer_build=True):
    """A part of a file. It is built on first use, as most commands read none of these formats."""


def _bounded(value: float) -> float:
    if abs(value) > LARGEST:
        raise ValueError("too large for a pixel position")
    return value


Coordinate = Annotated[
    float, BeforeValidator(lambda value: math.nan if value is None else value), AfterValidator(_bounded)
]
# Some programs write 0 for a size that they do not know.
Size = Annotated[Annotated[float, Field(ge=0, le=LARGEST)] | None, AfterValidator(lambda size: size or None)]


def validated(schema: type[Content], content: object, source: str, kind: str) -> Content:
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise LandmarkFileError(f"{source}: is not {kind} ({place}: {first['msg']}).") from error
