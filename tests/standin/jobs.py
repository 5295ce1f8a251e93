"""Routes for legacy software, jobs and their files."""

from standin.database import HttpError
from standin.routing import listing, route


@route("GET", "software.json", only=["legacy"])
def all_software(db, call):
    return listing(call, db.all("Software"))


@route("GET", "software/#.json", only=["legacy"])
def software(db, call, id):
    return db.get(id, "Software")


@route("GET", "job.json", only=["legacy"])
def jobs(db, call):
    rows = [job for job in db.all("Job") if job["project"] == db.read(call.user, call.query["project"])["id"]]
    for field in ("status", "softwareName"):
        if allowed := call.query.get(f"{field}[in]"):
            rows = [job for job in rows if str(job[field]) in allowed.split(",")]
    return listing(call, rows[::-1])


@route("POST", "job.json", only=["legacy"])
def add_job(db, call):
    return {"job": db.add_job(db.read(call.user, call.body["project"])["id"], call.body["software"], call.user)}


@route("POST", "jobparameter.json", only=["legacy"])
def add_job_parameter(db, call):
    return {"jobparameter": db.insert("JobParameter", call.body["job"], **call.body)}


@route("PUT", "job/#.json", only=["legacy"])
def edit_job(db, call, id):
    job = db.read(call.user, id, "Job")
    if not {"project", "software"} <= call.body.keys() or len(call.body.get("statusComment") or "") > 255:
        raise HttpError(400, "Not a whole, valid job")
    job.update({field: call.body.get(field, 0) for field in ("status", "progress", "statusComment")})
    return {"job": job}


@route("DELETE", "job/#/alldata.json", only=["legacy"])
def wipe_job(db, call, id):
    job = db.get(id, "Job")
    db.require_manager(call.user, job)
    for image in db.all("ImageInstance", job["project"]):
        for annotation in db.all("AlgoAnnotation", image["id"]):
            if annotation["user"] == job["userJob"]:
                db.remove(annotation)
    job["dataDeleted"] = True
    return {}


@route("GET", "job/#/jobdata.json", only=["legacy"])
def job_files(db, call, id):
    return listing(call, db.all("JobData", db.read(call.user, id, "Job")["id"]))


def open_job(db, call, id):
    job = db.read(call.user, id, "Job")
    db.require_editor(call.user, job, call.user["id"])
    return job


@route("POST", "jobdata.json", only=["legacy"])
def add_job_file(db, call):
    fields = {field: call.body[field] for field in ("job", "key", "filename")}
    return {"jobdata": db.insert("JobData", open_job(db, call, fields["job"])["id"], **fields, size=None)}


@route("POST", "jobdata/#/upload", only=["legacy"])
def fill_job_file(db, call, id):
    open_job(db, call, db.get(id, "JobData")["job"])
    db.blobs[id] = call.body["files[]"]
    db.get(id)["size"] = len(db.blobs[id])
    return db.get(id)


@route("GET", "jobdata/#/download", only=["legacy"])
def download_job_file(db, call, id):
    db.read(call.user, db.get(id, "JobData")["job"])
    return db.blobs[id]


@route("DELETE", "jobdata/#.json", only=["legacy"])
def delete_job_file(db, call, id):
    open_job(db, call, db.get(id, "JobData")["job"])
    db.remove(db.get(id))
    return {}
