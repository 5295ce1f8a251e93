"""Models and reports as files."""

from dataclasses import dataclass
from pathlib import Path

from cytomorph.errors import FileError
from cytomorph.files.disk import MAX_MODEL_BYTES, check_writable, read_file, write_file
from cytomorph.files.names import IMAGE_SUFFIXES, OVERLAY_SUFFIX


@dataclass(frozen=True)
class FolderArtefacts:
    """An `ArtefactStore` of plain files.

    An artefact's name is its path. It never replaces an image, or one of the job's `protected` files.
    """

    overwrite: bool = False
    protected: tuple[Path, ...] = ()

    def check_writable(self, name: str) -> None:
        """Raise now if a file of this name could not be written, or would cost one that is needed."""
        path = Path(name)
        # A folder of coordinate files may gain a model, but not lose a file to it.
        is_protected = any(
            _is_same(path, other) or (path.exists() and _is_same(path.parent, other)) for other in self.protected
        )
        if is_protected or (path.exists() and path.suffix.lower() in IMAGE_SUFFIXES):
            raise FileError(f"{path}: holds an image or landmarks, which would be lost. Choose another name.")
        check_writable(path, overwrite=self.overwrite)

    def read(self, name: str) -> bytes:
        """Read a file."""
        return read_file(Path(name), MAX_MODEL_BYTES)

    def write(self, name: str, content: bytes) -> None:
        """Write a file."""
        # A training that failed leaves its picture behind, which must not stop the next one.
        write_file(Path(name), content, overwrite=self.overwrite or name.endswith(OVERLAY_SUFFIX))


def _is_same(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()
