"""A lab on a Cytomine server: its accounts and projects, and what its people do in the web UI."""

import os
import uuid
from dataclasses import dataclass

import cv2
import numpy as np
import pytest
import shapely
from bs4 import BeautifulSoup

from cytomorph.workspace.cytomine.connection import Connection, Keys, RetryPolicy
from cytomorph.workspace.cytomine.images import file_name
from cytomorph.workspace.cytomine.metadata import Metadata
from cytomorph.workspace.cytomine.project import Project

REAL_SERVER = "CYTOMORPH_TEST_SERVER"
# The worker and the manager manage every project.
ACCOUNTS = ("worker", "manager", "contributor")
QUICK = RetryPolicy(timeout=30, first_pause=0.002)


def png(pixels):
    return cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


def blank_images(count, width=60, height=40):
    return {f"image{number}.png": png(np.full((height, width), number % 256, np.uint8)) for number in range(count)}


class Silent:
    """A progress that only keeps its notes."""

    def __init__(self):
        self.notes = []
        self.note = self.notes.append

    def update(self, step, fraction):
        pass


class Lab:
    """Subclasses give `url`, `generation`, `server`, `keys` by account, `make_project` and `add_images`."""

    short_timeout = 0.4
    hangs_on_accepting = False

    def connect(self, account="worker", retry_policy=QUICK):
        return Connection(self.url, self.keys[account], retry_policy)

    def environment(self, account="worker"):
        keys = self.keys[account]
        return {"CYTOMINE_HOST": self.url, "CYTOMINE_PUBLIC_KEY": keys.public, "CYTOMINE_PRIVATE_KEY": keys.private}

    def process_environment(self):
        return os.environ | self.environment()

    def new_study(self, images, terms=(), **settings):
        study = Study(self, self.make_project(f"study {uuid.uuid4().hex[:8]}", images, settings))
        study.open("manager").ensure_terms(list(terms))
        return study


class StandInLab(Lab):
    def __init__(self, server):
        self.server, self.url, self.generation = server, server.url, server.generation
        self.users = {name: server.db.add_user(name) for name in ACCOUNTS}
        self.keys = {name: Keys(user["publicKey"], user["privateKey"]) for name, user in self.users.items()}
        server.spared.add(self.users["manager"]["id"])

    def make_project(self, name, images, settings):
        worker, manager, contributor = (self.users[account]["id"] for account in ACCOUNTS)
        with self.server.lock:
            project = self.server.db.add_project(name, [worker, manager], [contributor], **settings)
        self.add_images(project["id"], images)
        return project["id"]

    def add_images(self, project, images):
        with self.server.lock:
            for name, content in images.items():
                self.server.db.add_image(project, name, content, self.users["manager"]["id"])

    def new_job(self, study, account="worker"):
        """Give a project as a running legacy job sees it, and the job."""
        software = self.server.db.insert("Software", name="an app")
        job = self.server.db.add_job(study.id, software["id"], self.users[account])
        user = self.server.db.get(job["userJob"])
        return Project(Connection(self.url, Keys(user["publicKey"], user["privateKey"]), QUICK), study.id), job


@dataclass(frozen=True)
class Point:
    """An annotation as a person sees it, at (x, y) from the top left."""

    id: int
    image: str
    landmark: str | None
    x: float
    y: float
    user: int


