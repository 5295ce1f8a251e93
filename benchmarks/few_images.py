"""Measure the cascade on the test splits: few labelled images, one more, absent landmarks, pairs, and variation.

python benchmarks/few_images.py DATA [few] [update] [floor] [absent] [pairs] [variation] [--sizes 1 3] [--draws 3]
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from cytomorph import VotingCascade, load_model, read_landmarks, save_model
from cytomorph.shapes.pose import as_complex, as_pairs
from cytomorph.shapes.procrustes import align_shapes
from cytomorph.shapes.validation import compare_shapes
from landmark_sets import MILLIMETRES_PER_PIXEL, load_split
from landmark_trust import predict_all

SETS = ("fly-wings", "pinned-butterflies", "cephalograms")
MOST_ALTERED = 40
# What one image teaches is partly luck.
UPDATES = 5
INTACT, GONE, UNCLEAR = range(3)


@dataclass
class Bench:
    data: Path
    models: Path
    sizes: list[int]
    draws: int
    added: int = 1

    def model(self, name, size=None, draw=0, pairs=()):
        """Train on `size` labelled images, drawn at random, with the other training images unlabelled."""
        path = self.models / f"{name}-{size}-{draw}-{len(pairs)}.model"
        if not path.exists():
            train = load_split(self.data / name, "train")
            points = train.points.copy()
            points[np.random.default_rng(draw).permutation(len(train))[size or len(train) :]] = np.nan
            start = time.process_time()
            model = VotingCascade(symmetric_pairs=pairs, seed=draw if size is None else 0).fit(train, points)
            errors = np.linalg.norm(model.held_out_points_ - points, axis=-1)
            model.summary_ = {
                "seconds": time.process_time() - start,
                "announced": np.nanmean(errors) if np.isfinite(errors).any() else None,
            }
            save_model(model, path)
        return load_model(path)

    def test(self, name, most=None):
        test = load_split(self.data / name, "test")
        test = test.first(most or len(test))
        return [test[index] for index in range(len(test))], test.points


def measure_few(bench):
    for name in SETS:
        (images, truth), scale = bench.test(name), MILLIMETRES_PER_PIXEL.get(name, 1)
        for size in bench.sizes:
            rows = []
            for draw in range(bench.draws if size else 1):
                model = bench.model(name, size or None, draw)
                made = predict_all(model, images)
                errors = np.linalg.norm(made["points"] - truth, axis=-1)
                kept = ~made["absent"] & made["found"][:, None]
                announced, seconds = model.summary_["announced"] or np.nan, model.summary_["seconds"]
                rows.append([errors.mean(), announced, np.mean(errors <= made["radius"]), kept.mean(), seconds])
            error, announced, covered, kept, seconds = np.mean(rows, axis=0)
            print(
                f"{name}, {size or 'all'} labelled: error {scale * error:.3f} "
                f"({', '.join(f'{scale * row[0]:.2f}' for row in rows)}), announced {scale * announced:.3f}, "
                f"{covered:.1%} within their radius, {kept:.1%} given a point, {seconds:.0f} s of CPU",
                flush=True,
            )


def measure_update(bench):
    """Compare a model with its update by one more image, and with a training on the same images."""
    print(f"Before, trained anew, updated with the same image, and the mean of updates with {UPDATES} different ones:")
    for name in SETS:
        train, scale = load_split(bench.data / name, "train"), MILLIMETRES_PER_PIXEL.get(name, 1)
        images, truth = bench.test(name, MOST_ALTERED)
        for size in filter(None, bench.sizes):
            rows = []
            for draw in range(bench.draws):
                stale, retrained = (bench.model(name, count, draw) for count in (size, size + bench.added))
                later, start = np.random.default_rng(draw).permutation(len(train))[size:], time.process_time()
                choices = later[: UPDATES * bench.added].reshape(UPDATES, -1)
                updates = [stale.updated([train[index] for index in new], train.points[new]) for new in choices]
                share = (time.process_time() - start) / UPDATES / retrained.summary_["seconds"]
                made = [predict_all(model, images) for model in (stale, retrained, *updates)]
                errors = [np.linalg.norm(one["points"] - truth, axis=-1) for one in made]
                covered = [np.mean(own <= one["radius"]) for own, one in zip(errors, made, strict=True)]
                kept = [np.mean(~one["absent"] & one["found"][:, None]) for one in made]
                rows.append([scale * np.mean(errors, axis=(1, 2)), covered, kept, [share] * len(made)])
            means = np.mean(rows, axis=0)
            error, covered, kept, (share, *_) = np.column_stack([means[:, :3], means[:, 2:].mean(axis=1)])
            print(
                f"{name}, {size} to {size + bench.added}: error {error.round(3)}, "
                f"{covered.round(3)} within their radius, {kept.round(3)} given a point; {share:.3f} of the CPU time",
                flush=True,
            )


def one_image_floor(predicted, truth):
    """Give the mean error of these predictions, were they all moved so as to agree with one image's labels."""
    poses = align_shapes(truth).poses
    misses = np.array(
        [pose.inverse(one) - pose.inverse(own) for pose, one, own in zip(poses, predicted, truth, strict=True)]
    )
    errors = np.abs(misses[:, None] - misses).mean(axis=2) * np.abs([pose.factor for pose in poses])
    return errors.sum(axis=1) / (len(errors) - 1)


