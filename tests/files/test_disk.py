import pytest

from cytomorph.errors import FileError
from cytomorph.files.disk import check_writable, files_below, write_file
from cytomorph.workspace.folder import FolderArtefacts


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    write_file(tmp_path / "out.csv", b"old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(FileError, match=r"out\.csv: cannot be written: No space left"):
        write_file(tmp_path / "out.csv", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(("name", "cause"), [("a", "already exists"), (".", "is a folder"), ("a/b", "not a folder")])
def test_an_output_is_refused_before_the_work(tmp_path, name, cause):
    (tmp_path / "a").touch()
    with pytest.raises(FileError, match=cause):
        check_writable(tmp_path / name, overwrite=False)


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    for name in ("images/1.jpg", "elsewhere/2.jpg"):
        write_file(tmp_path / name, b"")
    (tmp_path / "images/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "images")
    assert [path.name for path in files_below(tmp_path / "images")] == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize("has_links", [True, False], ids=["disk", "memory stick"])
def test_a_file_that_appeared_stays_and_the_result_lies_beside_it(tmp_path, monkeypatch, has_links):
    def no_links(*_):
        raise PermissionError(1, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr("pathlib.Path.hardlink_to", no_links)
    write_file(tmp_path / "knee.nii.gz", b"theirs", overwrite=False)
    for content, spare in [(b"first", "knee-new.nii.gz"), (b"second", "knee-new2.nii.gz")]:
        with pytest.raises(FileError, match=f"appeared while the job was running.*The result is in .*{spare}"):
            write_file(tmp_path / "knee.nii.gz", content, overwrite=False)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert written == {"knee.nii.gz": b"theirs", "knee-new.nii.gz": b"first", "knee-new2.nii.gz": b"second"}


def test_a_model_replaces_a_file_that_appeared_only_if_asked_to(tmp_path):
    path = tmp_path / "wings.cytomorph"
    FolderArtefacts().check_writable(str(path))
    path.write_bytes(b"theirs")
    with pytest.raises(FileError, match=r"wings-new\.cytomorph"):
        FolderArtefacts().write(str(path), b"ours")
    assert path.read_bytes() == b"theirs"
    FolderArtefacts(overwrite=True).write(str(path), b"ours")
    assert path.read_bytes() == b"ours"
