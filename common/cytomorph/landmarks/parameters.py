"""The methods, their presets and their parameters. This module stays light, so that `--help` answers at once."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Preset = Literal["fast", "balanced", "accurate"]
PublishedMethod = Literal["pixel-classifier", "pixel-regressor", "lc", "dmbl"]
Method = Literal["cascade", "pixel-classifier", "pixel-regressor", "lc", "dmbl"]
DescriptorName = Literal["raw", "sub", "gaussian-sub", "haar", "surf"]

# Values for some of the parameters, by name.
Choice: TypeAlias = dict[str, Any]

# Table 1's radii are about these shares of the side of a square as large as its images.
_RADIUS_SHARE, _MAX_RADIUS_SHARE = 0.008, 0.14
_MIN_RADIUS, _MIN_MAX_RADIUS = 3, 40
_SAMPLES_PER_RADIUS = 8


class Winner(NamedTuple):
    """The best choice for one landmark or, if that is None, for all, and its cross-validated mean error in pixels."""

    landmark: int | None
    choice: Choice
    error: float


def _parameter(default: Any, title: str, description: str, **bounds: Any) -> Any:
    return Field(default, title=title, description=description, **bounds)


class Parameters(BaseModel):
    """The published methods' parameters, of which each reads some. Capitals are the symbols of Vandaele et al. 2018."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    descriptor: DescriptorName = _parameter("gaussian-sub", "Descriptor", "F: how the windows describe a pixel.")
    window: int = _parameter(8, "Window", "W: a window reaches this many pixels from its centre.", ge=2, le=400)
    resolutions: int = _parameter(6, "Resolutions", "D: windows per pixel, each half as fine as the last.", ge=1, le=10)
    first_resolution: int = _parameter(
        0, "First resolution", "How often the image is halved for the finest window.", ge=0, le=9
    )
    radius: float = _parameter(
        0, "Radius", "R: pixels this near a landmark are its examples. 0 scales it to the images.", ge=0, le=2000
    )
    spacing: int = _parameter(0, "Spacing", "s: pixels between the examples within R. 0 scales it to R.", ge=0, le=2000)
    max_radius: float = _parameter(
        0, "Largest radius", "Rmax: counter-examples lie this near. 0 scales it to the images.", ge=0, le=50_000
    )
    negatives: float = _parameter(2, "Counter-examples", "P: counter-examples for each example.", gt=0, le=100)
    pixels: int = _parameter(10_000, "Pixels tried", "Np: pixels tried for each landmark.", ge=1, le=1_000_000)
    rotations: int = _parameter(3, "Rotated copies", "Nr: rotated copies of each training image.", ge=0, le=100)
    max_angle: float = _parameter(30, "Largest angle", "alpha: the largest rotation, in degrees.", ge=0, le=180)
    trees: int = _parameter(50, "Trees", "T: trees in each forest.", ge=1, le=2000)
    split_features: int = _parameter(
        0, "Features per split", "k: features tried at a node. 0 is the square root of their number.", ge=0, le=10_000
    )
    gaussian_offsets: int = _parameter(
        256, "Gaussian offsets", "Ng: pixels that gaussian-sub compares at each resolution.", ge=1, le=10_000
    )
    gaussian_sigma: float = _parameter(
        5, "Gaussian spread", "sigma: the standard deviation of those offsets, in pixels.", ge=0.5, le=400
    )
    haar_features: int = _parameter(
        256, "Haar-like features", "Nh: Haar-like features in each window.", ge=1, le=10_000
    )
    scored_samples: int = _parameter(
        64, "Scored samples", "Splits are scored on this many of a node's samples. 0 is all, as published.", ge=0
    )
    min_leaf: int = _parameter(
        0, "Smallest leaf", "The fewest samples in a leaf: 1 as published. 0 bounds a regressor's size.", ge=0, le=1000
    )
    frame_radius: float = _parameter(
        128, "Frame radius", "lc, dmbl: the specimen's radius, in pixels, in the finest frame.", ge=16, le=1000
    )
    max_offset: int = _parameter(
        12, "Largest offset", "lc, dmbl: frame pixels this near a landmark learn to point at it.", ge=2, le=100
    )
    offset_samples: int = _parameter(
        20_000, "Offset samples", "lc, dmbl: such pixels for each forest.", ge=100, le=5_000_000
    )
    vote_spacing: int = _parameter(2, "Vote spacing", "lc: frame pixels between those that vote.", ge=1, le=16)
    shape_variance: float = _parameter(
        0.99, "Shape variance", "lc: the share of shape variance that the PCA model keeps.", gt=0, le=1
    )
    refinements: int = _parameter(3, "Refinements", "dmbl: how often the offsets move each pixel.", ge=1, le=20)
    candidates: int = _parameter(12, "Candidates", "dmbl: places considered for each landmark.", ge=1, le=200)
    neighbours: int = _parameter(
        4, "Neighbours", "dmbl: landmarks that each is tied to in the Markov random field.", ge=1, le=100
    )

    def scaled_to(self, image_side: float) -> Self:
        """Fill in the lengths that were left at 0, for images as large as a square of this side."""
        radius = self.radius or max(_MIN_RADIUS, round(_RADIUS_SHARE * image_side))
        max_radius = self.max_radius or max(_MIN_MAX_RADIUS, round(_MAX_RADIUS_SHARE * image_side), 2 * radius)
        spacing = self.spacing or ceil(radius / _SAMPLES_PER_RADIUS)
        return self.model_copy(update={"radius": float(radius), "max_radius": float(max_radius), "spacing": spacing})


