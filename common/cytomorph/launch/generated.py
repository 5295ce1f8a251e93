"""The committed files that derive from the settings classes. Run this module in a clone to bring them up to date."""

import re
from pathlib import Path

from cytomorph.files.disk import write_file
from cytomorph.launch.apps import APPS
from cytomorph.launch.bundle_settings import BundleSettings
from cytomorph.launch.descriptors import legacy_descriptor, parameter_table
from cytomorph.launch.engine import task_descriptor

TABLE = re.compile(r"^\| Label \| Setting .*(\n\|.*)*", re.MULTILINE)


def generated_files(clone: Path) -> dict[Path, str]:
    """Give the text that each generated file should have."""
    defaults = BundleSettings()
    task = task_descriptor(defaults.namespace, defaults.task_version)
    files = {clone / "descriptors" / "landmark-predictor" / "descriptor.yml": task}
    for name, app in APPS.items():
        folder = clone / "apps" / name
        before, *_, after = TABLE.split((folder / "README.md").read_text(encoding="utf-8"))
        files[folder / "README.md"] = before + parameter_table(app) + after
        files[folder / "descriptor.json"] = legacy_descriptor(app, defaults.account)
    return files


if __name__ == "__main__":
    for path, text in generated_files(Path()).items():
        write_file(path, text.encode())
