"""Curves on the pots, and several specimens on composites of the fly wings.

python benchmarks/curves_and_several.py DATA [--only curves several single] [--seeds 3]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from composites import composite
from cytomorph import VotingCascade, load_dataset, write_landmarks
from cytomorph.landmarks.cascade import detector
from cytomorph.shapes.curves import line_distance, nearest_on, tangents
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.several import match_specimens
from landmark_sets import load_split

COUNTS = (2, 3, 5, 8, 12, 17, 23, 30)


def distances(points, line):
    return np.abs(nearest_on(line, points, closed=False) - points)


def curve_errors(predicted, traced):
    """Measure one predicted profile against its tracing, in four ways."""
    return {
        "line to line, both ways": line_distance(predicted, traced, closed=False),
        "all points, to the traced line": distances(predicted, traced).mean(),
        "points between the ends, to the traced line": distances(predicted[1:-1], traced).mean(),
        "along the normals at the traced points": np.abs(
            ((predicted - traced) / tangents(traced, closed=False)).imag
        ).mean(),
    }


def curves(data, seeds):
    (images, train), (test_images, test) = (
        load_dataset(data / "pots" / part, data / "pots/all.tps") for part in ("train", "test")
    )
    errors = {}
    for kind, names in {"landmarks": None, "curve": train.names}.items():
        models = (VotingCascade(seed=seed).fit(images, train.points, names) for seed in range(seeds))
        errors[kind] = [
            curve_errors(as_complex(prediction.points), traced)
            for model in models
            for prediction, traced in zip(model.predict(test_images), as_complex(test.points), strict=True)
        ]
    for measure in errors["curve"][0]:
        plain, traced = (np.mean([one[measure] for one in own]) for own in errors.values())
        print(f"pots, {measure}: {plain:.2f} px as landmarks, {traced:.2f} as a curve ({traced / plain - 1:+.1%})")
    read_with_ktch(test)


def read_with_ktch(dataset):
    from ktch.io import read_tps

    with tempfile.TemporaryDirectory() as folder:
        write_landmarks(dataset, path := Path(folder, "pots.tps"))
        curves = np.array([record.curves[0] for record in read_tps(path)])
    assert np.allclose(curves, [one.flipped().points for one in dataset.specimens])
    print(f"ktch reads the {len(curves)} exported curves")


def several(data, seeds):
    train, test = (load_split(data / "fly-wings", part) for part in ("train", "test"))
    model, wings = VotingCascade().fit(train, train.points), [np.atleast_3d(image)[..., 0] for image in test]
    singly = np.linalg.norm([one.points for one in model.predict(wings)] - test.points, axis=-1).mean(axis=1)
    n_false = n_absent = n_named = 0
    errors, rng = [], np.random.default_rng(0)
    for count in COUNTS:
        seconds = 0.0
        for _ in range(seeds):
            chosen = np.resize(rng.permutation(len(wings)), count)
            image, truth = composite([wings[index] for index in chosen], test.points[chosen], rng)
            start, found = time.process_time(), model.predict_several(image)
            seconds += (time.process_time() - start) / seeds
            matches = match_specimens(as_complex(truth), [as_complex(one.points) for one in found])
            errors += [
                (np.linalg.norm(found[j].points - truth[i], axis=-1).mean(), singly[chosen[i]])
                for i, j in matches.items()
            ]
            n_false, n_absent = n_false + len(found) - len(matches), n_absent + sum(one.absent.sum() for one in found)
            n_named += model.predict(image).has_company
        area = image.size / 1e6
        print(f"{count} wings, {area:.1f} megapixels: {seconds:.2f} s of CPU, {seconds / area:.2f} s a megapixel")
    among, alone = np.mean(errors, axis=0)
    print(f"composites: {len(errors)} of {seeds * sum(COUNTS)} found, {n_false} false; {n_absent} absent points")
    print(f"mean error {among:.2f} px, against {alone:.2f} singly ({among / alone - 1:+.1%})")
    print(f"without --several, {n_named} of {seeds * len(COUNTS)} composites are named")


def single(data, seeds):
    """Time the look for a second specimen, which is all that an ordinary prediction has gained."""
    look, spent = detector.has_company, []

    def timed(*arguments):
        start, result = time.process_time(), look(*arguments)
        spent.append(time.process_time() - start)
        return result

    detector.has_company = timed
    for name in ("fly-wings", "cephalograms", "pinned-butterflies", "mice", "trilobites", "pots"):
        train, test = load_split(data / name, "train").first(40), load_split(data / name, "test").first(30)
        model, images = VotingCascade("fast").fit(train, train.points), list(test)
        spent.clear()
        start, named = time.process_time(), sum(model.predict(image).has_company for image in images)
        print(f"{name}: {sum(spent) / (time.process_time() - start):.1%} of the time; {named} of {len(images)} named")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (curves, several, single)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pots/ and fly-wings/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=3, help="trainings on the pots, and composites of each size")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data, options.seeds)
