"""Names of landmarks and images: their order, and short lists of them for messages."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .jp2 .j2k .j2c .jpf .jpx .dcm .dicom".split()  # noqa: SIM905
)
# The picture that training leaves beside its model. It is never taken for a specimen.
OVERLAY_SUFFIX = ".annotations.jpg"
# The table of sliding semilandmarks, beside a landmark file with curves.
SLIDERS_SUFFIX = ".sliders.csv"
# What a numbered frame of a video is called.
FRAME = "frame_"


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Give a sort key that puts "LM9" before "LM10", whatever the letter case."""
    parts = re.split(r"([0-9]+)", name.casefold())
    # Digits are compared by length and then as text, since int() refuses very long runs of them.
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else part for i, part in enumerate(parts)], name


def natural_sorted(names: Iterable[str]) -> list[str]:
    """Sort names by `natural_key`."""
    return sorted(names, key=natural_key)


def differ_only_by_number(names: Iterable[str]) -> bool:
    """Tell whether names are alike but for their digits."""
    return len({re.sub(r"[0-9]+", "0", name.casefold()) for name in names}) == 1


def numbered_names(count: int) -> tuple[str, ...]:
    """Give the names 1, 2, 3 and so on."""
    return tuple(str(number) for number in range(1, count + 1))


def some_of(names: Sequence[str], limit: int = 10) -> str:
    """List the first few names, and count the rest."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def by_suffix(names: Iterable[str]) -> str:
    """List files kind by kind, so that a thousand of one kind do not hide one of another."""
    kinds: dict[str, list[str]] = {}
    for name in names:
        kinds.setdefault(PurePath(name).suffix.lower(), []).append(name)
    return "; ".join(some_of(kind, 100) for kind in kinds.values())


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 image" and "2 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def without_image_suffix(name: str) -> str:
    """Leave other dots alone: specimens have names such as H.e.etylus."""
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and dot + suffix.lower() in IMAGE_SUFFIXES else name
