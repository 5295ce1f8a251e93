"""What a new prediction may replace. Predictions are made up here, so no detector is trained."""

import re
import time

import numpy as np
import pytest
import shapely

from cytomorph.dataset import Specimen
from cytomorph.errors import CytomorphError
from cytomorph.files.landmarks import LandmarkTable
from cytomorph.jobs.cytomine.transfer import import_landmarks
from cytomorph.workspace.cytomine.annotations import LEDGER_KEY, ImageAnnotations
from cytomorph.workspace.cytomine.images import choose_images
from cytomorph.workspace.cytomine.job import JobFiles
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.points import read_points
from cytomorph.workspace.proofreading.marks import Mark, Slot
from cytomorph.workspace.proofreading.publishing import Publication
from lab import Silent, blank_images
from made_up_predictions import IMAGE, NAMES, origins, predict, row, training_set


@pytest.fixture
def study(lab):
    return lab.new_study(blank_images(1), NAMES)


def test_predictions_are_labelled_and_open_with_the_image(study):
    project = study.open()
    predict(project, 5.25)
    assert study.positions() == row(5.25)
    assert study.properties(study.point(IMAGE, "b")) == {"landmark": "b", "confidence": "0.8", "radius": "1"}
    (layer,) = project.default_layers().values()
    assert layer["hideByDefault"] == (study.lab.generation == "current")
    assert [row["value"] for row in study.metadata().properties("@DEFAULT_PROPERTY")] == ["landmark"]
    assert len({term["color"] for term in project.terms.values()}) == 3


def test_a_label_is_padded_so_that_it_stands_beside_its_point(current):
    study = current.new_study(blank_images(1), NAMES)
    predict(study.open(), 5)
    (label,) = Metadata(study.person, study.person.get(f"annotation/{study.points()[0].id}.json")).properties(
        "landmark"
    )
    assert label["value"] == "\xa0" * 6 + "a"


def test_a_visible_layer_of_ours_is_hidden_once_where_layers_overlap(current):
    study = current.new_study(blank_images(1), NAMES)
    layer = current.server.db.insert("ProjectDefaultLayer", study.id, user=current.users["worker"]["id"])
    for is_hidden_afterwards in (True, False):
        layer["hideByDefault"] = False
        predict(study.open(), 5)
        assert layer["hideByDefault"] == is_hidden_afterwards


def test_repeating_a_prediction_changes_nothing(study):
    predict(study.open(), 5)
    before = study.points(), study.metadata(IMAGE).properties()
    predict(study.open(), 5)
    assert (study.points(), study.metadata(IMAGE).properties()) == before


def test_only_untouched_predictions_are_replaced(study):
    predict(study.open(), 5)
    study.move(study.point(IMAGE, "a"), 11, 6)
    study.delete(study.point(IMAGE, "b"))
    for y in (7, 8):
        headline = predict(study.open(), y)
        assert study.positions() == [(IMAGE, "a", 11, 6), *row(y, "c")]
    assert headline == "1 point to proofread on 1 image."
    assert origins(study) == {"a": ("corrected", 11), "c": ("predicted", 30)}
    assert training_set(study).names == ("a",)


def test_a_deleted_correction_stays_deleted(study):
    predict(study.open(), 5)
    study.move(study.point(IMAGE, "a"), 11, 6)
    predict(study.open(), 7)
    study.delete(study.point(IMAGE, "a"))
    predict(study.open(), 8)
    assert study.positions() == row(8, "bc")


@pytest.mark.parametrize("by", ["contributor", "worker"])
def test_a_placed_point_takes_the_place_of_the_prediction(study, by):
    predict(study.open(), 5)
    study.draw(IMAGE, "a", 12, 9, by=by)
    predict(study.open(), 5)
    assert study.positions() == [(IMAGE, "a", 12, 9), *row(5, "bc")]
    assert origins(study)["a"] == ("placed", 12)


def test_reviewed_points_stay_and_a_validated_image_is_skipped(study):
    predict(study.open(), 5)
    study.accept(study.point(IMAGE, "a"))
    study.move(study.accept(study.point(IMAGE, "b")), 22, 5)
    predict(study.open(), 7)
    assert study.positions() == row(5, "ab") + row(7, "c")
    assert origins(study) == {"a": ("accepted", 10), "b": ("corrected", 22), "c": ("predicted", 30)}
    study.validate(IMAGE)
    assert predict(study.open(), 9) == "0 points to proofread on 0 images."
    assert study.positions() == row(5, "ab") + row(7, "c")
    assert origins(study).keys() == {"a", "b"}


def test_validating_approves_the_predictions_that_still_stand(study):
    predict(study.open(), 5)
    study.move(study.point(IMAGE, "a"), 11, 6)
    study.delete(study.point(IMAGE, "b"))
    study.validate(IMAGE)
    assert origins(study) == {"a": ("corrected", 11), "c": ("accepted", 30)}
    assert training_set(study).names == ("a", "c")


