from cytomorph.files.nudges import nudges_to_bytes, read_nudges
from cytomorph.files.volumes import write_volume
from cytomorph.knee.nudges import Nudge
from cytomorph.workspace.folder.knee_results import NUDGES_FILE, NewResults
from cytomorph.workspace.knees import LABELS_FILE, STATE_FILE, KneeSummary
from sample_volumes import random_volume


def test_replacing_the_result_of_another_scan_keeps_its_nudges_aside(tmp_path):
    def store_result(seed):
        write_volume(random_volume(seed), tmp_path / "knee.nii")
        results = NewResults({"knee": tmp_path / "knee.nii"}, out, is_single=True, overwrite=True)
        (image,) = results.list()
        volume = results.read_scan(image).volume
        results.save(image, volume, {LABELS_FILE: b"", STATE_FILE: b""}, KneeSummary("left", (), 0))
        return results.read_nudges(image)

    out, nudges = tmp_path / "out", [Nudge("a", 2, [[1, 2, 3]])]
    store_result(0)
    (out / NUDGES_FILE).write_bytes(nudges_to_bytes(nudges))
    assert store_result(0) == nudges
    assert store_result(1) == store_result(2) == read_nudges(out / NUDGES_FILE) == []
    assert [read_nudges(path) for path in out.glob("earlier-nudges-*.csv")] == [nudges]
