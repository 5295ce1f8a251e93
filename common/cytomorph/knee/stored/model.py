"""A knee model as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from cytomorph.arrays import Array
from cytomorph.forest.trees import Forest
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.labels import CARTILAGE_OF, LONG_BONES, NAMES
from cytomorph.knee.learned import bone_network, column_network, neighbourhoods, node_features, node_network
from cytomorph.knee.learned.cartilage import N_REGIONS, N_TARGETS, CartilageForests, RegionForests, feature_pool
from cytomorph.knee.learned.perceptron import Layers
from cytomorph.knee.locating import haar
from cytomorph.knee.locating.detector import BoneClassifier, KneeDetector
from cytomorph.knee.model import KneeModel
from cytomorph.storage import Arrays, checked_floats, checked_indices, nested, part, require, validated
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
    """Give a model's JSON and its arrays."""
    arrays = {"offset": model.detector.offset, **_layers_to_arrays(model.network)}
    if (patella_offset := model.detector.patella_offset) is not None:
        arrays["patella/offset"] = patella_offset
    for value, classifier in zip(LONG_BONES, model.detector.bones, strict=True):
        stumps = {**vars(classifier.features), "thresholds": classifier.thresholds, "votes": classifier.votes}
        arrays |= nested(f"{NAMES[value]}/haar", stumps, "/")
    for index, shape in enumerate(model.shapes):
        bone: dict[str, Array] = {
            "vertices": shape.mean.vertices.astype(np.float32),
            "faces": shape.mean.faces.astype(np.int32),
            "modes": shape.modes.astype(np.float16),
            "coverage": shape.coverage.astype(np.float32),
            "thickness": shape.thickness.astype(np.float32),
            **_layers_to_arrays(model.bone_costs[index].layers),
            **(nested("cartilage", _cartilage_to_arrays(model.cartilage[index]), "/") if model.cartilage else {}),
        }
        arrays |= nested(NAMES[shape.bone], bone, "/")
    meta = _ModelMeta(
        version=VERSION,
        has_cartilage=bool(model.cartilage),
        has_patella=patella_offset is not None,
        has_network=bool(model.network),
        summary=dict(model.summary),
    )
    return meta.model_dump(), arrays


def model_from_arrays(meta: Mapping[str, Any], arrays: Arrays) -> KneeModel:
    """Rebuild a model, or raise a ModelError whose message continues a sentence that starts with its name."""
    described = validated(_ModelMeta, meta, VERSION)
    parts = {bone: part(NAMES[bone], arrays) for bone in (CARTILAGE_OF if described.has_patella else LONG_BONES)}
    bones = [(_shape(bone, own), own) for bone, own in parts.items()]
    classifiers = tuple(_classifier(part("haar", parts[bone])) for bone in LONG_BONES)
    patella_offset = checked_floats(arrays, "patella/offset", (3,)) if described.has_patella else None
    return KneeModel(
        tuple(shape for shape, _ in bones),
        KneeDetector(classifiers, checked_floats(arrays, "offset", (3,)), patella_offset),
        tuple(bone_network.BoneNetwork(shape, _bone_layers(part("network", own))) for shape, own in bones),
        tuple(_cartilage(shape, part("cartilage", own)) for shape, own in bones if described.has_cartilage),
        described.summary,
        _layers(arrays, column_network.LAYER_SHAPES) if described.has_network else (),
    )


def _shape(bone: int, arrays: Arrays) -> BoneShape:
    vertices = checked_floats(arrays, "vertices", (None, 3)).astype(float)
    mean = Mesh(vertices, checked_indices(arrays, "faces", (None, 3), 0, len(vertices)))
    require(len(mean.faces) and mean.areas.min() > 0 and np.abs(vertices).max() < 300, "mean shape")
    coverage, thickness = (
        checked_floats(arrays, name, (len(vertices),)).astype(float) for name in ("coverage", "thickness")
    )
    shape = BoneShape(
        bone, mean, checked_floats(arrays, "modes", (None, *vertices.shape)).astype(float), coverage, thickness
    )
    require(shape.zone.any(), "coverage")
    return shape


def _classifier(arrays: Arrays) -> BoneClassifier:
    count = len(checked_floats(arrays, "thresholds", (None,)))
    require(count, "detector")
    features = haar.HaarFeatures(
        checked_indices(arrays, "boxes", (count, haar.N_BOXES, 2, 3), -haar.REACH, haar.REACH + 2),
        checked_floats(arrays, "weights", (count, haar.N_BOXES)),
        checked_indices(arrays, "channels", (count,), 0, haar.N_CHANNELS),
    )
    return BoneClassifier(
        features, checked_floats(arrays, "thresholds", (count,)), checked_floats(arrays, "votes", (count, 2))
    )


def _layers_to_arrays(layers: Layers) -> dict[str, Array]:
    return {f"network/{depth}": layer for depth, layer in enumerate(layers)}


def _layers(arrays: Arrays, shapes: Sequence[tuple[int, int]]) -> Layers:
    return tuple(
        checked_floats(arrays, f"network/{depth}", shape).astype(np.float32) for depth, shape in enumerate(shapes)
    )


def _bone_layers(arrays: Arrays) -> Layers:
    layers, width = [], bone_network.N_INPUTS
    for depth in range(len(arrays)):
        layers.append(checked_floats(arrays, str(depth), (width + 1, None)).astype(np.float32))
        width = layers[-1].shape[1]
    require(width == 1, "network")
    return tuple(layers)


def _cartilage_to_arrays(forests: CartilageForests) -> dict[str, Array]:
    arrays = {"pool": forests.pool, "regions": forests.regions, **_layers_to_arrays(forests.network)}
    arrays |= nested("neighbourhoods", forests.neighbourhoods.to_arrays(whole_valued=True), "/")
    for name, stage in (("hierarchical", forests.hierarchical), ("alone", forests.alone)):
        for region, forest in enumerate(stage.forests):
            arrays |= nested(f"{name}/{region}", forest.to_arrays(), "/")
    return arrays


def _cartilage(shape: BoneShape, arrays: Arrays) -> CartilageForests:
    pool = checked_indices(arrays, "pool", (None, 2, 4), -128, 128)
    require(neighbourhoods.is_valid_pool(pool), "pool")
    numbers = checked_indices(arrays, "regions", (int(shape.zone.sum()),), 0, N_REGIONS)

    def stage(name: str, stacked: bool) -> RegionForests:
        n_features = len(feature_pool(stacked=stacked).offsets)
        parts = (part(f"{name}/{region}", arrays) for region in range(numbers.max() + 1))
        return RegionForests([_forest(own, n_features, N_TARGETS) for own in parts], stacked)

    first = _forest(part("neighbourhoods", arrays), len(pool), len(neighbourhoods.LABEL_PATCH))
    network = _layers(arrays, node_network.layer_shapes(len(node_features.NAMES), N_TARGETS))
    return CartilageForests(shape, pool, first, numbers, stage("hierarchical", True), stage("alone", False), network)


def _forest(arrays: Arrays, n_features: int, n_targets: int) -> Forest:
    checked_indices(arrays, "leaves", (n_targets, None), 0, 256)
    return Forest.from_arrays(arrays, n_features)
