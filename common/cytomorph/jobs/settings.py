"""What the settings of all jobs share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Seed = Annotated[
    int, Field(title="Seed", description="The same images, annotations and seed give the same result.", ge=0)
]
Workers = Annotated[
    int | None,
    Field(title="Workers", description="How many cores to use. By default, all that are available.", ge=1, le=1024),
]
Scheduler = Annotated[
    str | None,
    Field(title="Scheduler", description="The address of a Dask scheduler, whose workers do the work.", min_length=1),
]


class Settings(BaseModel):
    """A job's parameters. Command-line options, Cytomine descriptors and the manual's tables derive from these."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
