"""Knee models and the saved states of segmented knees, as files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path

from cytomorph.errors import ModelError
from cytomorph.files.disk import MAX_MODEL_BYTES, MAX_VOLUME_VOXELS, read_file, write_file
from cytomorph.files.models import Container, pack, unpack
from cytomorph.knee.model import KneeModel
from cytomorph.knee.segmentation import Segmentation
from cytomorph.knee.stored.model import model_from_arrays, model_to_arrays
from cytomorph.knee.stored.state import StateFacts, facts_from_arrays, state_from_arrays, state_to_arrays

MODEL_KIND, STATE_KIND = "knee model", "knee state"
DEFAULT_MODEL = "default-knee.cytomorph"


def knee_model_to_bytes(model: KneeModel) -> bytes:
    """Give the content of a knee model's file."""
    return pack(Container(MODEL_KIND, *model_to_arrays(model)))


def knee_model_from_bytes(content: bytes, name: str) -> KneeModel:
    """Rebuild a knee model, or raise a ModelError that starts with `name`."""
    container = unpack(content, name, MODEL_KIND)
    with _naming(name, MODEL_KIND):
        return model_from_arrays(container.meta, container.arrays)


def load_knee_model(path: str | PathLike[str] | None = None) -> KneeModel:
    """Read a model that `knee train` wrote or, without a path, the one that comes with Cytomorph."""
    if path is None:
        return _default_model()
    return knee_model_from_bytes(read_file(Path(path), MAX_MODEL_BYTES), str(path))


def state_to_bytes(knee: Segmentation) -> bytes:
    """Give the content of a segmentation's state file."""
    return pack(Container(STATE_KIND, *state_to_arrays(knee)))


def state_from_bytes(content: bytes, name: str) -> Segmentation:
    """Rebuild and solve a segmentation, or raise a ModelError that starts with `name`."""
    container = unpack(content, name, STATE_KIND)
    with _naming(name, STATE_KIND):
        return state_from_arrays(container.meta, container.arrays, MAX_VOLUME_VOXELS)


def facts_from_bytes(content: bytes, name: str) -> StateFacts:
    """Read what a state tells without being solved."""
    container = unpack(content, name, STATE_KIND)
    with _naming(name, STATE_KIND):
        return facts_from_arrays(container.meta, container.arrays)


def load_facts(path: Path) -> StateFacts:
    """Read what a state file tells without being solved."""
    return facts_from_bytes(read_file(path, MAX_MODEL_BYTES), str(path))


def save_knee(knee: Segmentation, path: str | PathLike[str]) -> None:
    """Write a segmentation's state, from which nudging can go on later."""
    write_file(Path(path), state_to_bytes(knee))


def load_knee(path: str | PathLike[str]) -> Segmentation:
    """Read a state that `save_knee` or `knee segment` wrote."""
    return state_from_bytes(read_file(Path(path), MAX_MODEL_BYTES), str(path))


def default_model_bytes() -> bytes:
    """Give the content of the knee model that comes with Cytomorph."""
    return (files("cytomorph.files") / DEFAULT_MODEL).read_bytes()


@cache
def _default_model() -> KneeModel:
    return knee_model_from_bytes(default_model_bytes(), DEFAULT_MODEL)


@contextmanager
def _naming(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{name}: the {kind} {error}") from error
