"""dlib's shape predictor, the engine of ml-morph. Its box is the whole image, or else the specimen's.

A specimen's box is the tightest one around its true landmarks, in testing too. No detector could give a better one.
"""

import dlib
import numpy as np

from paper_baseline import read_grey


def box_of(image, points=None):
    if points is None:
        return dlib.rectangle(0, 0, image.shape[1] - 1, image.shape[0] - 1)
    return dlib.rectangle(*np.rint([*np.nanmin(points, axis=0), *np.nanmax(points, axis=0)]).astype(int).tolist())


def fit(split, n_jobs, *, boxed):
    options = dlib.shape_predictor_training_options()
    options.tree_depth, options.cascade_depth, options.num_trees_per_cascade_level = 4, 15, 500
    options.nu, options.feature_pool_size, options.num_test_splits = 0.1, 500, 20
    options.oversampling_amount, options.num_threads = 100, n_jobs
    # dlib's Python interface takes complete shapes only.
    complete = np.flatnonzero(~np.isnan(split.points).any(axis=(1, 2)))
    images = [read_grey(split.paths[index]) for index in complete]
    shapes = []
    for image, points in zip(images, split.points[complete].tolist(), strict=True):
        parts = [dlib.point(round(x), round(y)) for x, y in points]
        shapes.append([dlib.full_object_detection(box_of(image, points if boxed else None), parts)])
    return dlib.train_shape_predictor(images, shapes, options)


def predict(predictor, path, boxed_points=None):
    image = read_grey(path)
    return [(part.x, part.y) for part in predictor(image, box_of(image, boxed_points)).parts()]
