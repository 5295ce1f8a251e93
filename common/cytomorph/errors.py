"""Errors that users can act on. Entry points print them without a traceback."""

import errno
from typing import Self

MEMORY_ADVICE = "Close other programs, or try fewer workers (--jobs) or smaller images."
_OPENCV_NO_MEMORY = -4


class CytomorphError(Exception):
    """Something the user can fix. The message says where, what and how to proceed."""


class TrainingDataError(CytomorphError):
    """The annotations are not enough, or not fit, to train on."""


class ModelError(CytomorphError):
    """A stored model is damaged, foreign or too new."""


def is_lack_of_memory(error: BaseException | None) -> bool:
    """Tell whether memory ran out, in this error or in one that caused it."""
    return error is not None and (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (type(error).__module__ == "cv2" and getattr(error, "code", None) == _OPENCV_NO_MEMORY)
        or is_lack_of_memory(error.__cause__)
    )


class FileError(CytomorphError):
    """A file or folder cannot be read or written."""


class OutOfMemoryError(FileError, MemoryError):
    """A file may well be sound, but does not fit in the memory that is free."""

    @classmethod
    def at(cls, name: object, action: str) -> Self:
        """Word the error for a file that could not be read or written."""
        return cls(f"{name}: cannot be {action}: there is not enough memory. {MEMORY_ADVICE}")


class ImageError(FileError):
    """An image is damaged, too large or of a kind that is not supported."""


class LandmarkFileError(FileError):
    """A landmark file is malformed or ambiguous, or does not hold 2D pixel positions."""


class VolumeError(FileError):
    """A scan or label map is damaged, too large, ambiguous or without a voxel size."""


class CytomineError(CytomorphError):
    """The server cannot be used as asked."""


class RefusedError(CytomineError):
    """The server understood the request and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(CytomineError):
    """No usable answer came. A write may have been saved all the same."""


class DeadlockError(UnavailableError):
    """The server's database gave up a write that clashed with another."""
