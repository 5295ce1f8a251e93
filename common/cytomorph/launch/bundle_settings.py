"""The options of `cytomine bundle`. This module stays light, for the command line."""

from pathlib import Path

from pydantic import Field

from cytomorph.jobs.settings import Settings


class BundleSettings(Settings):
    """The parameters of bundling apps and tasks."""

    out: Path = Field(default=Path("bundles"), description="The folder to write to.")
    source: Path = Field(default=Path(), description="A clone of Cytomorph. By default, the current folder.")
    account: str = Field(
        default="cytomorph",
        description="Legacy: the registry account that will own the container images.",
        pattern=r"^[a-z0-9][a-z0-9._-]*$",
    )
    model: Path | None = Field(default=None, description="App Engine, first step: the model to build into the task.")
    image_tar: Path | None = Field(default=None, description="App Engine, second step: the image from `docker save`.")
    namespace: str = Field(
        default="org.cytomorph.landmarks",
        description="App Engine: the task's dotted name, without hyphens. Give each model its own.",
        pattern=r"^[a-z0-9_]+(\.[a-z0-9_]+)+$",
    )
    task_version: str = Field(
        default="1.0.0",
        description="App Engine: a version of this model. Each can be uploaded only once.",
        pattern=r"^(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)$",
    )
