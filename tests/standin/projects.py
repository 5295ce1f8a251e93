"""Routes for accounts, projects, terms and images."""

import cv2
import numpy as np
import shapely

from standin.database import HttpError
from standin.pixels import TiledPlane, as_png
from standin.routing import Reply, listing, route

IMAGES_PER_PAGE = 500
MAX_WINDOW = 10_000


@route("GET", "user/current.json")
def current_user(db, call):
    return call.user if db.generation == "current" else {"algo": False} | call.user


@route("GET", "user/#.json")
def user(db, call, id):
    account = db.get(id, "User")
    return account if account.get("user") == call.user["id"] else {"id": id, "username": account["username"]}


@route("GET", "project.json")
def projects(db, call):
    return listing(call, [project for project in db.all("Project") if call.user["id"] in db.roles[project["id"]]])


@route("GET", "(?:project|job)/#.json")
def record(db, call, id):
    return db.read(call.user, id, "Project", "Job")


@route("GET", "imageinstance/#.json")
def image(db, call, id):
    return db.shown(call.user, db.read(call.user, id, "ImageInstance"))


@route("GET", "imageinstance/#/online.json")
def viewers(db, call, id):
    return {"users": db.viewers[db.read(call.user, id, "ImageInstance")["id"]]}


@route("GET", "custom-ui/project/#.json")
def shown_panels(db, call, id):
    return db.read(call.user, id, "Project").get("customUi", {})


@route("PUT", "project/#.json")
def edit_project(db, call, id):
    db.require_manager(call.user, db.get(id, "Project"))
    db.get(id).update(call.body)
    return {"project": db.get(id)}


@route("GET", "project/#/admin.json")
def managers(db, call, id):
    db.read(call.user, id, "Project")
    return listing(call, [{"id": user} for user, role in db.roles[id].items() if role == "manager"])


@route("GET", "project/#/defaultlayer.json")
def default_layers(db, call, id):
    return listing(call, db.all("ProjectDefaultLayer", db.read(call.user, id, "Project")["id"]))


@route("POST", "project/#/defaultlayer.json")
def add_default_layer(db, call, id):
    db.require_manager(call.user, db.get(id, "Project"))
    if db.get(call.body["user"], "User").get("algo"):
        raise HttpError(400, "Not a person's account")
    if any(layer["user"] == call.body["user"] for layer in db.all("ProjectDefaultLayer", id)):
        raise HttpError(409, "Already a default layer")
    return {"projectdefaultlayer": db.insert("ProjectDefaultLayer", id, **call.body)}


@route("PUT", "project/#/defaultlayer/#.json")
def edit_default_layer(db, call, project, id):
    db.require_manager(call.user, db.get(project, "Project"))
    db.get(id, "ProjectDefaultLayer").update(call.body)
    return {"projectdefaultlayer": db.get(id)}


@route("GET", "project/#/term.json")
def project_terms(db, call, id):
    page = terms(db, call, db.read(call.user, id, "Project")["ontology"])
    if db.generation == "current" and len(page["collection"]) == page["perPage"]:
        raise HttpError(500, "The page is full")
    return page


@route("GET", "ontology/#/term.json")
def terms(db, call, id):
    rows = sorted(db.all("Term", db.get(id, "Ontology")["id"]), key=lambda term: term["name"])
    if db.generation != "current":
        return listing(call, rows)
    rows = [row | {"ontologyId": id} for row in rows]
    size, page = min(int(call.query.get("size", 20)), 2000), int(call.query.get("page", 0))
    return {"collection": rows[page * size : (page + 1) * size], "size": len(rows), "perPage": size}


@route("POST", "term.json")
def add_term(db, call):
    ontology = db.get(call.body["ontology"], "Ontology")["id"]
    if db.generation != "current" and any(term["name"] == call.body["name"] for term in db.all("Term", ontology)):
        raise HttpError(409, "This term already exists")
    return {"data" if db.generation == "current" else "term": db.insert("Term", ontology, **call.body)}


@route("GET", "project/#/imageinstance.json")
def images(db, call, id):
    rows = [db.shown(call.user, row) for row in db.all("ImageInstance", db.read(call.user, id, "Project")["id"])[::-1]]
    if db.generation == "current":
        rows = [row | {"reviewed": True, "inReview": False} if row["inReview"] else row for row in rows]
    return listing(call, rows, IMAGES_PER_PAGE)


@route("GET", "imageinstance/#/sliceinstance.json")
def slices(db, call, id):
    if db.is_before("3.2"):
        raise HttpError(404, "No such route")
    return listing(call, db.all("SliceInstance", db.read(call.user, id, "ImageInstance")["id"])[::-1])


@route("GET", "imageinstance/#/metadata.json", only=["current"])
def file_metadata(db, call, id):
    image = db.read(call.user, id, "ImageInstance")
    if db.project_of(image)["blindMode"]:
        db.require_manager(call.user, image)
    description = db.descriptions.get(id)
    return listing(
        call, [{"namespace": "OME", "key": "Image[0].Description", "value": description}] * bool(description)
    )


@route("GET", "imageinstance/#/download")
def download(db, call, id):
    image = db.read(call.user, id, "ImageInstance")
    if db.generation == "current":
        raise HttpError(400, "Required parameter 'authorization' is not present")
    if not db.project_of(image)["areImagesDownloadable"]:
        db.require_manager(call.user, image)
    return Reply(b"", 302, f"/ims/{id}") if db.generation == "legacy" else db.blobs[id]


def middle_plane(db, call, id):
    planes = db.all("SliceInstance", id) or [db.get(id, "SliceInstance")]
    return db.blobs[db.read(call.user, planes[len(planes) // 2]["id"])["id"]]


@route("GET", "(?:image|slice)instance/#/window-#-#-#-#.png")
def window(db, call, id, x, y, width, height):
    plane = middle_plane(db, call, id)
    if max(width, height) > MAX_WINDOW:
        raise HttpError(400, "Too large an output")
    if np.greater((y + height, x + width), plane.shape[:2]).any():
        raise HttpError(500, "The window passes the edge of the image")

    def render():
        pixels = plane.read(x, y, width, height)
        is_cut = db.generation == "legacy" and pixels.dtype == np.uint16 and call.query.get("bits") != "max"
        return as_png((pixels >> 8).astype(np.uint8) if is_cut else pixels)

    return render


@route("GET", "imageinstance/#/crop.png", only=["current"])
def crop(db, call, id):
    """A shape's bounding box, from the level of the pyramid that is nearest to the size asked for."""
    plane, longest = middle_plane(db, call, id), int(call.query.get("maxSize", 256))
    if longest > MAX_WINDOW:
        raise HttpError(400, "Too large an output")
    left, low, right, high = shapely.from_wkt(call.query["location"]).bounds
    whole = np.array(plane.shape[1::-1])
    size = np.minimum((right - left, high - low), whole)
    corner = np.clip((left, whole[1] - 0.5 - high), 0, whole - size)
    n_levels = len(plane.levels) if isinstance(plane, TiledPlane) else 1
    level = min(range(n_levels), key=lambda level: abs(2**level - size.max() / longest))
    factor = whole / (whole >> level)
    box = np.concatenate([np.floor(corner / factor), np.ceil(size / factor)]).astype(int).tolist()
    wanted = np.rint(size * longest / size.max()).astype(int).tolist()
    return lambda: as_png(cv2.resize(plane.read(*box, level), wanted, interpolation=cv2.INTER_AREA), with_alpha=True)
