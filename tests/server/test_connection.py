"""The connection layer, and images and files through it."""

import logging
from io import BytesIO

import cv2
import numpy as np
import pytest
import requests
import shapely
from PIL import Image
from requests.adapters import HTTPAdapter

from cytomorph.errors import CytomineError, CytomorphError, RefusedError, UnavailableError
from cytomorph.files.images import decode_image
from cytomorph.workspace.cytomine import images as image_source
from cytomorph.workspace.cytomine.annotations import from_cytomine, to_cytomine
from cytomorph.workspace.cytomine.connection import Connection, Keys, RetryPolicy, Signature, Transport
from cytomorph.workspace.cytomine.images import CytomineImages, choose_images
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.protocols import WorkspaceLostError
from lab import QUICK, StandInLab, blank_images, png
from standin import GENERATIONS, Faults, StandIn
from standin.database import HttpError


def read_all(project):
    source = CytomineImages(project, choose_images(project, ()))
    return {image.name: source.read(image) for image in source.list()}, source


def test_the_generation_is_found_without_being_told(lab):
    connection = lab.connect()
    assert connection.generation == lab.generation
    assert connection.user["username"].endswith("worker")


def test_wrong_keys_raise(lab):
    with pytest.raises(CytomineError, match="does not accept these keys"):
        Connection(lab.url, Keys(lab.keys["worker"].public, "wrong"), QUICK)


def test_refusals_raise(lab):
    study = lab.new_study({})
    with pytest.raises(CytomineError, match="has no project 987654321"):
        Project(lab.connect(), 987654321)
    with pytest.raises(RefusedError, match="HTTP 403"):
        study.open("contributor").metadata.add_properties("key", ["value"])


def test_all_of_45_terms_come_back(lab):
    names = [f"term {number}" for number in range(45)]
    assert [term["name"] for term in lab.new_study({}, names).open().terms.values()] == names


@pytest.mark.parametrize("generation", GENERATIONS)
def test_all_of_1200_images_come_back_in_natural_order(generation):
    images = blank_images(1200, 2, 2)
    with StandIn(generation) as server:
        project = StandInLab(server).new_study(images).open()
        assert [image.name for image in choose_images(project, ())] == list(images)


def test_a_list_that_cannot_be_paged_raises(current):
    study = current.new_study(blank_images(501, 2, 2))
    current.server.before = lambda call: call.query.update(offset=0)
    with pytest.raises(UnavailableError, match="only part of the list"):
        choose_images(study.open(), ())


def test_https_is_the_default(current):
    with pytest.raises(CytomorphError, match=r"https://127\.0\.0\.1"):
        Connection(current.url.removeprefix("http://"), current.keys["worker"], RetryPolicy(timeout=0.5, attempts=1))


def test_only_an_upgrade_to_https_on_the_same_host_is_followed(current, monkeypatch):
    asked = []

    def redirect(self, method, path, **options):
        asked.append(self.url)
        response = requests.Response()
        response.status_code = 301
        response.headers["location"] = (
            "https://a.invalid/api/" if self.url.startswith("http:") else "https://b.invalid/"
        )
        return response

    monkeypatch.setattr(Transport, "send", redirect)
    with pytest.raises(CytomineError):
        Connection("http://a.invalid", current.keys["worker"], QUICK)
    assert set(asked) == {"http://a.invalid", "https://a.invalid"}


def test_a_silent_server_times_out(current):
    connection = current.connect(retry_policy=RetryPolicy(timeout=0.3, attempts=2, first_pause=0))
    current.server.faults = Faults(rate=1, stall=1, kinds=("timeout",))
    with pytest.raises(UnavailableError, match="took too long"):
        connection.get("project.json")
    assert current.server.faults.injected["timeout"] == 2


def test_keys_reach_no_log_or_message(current, caplog):
    keys = current.keys["worker"]

    def echo(call):
        raise HttpError(400, f"Bad {keys.public} {keys.private}")

    with caplog.at_level(logging.DEBUG):
        connection = current.connect()
        current.server.before = echo
        with pytest.raises(RefusedError) as refusal:
            connection.get("project.json")
    shown = f"{caplog.text} {refusal.value} {connection.user} {keys} {Signature(keys, True)}"
    assert keys.private not in shown
    assert keys.public not in shown


def test_a_file_whose_reply_was_lost_is_attached_once(lab):
    project = lab.new_study({}).open()
    faults = iter(["lost reply"])
    lab.server.before = lambda call: next(faults, None) if call.method == "POST" else None
    for content in (b"first", b"second\r\n\x00\xff", b"second\r\n\x00\xff", b"first"):
        project.metadata.attach("modèle 1.bin", content)
        assert project.metadata.download(project.metadata.files("modèle 1.bin")[-1]) == content
    assert len(project.metadata.files()) == 3


def test_a_changed_file_is_refused(current):
    files = current.new_study({}).open().metadata
    files.attach("model", b"whole")
    current.server.db.blobs[files.files()[0]["id"]] = b"other"
    with pytest.raises(CytomineError, match="not what was uploaded"):
        files.download(files.files()[0])


