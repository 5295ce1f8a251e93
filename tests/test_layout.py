"""What a new reader relies on: the architecture page's names, and one meaning for each class's name."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "common/cytomorph"
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")
SOURCES = {path: path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|\.js|/))`", PAGE)
    assert [path for path in paths if not (PACKAGE / path).exists() and not (ROOT / path).exists()] == []


def test_each_step_of_the_architecture_page_is_where_it_says():
    steps = re.findall(r"`([\w/]+\.py)`: (`\w+`(?:, `\w+`)*)", PAGE)
    named = [(path, name) for path, names in steps for name in re.findall(r"\w+", names)]
    assert len(named) > 20
    assert [one for one in named if not re.search(rf"^(def|class) {one[1]}\b", SOURCES[PACKAGE / one[0]], re.M)] == []


def test_the_architecture_page_uses_no_name_that_is_gone():
    words = set(re.findall(r"\w+", " ".join([*SOURCES.values(), *(path.parent.name for path in SOURCES)])))
    assert [name for name in re.findall(r"`(\w+)`", PAGE) if name not in words] == []


def test_no_two_classes_share_a_name():
    nodes = (node for source in SOURCES.values() for node in ast.parse(source).body)
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
