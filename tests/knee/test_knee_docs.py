import re
from pathlib import Path

import numpy as np

import cytomorph

PAGE = Path(__file__).parents[2] / "docs/knee.md"


def test_the_python_example_runs(batch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    segmented = cytomorph.load_knee(batch[1] / "out/knee/state.cytomorph")
    cytomorph.write_volume(cytomorph.read_scan(batch[1] / "scans/knee.nii").volume, "scan.nii.gz")
    [example] = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    on_this_knee = segmented.meshes()[2].vertices[:1].tolist()
    exec(re.sub(r"\[\[.*\]\]", str(on_this_knee), example), {})
    assert np.array_equal(cytomorph.read_scan("labels.nii.gz").volume.values, segmented.labels().values)
