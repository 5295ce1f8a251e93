"""Routes for properties, descriptions and attached files."""

from standin.database import HttpError
from standin.routing import add_each, listing, route

DOMAIN = r"domain/[\w.]+/#"


def writable(db, call, id):
    owner = db.get(id)
    if owner is db.project_of(owner):
        db.require_manager(call.user, owner)
    else:
        db.require_editor(call.user, owner, owner.get("user"))
    return owner


def insert_property(db, owner, key, value):
    if not value.strip() or (db.generation != "current" and len(value) > 255):
        raise HttpError(400, "The value is blank or too long")
    twins = [row for row in db.all("Property", owner["id"]) if (row["key"], row["value"]) == (key, value)]
    if twins and db.generation == "legacy":
        raise HttpError(409, "This property already exists")
    return db.insert(
        "Property", owner["id"], key=key, value=value, domainIdent=owner["id"], domainClassName=owner["class"]
    )


@route("GET", f"{DOMAIN}/property.json")
def properties(db, call, id):
    return listing(call, db.all("Property", db.read(call.user, id)["id"])[::-1])


@route("POST", f"{DOMAIN}/property.json")
def add_properties(db, call, id):
    return add_each(
        db, call, "property", lambda row: insert_property(db, writable(db, call, id), row["key"], row["value"])
    )


@route("PUT", f"{DOMAIN}/property/#.json")
def edit_property(db, call, owner, id):
    writable(db, call, owner)
    db.get(id, "Property").update(key=call.body["key"], value=call.body["value"])
    return {"property": db.get(id)}


@route("DELETE", f"{DOMAIN}/property/#.json")
def delete_property(db, call, owner, id):
    writable(db, call, owner)
    db.remove(db.get(id, "Property"))
    return {}


@route("GET", "imageinstance/property/key.json")
def image_keys(db, call):
    images = db.all("ImageInstance", db.read(call.user, call.query["idProject"], "Project")["id"])
    return listing(call, sorted({row["key"] for image in images for row in db.all("Property", image["id"])}))


@route("GET", f"{DOMAIN}/description.json")
def description(db, call, id):
    if not (rows := db.all("Description", db.read(call.user, id)["id"])):
        raise HttpError(404, "Description not found")
    return rows[0]


@route("POST", f"{DOMAIN}/description.json")
def add_description(db, call, id):
    if db.all("Description", writable(db, call, call.body["domainIdent"])["id"]):
        raise HttpError(409, "There is a description already")
    return {"description": db.insert("Description", id, **call.body)}


@route("PUT", f"{DOMAIN}/description.json")
def edit_description(db, call, id):
    writable(db, call, call.body["domainIdent"])
    (row := description(db, call, id))["data"] = call.body["data"]
    return {"description": row}


@route("GET", f"{DOMAIN}/attachedfile.json")
def files(db, call, id):
    return listing(call, db.all("AttachedFile", db.read(call.user, id)["id"]))


@route("POST", "attachedfile.json")
def attach(db, call):
    owner = writable(db, call, call.query["domainIdent"])
    if call.query["domainClassName"] != owner["class"]:
        raise HttpError(500, "No such class")
    fields = {"filename": call.query["filename"], "key": call.query.get("key"), "domainIdent": owner["id"]}
    if db.is_before("3.3"):
        del fields["key"]
    file = db.insert("AttachedFile", owner["id"], **fields)
    db.blobs[file["id"]] = call.body["files[]"]
    return file


@route("DELETE", "attachedfile/#.json")
def delete_file(db, call, id):
    file = db.get(id, "AttachedFile")
    writable(db, call, file["domainIdent"])
    db.remove(file)
    del db.blobs[id]
    return {}


@route("GET", "attachedfile/#/download")
def download_file(db, call, id):
    db.read(call.user, db.get(id, "AttachedFile")["domainIdent"])
    return db.blobs[id]
