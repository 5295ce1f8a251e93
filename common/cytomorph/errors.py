"""Errors that users can act on. Entry points print them without a traceback."""

import errno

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
