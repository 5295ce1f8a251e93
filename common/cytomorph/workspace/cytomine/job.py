"""The record and the files of a legacy job."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from cytomorph.workspace.cytomine.connection import Connection, Json, Keys
from cytomorph.workspace.cytomine.metadata import shorten

# The job's page shows this beside each file.
FILE_COMMENT = "Cytomorph"


class JobStatus(IntEnum):
    """The server's codes for how a job stands."""

    RUNNING = 2
    SUCCEEDED = 3
    FAILED = 4


class LegacyJob:
    """The record of a job on a legacy server. `connection` has the job's own keys."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.record: Json = connection.get(f"job/{connection.user['job']}.json")

    @classmethod
    def join(
        cls, connection: Connection, project: int, software: int | None, inputs: Mapping[str, str]
    ) -> "LegacyJob | None":
        """Take up the job that the web UI made, or register one launched by hand. None where there are no jobs."""
        if connection.user["algo"]:
            return cls(connection)
        if software is None or not connection.traits.has_jobs:
            return None

        def post(path: str, **body: object) -> Json:
            # A repeat leaves at worst a job that was never launched.
            return connection.retry(lambda: connection.call("POST", path, json=body))

        job = post("job.json", project=project, software=software)["job"]
        for parameter in connection.get(f"software/{software}.json").get("parameters", []):
            if value := inputs.get(parameter["name"]):
                post("jobparameter.json", job=job["id"], softwareParameter=parameter["id"], value=value)
        account = connection.get(f"user/{job['userJob']}.json")
        return cls(
            Connection(connection.url, Keys(account["publicKey"], account["privateKey"]), connection.retry_policy)
        )

    def report(self, status: JobStatus, comment: str, percent: int | None = None) -> None:
        """Show the job's status. The server resets whatever is not sent, so the whole record goes each time."""
        self.record |= {"status": status, "statusComment": shorten(comment)}
        if percent is not None:
            self.record["progress"] = percent
        self.connection.put(f"job/{self.record['id']}.json", self.record)


@dataclass(frozen=True)
class JobFiles:
    """The files that a job's page lists. Unlike attached files, a contributor's job may add them when restricted."""

    connection: Connection
    job: Json

    def files(self, name: str | None = None) -> list[Json]:
        """List whole files, oldest first."""
        return [row for row in self._rows(name) if row.get("size") is not None]

    def attach(self, name: str, content: bytes) -> None:
        """Add a file to the job."""

        def empty_file() -> Json | None:
            return next(({"jobdata": row} for row in self._rows(name) if row.get("size") is None), None)

        body = {"job": self.job["id"], "key": FILE_COMMENT, "filename": name}
        path = f"jobdata/{self.connection.create('jobdata.json', empty_file, json=body)['jobdata']['id']}/upload"
        self.connection.retry(lambda: self.connection.call("POST", path, files={"files[]": ("file", content)}))

    def download(self, file: Json) -> bytes:
        """Give a file's content."""
        return self.connection.download(f"jobdata/{file['id']}/download")

    def our_files(self, name: str | None = None) -> list[Json]:
        """List the files that Cytomorph added."""
        return [file for file in self.files(name) if file["key"] == FILE_COMMENT]

    def delete_file(self, file: Json) -> None:
        """Delete a file."""
        self.connection.delete(f"jobdata/{file['id']}.json")

    def _rows(self, name: str | None) -> list[Json]:
        rows = self.connection.collection(f"job/{self.job['id']}/jobdata.json")
        return sorted((row for row in rows if name in (None, row["filename"])), key=lambda row: row["id"])
