"""Predictions saved one by one, so that a long run that is interrupted can go on where it stopped."""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from cytomorph.files.disk import explaining
from cytomorph.landmarks.prediction import Prediction
from cytomorph.workspace.folder.images import FolderImages
from cytomorph.workspace.protocols import ImageRef


def journal_path(out: Path) -> Path:
    return out.parent / f"{out.name}.partial"


class Journal:
    """A line of JSON for each image. A line counts only while its image, the model and Cytomorph are unchanged."""

    def __init__(self, out: Path, model: Path, images: FolderImages) -> None:
        self.path = journal_path(out)
        self._run = [version("cytomorph"), *_stamp(model), images.as_displayed]
        self._images = images
        self._lock = threading.Lock()

    def read(self, *, several: bool) -> dict[ImageRef, Sequence[Prediction]]:
        if not self.path.exists():
            return {}
        with explaining(self.path, "read"):
            lines = self.path.read_bytes().splitlines()
        images = {image.key: image for image in self._images.images}
        predictions: dict[ImageRef, Sequence[Prediction]] = {}
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # A line that was cut short is simply predicted again.
                key, stamp, was_several, *specimens = json.loads(line)
                if stamp == self._stamp(images[key]) and was_several is several:
                    predictions[images[key]] = [*map(_prediction, specimens)]
        return predictions

    def append(self, image: ImageRef, predictions: Sequence[Prediction], *, several: bool) -> None:
        fields = [image.key, self._stamp(image), several, *map(asdict, predictions)]
        line = json.dumps(fields, default=lambda array: array.tolist())
        with self._lock, explaining(self.path, "written"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="ascii") as file:
                file.write(f"\n{line}")

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _stamp(self, image: ImageRef) -> list[Any]:
        return [*self._run, *_stamp(self._images.path(image))]


def _prediction(fields: dict[str, Any]) -> Prediction:
    fields |= {name: np.array(value) for name, value in fields.items() if isinstance(value, list)}
    return Prediction(**fields)


def _stamp(path: Path) -> list[Any]:
    with explaining(path, "read"):
        status = path.stat()
        return [str(path.resolve()), status.st_size, status.st_mtime_ns]
