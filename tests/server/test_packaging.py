"""Descriptors, bundles, the App Engine entry point and launching from a read-only container."""

import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from pydantic import Field

from cytomorph.cli import main
from cytomorph.jobs.settings import Settings
from cytomorph.launch.apps import APPS
from cytomorph.launch.commands import App, Command
from cytomorph.launch.descriptors import legacy_descriptor
from cytomorph.launch.engine import confidence_text, run_task
from cytomorph.launch.generated import generated_files
from cytomorph.launch.legacy import parse_arguments

CLONE = Path(__file__).parents[2]


def test_generated_files_are_up_to_date():
    stale = [path for path, text in generated_files(CLONE).items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run python -m cytomorph.launch.generated"


@pytest.mark.parametrize("name", APPS)
def test_a_legacy_form_works_untouched_and_its_command_line_is_safe(name):
    descriptor = json.loads((CLONE / "apps" / name / "descriptor.json").read_text())
    assert descriptor["container-image"] == {"image": f"cytomorph/{name}", "type": "singularity"}
    assert descriptor["command-line"].split()[2:] == [f"[{one['id'].upper()}]" for one in descriptor["inputs"]]
    for one in descriptor["inputs"]:
        assert one.get("set-by-server") or (one["optional"] and one["name"] and one["description"])
        assert re.fullmatch(r"[\w.,-]*", str(one.get("default-value", "")))


def test_a_box_that_could_never_be_unticked_is_refused():
    class Form(Settings):
        smooth: bool = Field(default=True, title="Smooth", description="Or not.")

    with pytest.raises(ValueError, match="never be switched off"):
        legacy_descriptor(App("app", "An app.", (Command("do it", Form, print),)), "account")


def test_the_oddities_of_routers_are_understood():
    line = "python run.py --images --terms null --seed -1 --preset=fast --model 12 -nmc -nau"
    assert parse_arguments(line.split()) == {"seed": "-1", "preset": "fast", "model": "12"}


def test_the_task_descriptor_meets_the_schema_and_the_upload_code():
    task = yaml.safe_load((CLONE / "descriptors/landmark-predictor/descriptor.yml").read_text())
    schema = json.loads((Path(__file__).parent / "schema/task.v0.json").read_text())
    # The schema puts $ref and $comment among its `properties`, which Python's validator would take for schemas.
    schema = json.loads(json.dumps(schema), object_hook=without_misplaced_keywords)
    jsonschema.Draft201909Validator(schema).validate(task)
    assert task["name_short"]
    assert "-" not in task["namespace"]
    assert (task["configuration"]["input_folder"], task["configuration"]["output_folder"]) == ("/inputs", "/outputs")
    assert all(parameter["display_name"] for parameter in (task["inputs"] | task["outputs"]).values())
    assert task["outputs"]["landmarks"]["dependencies"] == {"derived_from": "inputs/image"}


def without_misplaced_keywords(node):
    if isinstance(node.get("properties"), dict):
        node["properties"] = {key: value for key, value in node["properties"].items() if isinstance(value, dict)}
    return node


def test_the_task_writes_points_with_y_up(leaves, model, model_file, tmp_path, capsys):
    (tmp_path / "model").write_bytes(model_file)
    (tmp_path / "image").write_bytes(leaves.files["leaf6.png"])
    out = tmp_path / "outputs"
    assert run_task(tmp_path, out, tmp_path / "model") == 0
    assert yaml.safe_load((out / "landmarks/array.yml").read_text()) == {"size": 6}
    points = [json.loads((out / "landmarks" / str(index)).read_text())["coordinates"] for index in range(6)]
    expected = model.predict(leaves.pixels[6]).points * (1, -1) + (0.5, len(leaves.pixels[6]) - 0.5)
    np.testing.assert_allclose(points, expected, atol=0.001)
    assert {item.split()[0] for item in (out / "table").read_text().split(", ")} == set(leaves.names)

    (tmp_path / "image").write_bytes(b"not a picture")
    assert run_task(tmp_path, out, tmp_path / "model") == 1
    assert "is not a JPEG" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tip", "\N{GRINNING FACE}" * 300], ids=["short", "long"])
def test_the_tasks_text_fits_and_starts_with_the_least_confident_point(name):
    text = confidence_text([name] * 100, [0.9] * 99 + [0.25])
    assert len(text.encode()) <= 255
    assert re.fullmatch(r"\S+ \(#100\) 0\.25.* and \d+ more", text)


def test_each_legacy_bundle_builds_its_own_app(tmp_path):
    assert main(["cytomine", "bundle", f"--source={CLONE}", "--out", str(tmp_path), "--account", "lab"]) == 0
    for name in APPS:
        with zipfile.ZipFile(tmp_path / f"{name}.zip") as archive:
            dockerfile, files = archive.read("Dockerfile").decode(), archive.namelist()
            assert json.loads(archive.read("descriptor.json"))["container-image"]["image"] == f"lab/{name}"
        assert re.findall(r"^FROM .* AS (.*)", dockerfile, re.MULTILINE) == ["base", name]
        assert [file for file in files if file.endswith("descriptor.json")] == ["descriptor.json"]
        for sources in re.findall(r"^COPY (.*) \S+$", dockerfile, re.MULTILINE):
            assert all(any(file.startswith(source) for file in files) for source in sources.split())
    assert main(["cytomine", "bundle", f"--source={CLONE}", "--out", str(tmp_path)]) == 1


def test_a_task_is_bundled_in_two_steps(model_file, tmp_path, capsys):
    bundle = ["cytomine", "bundle", f"--source={CLONE}", "--out", str(tmp_path), "--namespace", "org.lab.wings"]
    (tmp_path / "wings.model").write_bytes(model_file)
    assert main([*bundle, "--model", str(tmp_path / "wings.model")]) == 0
    assert (tmp_path / "landmark-task/landmarks.model").read_bytes() == model_file
    assert "docker build --tag org/lab/wings:1.0.0" in capsys.readouterr().out

    (tmp_path / "manifest.json").write_text('[{"RepoTags": ["org/lab/wings:1.0.0"]}]')
    with tarfile.open(tmp_path / "task.tar", "w") as archive:
        archive.add(tmp_path / "manifest.json", "manifest.json")
    packing = [*bundle, "--image-tar", str(tmp_path / "task.tar")]
    assert main([*packing, "--task-version", "2.0.0"]) == 1
    assert main(packing) == 0
    with zipfile.ZipFile(tmp_path / "org.lab.wings-1.0.0.zip") as archive:
        assert archive.namelist() == ["descriptor.yml", "org.lab.wings-1.0.0.tar"]
        assert yaml.safe_load(archive.read("descriptor.yml"))["namespace"] == "org.lab.wings"


def test_prebuilt_kernels_are_loaded_and_nothing_is_written_beside_them(tmp_path):
    (tmp_path / "kernel.py").write_text("from cytomorph.compiled import kernel\n@kernel\ndef one(): return 1")
    script = (
        "import sys, cytomorph.launch.legacy as legacy; assert 'numba' not in sys.modules\n"
        "legacy.prepare_kernel_cache()\n"
        "from kernel import one; one(); print(sum(one.stats.cache_hits.values()))"
    )

    def cache_hits(**variables):
        environment = os.environ | {"HOME": os.devnull, "PYTHONDONTWRITEBYTECODE": "1"} | variables
        return int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment))

    assert cache_hits(NUMBA_CACHE_DIR=str(tmp_path / "built")) == 0
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert cache_hits(CYTOMORPH_KERNELS=str(tmp_path / "built")) == 1
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