@pytest.mark.parametrize("account", ["worker", "contributor"])
def test_pixels_arrive_unchanged(lab, account, monkeypatch):
    monkeypatch.setattr(image_source, "TILE", 32)
    rng = np.random.default_rng(0)
    expected = {
        "colour.png": rng.integers(256, size=(40, 70, 3), dtype=np.uint8),
        "deep.png": rng.integers(100, 4096, size=(33, 64), dtype=np.uint16),
        "grey.png": rng.integers(50, 200, size=(65, 20), dtype=np.uint8),
    }
    found, source = read_all(lab.new_study({name: png(pixels) for name, pixels in expected.items()}).open(account))
    np.testing.assert_equal(found, expected)
    assert source.gets_originals == (account == "worker" and lab.generation != "current")


@pytest.mark.parametrize("account", ["worker", "contributor"])
def test_transparency_gives_the_pixels_that_it_gives_in_a_folder(lab, account):
    rng, files = np.random.default_rng(0), {}
    for name, dtype in (("cut-out.png", np.uint8), ("deep-cut-out.png", np.uint16)):
        pixels = rng.integers(np.iinfo(dtype).max + 1, size=(40, 70, 4), dtype=dtype)
        pixels[:10, :, 3], pixels[-10:, :, 3] = 0, np.iinfo(dtype).max
        files[name] = cv2.imencode(".png", pixels)[1].tobytes()
    found, _ = read_all(lab.new_study(files).open(account))
    np.testing.assert_equal(found, {name: decode_image(content, name) for name, content in files.items()})


def test_an_orientation_tag_turns_nothing(lab):
    picture, exif, file = Image.new("L", (64, 32)), Image.Exif(), BytesIO()
    picture.paste(255, (0, 0, 16, 16))
    exif[274] = 6
    picture.save(file, "JPEG", exif=exif)
    pixels = read_all(lab.new_study({"turned.jpg": file.getvalue()}).open())[0]["turned.jpg"]
    assert pixels.shape == (32, 64)
    assert pixels[:12, :12].min() > 200


def test_a_format_that_only_the_server_reads_comes_in_windows(legacy):
    study, plane = legacy.new_study({}), np.arange(600, dtype=np.uint16).reshape(20, 30)
    legacy.server.db.add_image(study.id, "slide.czi", b"ZISRAWFILE", None, [plane])
    np.testing.assert_equal(read_all(study.open())[0], {"slide.czi": plane})


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize(("cache_bytes", "n_downloads"), [(10_000, 2), (0, 4)])
def test_an_image_is_fetched_once_if_there_is_room_to_keep_it(generation, cache_bytes, n_downloads):
    colour = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    grey = colour[..., :1].repeat(3, axis=2)
    with StandIn(generation) as server:
        project = StandInLab(server).new_study({"colour.png": png(colour), "grey.png": png(grey)}).open()
        source = CytomineImages(project, choose_images(project, ()), cache_bytes=cache_bytes)
        for image, expected in 2 * [*zip(source.list(), (colour, grey), strict=True)]:
            assert (np.atleast_3d(source.read(image)) == expected).all()
        assert sum(call.path.endswith((".png", "download")) for call in server.calls) == n_downloads


def test_a_stack_is_read_by_slice_only(current):
    study, planes = current.new_study({}), np.arange(60, dtype=np.uint16).reshape(3, 4, 5)
    current.server.db.add_image(study.id, "knee.tif", b"", None, planes)
    (image,) = images = choose_images(study.open(), ())
    source = CytomineImages(study.open(), images)
    np.testing.assert_equal([source.read_slice(image, row["id"]) for row in source.slices(image)], planes)
    with pytest.raises(CytomorphError, match=r"knee.tif: is a stack"):
        source.read(image)


@pytest.mark.parametrize(("failing", "error"), [("window", CytomineError), ("", WorkspaceLostError)])
def test_a_broken_image_is_told_from_a_broken_server(current, failing, error):
    project = current.new_study(blank_images(1)).open()
    choose_images(project, ())
    current.server.before = lambda call: "error" if failing in call.path else None
    with pytest.raises(error, match="HTTP 503"):
        read_all(project)


def test_every_request_obeys_the_environments_proxy_and_certificates(current, monkeypatch, tmp_path):
    seen, send = [], HTTPAdapter.send

    def noting_send(adapter, request, *, proxies, verify, **options):
        seen.append((proxies.get("http"), verify))
        return send(adapter, request, **options)

    monkeypatch.setattr(HTTPAdapter, "send", noting_send)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", current.url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path))
    current.connect().get("project.json")
    assert set(seen) == {(current.url, str(tmp_path))}


def test_coordinates_return_exactly():
    assert to_cytomine(shapely.Point(0, 0), 100) == shapely.Point(0.5, 99.5)
    rng = np.random.default_rng(0)
    for height in rng.integers(1, 50_000, 20).tolist():
        points = shapely.MultiPoint(rng.uniform(0, height, (50, 2)).round(5))
        assert from_cytomine(to_cytomine(points, height), height) == points
