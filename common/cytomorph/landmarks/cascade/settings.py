"""The cascade's sizes. Lengths are fractions of the specimen's RMS radius, so there is no pixel size to tune."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from cytomorph.landmarks.parameters import Preset

# Each tree leaves out one of this many groups of images, which gives held-out errors with no second training.
FOLDS = 4
# More unlabelled images than this add little, and with this many labelled ones none do.
MOST_UNLABELLED, ENOUGH_LABELLED = 48, 40


class VoterSettings(BaseModel):
    """One stage's forests.

    Attributes
    ----------
    resolution
        Patch pixels per specimen radius.
    patches, samples
        The training patches of each forest, and the pixels of them that each tree learns from.
    parts
        The patches are dealt into so many parts, and each tree reads one. Trees grow faster on what fits the cache.
    candidates
        The features that are tried at each split.
    jitter
        Standard deviation of the training patches' rotation, in radians, and of their relative scale.
    unsigned
        Read only the channels that ignore which side of an edge is lighter. They carry over better to unusual
        specimens and lighting, and place points less exactly.
    corrected
        Also correct the votes' peak by linear regression.
    voter_spacing
        Patch pixels between the pixels that vote.
    follows_correction
        Start from the last stage's corrected peak, and not from halfway to its plain one.
    repeated
        Vote again from the mean of all stages' points, and keep those votes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    resolution: float = Field(ge=4, le=2000)
    jitter: float = Field(0.06, ge=0, le=1)
    unsigned: bool = False
    corrected: bool = False
    patches: int = Field(400, ge=16)
    parts: int = Field(1, ge=1)
    trees: int = Field(16, ge=FOLDS, multiple_of=FOLDS)
    samples: int = Field(20_000, ge=100)
    candidates: int = Field(24, ge=1)
    min_leaf: int = Field(5, ge=1)
    voter_spacing: int = Field(3, ge=1, le=6)
    follows_correction: bool = False
    repeated: bool = False


class CascadeSettings(BaseModel):
    """The sizes of a whole cascade.

    `finder` locates the specimen; the first of the `stages` places it, and the others are blended.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    finder: VoterSettings
    stages: Annotated[tuple[VoterSettings, ...], Field(min_length=2, max_length=12)]

    @field_validator("finder")
    @classmethod
    def _can_be_turned(cls, finder: VoterSettings) -> VoterSettings:
        if not finder.unsigned:
            raise ValueError("the finder must read unsigned channels, as the search turns only those")
        return finder

    @property
    def n_opinions(self) -> int:
        """How many points are blended for each landmark: every stage's peak, and the corrected ones."""
        return sum(1 + stage.corrected for stage in self.stages)


def _cascade(
    resolutions: tuple[int, ...], *, of_finder: dict[str, Any] | None = None, coarse_share: float = 1, **sizes: Any
) -> CascadeSettings:
    """Give the sizes of the fine stages to all. The coarse ones take half the samples, and a share of the patches."""
    coarse: dict[str, Any] = sizes | {"unsigned": True, "voter_spacing": 3, "parts": 1}
    finder = VoterSettings(resolution=16, jitter=0.13, **coarse | (of_finder or {}))
    coarse |= {"patches": round(coarse_share * sizes["patches"])}
    coarse |= {"samples": sizes["samples"] // 2, "voter_spacing": sizes.get("voter_spacing", 3) + 1}
    return CascadeSettings(
        finder=finder,
        stages=(
            VoterSettings(resolution=26, jitter=0.13, **coarse | {"repeated": False}),
            VoterSettings(resolution=56, jitter=0.09, corrected=True, **coarse),
            *(
                VoterSettings(resolution=resolution, corrected=True, follows_correction=number > 0, **sizes)
                for number, resolution in enumerate(resolutions)
            ),
        ),
    )


# The model that labels the unlabelled images, several times over.
SELF_TRAINING = _cascade((160,), patches=100, trees=8, samples=4_000, candidates=16, repeated=True)

PRESETS: dict[Preset, CascadeSettings] = {
    "fast": _cascade((160,), patches=150, trees=8, samples=6_000, candidates=16),
    # Small leaves do as well as larger ones of more samples. The finder, which screens with one tree, keeps those.
    "balanced": _cascade(
        (150, 320),
        patches=400,
        parts=4,
        coarse_share=0.75,
        trees=16,
        samples=6_000,
        min_leaf=3,
        of_finder={"samples": 16_000, "min_leaf": 5},
    ),
    "accurate": _cascade(
        (100, 160, 250, 400), patches=1200, trees=32, samples=40_000, candidates=40, voter_spacing=2, repeated=True
    ),
}
