"""Measure on the test splits how far the cascade can be trusted: radii, confidence, flags, poses and variation.

python benchmarks/landmark_trust.py DATA [--models FOLDER]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from cytomorph import VotingCascade, load_model, save_model
from cytomorph.landmarks.confidence import LOST
from cytomorph.parallel import map_in_threads
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.validation import compare_shapes
from landmark_sets import describe_errors, load_split

SETS = ("fly-wings", "pinned-butterflies", "cephalograms", "trilobites")


def trained(folder, path):
    if not path.exists():
        train = load_split(folder, "train")
        save_model(VotingCascade().fit(train, train.points), path)
    return load_model(path)


def predict_all(model, images):
    """Give each field of the predictions as one array."""
    predictions = list(map_in_threads(lambda index: model.predict(images[index]), range(len(images)), None))
    return {name: np.array([getattr(one, name) for one in predictions]) for name in vars(predictions[0])}


def measure_set(name, model, test):
    """Print one set's figures, and give each point's confidence and whether its error is gross."""
    made = predict_all(model, test)
    errors, true = np.linalg.norm(made["points"] - test.points, axis=-1), as_complex(test.points)
    radii = np.sqrt(np.nanmean(np.abs(true - np.nanmean(true, axis=1, keepdims=True)) ** 2, axis=1))
    in_place, known = np.nanmedian(errors, axis=1) < LOST * radii, ~np.isnan(errors)
    agreement = compare_shapes(as_complex(made["points"]), true)
    print(
        f"{name}: {describe_errors(errors, name)}; "
        f"{np.mean((errors <= made['radius'])[known]):.1%} within their radius; "
        f"slope {agreement.slope:.2f} (true on predicted {agreement.slope / agreement.variance_kept:.2f}); "
        f"{in_place.sum()} of {len(test)} found, of which {np.sum(~made['found'][in_place])} flagged; "
        f"{np.sum(~made['found'][~in_place])} of the other {np.sum(~in_place)} flagged",
        flush=True,
    )
    return made["confidence"][known], errors[known] > 3 * np.nanmedian(errors)


def scattered(image, rng):
    """Turn, mirror and rescale an image at random onto a larger canvas. Give the canvas, the matrix and the side."""
    scale, angle, mirrored = 2 ** rng.uniform(-1, 1), rng.uniform(0, 2 * np.pi), rng.random() < 0.5
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [1, 1 - 2 * mirrored]
    size = np.array(image.shape[1::-1])
    canvas, reach = np.ceil(2.2 * np.linalg.norm(size) * np.array([1.1, 1])), np.abs(linear) @ size / 2
    matrix = np.column_stack([linear, rng.uniform(reach, canvas - reach) - linear @ size / 2])
    background = [float(np.median(image))] * 3
    placed = cv2.warpAffine(image, matrix, canvas.astype(int).tolist(), flags=cv2.INTER_CUBIC, borderValue=background)
    return placed, matrix, mirrored


def measure_poses(model, test):
    rng = np.random.default_rng(0)
    images, matrices, sides = zip(*(scattered(test[index], rng) for index in range(len(test))), strict=True)
    made = predict_all(model, images)
    back = [(points - m[:, 2]) @ np.linalg.inv(m[:, :2]).T for points, m in zip(made["points"], matrices, strict=True)]
    errors = np.linalg.norm(back - test.points, axis=-1)
    plain = np.linalg.norm(predict_all(model, test)["points"] - test.points, axis=-1)
    print(
        f"fly wings in random poses: {errors.mean():.2f} px, "
        f"{errors.mean() / plain.mean() - 1:+.1%} on the plain images; "
        f"worst image {errors.mean(axis=1).max():.2f} px; {np.sum(~made['found'])} flagged; "
        f"{np.sum(made['mirrored'] == sides)} of {len(test)} sides right"
    )


def measure_strangers(models, tests):
    for name, model in models.items():
        shape = tests[name][0].shape
        blanks = [np.full(shape, level, np.uint8) for level in (0, 128, 255)]
        blanks.append(np.random.default_rng(0).normal(200, 3, shape).astype(np.uint8))
        print(f"blank images to the {name} model: {np.sum(~predict_all(model, blanks)['found'])} of 4 flagged")
    found = predict_all(models["fly-wings"], tests["pinned-butterflies"])["found"]
    print(f"butterflies to the fly model: {np.sum(~found)} of {len(found)} flagged")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", type=Path, help="keep the models here, and reuse them")
    options = parser.parse_args()

    with TemporaryDirectory() as scratch:
        folder = options.models or Path(scratch)
        models = {name: trained(options.data / name, folder / f"{name}.model") for name in SETS}
    tests = {name: load_split(options.data / name, "test") for name in SETS}
    measured = [measure_set(name, models[name], tests[name]) for name in SETS]
    confidence, is_gross = map(np.concatenate, zip(*measured, strict=True))
    caught = is_gross[np.argsort(confidence, kind="stable")[: len(confidence) // 10]].sum()
    print(f"the least confident tenth holds {caught} of {is_gross.sum()} gross errors ({caught / is_gross.sum():.1%})")
    measure_poses(models["fly-wings"], tests["fly-wings"])
    measure_strangers(models, tests)


if __name__ == "__main__":
    main()
