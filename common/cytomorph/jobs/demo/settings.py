"""The parameters of the demo."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from cytomorph.jobs.settings import Seed, Settings, Workers


class DemoSettings(Settings):
    """The parameters of the demo."""

    out: Path = Field(default=Path("cytomorph-demo"), title="Output", description="The folder to write.")
    only: Literal["wings", "knee"] | None = Field(default=None, title="Only", description="Run just one of the parts.")
    seed: Seed = 0
    jobs: Workers = None
