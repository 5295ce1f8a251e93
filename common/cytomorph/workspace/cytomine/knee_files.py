"""What hangs on a segmented stack: the result's files, a line that sums it up, and a record that it is whole."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from cytomorph.workspace.cytomine.connection import Json
from cytomorph.workspace.cytomine.errors import CytomineError
from cytomorph.workspace.cytomine.knee_shapes import Corrections
from cytomorph.workspace.cytomine.metadata import Metadata, has_checksum, record_among, shorten
from cytomorph.workspace.cytomine.project import Project
from cytomorph.workspace.knees import OPTIONAL_FILES

VERDICT_KEY = "knee"
RECORD_KEY = "@cytomorph.knee"
FORMAT_VERSION = 1
FLAGGED = "FLAGGED"
UNFOLLOWED_NUDGES = "It was validated before its last nudges were followed. Unvalidate it and refine, or delete them."
TABLE_FILE, CHANGES_FILE, COHORT_FILE = "knee-measurements.csv", "knee-change.csv", "knee-cohort.csv"


class ResultRecord(BaseModel):
    """
    Attributes
    ----------
    job
        The legacy job in whose layer the outlines lie.
    nudges
        A digest of the nudges that the result follows. It is empty while the result is being replaced.
    edits
        A digest of the edited outlines that its files show, if there are any.
    """

    format: int = FORMAT_VERSION
    job: int | None
    nudges: str
    edits: str = ""

    @classmethod
    def among(cls, properties: Sequence[Json]) -> "ResultRecord | None":
        record = record_among(properties, RECORD_KEY, cls)
        if record and record.format > FORMAT_VERSION:
            raise CytomineError("it was segmented by a newer Cytomorph. Upgrade to work on it.")
        return record

    def is_whole(self, project: Project) -> bool:
        """An interrupted replacement is not a result, nor are the outlines of a legacy job that failed or was wiped."""
        return bool(self.nudges) and (self.job is None or self.job in project.successful_jobs)

    def is_outdated(self, project: Project, corrections: Corrections, *, is_validated: bool) -> bool:
        """A validated knee's outlines stay, so only its files can fall behind."""
        if self.edits != corrections.edit_digest:
            return True
        return not is_validated and (self.nudges != corrections.nudge_digest or not self.is_whole(project))


class KneeFiles:
    def __init__(self, project: Project, image: Json) -> None:
        self._metadata = Metadata(project.connection, image)

    def record(self) -> ResultRecord | None:
        """Give the record of the newest result."""
        return ResultRecord.among(self._metadata.properties())

    def read(self, name: str) -> bytes | None:
        """Where files have no key, those of version 0.1.0 are known by their name alone."""
        files = self._metadata.files(name)
        ours = [file for file in files if has_checksum(file)] or [file for file in files if "key" not in file]
        return self._metadata.download(ours[-1]) if ours else None

    def begin(self) -> None:
        """Show that outlines and files may disagree, until `finish`."""
        self._metadata.set_property(VERDICT_KEY, "Unfinished. If no job is running, run the last one again.")
        if record := self.record():
            self._metadata.set_record(RECORD_KEY, record.model_copy(update={"nudges": ""}))

    def finish(self, files: Mapping[str, bytes], verdict: str, record: ResultRecord) -> None:
        """Earlier versions of the files go: a state is megabytes, and the nudges that made it are annotations."""
        self._metadata.replace_files(files, outdated=OPTIONAL_FILES)
        self._metadata.set_property(VERDICT_KEY, shorten(verdict))
        self._metadata.set_record(RECORD_KEY, record)
