"""Say before a training what it will take, so that it cannot fail for its size after an hour."""

from cytomorph.errors import TrainingDataError
from cytomorph.files.limits import MAX_MODEL_BYTES, MEGABYTE
from cytomorph.landmarks.detectors import Detector
from cytomorph.workspace.protocols import Progress

# Fitted to the benchmarks' models: peak memory.
_BASE_MEMORY, _MEMORY_PER_MODEL_BYTE = 450 * MEGABYTE, 8
_NOTABLE_MEMORY = 2_000 * MEGABYTE


def announce_footprint(detector: Detector, n_landmarks: int, progress: Progress) -> None:
    """Refuse a model that would be too large to store, and note one that needs much memory."""
    size = detector.expected_bytes(n_landmarks)
    if size > MAX_MODEL_BYTES:
        raise TrainingDataError(
            f"a model of {n_landmarks:,} landmarks would take about {size / MEGABYTE:,.0f} MB, over the limit of "
            f"{MAX_MODEL_BYTES // MEGABYTE:,} MB. Choose a faster preset, or train a model on each part of them."
        )
    if (memory := _BASE_MEMORY + _MEMORY_PER_MODEL_BYTE * size) > _NOTABLE_MEMORY:
        progress.note(
            f"Training {n_landmarks:,} landmarks will take about {memory / (1000 * MEGABYTE):.0f} GB of memory. "
            "A faster preset takes less."
        )
