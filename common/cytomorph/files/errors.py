"""What can go wrong with a file."""

from typing import Self

from cytomorph.errors import MEMORY_ADVICE, CytomorphError


class FileError(CytomorphError):
    """A file or folder cannot be read or written."""


class OutOfMemoryError(FileError, MemoryError):
    """A file may well be sound, but does not fit in the memory that is free."""

    @classmethod
    def at(cls, name: object, action: str) -> Self:
        return cls(f"{name}: cannot be {action}: there is not enough memory. {MEMORY_ADVICE}")


class ImageError(FileError):
    """An image is damaged, too large or of a kind that is not supported."""


class LandmarkFileError(FileError):
    """A landmark file is malformed or ambiguous, or does not hold 2D pixel positions."""


class VolumeError(FileError):
    """A scan or label map is damaged, too large, ambiguous or without a voxel size."""
