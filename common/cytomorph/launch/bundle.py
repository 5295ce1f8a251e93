"""What each generation of server wants uploaded."""

import json
import re
import shlex
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path

from cytomorph.errors import CytomorphError
from cytomorph.files.disk import MAX_MODEL_BYTES, check_writable, explaining, read_file, write_file
from cytomorph.launch.apps import APPS
from cytomorph.launch.bundle_settings import BundleSettings
from cytomorph.launch.descriptors import legacy_descriptor
from cytomorph.launch.engine import task_descriptor
from cytomorph.workspace.cytomine.artefacts import LANDMARK_MODEL

TASK_TARGET = "landmark-task"
BUILD_FILES = ("pyproject.toml", "README.md", "LICENSE")


def bundle(settings: BundleSettings, *, overwrite: bool) -> Iterator[str]:
    """Write the bundles that the settings ask for, and say what to do with each."""
    if settings.image_tar:
        yield _task_bundle(settings, settings.image_tar, overwrite)
    elif settings.model:
        yield _task_context(settings, settings.model, overwrite)
    else:
        for name, app in APPS.items():
            files = _context(settings.source, name) | {
                "descriptor.json": legacy_descriptor(app, settings.account).encode()
            }
            path = settings.out / f"{name}.zip"
            _write_zip(path, files, overwrite)
            yield f"{path}: upload it to a legacy server, under Algorithms, or push its contents to a trusted source."
        yield "Newer servers need no upload to run `cytomine watch`. For an App Engine task, add --model."


def _task_context(settings: BundleSettings, model: Path, overwrite: bool) -> str:
    from cytomorph.files.models import model_from_bytes

    content = read_file(model, MAX_MODEL_BYTES)
    model_from_bytes(content, str(model))
    folder = settings.out / TASK_TARGET
    check_writable(folder / LANDMARK_MODEL, overwrite=overwrite)
    for name, data in (_context(settings.source, TASK_TARGET) | {LANDMARK_MODEL: content}).items():
        write_file(folder / name, data)
    tag, archive = _tag(settings), str(settings.out / "task.tar")
    task = ["--namespace", settings.namespace, "--task-version", settings.task_version]
    steps = [
        ["docker", "build", "--tag", tag, str(folder)],
        ["docker", "save", "--output", archive, tag],
        ["cytomorph", "cytomine", "bundle", "--out", str(settings.out), "--image-tar", archive, *task],
    ]
    return "\n  ".join([f"{folder}: now build and pack it.", *map(shlex.join, steps)])


def _task_bundle(settings: BundleSettings, image: Path, overwrite: bool) -> str:
    tag = _tag(settings)
    if not any(found == tag or found.endswith(f"/{tag}") for found in _tags_in(image)):
        raise CytomorphError(f"{image}: holds no image tagged {tag}, which is the name that the engine will look for.")
    name = f"{settings.namespace}-{settings.task_version}"
    descriptor = task_descriptor(settings.namespace, settings.task_version).encode()
    path = settings.out / f"{name}.zip"
    with explaining(image, "read"):
        _write_zip(path, {"descriptor.yml": descriptor, f"{name}.tar": image.read_bytes()}, overwrite)
    return f"{path}: upload it on the Apps page of a current server."


def _tag(settings: BundleSettings) -> str:
    return f"{settings.namespace.replace('.', '/')}:{settings.task_version}"


def _tags_in(image: Path) -> list[str]:
    try:
        with explaining(image, "read"), tarfile.open(image) as archive:
            manifest = json.load(archive.extractfile("manifest.json") or BytesIO())
    except (tarfile.TarError, KeyError, ValueError):
        raise CytomorphError(f"{image}: is not an archive from `docker save`.") from None
    return [tag for entry in manifest for tag in entry.get("RepoTags") or ()]


def _context(source: Path, target: str) -> dict[str, bytes]:
    """Gather what builds one target. Its Dockerfile has no other, as a server cannot be told which to build."""
    if not (source / "Dockerfile").is_file():
        raise CytomorphError(f"{source.resolve()}: is not a clone of Cytomorph. Name one with --source.")
    with explaining(source, "read"):
        base, *stages = re.split(r"^(?=FROM base AS )", (source / "Dockerfile").read_text(), flags=re.MULTILINE)
        paths = [*(source / name for name in BUILD_FILES), *source.glob(f"apps/{target}/run.py")]
        paths += sorted(
            path for path in source.glob("common/**/*") if path.is_file() and "__pycache__" not in path.parts
        )
        files = {path.relative_to(source).as_posix(): path.read_bytes() for path in paths}
    stage = next(stage for stage in stages if stage.startswith(f"FROM base AS {target}\n"))
    return files | {"Dockerfile": (base + stage).encode()}


def _write_zip(path: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    check_writable(path, overwrite=overwrite)
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    write_file(path, buffer.getvalue())
