import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import cytomorph
from cytomorph.files import disk
from cytomorph.jobs.demo.wings import NAMES
from parameter_tables import PAGES, with_current_tables

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_option_tables_are_current(page):
    text = page.read_text("utf-8")
    assert text == with_current_tables(text), "Run: python tests/parameter_tables.py"


def test_the_stated_limits_are_the_real_ones():
    text = (DOCS / "files.md").read_text("utf-8")
    sizes = (disk.MAX_IMAGE_BYTES, disk.MAX_LANDMARK_FILE_BYTES, disk.MAX_MODEL_BYTES)
    stated = [f"{size // disk.MEGABYTE:,} MB" for size in sizes]
    stated += [
        f"{disk.MAX_IMAGE_PIXELS // 10**6} megapixels",
        f"{disk.MAX_LANDMARKS:,} landmarks",
        f"{disk.MAX_POINTS:,} points",
    ]
    assert [limit for limit in stated if limit not in text] == []


@pytest.fixture
def run_examples(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(study.folder / "train")
    Path("new").symlink_to(study.folder / "test")
    study.save_few_landmarks("digitised.csv")
    cytomorph.write_landmarks(cytomorph.load_dataset("photos", "digitised.csv")[1], "digitised.tps")

    def run_examples(page):
        namespace = {}
        for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            exec(example, namespace)
        assert Path("predicted.tps").read_text().count("LM=4") == 3
        tips = [index for index, name in enumerate(NAMES) if name.endswith(" tip")]
        assert_allclose(namespace["prediction"].points, study.unseen[0].points[tips], atol=6)
        return namespace

    return run_examples


def test_the_python_examples_find_the_landmarks_of_a_tps_file(run_examples):
    namespace = run_examples(DOCS / "api.md")
    assert 0 < namespace["errors"].mean() < 5
    assert cytomorph.read_landmarks("by-hand.csv").specimens[0].origin == ("predicted",) * 4


def test_the_first_releases_python_examples_still_run(run_examples):
    run_examples(DOCS.parent / "tests/stored/manual-0.1.0.md")


def test_everything_that_is_exported_is_on_the_api_page():
    text = (DOCS / "api.md").read_text("utf-8")
    assert [name for name in cytomorph.__all__ if f"`{name}" not in text or not hasattr(cytomorph, name)] == []