def test_accepting_a_point_only_to_move_it_rejects_no_other(study):
    predict(study.open(), 5)
    study.move(study.accept(study.point(IMAGE, "a")), 11, 6)
    study.validate(IMAGE)
    assert origins(study) == {"a": ("corrected", 11), "b": ("accepted", 20), "c": ("accepted", 30)}


def test_a_prediction_that_arrives_after_the_validation_is_not_approved(current):
    study = current.new_study(blank_images(1), NAMES)

    def validate_before_the_upload(call):
        if call.path == "annotation.json" and not study.images[IMAGE].get("done"):
            study.images[IMAGE]["done"] = True
            study.validate(IMAGE)
            time.sleep(0.002)

    current.server.before = validate_before_the_upload
    predict(study.open(), 5)
    assert {origin for origin, _ in origins(study).values()} == {"predicted"}


def test_a_move_after_accepting_still_counts(study):
    predict(study.open(), 5)
    study.accept(study.point(IMAGE, "a"))
    study.move(study.point(IMAGE, "a"), 13, 5)
    assert origins(study)["a"] == ("corrected", 13)


def test_a_correction_that_differs_from_its_reviewed_copy_is_named(study):
    predict(study.open(), 5)
    study.move(study.point(IMAGE, "a"), 11, 6)
    study.accept(study.point(IMAGE, "a"))
    study.move(study.point(IMAGE, "a"), 14, 10)
    assert f"most on {IMAGE}, landmark a: 5.0 px" in " ".join(training_set(study).notes)


def test_accepting_every_layer_does_not_mix_a_prediction_into_a_placed_point(study):
    predict(study.open(), 5)
    study.draw(IMAGE, "a", 16, 9)
    for point in study.points(IMAGE, "a"):
        study.accept(point)
    assert origins(study)["a"] == ("placed", 16)


def test_a_point_imported_where_a_prediction_was_is_a_persons(study):
    predict(study.open(), 5)
    study.delete(study.point(IMAGE, "a"))
    import_landmarks(
        study.open(), [LandmarkTable("checked", ("a",), [Specimen(IMAGE, np.array([[10.0, 5]]))])], Silent()
    )
    predict(study.open(), 7)
    assert study.positions() == row(5, "a") + row(7, "bc")
    assert training_set(study).names == ("a",)


def test_a_prediction_given_another_term_is_a_correction(study):
    predict(study.open(), 5)
    point, project = study.point(IMAGE, "a"), study.open()
    link = {"userannotation": point.id, "term": project.term_named("b")}
    study.person.call("POST", f"annotation/{point.id}/term/{link['term']}.json", json=link)
    project.connection.call("DELETE", f"annotation/{point.id}/term/{project.term_named('a')}.json")
    predict(study.open(), 7)
    assert study.positions() == [(IMAGE, "b", 10, 5), *row(7, "c")]


def test_a_flagged_image_loses_its_predictions_without_rejecting_them(study):
    predict(study.open(), 5)
    assert "No specimen in 1 image" in predict(study.open(), 7, found=False)
    assert study.positions() == []
    predict(study.open(), 7)
    assert study.positions() == row(7)


def test_another_account_replaces_predictions_too(study):
    predict(study.open(), 5)
    predict(study.open("manager"), 7)
    assert study.positions() == row(7)


def test_two_opinions_are_averaged_until_one_is_reviewed(study):
    study.draw(IMAGE, "a", 10, 5)
    study.draw(IMAGE, "a", 14, 8, by="contributor")
    annotations = training_set(study)
    assert annotations.points.tolist() == [[[12, 6.5]]]
    assert "disagree by 5.0 px on average, and most on image0.png, landmark a" in annotations.notes[1]
    study.accept(study.points(IMAGE, "a")[1])
    assert origins(study) == {"a": ("placed", 14)}


def test_two_points_by_one_person_are_named_and_left_out(study):
    for name, x in (("a", 10), ("a", 30), ("b", 20)):
        study.draw(IMAGE, name, x, 5)
    annotations = training_set(study)
    np.testing.assert_equal(annotations.points, [[[np.nan, np.nan], [20, 5]]])
    assert annotations.notes[-1].startswith("image0.png: one person placed two points for landmark a")


def test_the_status_counts_only_the_images_that_have_something_to_proofread(lab):
    study = lab.new_study(blank_images(2), NAMES)
    for name in NAMES:
        study.draw(IMAGE, name, 5, 5)
    assert predict(study.open(), 5) == "3 points to proofread on 1 image."


@pytest.mark.parametrize(("text", "message"), [('{"format":2}', "newer Cytomorph"), ("{", "damaged")])
def test_an_unreadable_ledger_stops_the_work_on_its_image(current, text, message):
    study = current.new_study(blank_images(1), NAMES)
    study.metadata(IMAGE).add_properties(LEDGER_KEY, [text])
    with pytest.raises(CytomorphError, match=f"image0.png: .*{message}"):
        predict(study.open(), 5)


