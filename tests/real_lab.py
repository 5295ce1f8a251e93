"""A lab on a real server, for the tests that otherwise run on the stand-in. Use one that you can throw away.

The environment variable CYTOMORPH_TEST_SERVER names a JSON file, which docs/cytomine-internals.md describes.
"""

import json
from contextlib import contextmanager
from pathlib import Path

import requests

from cytomorph.workspace.cytomine.connection import Connection, Keys, Signature
from lab import ACCOUNTS, Lab
from standin import StandIn
from standin.routing import Reply

# Uploading takes seconds, so each file goes up once and is then added to projects.
uploaded = {}


class Relay(StandIn):
    """Passes requests on unchanged, so that the stand-in's faults and hooks work in front of a real server."""

    def __init__(self, host):
        super().__init__("real")
        self.host = host

    def identify(self, request):
        return {"id": request.headers["authorization"].removeprefix("CYTOMINE ").partition(":")[0]}

    def answer(self, call, request, content):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        reply = requests.request(call.method, self.host + request.path, data=content, headers=headers, timeout=120)
        return Reply(reply.content, reply.status_code)


class RealLab(Lab):
    short_timeout = 4

    def __init__(self, settings, relay):
        self.settings, self.server, self.url = settings, relay, relay.url
        self.generation = settings["generation"]
        self.hangs_on_accepting = self.generation == "current"
        self.keys = {name: Keys(*pair) for name, pair in settings["keys"].items()}
        relay.spared.add(self.keys["manager"].public)

    def make_project(self, name, images, settings):
        accounts = {account: Connection(self.settings["host"], keys) for account, keys in self.keys.items()}

        def post(path, **body):
            return accounts["admin"].call("POST", path, json=body)

        ontology = post("ontology.json", name=name)["data"]["id"]
        project = post("project.json", name=name, ontology=ontology, **settings)["project"]["id"]
        for account in ACCOUNTS:
            member = f"project/{project}/user/{accounts[account].user['id']}"
            post(f"{member}.json")
            if account != "contributor":
                post(f"{member}/admin.json")
        self.add_images(project, images)
        return project

    def add_images(self, project, images):
        manager = Connection(self.settings["host"], self.keys["manager"])
        for file in images.items():
            if file not in uploaded:
                uploaded[file] = self._upload(file)
            manager.call("POST", "imageinstance.json", json={"baseImage": uploaded[file], "project": project})

    def _upload(self, file):
        reply = requests.post(
            self.settings["upload"],
            params={"idStorage": self.settings["storage"], "sync": "true"},
            files={"files[]": file},
            auth=Signature(self.keys["manager"], covers_url=False),
            timeout=120,
        )
        return reply.json()[0]["images"][0]["image"]["id"]


@contextmanager
def open_real_lab(path):
    settings = json.loads(Path(path).read_text())
    with Relay(settings["host"]) as relay:
        yield RealLab(settings, relay)