def measure_floor(bench):
    """A model of one image inherits that image's label noise, however well it follows the anatomy. On training data."""
    for name in SETS:
        train, scale = load_split(bench.data / name, "train"), MILLIMETRES_PER_PIXEL.get(name, 1)
        held_out = VotingCascade().fit(train, train.points).held_out_points_
        floors = scale * one_image_floor(as_complex(held_out), as_complex(train.points))
        print(f"{name}: {floors.mean():.2f}, and {floors.min():.2f} from the best image", flush=True)


def radius_of(shape):
    return np.sqrt(np.mean(np.abs(shape - shape.mean()) ** 2))


def cropped(image, points, rng):
    """Cut a tenth to three tenths off one end of the specimen. Give the image and each landmark's state."""
    axis = np.ptp(points, axis=0).argmax()
    along, is_far = points[:, axis], rng.random() < 0.5
    share = rng.uniform(0.1, 0.3)
    edge = int(along.min() + np.ptp(along) * (1 - share if is_far else share))
    kept = np.split(image, [edge], axis=1 - axis)[0 if is_far else 1]
    return np.ascontiguousarray(kept), np.where((along > edge - 0.5) == is_far, GONE, INTACT)


def covered_with(image, cover, points, rng):
    """Cover a landmark with a disc of 0.1 to 0.25 radii. Other landmarks near its rim are neither gone nor intact."""
    shape = as_complex(points)
    reach = radius_of(shape) * rng.uniform(0.1, 0.25)
    centre = rng.choice(shape) + 0.3 * reach * rng.random() * np.exp(2j * np.pi * rng.random())
    disc = cv2.circle(np.zeros(image.shape[:2], np.uint8), (int(centre.real), int(centre.imag)), int(reach), 1, -1)
    distances = np.abs(shape - centre) / reach
    return cv2.copyTo(cover, disc, image.copy()), np.select(
        [distances < 0.7, distances < 1.15], [GONE, UNCLEAR], INTACT
    )


def painted(image, points, rng):
    paint = np.median(image[::9, ::9], axis=(0, 1)) + rng.normal(0, 2, (256, 256, *image.shape[2:]))
    cover = cv2.copyMakeBorder(
        paint.clip(0, 255).astype(image.dtype), 0, image.shape[0], 0, image.shape[1], cv2.BORDER_WRAP
    )
    return covered_with(image, cover[256:, 256:].copy(), points, rng)


def cloned(image, points, rng):
    """Cover a landmark with another part of the same image, which is the hardest case."""
    shift = (radius_of(as_complex(points)) * rng.uniform(0.4, 1, 2)).astype(int)
    return covered_with(image, np.roll(image, shift, (0, 1)), points, rng)


def measure_absent(bench):
    for name in SETS:
        images, truth = bench.test(name, MOST_ALTERED)
        for damage in (cropped, painted, cloned):
            rng, turns = np.random.default_rng(0), np.arange(MOST_ALTERED) % len(images)
            damaged, states = zip(*(damage(images[turn], truth[turn], rng) for turn in turns), strict=True)
            for size in (1, None):
                made = predict_all(bench.model(name, size), damaged)
                kept = ~made["absent"] & made["found"][:, None]
                gone, intact = (kept[np.array(states) == state] for state in (GONE, INTACT))
                print(
                    f"{name}, {size or 'all'} labelled, {damage.__name__}: a point for {gone.sum()} of {len(gone)} "
                    f"that are gone ({gone.mean():.1%}), and for {intact.mean():.1%} of the intact",
                    flush=True,
                )


