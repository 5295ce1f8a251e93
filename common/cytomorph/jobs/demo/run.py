"""Draw wings and a knee, and take them through the same jobs as a user's own images."""

from collections.abc import Sequence
from pathlib import Path

from cytomorph.dataset import Dataset, Specimen
from cytomorph.errors import FileError
from cytomorph.files.disk import write_file
from cytomorph.files.landmarks import write_landmarks
from cytomorph.jobs.demo.knee import demonstrate_knee
from cytomorph.jobs.demo.settings import DemoSettings
from cytomorph.jobs.demo.wings import NAMES, Wing, draw_wings
from cytomorph.jobs.landmarks.evaluate import evaluate
from cytomorph.jobs.landmarks.predict import predict
from cytomorph.jobs.landmarks.settings import EvaluateSettings, PredictSettings, TrainSettings
from cytomorph.jobs.landmarks.train import train
from cytomorph.report.overlay import draw_overlay, encode_picture
from cytomorph.workspace.folder import folder_workspace
from cytomorph.workspace.progress import PartOfProgress, Progress
from cytomorph.workspace.protocols import Workspace

N_TRAINING, N_TEST = 24, 8


def run_demo(settings: DemoSettings, progress: Progress, *, overwrite: bool = False) -> str:
    """Write the demo's folder, and describe the result."""
    out = settings.out
    if out.is_dir() and any(out.iterdir()) and not overwrite:
        raise FileError(f"{out}: is not empty. Choose another folder with --out, or pass --overwrite.")
    parts = [part for name, part in (("wings", _wings), ("knee", demonstrate_knee)) if settings.only in (None, name)]
    return "\n\n".join(
        part(settings, PartOfProgress(progress, turn / len(parts), (turn + 1) / len(parts)))
        for turn, part in enumerate(parts)
    )


def _wings(settings: DemoSettings, progress: Progress) -> str:
    out, model = settings.out, str(settings.out / "wings.model")

    def workspace(part: str, start: float, end: float, predictions: Path | None = None) -> Workspace:
        share, landmarks = PartOfProgress(progress, start, end), "one.csv" if part == "train" else "test.csv"
        return folder_workspace(out / part, out / landmarks, predictions, overwrite=True, progress=share)

    progress.update("Drawing synthetic wings", 0.0)
    wings = draw_wings(N_TRAINING + N_TEST, seed=settings.seed)
    save_wings(wings[:N_TRAINING], out / "train")
    save_wings(wings[N_TRAINING:], out / "test", first_number=N_TRAINING + 1)
    write_landmarks(Dataset("demo", NAMES, [Specimen("wing-01.jpg", wings[0].points.round(2))]), out / "one.csv")
    write_file(out / "names.txt", "".join(f"{name}\n" for name in NAMES).encode())

    trained = TrainSettings(model=model, preset="fast", seed=settings.seed, jobs=settings.jobs)
    train(workspace("train", 0.05, 0.9), trained)
    predict(workspace("test", 0.9, 0.94, out / "predictions.csv"), PredictSettings(model=model, jobs=settings.jobs))
    testing = workspace("test", 0.94, 0.98)
    result = evaluate(testing, EvaluateSettings(model=model, jobs=settings.jobs))

    progress.update("Drawing overlays", 0.98)
    truth = testing.annotations.read(testing.images.list())
    for image, prediction in result.predictions.items():
        picture = draw_overlay(
            testing.images.read(image),
            prediction.points,
            reference=truth.on(image)[0].points,
            caption="Synthetic wing. Dots: predicted. Rings: true.",
        )
        write_file((out / "overlays" / image.name).with_suffix(".png"), encode_picture(picture, ".png"))
    return (
        f"Trained on one labelled synthetic wing (one.csv) and {N_TRAINING - 1} unlabelled ones, "
        f"and tested on {N_TEST} others.\n\n{result.summary}\n"
        "These wings are drawn by a program; expect larger errors on photographs.\n"
        f"The images, the model, predictions.csv and the overlays are in {out}."
    )


def save_wings(wings: Sequence[Wing], folder: Path, *, first_number: int = 1) -> None:
    """Write the images into `folder`, and their landmarks to a CSV file of the same name beside it."""
    names = [f"wing-{number:02}.jpg" for number in range(first_number, first_number + len(wings))]
    for name, wing in zip(names, wings, strict=True):
        write_file(folder / name, encode_picture(wing.image, ".jpg"))
    specimens = [Specimen(name, wing.points.round(2)) for name, wing in zip(names, wings, strict=True)]
    write_landmarks(Dataset(str(folder), NAMES, specimens), folder.with_suffix(".csv"))
