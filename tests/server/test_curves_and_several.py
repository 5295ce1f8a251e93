"""Lines with a term, and images with several specimens, under the proofreading rules."""

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

from cytomorph import Curve, Dataset, Origin, Specimen, read_landmarks, semilandmark_names, write_landmarks
from cytomorph.landmarks.prediction import Prediction
from cytomorph.workspace.cytomine.artefacts import AttachedFiles
from cytomorph.workspace.cytomine.images import pixel_size
from cytomorph.workspace.cytomine.landmarks import predicting_workspace
from lab import Silent, blank_images, png
from leaves import draw_tray
from made_up_predictions import IMAGE, training_set

HEIGHT = 400
NAMES = ("a", "b", "c", "d")
SHAPE = np.array([[0, 0], [60, 5], [50, 40], [15, 25]], float)
# Three specimens in reading order: as it is, turned by half, and mirrored.
TRAY = np.array([SHAPE + np.array([20, 30]), [200, 80] - SHAPE, SHAPE * [-1, 1] + [110, 200]])
RIM = np.array([[10, 20], [30, 12], [50, 15], [70, 30]], float)
WITH_RIM = ("a", *semilandmark_names("rim", 4))


def new_study(lab, terms=NAMES, count=1):
    return lab.new_study(blank_images(count, 400, HEIGHT), terms)


def predict(study, shapes, names=NAMES, several=True):
    workspace, store = predicting_workspace(AttachedFiles(study.open()), Silent(), [IMAGE])
    ratings = np.full(len(names), 0.9), np.full(len(names), 2.0)
    with store.writing(names, several=several) as save:
        save(workspace.images.list()[0], *(Prediction(np.array(shape), *ratings) for shape in shapes))


def line(points):
    return shapely.LineString(np.array(points) * [1, -1] + [0.5, HEIGHT - 0.5]).wkt


def draw_line(study, image, term, points):
    body = {"image": study.images[image]["id"], "term": [study.open().term_named(term)], "location": line(points)}
    study.person.call("POST", "annotation.json", json=body | {"user": study.person.user["id"]})


def annotation(study, point):
    return study.person.get(f"annotation/{point.id}.json")


@pytest.fixture
def exported(cytomorph, tmp_path):
    def exported(study):
        assert (
            cytomorph(study.lab, "cytomine", "export", "--project", study.id, "--out", "out.csv", "--overwrite")[0] == 0
        )
        return read_landmarks(tmp_path / "out.csv").dataset

    return exported


def test_a_predicted_curve_is_one_line_that_is_replaced_until_a_person_edits_it(lab, exported):
    study = new_study(lab, ("a", "rim"))
    for shift in (5, 0):
        predict(study, [[[10, 20], *RIM + shift]], WITH_RIM, several=False)
    stored = annotation(study, point := study.point(IMAGE, "rim"))
    assert shapely.from_wkt(stored["location"]) == shapely.from_wkt(line(RIM))
    assert study.properties(point) == {"landmark": "rim", "confidence": "0.9", "radius": "2"}
    assert not training_set(study).specimens

    edited = RIM + np.array([[0, 0], [0, -4], [0, 0], [0, 0]])
    study.person.put(f"annotation/{point.id}.json", stored | {"location": line(edited)})
    predict(study, [[[11, 21], *RIM + 9]], WITH_RIM, several=False)
    assert_allclose(training_set(study).points[0], edited)
    assert exported(study).specimens[0].origin == (Origin.PREDICTED, *[Origin.CORRECTED] * 4)


def test_a_deleted_line_is_not_predicted_again(current):
    study = new_study(current, ("a", "rim"))
    predict(study, [[[10, 20], *RIM]], WITH_RIM, several=False)
    study.delete(study.point(IMAGE, "rim"))
    predict(study, [[[10, 20], *RIM + 1]], WITH_RIM, several=False)
    assert [point.landmark for point in study.points()] == ["a"]


def test_lines_in_either_direction_train_alike_and_a_ruler_is_no_curve(current):
    study, arc = new_study(current, ("rim", "ruler"), 3), np.linspace(0, 2.5, 200)
    for number, step in enumerate((2, 3, -1)):
        draw_line(study, f"image{number}.png", "rim", np.column_stack([arc * 50, 90 - 60 * np.sin(arc)])[::step])
        draw_line(study, f"image{number}.png", "ruler", [[5, 5], [105, 5]])
    dataset = training_set(study)
    assert dataset.names == semilandmark_names("rim", 30)
    assert np.abs(dataset.points - dataset.points[0]).max() < 1.5


