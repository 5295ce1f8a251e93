import numpy as np
import pytest
from scipy.spatial import procrustes

from cytomorph.landmarks.prediction import Prediction
from cytomorph.report.landmarks import LandmarkReport
from cytomorph.shapes.pose import as_complex
from cytomorph.shapes.procrustes import align_shapes
from cytomorph.shapes.validation import principal_scores


def page(points, reference=None):
    predictions = [Prediction(one, np.full(len(one), 0.9), np.ones(len(one))) for one in points]
    names, images = [f"name{i}" for i in range(points.shape[1])], [f"image{i}" for i in range(len(points))]
    blank = np.zeros((100, 100), np.uint16)
    return (
        LandmarkReport("Title", "Headline", names, images, lambda _: blank, points, reference, predictions)
        .page()
        .decode()
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n_images", "n_landmarks"), [(1, 1), (2, 4), (3, 3), (5, 2)])
@pytest.mark.parametrize("identical", [False, True])
def test_tiny_collections_get_a_report_with_no_undefined_figure(n_images, n_landmarks, identical):
    points = np.random.default_rng(0).uniform(0, 99, (1 if identical else n_images, n_landmarks, 2))
    points = np.broadcast_to(points, (n_images, n_landmarks, 2))
    for text in (page(points), page(points, points + 1)):
        assert "image0" in text
        assert ">nan" not in text


@pytest.mark.filterwarnings("error")
def test_a_landmark_that_nobody_marked_has_no_row():
    points = np.random.default_rng(0).uniform(0, 99, (5, 5, 2))
    reference = points + 1
    reference[:, 1] = reference[0, 2:] = np.nan
    text = page(points, reference)
    assert "name2</td>" in text
    assert "name1</td>" not in text


@pytest.mark.parametrize("n_landmarks", [4, 50])
def test_principal_scores_lie_as_far_apart_as_their_shapes(n_landmarks):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 99, (n_landmarks, 2)) + rng.normal(size=(3, n_landmarks, 2))
    mean, _, aligned = align_shapes(as_complex(points))
    (scores,), _ = principal_scores(aligned - mean)
    squared_distance = procrustes(points[0], points[1])[2]
    assert np.linalg.norm(scores[0] - scores[1]) == pytest.approx(np.sqrt(squared_distance), rel=0.01)