_FORESTS = ("trees", "split_features", "scored_samples", "min_leaf", "rotations", "max_angle")
_OFFSETS = ("frame_radius", "max_offset", "offset_samples")
_GAUSSIAN = ("gaussian_offsets", "gaussian_sigma")
_WINDOWS = ("descriptor", "window", "resolutions", "first_resolution", "haar_features", *_GAUSSIAN)
_PIXELS = (*_WINDOWS, "radius", "spacing", "max_radius", "negatives", "pixels", *_FORESTS)

PARAMETERS_OF: dict[str, tuple[str, ...]] = {
    "cascade": (),
    "pixel-classifier": _PIXELS,
    "pixel-regressor": _PIXELS,
    "lc": ("window", "haar_features", *_FORESTS, *_OFFSETS, "vote_spacing", "shape_variance"),
    "dmbl": (*_GAUSSIAN, "negatives", *_FORESTS, *_OFFSETS, "refinements", "candidates", "neighbours"),
}

_RIVALS: Choice = {"trees": 10, "split_features": 24, "min_leaf": 4, "max_angle": 8}
_METHOD_DEFAULTS: dict[str, Choice] = {
    "lc": _RIVALS | {"window": 12, "haar_features": 1600},
    "dmbl": _RIVALS | {"gaussian_offsets": 1600, "gaussian_sigma": 10, "negatives": 1},
}
_PIXEL_PRESETS: dict[Preset, Choice] = {
    "fast": {"trees": 20, "rotations": 0},
    "balanced": {},
    "accurate": {"trees": 100, "pixels": 30_000, "scored_samples": 256},
}
_RIVAL_PRESETS: dict[Preset, Choice] = {
    "fast": {"trees": 6, "offset_samples": 6000},
    "balanced": {},
    "accurate": {"trees": 30, "offset_samples": 40_000, "rotations": 7},
}


SYMBOLS = {
    "F": "descriptor", "W": "window", "D": "resolutions", "R": "radius", "s": "spacing", "Rmax": "max_radius",
    "P": "negatives", "Np": "pixels", "Nr": "rotations", "alpha": "max_angle", "T": "trees", "k": "split_features",
    "Ng": "gaussian_offsets", "sigma": "gaussian_sigma", "Nh": "haar_features",
}  # fmt: skip


def parse_grid(method: str, text: str | None) -> dict[str, list[Any]]:
    """Read "radius=9,15 F=raw,sub", where a name may be the paper's symbol, or raise a ValueError."""
    before, *parts = re.split(r"([\w-]+)\s*=", text or "")
    if before.strip():
        raise ValueError(
            f"Write each parameter as a name, = and its value, as in trees=20, and not {before.strip()!r}."
        )
    grid: dict[str, list[Any]] = {}
    for written, listed in zip(parts[::2], parts[1::2], strict=True):
        name, values = SYMBOLS.get(written, written.replace("-", "_")), re.findall(r"[^\s,;]+", listed.lower())
        if name in grid or not values:
            raise ValueError(f"{name} is given twice." if values else f"{name} has no value.")
        grid[name] = list(dict.fromkeys(checked_choice(method, {name: value})[name] for value in values))
    return grid


def parse_choice(method: str, given: str | Mapping[str, Any] | None) -> Choice:
    """Read one value for each name, from a mapping or a text such as "radius=15, F=raw", or raise a ValueError."""
    if isinstance(given, Mapping):
        return checked_choice(method, given)
    grid = parse_grid(method, given)
    if several := [name for name, values in grid.items() if len(values) > 1]:
        raise ValueError(f"{several[0]} has several values. Give one, with a point for any decimals.")
    return checked_choice(method, {name: values[0] for name, values in grid.items()})


def format_choice(choice: Mapping[str, Any]) -> str:
    """Write values as people type them, for a report."""
    return " ".join(f"{name}={str(value).removesuffix('.0')}" for name, value in choice.items())


def works_per_landmark(method: str) -> bool:
    """Tell whether a method learns each landmark alone, so that each can have parameters of its own."""
    return method.startswith("pixel-")


def checked_choice(method: str, given: Mapping[str, Any]) -> Choice:
    """Give the values in their own types, or raise a ValueError that names the one that does not fit."""
    known = PARAMETERS_OF[method]
    if unknown := [name for name in given if name not in known]:
        offered = f"Its parameters are {', '.join(known)}." if known else "It has presets only."
        raise ValueError(f"The method {method} has no parameter {unknown[0]!r}. {offered}")
    try:
        parameters = Parameters.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{problem['loc'][0]} cannot be {problem['input']!r}: {problem['msg']}.") from None
    if 0 < parameters.max_radius <= parameters.radius:
        raise ValueError(f"max_radius is {parameters.max_radius:g}, but must exceed radius, {parameters.radius:g}.")
    return parameters.model_dump(exclude_unset=True)


def parameters_for(method: str, preset: Preset, given: Mapping[str, Any]) -> Parameters:
    """Lay the given values over the preset's, and those over the method's defaults."""
    presets = _PIXEL_PRESETS if works_per_landmark(method) else _RIVAL_PRESETS
    if preset not in presets:
        raise ValueError(f"preset is {preset!r}, but must be one of {', '.join(presets)}")
    return Parameters(**_METHOD_DEFAULTS.get(method, {}) | presets[preset] | checked_choice(method, given))
