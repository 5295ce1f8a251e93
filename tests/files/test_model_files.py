import json
import pickle
import zipfile
from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cytomorph
from cytomorph.errors import ModelError
from cytomorph.files.models import KIND, MANIFEST, Container, model_from_bytes, model_to_bytes, pack, unpack
from leaves import draw_leaf, draw_leaves

ARRAYS = {
    "trees": np.arange(24, dtype=">i4").reshape(2, 3, 4).T,
    "none": np.empty((0, 2), np.float32),
    "one": np.array(1.5),
    "flags": np.array([True, False]),
}
PACKED = pack(Container("state", {"names": ["é"]}, ARRAYS))


@pytest.fixture(scope="module")
def model():
    return cytomorph.VotingCascade("fast").fit(*draw_leaves(range(6)))


def with_manifest(change):
    stream = BytesIO()
    with zipfile.ZipFile(BytesIO(PACKED)) as source, zipfile.ZipFile(stream, "w") as target:
        manifest = json.loads(source.read(MANIFEST))
        change(manifest)
        for name in source.namelist():
            target.writestr(name, json.dumps(manifest) if name == MANIFEST else source.read(name))
    return stream.getvalue()


def test_a_container_gives_back_native_writable_arrays():
    container = unpack(PACKED, "file", "state")
    assert container.meta == {"names": ["é"]}
    for name, array in ARRAYS.items():
        assert_array_equal(container.arrays[name], array.astype(array.dtype.name), strict=True)
        assert container.arrays[name].flags.writeable


def test_the_same_content_gives_the_same_bytes_on_any_day(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 2e9)
    assert pack(Container("state", {"names": ["é"]}, dict(reversed(ARRAYS.items())))) == PACKED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps([1]), "is not a Cytomorph state"),
        (b"PK\x05\x06" + bytes(18), "is a zip archive, but not"),
        (PACKED[:-30], "damaged or incomplete"),
        (with_manifest(lambda m: m.update(format_version=2, arrays="new")), "format version 2.*Upgrade"),
        (with_manifest(lambda m: m.update(kind="knee model")), "is a knee model, not a state"),
        (with_manifest(lambda m: m["arrays"]["one"].update(dtype="object")), "malformed"),
        (with_manifest(lambda m: m["arrays"]["one"].update(shape=[2])), "one has 8 bytes instead of 16"),
        (with_manifest(lambda m: m["arrays"]["one"].update(shape=[10**6, 10**6])), "over the limit"),
    ],
    ids=["pickle", "other zip", "cut short", "newer", "other kind", "objects", "wrong size", "huge"],
)
def test_a_damaged_or_foreign_file_is_refused_by_name(content, cause):
    with pytest.raises(ModelError, match=f"^file: .*{cause}"):
        unpack(content, "file", "state")


def test_a_saved_model_predicts_the_same(tmp_path, model):
    cytomorph.save_model(model, tmp_path / "leaves.model")
    loaded, (image, _) = cytomorph.load_model(tmp_path / "leaves.model"), draw_leaf(99)
    assert_array_equal(loaded.predict(image).points, model.predict(image).points)
    assert model_to_bytes(loaded) == model_to_bytes(model)


def test_an_unknown_method_is_refused():
    with pytest.raises(ModelError, match=r"^file: .*'telepathy'"):
        model_from_bytes(pack(Container(KIND, {"method": "telepathy", "detector": {}}, {})), "file")
