"""kneeseg's four forests, trained and run as its own pipeline does, with the settings that it ships.

It reads positions as shares of the array, so it is given every knee in one orientation and as a right knee.
"""

from pathlib import Path

import numpy as np
from kneeseg.bone_rf import BoneClassifier
from kneeseg.rf_seg import CartilageClassifier
from scipy import ndimage

from cytomorph.knee.labels import FEMUR, TIBIA
from cytomorph.surfaces.volume import Volume, to_canonical


def labels_on(labels: Volume, grid: Volume):
    """Resample a label map without its steps: each voxel takes the label with most weight under a cubic B-spline."""
    mapping = np.linalg.inv(labels.affine) @ grid.affine
    spline = {"output_shape": grid.values.shape, "output": np.float32, "mode": "nearest", "prefilter": False}
    present = np.unique(labels.values)
    shares = [ndimage.affine_transform(labels.values == label, mapping, **spline) for label in present]
    return present[np.argmax(shares, axis=0)].astype(np.uint8)


class Kneeseg:
    """`voxel` is the finest spacing that it is given, in millimetres. Its authors use 1.0 on scans like ours."""

    def __init__(self, voxel):
        self.voxel = voxel
        self.bones = [BoneClassifier(n_estimators=100, max_depth=25) for _ in range(2)]
        self.cartilages = [
            CartilageClassifier(n_estimators=100, max_depth=20, target_bones=["femur", "tibia"]) for _ in range(2)
        ]

    def train(self, examples):
        """Learn from (scan, labels, side) triples."""
        images, labels, spacings = [], [], []
        for scan, truth, side in examples:
            given = self._prepared(scan, side)
            images.append(given.values)
            labels.append(labels_on(truth, given))
            spacings.append(tuple(given.spacing))
        cases = list(zip(images, spacings, strict=True))
        self.bones[0].train(images, labels, spacings=spacings)
        first = [self.bones[0].predict(image, spacing=spacing)[1] for image, spacing in cases]
        self.bones[1].train(images, labels, prob_maps=first, spacings=spacings)
        masks = [self._bone_masks(image, spacing, first.pop(0)) for image, spacing in cases]
        self.cartilages[0].train(images, masks, labels, spacings=spacings)
        first = [
            self.cartilages[0].predict_proba_map(image, bones, proximity_mm=15.0, spacing=spacing)
            for (image, spacing), bones in zip(cases, masks, strict=True)
        ]
        self.cartilages[1].train(images, masks, labels, prob_maps=first, spacings=spacings)

    def segment(self, scan, side, timing):
        """Only the forests run inside `timing`, as the resampling around them is ours."""
        given = self._prepared(scan, side)
        image, spacing = given.values, tuple(given.spacing)
        with timing:
            masks = self._bone_masks(image, spacing, self.bones[0].predict(image, spacing=spacing)[1])
            first = self.cartilages[0].predict_proba_map(image, masks, proximity_mm=20.0, spacing=spacing)
            cartilage, _ = self.cartilages[1].predict(image, masks, proximity_mm=20.0, prob_map=first, spacing=spacing)
        labels = np.where(cartilage > 0, cartilage, FEMUR * masks["femur"] + TIBIA * masks["tibia"]).astype(np.uint8)
        if not np.allclose(given.spacing, to_canonical(scan).spacing):
            return Volume(labels_on(Volume(labels, given.affine), scan), scan.affine)
        to_given = np.linalg.inv(given.affine) @ scan.affine
        return Volume(
            ndimage.affine_transform(labels, to_given.round(), output_shape=scan.values.shape, order=0), scan.affine
        )

    def save(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        for number, forest in enumerate(self.bones + self.cartilages):
            forest.save(str(folder / f"{number}.joblib"))

    def load(self, folder: Path):
        for number, forest in enumerate(self.bones + self.cartilages):
            forest.load(str(folder / f"{number}.joblib"))

    def _bone_masks(self, image, spacing, first_pass):
        bones, _ = self.bones[1].predict(image, prob_map=first_pass, spacing=spacing)
        return {"femur": (bones == 1).astype(np.uint8), "tibia": (bones == 2).astype(np.uint8)}

    def _prepared(self, scan, side):
        scan = to_canonical(scan)
        if side == "left":
            scan = scan.crop((slice(None, None, -1), slice(None), slice(None)))
        shape = np.rint(scan.values.shape * scan.spacing / np.maximum(scan.spacing, self.voxel)).astype(int)
        shrink = scan.values.shape / shape
        to_scan = np.diag([*shrink, 1.0])
        to_scan[:3, 3] = (shrink - 1) / 2
        blurred = ndimage.gaussian_filter(scan.values, np.sqrt((shrink**2 - 1) / 12), output=np.float32)
        values = ndimage.affine_transform(blurred, shrink, (shrink - 1) / 2, tuple(shape), order=1, mode="nearest")
        return Volume(values, scan.affine @ to_scan)
