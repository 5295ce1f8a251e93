"""A workspace of plain files: a folder of images, a landmark file, and models by their paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cytomorph.files.choices import LandmarkInput, LandmarkOutput, RotationTags
from cytomorph.workspace.folder.annotations import FolderAnnotations
from cytomorph.workspace.folder.artefacts import FolderArtefacts
from cytomorph.workspace.folder.images import FolderImages
from cytomorph.workspace.folder.output import Journal, journal_path
from cytomorph.workspace.progress import Progress, SilentProgress, TerminalProgress
from cytomorph.workspace.protocols import Workspace

__all__ = ["FolderAnnotations", "FolderArtefacts", "FolderImages", "folder_workspace"]


@dataclass(frozen=True)
class FolderWorkspace(Workspace):
    images: FolderImages

    def for_workers(self, scheduler: str | None) -> Workspace:
        """Give a cluster the folder's full path, as other machines have another working folder."""
        if scheduler is None:
            return self
        shared = folder_workspace(self.images.folder.absolute(), progress=SilentProgress())
        if self.images.as_displayed is not None:
            shared.prefer_displayed(self.images.as_displayed)
        return shared

    def prefer_displayed(self, as_displayed: bool) -> None:
        if self.images.as_displayed is None:
            self.images.as_displayed = as_displayed


def folder_workspace(
    images: str | Path,
    landmarks: str | Path | Sequence[str | Path] | LandmarkInput | None = None,
    out: str | Path | LandmarkOutput | None = None,
    *,
    overwrite: bool = False,
    resume_with: str | Path | None = None,
    rotation_tags: RotationTags | None = None,
    progress: Progress | None = None,
) -> Workspace:
    """Open a folder of images.

    Parameters
    ----------
    landmarks
        People's points, for training and evaluation.
    out
        Where predictions go.
    resume_with
        The model that will predict. With it, a run that was interrupted skips the images that it had finished.
    rotation_tags
        Whether to "apply" or "ignore" them. By default, people's points show which, and predictions follow the model.
    progress
        By default, notes are printed and there is no bar.
    """
    source = (
        landmarks if isinstance(landmarks, LandmarkInput) else LandmarkInput.model_validate({"landmarks": landmarks})
    )
    target = out if isinstance(out, LandmarkOutput) else LandmarkOutput(out=_path(out))
    progress = progress or TerminalProgress()
    files = tuple(filter(None, [*(source.landmarks or ()), _path(source.names), target.out, target.specimens]))
    own = [*files, *filter(None, [_path(resume_with), target.out and journal_path(target.out)])]
    folder = FolderImages(Path(images), progress, rotation_tags, own)
    journal = Journal(target.out, Path(resume_with), folder) if target.out and resume_with else None
    annotations = FolderAnnotations(folder, source, target, progress, overwrite=overwrite, journal=journal)
    artefacts = FolderArtefacts(overwrite=overwrite, protected=files)
    return FolderWorkspace(folder, annotations, artefacts, progress, annotations.earlier)


def _path(name: str | Path | None) -> Path | None:
    return None if name is None else Path(name)