def measure_pairs(bench):
    images, truth = bench.test("mice")
    # The landmarks are in alphabetical order, so the ears come first.
    for pairs in ((), (("1", "2"),)):
        made = [predict_all(bench.model("mice", None, draw, pairs), images) for draw in range(bench.draws)]
        errors = [np.linalg.norm(one["points"] - truth, axis=-1).mean() for one in made]
        print(
            f"mice, {'with' if pairs else 'without'} pairs: {np.mean(errors):.2f} px {np.round(errors, 2)}, "
            f"{sum(one['mirrored'].sum() for one in made)} called mirrored",
            flush=True,
        )


def warped(image, points, rng):
    """Bend an image by smooth bumps. Give it, and a function that says where its points have gone."""
    shape, (height, width) = as_complex(points), image.shape[:2]
    radius = radius_of(shape)
    knots = shape.mean() + radius * (rng.uniform(-1.5, 1.5, 12) + 1j * rng.uniform(-1.5, 1.5, 12))
    heights = 0.04 * radius * (rng.normal(size=12) + 1j * rng.normal(size=12))

    def source(places):
        return places + np.exp(-2 * (np.abs(places[..., None] - knots) / radius) ** 2) @ heights

    def moved(original):
        places = original
        for _ in range(20):
            places = places + original - source(places)
        return places

    steps = (np.arange(200) + 0.5) / 200
    grid = steps * width - 0.5 + 1j * (steps[:, None] * height - 0.5)
    shifts = cv2.resize(as_pairs(source(grid) - grid).astype(np.float32), (width, height))
    sources = shifts + np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    return cv2.remap(image, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), moved


def shape_changes(after, before):
    """Give each shape's change, less what a shift, a turn and a scaling explain."""
    after, before = (shapes - shapes.mean(axis=1, keepdims=True) for shapes in (after, before))
    factors = (np.conj(before) * after).sum(axis=1) / (np.abs(before) ** 2).sum(axis=1)
    return after / factors[:, None] - before


def measure_variation(bench):
    for name in SETS:
        (images, truth), rng = bench.test(name, MOST_ALTERED), np.random.default_rng(0)
        bent, moves = zip(
            *(warped(image, points, rng) for image, points in zip(images, truth, strict=True)), strict=True
        )
        for size in (1, None):
            before, after = (
                as_complex(predict_all(bench.model(name, size), some)["points"]) for some in (images, bent)
            )
            true = shape_changes(np.array([move(shape) for move, shape in zip(moves, before, strict=True)]), before)
            slope = np.vdot(true, shape_changes(after, before)).real / np.vdot(true, true).real
            print(f"{name}, {size or 'all'} labelled: {slope:.1%} of a known change of shape comes through", flush=True)
    measure_doctors(bench)


def measure_doctors(bench):
    """What two doctors' shapes have in common is real variation, as far as their slips are independent."""
    folder, (images, truth) = bench.data / "cephalograms", bench.test("cephalograms")

    def residuals(points):
        aligned = compare_shapes(as_complex(points), as_complex(truth)).predicted_residuals
        return aligned - aligned.mean(axis=0)

    def doctor(rater):
        points = {one.image: one.points for one in read_landmarks(folder / f"{rater}-rater.csv").specimens}
        return residuals(np.array([points[path.name] for path in load_split(folder, "test").paths]))

    junior, senior, labels = doctor("junior"), doctor("senior"), residuals(truth)
    real = np.vdot(junior, senior).real
    shares = [real / np.vdot(one, one).real for one in (junior, senior, labels)]
    print("real share of the variance: junior {:.1%}, senior {:.1%}, their mean {:.1%}".format(*shares))
    for size in (1, None):
        predicted = residuals(predict_all(bench.model("cephalograms", size), images)["points"])
        print(
            f"{size or 'all'} labelled: {np.vdot(predicted, predicted).real / real:.1%} of the real variance, "
            f"with a slope of {np.vdot(predicted, labels).real / real:.2f} on it"
        )


def main():
    measures = measure_few, measure_update, measure_floor, measure_absent, measure_pairs, measure_variation
    parts = {measure.__name__.removeprefix("measure_"): measure for measure in measures}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 3, 5, 15, 0], help="0 stands for all")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--added", type=int, default=1, help="how many images an update learns")
    parser.add_argument("--models", type=Path, help="keep the models here, and reuse them")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](
                Bench(options.data, options.models or Path(scratch), options.sizes, options.draws, options.added)
            )


if __name__ == "__main__":
    main()
