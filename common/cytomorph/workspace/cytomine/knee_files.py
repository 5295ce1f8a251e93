"""What hangs on a segmented stack: the result's files, a line that sums it up, and a record that it is whole."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel, ValidationError

from cytomorph.workspace.cytomine.connection import Json
from cytomorph.workspace.cytomine.errors import CytomineError
from cytomorph.workspace.cytomine.metadata import CHECKSUM_PREFIX, Metadata, shorten
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.knees import OPTIONAL_FILES

VERDICT_KEY = "knee"
RECORD_KEY = "@cytomorph.knee"
FORMAT_VERSION = 1


class Record(BaseModel):
    """
    Attributes
    ----------
    job
        The legacy job in whose layer the outlines lie.
    nudges
        A digest of the nudges that the result follows.
    """

    format: int = FORMAT_VERSION
    job: int | None
    nudges: str


class KneeFiles:
    def __init__(self, project: Project, image: Json) -> None:
        self._metadata = Metadata(project.connection, image)

    def record(self) -> Record | None:
        """Give the record of the newest whole result."""
        if not (rows := self._metadata.properties(RECORD_KEY)):
            return None
        try:
            record = Record.model_validate_json(rows[0]["value"])
        except ValidationError:
            return None
        if record.format > FORMAT_VERSION:
            raise CytomineError("it was segmented by a newer Cytomorph. Upgrade to work on it.")
        return record

    def read(self, name: str) -> bytes | None:
        files = _our_files(self._metadata, name)
        return self._metadata.download(files[-1]) if files else None

    def begin(self) -> None:
        """Show that outlines and files may disagree, until `finish`."""
        self._metadata.set_property(VERDICT_KEY, "Unfinished. If no job is running, run the last one again.")
        if record := self.record():
            self._metadata.set_property(RECORD_KEY, record.model_copy(update={"nudges": ""}).model_dump_json())

    def finish(self, files: Mapping[str, bytes], verdict: str, record: Record) -> None:
        """Earlier versions of the files go: a state is megabytes, and the nudges that made it are annotations."""
        replace_files(self._metadata, files, outdated=OPTIONAL_FILES)
        self._metadata.set_property(VERDICT_KEY, shorten(verdict))
        self._metadata.set_property(RECORD_KEY, record.model_dump_json())


def replace_files(place: Metadata, files: Mapping[str, bytes], outdated: Collection[str] = ()) -> None:
    """Attach files, and then delete our earlier ones of these or the `outdated` names."""
    for name, content in files.items():
        place.attach(name, content)
    ours = _our_files(place)
    newest = {file["filename"]: file for file in ours if file["filename"] in files}
    for file in ours:
        if file["filename"] in (*files, *outdated) and file is not newest.get(file["filename"]):
            place.delete_file(file)


def _our_files(place: Metadata, name: str | None = None) -> list[Json]:
    """A file that a person attached has no checksum, whatever its name."""
    return [file for file in place.files(name) if (file.get("key") or "").startswith(CHECKSUM_PREFIX)]
