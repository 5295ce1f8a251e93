"""The benchmark's data: folders that hold train/, train.csv, test/ and test.csv."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cytomorph.files.images import read_image
from cytomorph.files.names import natural_sorted

MILLIMETRES_PER_PIXEL = {"cephalograms": 0.1}


@dataclass(frozen=True)
class Split:
    """A sequence of images, read on demand, with their (n_images, n_landmarks, 2) points."""

    paths: list[Path]
    points: np.ndarray

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return read_image(self.paths[index])

    def first(self, count):
        return Split(self.paths[:count], self.points[:count])

    def lay_out(self, folder, copies=1):
        """Link the images into a new folder, so many times, and write their points to a CSV file beside it."""
        folder.mkdir()
        with folder.with_suffix(".csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["image", "landmark", "x", "y"])
            for number, (path, points) in enumerate(copies * list(zip(self.paths, self.points, strict=True))):
                name = f"{number}{path.suffix}"
                (folder / name).symlink_to(path.absolute())
                table.writerows([name, landmark, *point] for landmark, point in enumerate(points, start=1))


def load_split(folder, split):
    with (folder / f"{split}.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    images, names = (natural_sorted({row[column] for row in rows}) for column in ("image", "landmark"))
    points = np.full((len(images), len(names), 2), np.nan)
    for row in rows:
        points[images.index(row["image"]), names.index(row["landmark"])] = float(row["x"]), float(row["y"])
    return Split([folder / split / image for image in images], points)


def describe_errors(errors, set_name):
    """Word (n_images, n_landmarks) errors in pixels, in millimetres where the set has a scale."""
    errors = errors[~np.isnan(errors)]
    if set_name not in MILLIMETRES_PER_PIXEL:
        return f"{errors.mean():.2f} px"
    millimetres = errors * MILLIMETRES_PER_PIXEL[set_name]
    return f"{millimetres.mean():.3f} mm, {np.mean(millimetres <= 2):.1%} within 2 mm"
