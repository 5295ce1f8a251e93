"""Three predictions that need no detector, and what a project holds after them."""

import numpy as np

from cytomorph.landmarks.prediction import Prediction
from cytomorph.parallel import map_in_threads
from cytomorph.workspace.cytomine.artefacts import AttachedFiles
from cytomorph.workspace.cytomine.images import choose_images
from cytomorph.workspace.cytomine.landmarks import predicting_workspace, training_workspace
from cytomorph.workspace.cytomine.points import read_points
from lab import Silent

NAMES = ("a", "b", "c")
IMAGE = "image0.png"


def predict(project, y, owner=None, found=True, images=(), absent=(), keep_flagged=False):
    """Predict a, b and c at x = 10, 20 and 30, the last the least confidently."""
    workspace, store = predicting_workspace(AttachedFiles(project, owner), Silent(), images)

    def save_one(image):
        confidence = np.array([0.9, 0.8, 0.7 - 0.1 * (image.name == "image1.png")])
        points = np.array([[10, y], [20, y], [30, y]], float)
        save(image, Prediction(points, confidence, np.ones(3), found=found, absent=np.isin(NAMES, absent)))

    with store.writing(NAMES, keep_flagged=keep_flagged) as save:
        list(map_in_threads(save_one, workspace.images.list(), 8))
    return store.headline


def row(y, names=NAMES, image=IMAGE):
    return [(image, name, 10.0 * (NAMES.index(name) + 1), y) for name in names]


def origins(study):
    project = study.open()
    current = read_points(project, choose_images(project, ()), (), with_predictions=True)
    points = next(iter(current.points.values()), {})
    return {current.terms[term]: (point.origin, point.position.x - 0.5) for term, point in points.items()}


def training_set(study):
    workspace = training_workspace(AttachedFiles(study.open()), Silent())
    return workspace.annotations.read(workspace.images.list())
