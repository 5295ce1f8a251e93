"""All that differs between the generations of Cytomine. Other code asks for a trait, and never for a generation."""

from dataclasses import dataclass
from enum import StrEnum

# Older servers keep property values and job comments in a column of this width.
SHORT_TEXT = 255


@dataclass(frozen=True, kw_only=True)
class ServerTraits:
    """What a generation of server can do, and where it needs care.

    Attributes
    ----------
    description
        What to call it, and how jobs are launched on it.
    has_jobs
        It runs apps as jobs, each with an account, files and a layer of its own.
    longest_property
        In characters.
    gives_originals
        Keys suffice to download an image's file. Otherwise that takes a browser's token.
    gives_overviews
        A crop at half or a quarter of the size comes unchanged from a pyramid of the pixels' means.
    cuts_windows_to_8_bits
        Unless it is asked not to.
    pastes_properties
        An upload's properties are a list, whose values the server pastes between the quotes of a JSON text.
    may_drop_properties, may_lack_file_keys
        Up to 3.2, an upload loses its properties, and an attached file its key.
    layers_overlap
        In its viewer every visible layer shows everybody's annotations, so two send each move twice.
    may_route_by_path
        Its web UI reads a link's path since August 2026, and what follows the # before that.
    accepting_may_hang
        Builds since 23 April 2026 hang when an annotation is accepted.
    """

    description: str
    has_jobs: bool = False
    longest_property: int = SHORT_TEXT
    gives_originals: bool = True
    gives_overviews: bool = False
    cuts_windows_to_8_bits: bool = False
    pastes_properties: bool = False
    may_drop_properties: bool = False
    may_lack_file_keys: bool = False
    layers_overlap: bool = False
    may_route_by_path: bool = False
    accepting_may_hang: bool = False


class Generation(StrEnum):
    """A family of servers. `Connection.generation` finds out which one it talks to."""

    LEGACY = "legacy"
    SPRING = "spring"
    CURRENT = "current"


TRAITS = {
    Generation.LEGACY: ServerTraits(
        description="legacy (3.x or BIAFLOWS). Launch the apps from the Analysis tab, or run `cytomine watch`.",
        has_jobs=True,
        cuts_windows_to_8_bits=True,
        pastes_properties=True,
        may_drop_properties=True,
        may_lack_file_keys=True,
    ),
    Generation.SPRING: ServerTraits(description="4.x or 5.x. Run `cytomine watch` to launch jobs from the web UI."),
    Generation.CURRENT: ServerTraits(
        description="current. Run `cytomine watch` to launch jobs from the web UI.",
        longest_property=100_000,
        gives_originals=False,
        gives_overviews=True,
        layers_overlap=True,
        may_route_by_path=True,
        accepting_may_hang=True,
    ),
}