def test_a_ledger_of_the_first_format_is_understood(current):
    study = current.new_study(blank_images(1), NAMES)
    study.draw(IMAGE, "a", 10, 5, by="worker")
    point, term = study.point(IMAGE, "a"), study.open().term_named("a")
    facts = f'["planned","x",{term},null,"10.5 34.5",{{"confidence":0.5}},null],["made","x",{point.id}]'
    study.metadata(IMAGE).add_properties(LEDGER_KEY, [f'{{"format":1,"by":[{point.user},null],"facts":[{facts}]}}'])
    assert origins(study) == {"a": ("predicted", 10)}


def test_outlines_follow_the_same_rules(study):
    project = study.open()
    a, b = project.term_named("a"), project.term_named("b")

    def publish_rings(radius):
        ring = shapely.Point(30, 20).buffer(radius, quad_segs=80) - shapely.Point(30, 20).buffer(2)
        store = ImageAnnotations(project, study.images[IMAGE])
        return Publication(
            store, [Mark(Slot(a), ring), Mark(Slot(b), shapely.MultiPolygon([ring]))], [a, b]
        ).carry_out()

    publish_rings(10)
    study.move(study.point(IMAGE, "a"), 5, 5)
    slot_states = publish_rings(15)
    assert [finding.origin for finding in slot_states[Slot(a)].people] == ["corrected"]
    assert [finding.annotation.geometry.bounds for finding in slot_states[Slot(b)].predictions] == [(15, 5, 45, 35)]


class TestLegacyJobs:
    @pytest.fixture
    def study(self, legacy):
        return legacy.new_study(blank_images(1), NAMES)

    def run(self, study, y, status=3):
        project, job = study.lab.new_job(study)
        predict(project, y, owner=job)
        job["status"] = status
        return job

    def current_y(self, study):
        project = study.open()
        current = read_points(project, choose_images(project, ()), (), with_predictions=True)
        return current.dataset().points[..., 1].tolist()

    def test_the_newest_successful_job_counts(self, study):
        for y, status in ((5, 3), (7, 3), (9, 4)):
            self.run(study, y, status)
        assert len(study.points()) == 9
        assert self.current_y(study) == [[7, 7, 7]]

    def test_a_later_job_leaves_out_what_was_reviewed(self, study):
        self.run(study, 5)
        study.move(study.accept(study.point(IMAGE, "a")), 11, 6)
        job = self.run(study, 7)
        assert [point.landmark for point in study.points() if point.user == job["userJob"]] == ["b", "c"]
        assert self.current_y(study) == [[6, 7, 7]]

    def test_wiping_a_job_rejects_nothing(self, study):
        study.person.delete(f"job/{self.run(study, 5)['id']}/alldata.json")
        self.run(study, 7)
        assert study.positions() == row(7)

    def test_points_of_other_software_are_no_training_data_until_accepted(self, study):
        project, _ = study.lab.new_job(study)
        ImageAnnotations(project, study.images[IMAGE]).create(
            [Mark(Slot(project.term_named("a")), shapely.Point(9.5, 9))]
        )
        assert origins(study) == {}
        study.accept(study.point(IMAGE, "a"))
        assert origins(study) == {"a": ("accepted", 9)}

    def test_points_keep_their_names_and_confidence_on_every_version(self, any_legacy):
        study = any_legacy.new_study(blank_images(1), NAMES)
        self.run(study, 5)
        assert [study.properties(point) for point in study.points()] == [
            {"landmark": name, "confidence": confidence, "radius": "1"}
            for name, confidence in zip(NAMES, ("0.9", "0.8", "0.7"), strict=True)
        ]

    def test_validating_approves_the_newest_job(self, study):
        for y in (5, 7):
            self.run(study, y)
        study.validate(IMAGE)
        assert (self.current_y(study), training_set(study).names) == ([[7, 7, 7]], NAMES)

    def test_a_jobs_page_has_the_list_with_the_least_confident_point_first(self, legacy):
        images = blank_images(2)
        study = legacy.new_study(images | {"a'b.png": images[IMAGE]}, NAMES)
        files = JobFiles(study.person, self.run(study, 5))
        links = re.findall(r'href="(.*?)">(.*?)<', files.download(*files.files()).decode())
        image, point = study.images["image1.png"]["id"], study.point("image1.png", "c").id
        assert links[0][0] == f"{legacy.url}/#/project/{study.id}/image/{image}/annotation/{point}?action=review"
        assert [name for _, name in links] == ["image1.png", "a&#39;b.png", IMAGE]

    def test_quotes_in_a_name_reach_its_label(self, legacy):
        name = 'the "tip" \\ 2'
        study = legacy.new_study(blank_images(1), [name])
        project = study.open()
        mark = Mark(Slot(project.term_named(name)), shapely.Point(5, 5), labels={"landmark": name})
        ImageAnnotations(project, study.images[IMAGE]).create([mark])
        assert study.properties(study.point(IMAGE, name)) == {"landmark": name}
