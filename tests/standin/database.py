"""The stand-in's records, and who may change them."""

import itertools
import json
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass
from io import BytesIO

import cv2
import numpy as np
import tifffile

from standin.pixels import stored

PACKAGES = {
    "Project": "project",
    "ImageInstance": "image",
    "SliceInstance": "image",
    "Job": "processing",
    "JobData": "processing",
    "Description": "meta",
    "Property": "meta",
    "AttachedFile": "meta",
}

# The image server's names for the formats that the tests upload.
FORMATS = {b"\xff\xd8": "JPEG", b"\x89PNG": "PNG"}


class HttpError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@dataclass
class Call:
    """One authenticated request."""

    method: str
    path: str
    query: dict
    body: object
    user: dict


def now():
    return int(time.time() * 1000)


def on_black(pixels):
    if pixels.shape[2:] != (4,):
        return pixels
    return (pixels[..., :3].astype(int) * pixels[..., 3:] // np.iinfo(pixels.dtype).max).astype(pixels.dtype)


class Database:
    def __init__(self, generation, version):
        self.generation = generation
        self.version = version
        # The accounts that have each image open in the viewer.
        self.viewers = defaultdict(list)
        self.records = {}
        self.blobs = {}
        self.descriptions = {}
        self.history = []
        self.roles = {}
        self._ids = itertools.count(1000)
        self._children = defaultdict(dict)

    def is_before(self, version):
        return self.generation == "legacy" and self.version < version

    def insert(self, kind, parent=None, **fields):
        prefix = "be.cytomine" if self.generation == "legacy" else "be.cytomine.domain"
        record = {"class": f"{prefix}.{PACKAGES.get(kind, 'ontology')}.{kind}", "created": str(now()), **fields}
        record["id"] = next(self._ids)
        self.records[record["id"]] = (kind, parent, record)
        self._children[kind, parent][record["id"]] = record
        return record

    def get(self, id, *kinds):
        kind, _, record = self.records.get(int(id), (None, None, None))
        if record is None or (kinds and kind not in kinds):
            raise HttpError(404, f"{' or '.join(kinds)} {id} not found")
        return record

    def all(self, kind, parent=None):
        return list(self._children[kind, parent].values())

    def remove(self, record):
        kind, parent, _ = self.records.pop(record["id"])
        del self._children[kind, parent][record["id"]]

    def log(self, user, command, record, data=None):
        entry = {"user": user["id"], "project": record["project"], "created": now(), "id": next(self._ids)}
        self.history.append(entry | {"className": f"be.cytomine.command.{command}", "data": json.dumps(data or record)})

    def add_user(self, username, **fields):
        keys = {"publicKey": str(uuid.uuid4()), "privateKey": str(uuid.uuid4())}
        return self.insert("User", username=username, **keys, **fields)

    def add_project(self, name, managers, contributors, **settings):
        ontology = self.insert("Ontology", name=name)
        flags = ("isReadOnly", "isRestricted", "blindMode", "hideUsersLayers", "hideAdminsLayers")
        fields = dict.fromkeys((*flags, "areImagesDownloadable"), False) | settings
        project = self.insert("Project", name=name, ontology=ontology["id"], **fields)
        self.roles[project["id"]] = dict.fromkeys(contributors, "contributor") | dict.fromkeys(managers, "manager")
        return project

    def add_image(self, project, name, content, user, planes=None):
        """`planes` are the slices as the image server would decode them, where `content` is no plain picture."""
        ome = {}
        if name.endswith(".ome.tif"):
            with tifffile.TiffFile(BytesIO(content)) as tiff:
                planes, ome = tiff.asarray(), tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        elif planes is None:
            planes = [on_black(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED))]
        height, width = planes[0].shape[:2]
        size = {"width": width, "height": height, "depth": len(planes), "zoom": 2, "duration": 1, "channels": 1}
        size |= {f"physicalSize{axis}": ome.get("Pixels", {}).get(f"PhysicalSize{axis}") for axis in "XYZ"}
        size["contentType"] = next((kind for start, kind in FORMATS.items() if content.startswith(start)), "OMETIFF")
        review = {"reviewed": False, "inReview": False, "reviewUser": None, "reviewStart": None, "reviewStop": None}
        if self.is_before("3.2"):
            size = {"width": width, "height": height, "depth": 2}
        image = self.insert(
            "ImageInstance", project, project=project, instanceFilename=name, user=user, **size, **review
        )
        self.blobs[image["id"]], self.descriptions[image["id"]] = content, ome.get("Description")
        for z, plane in enumerate(planes):
            place = {"zStack": z, "channel": 0, "time": 0, "rank": z}
            record = self.insert("SliceInstance", image["id"], project=project, image=image["id"], **place)
            self.blobs[record["id"]] = stored(plane, self.generation)
        return image

    def add_job(self, project, software, launcher):
        job = self.insert("Job", project=project, software=software, status=0, progress=0, dataDeleted=False)
        job["softwareName"] = self.get(software, "Software")["name"]
        job["userJob"] = self.add_user(f"JOB[{launcher['username']}]", algo=True, job=job["id"], user=launcher["id"])[
            "id"
        ]
        return job

    def project_of(self, record):
        return record if record["class"].endswith(".Project") else self.get(record["project"], "Project")

    def role(self, user, record):
        """A job's account has the role of whoever launched it."""
        role = self.roles[self.project_of(record)["id"]].get(user.get("user", user["id"]))
        if role is None:
            raise HttpError(403, "You don't have the right to read or modify this resource")
        return role

    def read(self, user, id, *kinds):
        record = self.get(id, *kinds)
        self.role(user, record)
        return record

    def shown(self, user, image):
        """An image's record. In a blind project only managers are told its file's name, each generation in its way."""
        if not self.project_of(image)["blindMode"]:
            return image | {"blindedName": None, "filename": image["instanceFilename"]}
        number, is_manager = str(image["id"] + 50_000), self.role(user, image) == "manager"
        name = image["instanceFilename"] if is_manager else None
        listed = number if is_manager and self.generation == "current" else name
        return image | {"blindedName": number, "instanceFilename": listed, "filename": name}

    def require_manager(self, user, record):
        if self.role(user, record) != "manager":
            raise HttpError(403, "You must be a manager of this project")

    def require_editor(self, user, record, owner):
        """The owner is compared with a job's own account, and not with its launcher's."""
        project = self.project_of(record)
        is_foreign = owner != user["id"]
        if project["isReadOnly"] or (project["isRestricted"] and is_foreign):
            self.require_manager(user, record)
        self.role(user, record)
