"""The properties and attached files of a project, an image or a job."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from cytomorph.errors import CytomineError, RefusedError, UnavailableError
from cytomorph.workspace.cytomine.connection import Connection, Json
from cytomorph.workspace.cytomine.generations import SHORT_TEXT

CHECKSUM_PREFIX = "sha256:"
# Up to 3.2, attached files have no key. One such property for each then holds its id and its checksum.
FILE_KEY = "@cytomorph.file"

Model = TypeVar("Model", bound=BaseModel)


def shorten(text: str) -> str:
    """Cut a text to what every server can store."""
    return text if len(text) <= SHORT_TEXT else text[: SHORT_TEXT - 3] + "..."


@dataclass(frozen=True)
class Metadata:
    """What hangs on `owner`, which is any record of the server's with a `class` and an `id`."""

    connection: Connection
    owner: Json

    def properties(self, key: str | None = None) -> list[Json]:
        """List properties, oldest first. Keys can repeat."""
        rows = self.connection.collection(f"{self.path}/property.json")
        return sorted((row for row in rows if key in (None, row["key"])), key=lambda row: row["id"])

    def add_properties(self, key: str, values: Sequence[str]) -> None:
        """Add a property for each value, in order. One that is sent twice may be stored twice."""
        missing = list(values)

        def attempt() -> None:
            if not missing:
                return
            body = [self._property(key, value) for value in missing]
            try:
                # Only a single property gets a refusal of its own.
                self.connection.call("POST", f"{self.path}/property.json", json=body if len(body) > 1 else body[0])
            except (RefusedError, UnavailableError):
                stored = {row["value"] for row in self.properties(key)}
                missing[:] = [value for value in missing if value not in stored]
                if missing:
                    raise

        self.connection.retry(attempt)

    def set_property(self, key: str, value: str) -> None:
        """Leave one property with this key. Concurrent writers all keep the oldest."""
        if not (rows := self.properties(key)):
            self.add_properties(key, [value])
            rows = self.properties(key)
        for row in rows[1:]:
            self.delete_property(row)
        if rows and rows[0]["value"] != value:
            self.connection.put(f"{self.path}/property/{rows[0]['id']}.json", rows[0] | {"value": value})

    def delete_property(self, row: Json) -> None:
        """Delete a property."""
        self.connection.delete(f"{self.path}/property/{row['id']}.json")

    def record(self, key: str, kind: type[Model]) -> Model | None:
        """Read a property that holds JSON."""
        return record_among(self.properties(), key, kind)

    def set_record(self, key: str, record: BaseModel) -> None:
        """Store JSON as a property."""
        self.set_property(key, record.model_dump_json())

    def files(self, name: str | None = None) -> list[Json]:
        """List attached files, oldest first. Names can repeat. Those that we attached have a checksum as their key."""
        rows = self.connection.collection(f"{self.path}/attachedfile.json")
        rows = sorted((row for row in rows if name in (None, row["filename"])), key=lambda row: row["id"])
        if all("key" in row for row in rows):
            return rows
        keys = dict(row["value"].partition(" ")[::2] for row in self.properties(FILE_KEY))
        return [row | {"key": keys[str(row["id"])]} if str(row["id"]) in keys else row for row in rows]

    def attach(self, name: str, content: bytes) -> None:
        """Make `content` the newest file of this name. Earlier versions stay."""
        checksum, earlier = _checksum(content), self.files(name)
        if earlier and earlier[-1].get("key") == checksum:
            return

        def is_ours(row: Json) -> bool:
            return row["key"] == checksum if "key" in row else self.download(row) == content

        def arrived() -> Json | None:
            return next((row for row in self.files(name) if row not in earlier and is_ours(row)), None)

        query = self.reference | {"filename": name, "key": checksum}
        reply = self.connection.create("attachedfile.json", arrived, params=query, files={"files[]": ("file", content)})
        if "key" not in reply:
            self.add_properties(FILE_KEY, [f"{reply['id']} {checksum}"])

    def delete_file(self, file: Json) -> None:
        """Delete an attached file, and any property with its checksum."""
        self.connection.delete(f"attachedfile/{file['id']}.json")
        if self.connection.traits.may_lack_file_keys:
            for row in self.properties(FILE_KEY):
                if row["value"].startswith(f"{file['id']} "):
                    self.delete_property(row)

    def download(self, file: Json) -> bytes:
        """Give a file's content, after checking it against its checksum."""
        content = self.connection.download(f"attachedfile/{file['id']}/download")
        if has_checksum(file) and file["key"] != _checksum(content):
            raise CytomineError(f"The attached file {file['filename']} is not what was uploaded. Make it again.")
        return content

    def our_files(self, name: str | None = None) -> list[Json]:
        """List the files that we attached. A file that a person attached has no checksum, whatever its name."""
        return [file for file in self.files(name) if has_checksum(file)]

    def replace_files(self, files: Mapping[str, bytes], outdated: Collection[str] = ()) -> None:
        """Attach files, and then delete our earlier ones of these or the `outdated` names."""
        for name, content in files.items():
            self.attach(name, content)
        ours = self.our_files()
        newest = {file["filename"]: file for file in ours if file["filename"] in files}
        for file in ours:
            if file["filename"] in (*files, *outdated) and file is not newest.get(file["filename"]):
                self.delete_file(file)

    @property
    def path(self) -> str:
        """The owner's route in the API."""
        return f"domain/{self.owner['class']}/{self.owner['id']}"

    @property
    def reference(self) -> Json:
        """The fields by which a new record names its owner."""
        return {"domainClassName": self.owner["class"], "domainIdent": self.owner["id"]}

    def _property(self, key: str, value: str) -> Json:
        return self.reference | {"key": key, "value": value}


def record_among(properties: Sequence[Json], key: str, kind: type[Model]) -> Model | None:
    """Read what `set_record` stored. One that is damaged counts as absent."""
    try:
        return next((kind.model_validate_json(row["value"]) for row in properties if row["key"] == key), None)
    except ValidationError:
        return None


def has_checksum(file: Json) -> bool:
    """Tell whether we attached a file."""
    return (file.get("key") or "").startswith(CHECKSUM_PREFIX)


def _checksum(content: bytes) -> str:
    return CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest()