class Study:
    """A project. Its methods act as the manager, unless `by` names another account."""

    def __init__(self, lab, id):
        self.lab, self.id = lab, id
        self.person = lab.connect("manager")
        self.add_images({})

    def add_images(self, images):
        self.lab.add_images(self.id, images)
        self.images = {file_name(image): image for image in Project(self.person, self.id).images.values()}

    def configure(self, **settings):
        self.person.put(f"project/{self.id}.json", self.person.get(f"project/{self.id}.json") | settings)

    def describe(self, text):
        place = self.metadata()
        path = f"{place.path}/description.json"
        row = self.person.find(path)
        self.person.call("PUT" if row else "POST", path, json=(row or place.reference) | {"data": text})

    def description(self):
        return (self.person.find(f"{self.metadata().path}/description.json") or {}).get("data", "")

    def home(self):
        """The description as a reader sees it."""
        return " ".join(BeautifulSoup(self.description(), "html.parser").get_text().split())

    def links(self):
        return [(link.text, link["href"]) for link in BeautifulSoup(self.description(), "html.parser").find_all("a")]

    def open(self, account="worker", retry_policy=QUICK):
        return Project(self.lab.connect(account, retry_policy), self.id)

    def metadata(self, image=None):
        return Metadata(self.person, self.images[image] if image else self.person.get(f"project/{self.id}.json"))

    def points(self, image=None, landmark=None, *, reviewed=False):
        names = {record["id"]: name for name, record in self.images.items()}
        terms = Project(self.person, self.id).terms
        query = dict.fromkeys(("showBasic", "showMeta", "showWKT", "showTerm"), "true")
        query["reviewed" if reviewed else "includeAlgo"] = "true"
        found = []
        for row in self.person.collection("annotation.json", project=self.id, **query):
            name, centre = names[row["image"]], shapely.from_wkt(row["location"]).centroid
            term = terms[row["term"][0]]["name"] if row["term"] else None
            x, y = round(centre.x - 0.5, 6), round(self.images[name]["height"] - centre.y - 0.5, 6)
            found.append(Point(row["id"], name, term, x, y, row["user"]))
        chosen = (point for point in found if image in (None, point.image) and landmark in (None, point.landmark))
        return sorted(chosen, key=lambda point: (point.image, point.landmark or "", point.id))

    def point(self, image, landmark, **options):
        (point,) = self.points(image, landmark, **options)
        return point

    def positions(self):
        return [(point.image, point.landmark, point.x, point.y) for point in self.points()]

    def properties(self, point):
        annotation = self.person.get(f"annotation/{point.id}.json")
        return {row["key"]: row["value"].lstrip() for row in Metadata(self.person, annotation).properties()}

    def draw(self, image, landmark, x, y, by="manager"):
        term = Project(self.person, self.id).term_named(landmark)
        body = {"image": self.images[image]["id"], "term": [term], "location": self._location(image, x, y)}
        author = self.lab.connect(by)
        author.call("POST", "annotation.json", json=body | {"user": author.user["id"]})

    def move(self, point, x, y):
        annotation = self.person.get(f"annotation/{point.id}.json")
        self.person.put(f"annotation/{point.id}.json", annotation | {"location": self._location(point.image, x, y)})

    def delete(self, point):
        self.person.call("DELETE", f"annotation/{point.id}.json")

    def accept(self, point):
        if self.lab.hangs_on_accepting:
            pytest.skip("Accepting hangs this server.")
        self.start_review(point.image)
        self.person.call("POST", f"annotation/{point.id}/review.json", json={})
        return max(self.points(point.image, point.landmark, reviewed=True), key=lambda copy: copy.id)

    def validate(self, image):
        self.start_review(image)
        self.person.call("DELETE", f"imageinstance/{self.images[image]['id']}/review.json")

    def take_back_review(self, image):
        self.person.call("DELETE", f"imageinstance/{self.images[image]['id']}/review.json", params={"cancel": "true"})

    def start_review(self, image):
        path = f"imageinstance/{self.images[image]['id']}"
        if not self.person.get(f"{path}.json")["inReview"]:
            self.person.call("POST", f"{path}/review.json", json={})

    def _location(self, image, x, y):
        return f"POINT ({x + 0.5} {self.images[image]['height'] - y - 0.5})"


def status(study, image=None):
    return " | ".join(row["value"] for row in study.metadata(image).properties("cytomorph.status"))


def request(study, command, image=None, **settings):
    for name, value in settings.items():
        study.metadata(image).set_property(f"cytomorph.{name}", value)
    study.metadata(image).add_properties("cytomorph", [command])
