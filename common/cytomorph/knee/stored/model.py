"""A knee model as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from cytomorph.arrays import Array
from cytomorph.errors import ModelError
from cytomorph.forest.trees import Forest
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF, LONG_BONES, NAMES
from cytomorph.knee.learned import bone_network, column_network, neighbourhoods, node_features, node_network, regions
from cytomorph.knee.learned.cartilage import CartilageForests
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.locating import haar
from cytomorph.knee.locating.detector import BoneClassifier, KneeDetector
from cytomorph.knee.model import KneeModel
from cytomorph.knee.stored.checking import Stored, checked_meta, prefixed, require
from cytomorph.surfaces.mesh import Mesh

# Version 2 added the patella and the column network.
VERSION = 2


class _ModelMeta(BaseModel, strict=True):
    version: int
    has_cartilage: bool
    has_patella: bool = False
    has_network: bool = False
    summary: dict[str, Any]


def model_to_arrays(model: KneeModel) -> tuple[dict[str, Any], dict[str, Array]]:
    arrays = {"offset": model.detector.offset, **_layers_to_arrays(model.network)}
    if (patella_offset := model.detector.patella_offset) is not None:
        arrays["patella/offset"] = patella_offset
    for value, classifier in zip(LONG_BONES, model.detector.bones, strict=True):
        stumps = {**vars(classifier.features), "thresholds": classifier.thresholds, "votes": classifier.votes}
        arrays |= prefixed(f"{NAMES[value]}/haar", stumps)
    for index, shape in enumerate(model.shapes):
        bone: dict[str, Array] = {
            "vertices": shape.mean.vertices.astype(np.float32),
            "faces": shape.mean.faces.astype(np.int32),
            "modes": shape.modes.astype(np.float16),
            "coverage": shape.coverage.astype(np.float32),
            "thickness": shape.thickness.astype(np.float32),
            **_layers_to_arrays(model.bone_costs[index].layers),
            **(prefixed("cartilage", _cartilage_to_arrays(model.cartilage[index])) if model.cartilage else {}),
        }
        arrays |= prefixed(NAMES[shape.bone], bone)
    meta = _ModelMeta(
        version=VERSION,
        has_cartilage=bool(model.cartilage),
        has_patella=patella_offset is not None,
        has_network=bool(model.network),
        summary=dict(model.summary),
    )
    return meta.model_dump(), arrays


def model_from_arrays(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> KneeModel:
    """Rebuild a model, or raise a ModelError whose message continues a sentence that starts with its name."""
    described, stored = checked_meta(_ModelMeta, meta, VERSION), Stored(arrays)
    parts = {bone: stored.under(NAMES[bone]) for bone in (CARTILAGE_OF if described.has_patella else LONG_BONES)}
    bones = [(_shape(bone, part), part) for bone, part in parts.items()]
    classifiers = tuple(_classifier(parts[bone].under("haar")) for bone in LONG_BONES)
    patella_offset = stored.floats("patella/offset", 3) if described.has_patella else None
    return KneeModel(
        tuple(shape for shape, _ in bones),
        KneeDetector(classifiers, stored.floats("offset", 3), patella_offset),
        tuple(bone_network.BoneNetwork(shape, _bone_layers(part.under("network"))) for shape, part in bones),
        tuple(_cartilage(shape, part.under("cartilage")) for shape, part in bones if described.has_cartilage),
        described.summary,
        _layers(stored, column_network.LAYER_SHAPES) if described.has_network else (),
    )


def _shape(bone: int, stored: Stored) -> BoneShape:
    vertices = stored.floats("vertices", None, 3).astype(float)
    mean = Mesh(vertices, stored.integers("faces", 0, len(vertices), None, 3))
    require(len(mean.faces) and mean.areas.min() > 0 and np.abs(vertices).max() < 300, "mean shape")
    coverage, thickness = (stored.floats(name, len(vertices)).astype(float) for name in ("coverage", "thickness"))
    shape = BoneShape(bone, mean, stored.floats("modes", None, *vertices.shape).astype(float), coverage, thickness)
    require(shape.zone.any(), "coverage")
    return shape


def _classifier(stored: Stored) -> BoneClassifier:
    count = len(stored.floats("thresholds", None))
    require(count, "detector")
    features = haar.HaarFeatures(
        stored.integers("boxes", -haar.REACH, haar.REACH + 2, count, haar.N_BOXES, 2, 3),
        stored.floats("weights", count, haar.N_BOXES),
        stored.integers("channels", 0, haar.N_CHANNELS, count),
    )
    return BoneClassifier(features, stored.floats("thresholds", count), stored.floats("votes", count, 2))


def _layers_to_arrays(layers: Layers) -> dict[str, Array]:
    return {f"network/{depth}": layer for depth, layer in enumerate(layers)}


def _layers(stored: Stored, shapes: Sequence[tuple[int, int]]) -> Layers:
    return tuple(stored.floats(f"network/{depth}", *shape).astype(np.float32) for depth, shape in enumerate(shapes))


def _bone_layers(stored: Stored) -> Layers:
    layers, width = [], bone_network.N_INPUTS
    for depth in range(len(stored.arrays)):
        layers.append(stored.floats(str(depth), width + 1, None).astype(np.float32))
        width = layers[-1].shape[1]
    require(width == 1, "network")
    return tuple(layers)


def _cartilage_to_arrays(forests: CartilageForests) -> dict[str, Array]:
    arrays = {"pool": forests.pool, "regions": forests.regions, **_layers_to_arrays(forests.network)}
    arrays |= prefixed("neighbourhoods", forests.neighbourhoods.to_arrays(whole_valued=True))
    for name, stage in (("hierarchical", forests.hierarchical), ("alone", forests.alone)):
        for region, forest in enumerate(stage.forests):
            arrays |= prefixed(f"{name}/{region}", forest.to_arrays())
    return arrays


def _cartilage(shape: BoneShape, stored: Stored) -> CartilageForests:
    pool = stored.integers("pool", -128, 128, None, 2, 4)
    require(neighbourhoods.is_valid_pool(pool), "pool")
    numbers = stored.integers("regions", 0, regions.N_REGIONS, int(shape.zone.sum()))

    def stage(name: str, stacked: bool) -> regions.RegionForests:
        n_features = len(regions.feature_pool(stacked=stacked).offsets)
        parts = (stored.under(f"{name}/{region}") for region in range(numbers.max() + 1))
        return regions.RegionForests([_forest(part, n_features, regions.N_TARGETS) for part in parts], stacked)

    first = _forest(stored.under("neighbourhoods"), len(pool), len(neighbourhoods.LABEL_PATCH))
    network = _layers(stored, node_network.layer_shapes(len(node_features.NAMES), regions.N_TARGETS))
    return CartilageForests(shape, pool, first, numbers, stage("hierarchical", True), stage("alone", False), network)


def _forest(stored: Stored, n_features: int, n_targets: int) -> Forest:
    stored.integers("leaves", 0, 256, n_targets, None)
    require({"shape", "features", "thresholds"} <= stored.arrays.keys(), "trees")
    try:
        return Forest.from_arrays(stored.arrays, n_features)
    except ModelError as error:
        raise ModelError(f"is damaged: {error}.") from error
