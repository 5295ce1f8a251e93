"""Mean shapes of the ten test people, so that tests do not draw their knees from the model under test.

They are statistics over manual label maps of the Osteoarthritis Initiative (Woo et al. 2024; Ambellan et al. 2019),
from which no person's map can be recovered. With those people's maps in MAPS, this makes the file again:

    python tests/held_out_shapes.py MAPS
"""

import sys
from functools import cache, partial
from pathlib import Path

import numpy as np

from cytomorph.files.knee_models import load_knee_model
from cytomorph.files.volumes import read_labels
from cytomorph.knee.atlas.outlines import joint_end
from cytomorph.knee.atlas.shape import BoneShape
from cytomorph.knee.choices import TrainingSizes
from cytomorph.knee.examples import Example
from cytomorph.knee.labels import CARTILAGE_OF, FEMUR
from cytomorph.knee.schedule import Schedule
from cytomorph.knee.training import mean_shapes
from cytomorph.surfaces.mesh import Mesh

FILE = Path(__file__).with_suffix(".npz")
FIELDS = ("modes", "coverage", "thickness")


@cache
def held_out_shapes():
    """Give the three bones' shapes, and their centres."""
    with np.load(FILE) as stored:
        shapes = [
            BoneShape(
                bone,
                Mesh(stored[f"vertices{bone}"].astype(float), stored[f"faces{bone}"].astype(np.int32)),
                *(stored[f"{name}{bone}"].astype(float) for name in FIELDS),
            )
            for bone in CARTILAGE_OF
        ]
        return shapes, stored["centres"]


def main(folder):
    femur = joint_end(load_knee_model().shapes[0].mean.vertices, FEMUR)
    examples = [Example.checked(None, partial(read_labels, path), femur) for path in sorted(Path(folder).iterdir())]
    shapes, arrays = mean_shapes(examples, TrainingSizes(vertices=5000), Schedule(n_jobs=1)).shapes, {}
    for shape in shapes:
        arrays |= {f"{name}{shape.bone}": getattr(shape, name).astype(np.float16) for name in FIELDS}
        arrays[f"vertices{shape.bone}"] = shape.mean.vertices.astype(np.float16)
        arrays[f"faces{shape.bone}"] = shape.mean.faces.astype(np.uint16)
    centres = np.mean([[outline.centre - one.outlines[0].centre for outline in one.outlines] for one in examples], 0)
    np.savez_compressed(FILE, centres=centres, **arrays)


if __name__ == "__main__":
    main(sys.argv[1])
