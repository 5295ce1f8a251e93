"""Routes for annotations, their review and their history."""

import json

import shapely

from standin.database import HttpError, now
from standin.metadata import insert_property
from standin.routing import add_each, listing, route

KINDS = ("UserAnnotation", "AlgoAnnotation", "ReviewedAnnotation")
SHOWN = {
    "showBasic": ("id",),
    "showMeta": ("created", "updated", "image", "slice", "project", "user", "reviewed", "nbComments", "parentIdent"),
    "showWKT": ("location",),
    "showTerm": ("term",),
}


def clipped(wkt, image):
    shape = shapely.from_wkt(wkt, on_invalid="ignore")
    if shape is None or not shape.is_valid:
        raise HttpError(400, "Annotation location is not valid")
    frame = shapely.box(0, 0, image["width"], image["height"])
    shape = shape if frame.covers(shape) else shape & frame
    if shape.is_empty:
        raise HttpError(400, "Annotation dimension not valid")
    return shapely.to_wkt(shape, rounding_precision=-1)


def inline_properties(db, body):
    if db.generation != "legacy":
        return dict(body.get("properties", {}))
    if db.is_before("3.2"):
        return {}
    return {row["key"]: json.loads(f'"{row["value"]}"') for row in body.get("properties", [])}


def insert_annotation(db, user, body):
    image = db.get(db.get(body["slice"])["image"] if body.get("slice") else body["image"], "ImageInstance")
    db.require_editor(user, image, user["id"])
    if db.generation == "current" and "user" not in body:
        raise HttpError(500, "No user")
    slices = db.all("SliceInstance", image["id"])
    terms = [db.get(term, "Term")["id"] for term in body.get("term", [])]
    annotation = db.insert(
        "AlgoAnnotation" if user.get("algo") else "UserAnnotation",
        image["id"],
        location=clipped(body["location"], image),
        project=image["project"],
        image=image["id"],
        slice=body.get("slice") or slices[len(slices) // 2]["id"],
        user=user["id"],
        term=[],
        updated=str(now()),
        reviewed=False,
        nbComments=0,
    )
    db.log(user, "AddCommand", annotation)
    annotation["term"] = terms
    for key, value in inline_properties(db, body).items():
        insert_property(db, annotation, key, value)
    return annotation


@route("POST", "annotation.json")
def add_annotations(db, call):
    return add_each(db, call, "annotation", lambda body: insert_annotation(db, call.user, body))


@route("GET", "annotation.json")
def annotations(db, call):
    flags = {flag for flag, value in call.query.items() if value == "true"}
    kinds = KINDS[2:] if "reviewed" in flags else KINDS[:2] if "includeAlgo" in flags else KINDS[:1]
    project = db.read(call.user, call.query["project"], "Project")
    images = (
        [int(call.query["image"])]
        if "image" in call.query
        else [i["id"] for i in db.all("ImageInstance", project["id"])]
    )
    fields = {"class"}.union(*(SHOWN[flag] for flag in flags & SHOWN.keys() or ("showBasic", "showMeta", "showTerm")))
    rows = [row for kind in kinds for image in images for row in db.all(kind, image)]
    return listing(call, [{field: row[field] for field in fields & row.keys()} for row in reversed(rows)])


@route("GET", "annotation/#.json")
def annotation(db, call, id):
    return db.read(call.user, id, *KINDS)


def editable(db, call, id):
    annotation = db.read(call.user, id, *KINDS)
    if "parentIdent" in annotation or annotation["class"].endswith("AlgoAnnotation"):
        if call.user["id"] != annotation.get("reviewUser", annotation["user"]) and not call.user.get("admin"):
            raise HttpError(403, "Only its creator may change this annotation")
    else:
        db.require_editor(call.user, annotation, annotation["user"])
    return annotation


@route("PUT", "annotation/#.json")
def move(db, call, id):
    annotation = editable(db, call, id)
    annotation.update(location=clipped(call.body["location"], db.get(annotation["image"])), updated=str(now()))
    db.log(call.user, "EditCommand", annotation, {"newAnnotation": annotation})
    return {"annotation": annotation}


@route("DELETE", "annotation/#.json")
def delete(db, call, id):
    annotation = editable(db, call, id)
    db.remove(annotation)
    if annotation.get("parentIdent") in db.records:
        db.get(annotation["parentIdent"])["reviewed"] = False
    if db.generation == "legacy":
        change = {"previousAnnotation": annotation, "newAnnotation": annotation | {"deleted": now()}}
        db.log(call.user, "EditCommand", annotation, change)
    else:
        db.log(call.user, "DeleteCommand", annotation)
    return {"annotation": annotation}


@route("POST", "annotation/#/term/#.json")
def add_term(db, call, id, term):
    editable(db, call, id)["term"].append(term)
    return {}


@route("DELETE", "annotation/#/term/#.json")
def remove_term(db, call, id, term):
    editable(db, call, id)["term"].remove(term)
    return {}


@route("POST", "imageinstance/#/review.json")
def start_review(db, call, id):
    image = db.read(call.user, id, "ImageInstance")
    db.require_editor(call.user, image, image["user"])
    image.update(inReview=not image["reviewed"], reviewUser=call.user["id"], reviewStart=str(now()))
    return {"imageinstance": image}


@route("DELETE", "imageinstance/#/review.json")
def validate(db, call, id):
    image = db.read(call.user, id, "ImageInstance")
    if image["reviewUser"] != call.user["id"]:
        raise HttpError(400, "Only the reviewer can end a review")
    if call.query.get("cancel") != "true":
        image.update(inReview=False, reviewed=True, reviewStop=str(now()))
    elif image["reviewed"]:
        image.update(inReview=True, reviewed=False, reviewStop=None)
    else:
        image.update(inReview=False, reviewUser=None, reviewStart=None)
    return {"imageinstance": image}


@route("POST", "annotation/#/review.json")
def accept(db, call, id):
    original = db.read(call.user, id, *KINDS[:2])
    image = db.get(original["image"])
    if not image["inReview"] or image["reviewUser"] != call.user["id"] or original["reviewed"]:
        raise HttpError(400, "Cannot accept this annotation")
    original["reviewed"] = True
    fields = {key: value for key, value in original.items() if key != "class"} | {"term": list(original["term"])}
    copy = db.insert("ReviewedAnnotation", image["id"], **fields, parentIdent=id, reviewUser=call.user["id"])
    db.log(call.user, "AddCommand", copy)
    return {"reviewedannotation": copy}


@route("GET", "project/#/commandhistory.json")
def history(db, call, id):
    db.read(call.user, id, "Project")
    start, end = int(call.query.get("startDate", 0)), float(call.query.get("endDate", "inf"))
    rows = [row for row in db.history if row["project"] == id and start < row["created"] < end]
    rows = [row for row in rows if call.query.get("user") in (None, str(row["user"]))]
    return listing(call, rows[::-1])["collection"]