def test_curves_outlines_and_specimens_come_back_as_they_were_imported(lab, cytomorph, exported, tmp_path):
    study = new_study(lab, ())
    specimens = [
        Specimen(IMAGE, shape[:2], height=HEIGHT, curves=(Curve("1", shape[::-1]), Curve("2", shape[1:], closed=True)))
        for shape in TRAY
    ]
    write_landmarks(Dataset("", ("1", "2"), specimens), tmp_path / "in.tps")
    importing = ("cytomine", "import", "--project", study.id, "--landmarks", "in.tps")
    assert [cytomorph(lab, *importing)[1][:9] for _ in range(2)] == ["Added 12 ", "Added 0 p"]
    dataset = exported(study)
    assert dataset.names == read_landmarks(tmp_path / "in.tps").names
    assert_allclose(dataset.points, [[*shape[:2], *shape[::-1], *shape[1:]] for shape in TRAY])


def test_points_placed_in_any_order_are_grouped_by_shape(current):
    study = new_study(current)
    for index in np.random.default_rng(0).permutation(12)[:-1]:
        study.draw(IMAGE, NAMES[index % 4], *TRAY[index // 4, index % 4])
    dataset = training_set(study)
    assert [one.number for one in dataset.specimens] == [1, 2, 3]
    assert np.isclose(dataset.points, TRAY).all(axis=2).sum() == 11


def test_two_people_on_one_specimen_are_two_opinions(current):
    study = new_study(current)
    for by, shift in {"manager": [[0, 0]] * 4, "contributor": [[2, 0], [2, 0], [2, 0], [60, 0]]}.items():
        for name, point in zip(NAMES, TRAY[0] + shift, strict=True):
            study.draw(IMAGE, name, *point, by=by)
    assert_allclose(training_set(study).points, [TRAY[0] + [[1, 0], [1, 0], [1, 0], [30, 0]]])


def test_numbers_corrections_and_rejections_stay_with_their_specimens(lab, exported):
    study = new_study(lab)
    predict(study, TRAY[1:])
    first, second = study.points(IMAGE, "a")
    assert [study.properties(point)["specimen"] for point in (first, second)] == ["1", "2"]
    study.move(first, 201, 83)
    study.delete(study.points(IMAGE, "b")[1])
    study.delete(study.points(IMAGE, "c")[1])
    study.draw(IMAGE, "c", *TRAY[2, 2] + 4)
    for _ in range(2):
        predict(study, TRAY + 1)
    one, two, new = exported(study).specimens
    assert (one.origin[:2], one.points[:2].tolist()) == (("corrected", "predicted"), [[201, 83], [141, 76]])
    assert two.origin == ("predicted", "rejected", "placed", "predicted")
    assert (new.number, new.points.tolist()) == (3, (TRAY[0] + 1).tolist())
    assert len(study.points()) == 11


@pytest.mark.parametrize("n_marked", [1, 3, 4])
def test_a_specimen_that_a_person_has_marked_gets_only_its_missing_points(current, exported, n_marked):
    study = new_study(current)
    for name, point in zip(NAMES[:n_marked], TRAY[2], strict=False):
        study.draw(IMAGE, name, *point)
    for _ in range(2):
        predict(study, TRAY + 1)
    marked, *others = exported(study).specimens
    assert marked.origin == ("placed",) * n_marked + ("predicted",) * (4 - n_marked)
    assert_allclose([one.points for one in others], TRAY[:2] + 1)
    assert len(study.points()) == 12


def test_a_false_specimen_stays_deleted_and_a_single_prediction_spares_the_others(current, exported):
    study = new_study(current)
    predict(study, TRAY)
    for point in (point for point in study.points() if point.y > 150):
        study.delete(point)
    predict(study, TRAY + 1)
    predict(study, [TRAY[1] + 2], several=False)
    assert_allclose(exported(study).points, [TRAY[0] + 1, TRAY[1] + 2, TRAY[2] * np.nan])


def test_a_request_finds_all_the_leaves_of_a_tray(current, leaves, model_file, ask):
    study = current.new_study({"tray.png": png(draw_tray(range(20, 24))[0])}, leaves.names)
    study.metadata().attach("landmarks.model", model_file)
    assert "6 points to proofread" in ask(study, "predict landmarks", keep_flagged="true")
    assert "more than one specimen" in study.home()
    assert "24 points to proofread" in ask(study, "predict landmarks", several="true")


@pytest.mark.parametrize(
    ("micrometres", "expected"), [(2.5, 0.0025), (25_400 / 72, None), (72 * 25_400, None), (None, None)]
)
def test_only_a_real_resolution_is_a_scale(micrometres, expected):
    assert pixel_size({"physicalSizeX": micrometres, "physicalSizeY": micrometres}) == pytest.approx(expected)
