"""What users stored must open, and give the same result, in every later release. Never remake a released format's file.

A name ends in its format version. The models are very small, and learned from synthetic leaves. The knee is two
octahedra with one nudge.
"""

import json
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytomorph import load_knee, load_model, read_image
from cytomorph.landmarks.parameters import Method

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected.json").read_text())


@pytest.mark.parametrize("name", [f"{method}-1.model" for method in get_args(Method)])
def test_a_stored_model_still_gives_its_points(name):
    model = load_model(HERE / name)
    prediction = model.predict(read_image(HERE / "leaf.png"))
    assert model.names_ == ("base", "side", "tip")
    assert_allclose(prediction.points, EXPECTED[name]["points"], atol=0.1)
    assert_allclose(prediction.radius, EXPECTED[name]["radius"], rtol=0.2)


def test_a_stored_model_still_traces_its_curve():
    prediction = load_model(HERE / "cascade-curve-1.model").predict(read_image(HERE / "leaf.png"))
    assert_allclose(prediction.points, EXPECTED["cascade-curve-1.model"]["points"], atol=0.1)
    assert_allclose(prediction.radius, EXPECTED["cascade-curve-1.model"]["radius"], rtol=0.2)


def test_a_stored_knee_keeps_its_surfaces_and_its_nudge():
    knee, expected = load_knee(HERE / "knee-1.cytomorph"), EXPECTED["knee-1.cytomorph"]
    assert [(nudge.stroke, nudge.surface) for nudge in knee.nudges] == [("a", 2)]
    assert_array_equal(knee.heights, expected["heights"])
    assert_allclose(np.bincount(knee.labels().values.ravel()), expected["voxels"], atol=3)
