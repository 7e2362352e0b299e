import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hwnn import HwnnError
from hwnn._util import files as outputs
from hwnn._util.files import check_not_input, check_replaceable, write_files


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_an_earlier_output_is_replaced_until_it_is_edited(tmp_path):
    path = tmp_path / "out.txt"
    write_files({path: "first"}, "note")
    write_files({path: b"second"}, "note")
    assert contents(tmp_path) == {"out.txt": "second"}
    path.write_text("second, edited")
    with pytest.raises(HwnnError, match=r"out\.txt: .*--force"):
        write_files({tmp_path / "other.txt": "new", path: "third"}, "note")
    assert contents(tmp_path) == {"out.txt": "second, edited"}
    write_files({path: "third"}, "note", force=True)
    assert contents(tmp_path) == {"out.txt": "third"}


def test_one_kind_of_output_does_not_replace_another(tmp_path):
    write_files({tmp_path / "net.json": "an hour's training"}, "network")
    with pytest.raises(HwnnError, match="not an unedited prediction"):
        write_files({tmp_path / "net.json": "1,2"}, "prediction")


def test_writing_what_is_already_there_needs_no_force(tmp_path):
    (tmp_path / "cloned.txt").write_text("from another machine")
    write_files({tmp_path / "cloned.txt": "from another machine"}, "note")
    assert contents(tmp_path) == {"cloned.txt": "from another machine"}


def test_a_checkout_with_other_line_ends_is_the_same_file(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_BLOCK_BYTES", 4)  # The first line end straddles two blocks.
    path = tmp_path / "cloned.txt"
    path.write_bytes(b"one\r\ntwo\r\n")
    write_files({path: "one\ntwo\n"}, "note")
    assert path.read_bytes() == b"one\r\ntwo\r\n"
    write_files({path: "three\n"}, "note")
    assert path.read_bytes() == b"three\n"


def test_only_a_file_of_another_kind_is_refused_before_the_work(tmp_path):
    (tmp_path / "cloned.json").write_text('{"version": 1, "name": "cloned"}')
    check_replaceable([tmp_path / "cloned.json"], "network")
    (tmp_path / "data.csv").write_text("1,2,3")
    with pytest.raises(HwnnError, match="not an unedited network"):
        check_replaceable([tmp_path / "data.csv"], "network")


@pytest.mark.parametrize(
    ("name", "message"), [("", "not an ordinary file"), ("file/a/b", "is a file, not a folder")]
)
def test_paths_that_cannot_be_files(tmp_path, name, message):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(HwnnError, match=message):
        write_files({tmp_path / name: "text"}, "note", force=True)
    assert contents(tmp_path) == {"file": "mine"}


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_leaves_everything_as_it_was(tmp_path, monkeypatch, fault):
    write_files({tmp_path / "kept.txt": "old"}, "note")
    write_bytes = Path.write_bytes

    def fail_midway(path, content):
        write_bytes(path, content[:3])
        if content == b"too long":
            raise fault

    monkeypatch.setattr(Path, "write_bytes", fail_midway)
    with pytest.raises((HwnnError, KeyboardInterrupt)):
        write_files({tmp_path / "kept.txt": "new", tmp_path / "a" / "b" / "c.txt": "too long"}, "note")
    assert contents(tmp_path) == {"kept.txt": "old"}


def test_a_file_that_a_spreadsheet_holds_open_stops_all_writing(tmp_path, monkeypatch):
    write_files({tmp_path / "page": "old", tmp_path / "table": "old"}, "note")
    plain_open = Path.open

    def open_unless_held(path, mode="r", *more, **named):
        if path.name == "table" and "+" in mode:
            raise PermissionError(errno.EACCES, "Permission denied")
        return plain_open(path, mode, *more, **named)

    monkeypatch.setattr(Path, "open", open_unless_held)
    with pytest.raises(HwnnError, match=r"table: .*open in another program"):
        write_files({tmp_path / "page": "new", tmp_path / "table": "new"}, "note")
    assert contents(tmp_path) == {"page": "old", "table": "old"}


def test_an_interrupt_while_files_are_put_in_place_lets_all_arrive(tmp_path, monkeypatch):
    replace = Path.replace

    def interrupt_once(draft, target):
        monkeypatch.undo()
        replace(draft, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        write_files({tmp_path / "a": "new", tmp_path / "b": "new"}, "note")
    assert contents(tmp_path) == {"a": "new", "b": "new"}


def test_runs_at_once_leave_a_folder_as_one_of_them_wrote_it(tmp_path):
    program = """if True:
        import sys
        from pathlib import Path
        from hwnn._util.files import write_files
        print(flush=True), input()
        for turn in range(10):
            files = {Path("out", name): f"{sys.argv[1]} {turn}" for name in "abcdefghij" + sys.argv[1]}
            write_files(files, "note", outdated=lambda: Path("out").glob("*"))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    runs = [subprocess.Popen([sys.executable, "-c", program, name], **pipes) for name in "xyz"]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        os.write(run.stdin.fileno(), b"\n")
    for run in runs:
        run.communicate(timeout=60)
    assert [run.returncode for run in runs] == [0, 0, 0]
    found = contents(tmp_path / "out")
    assert len(found) == 11 and len(set(found.values())) == 1


def test_a_link_stays_a_link_and_a_private_file_stays_private(tmp_path):
    write_files({tmp_path / "real.txt": "old"}, "note")
    (tmp_path / "real.txt").chmod(0o600)
    (tmp_path / "link.txt").symlink_to("real.txt")
    write_files({tmp_path / "link.txt": "new"}, "note")
    assert (tmp_path / "link.txt").is_symlink() and (tmp_path / "real.txt").read_text() == "new"
    assert (tmp_path / "real.txt").stat().st_mode & 0o777 == 0o600


def test_an_input_is_known_under_any_name(tmp_path):
    (tmp_path / "data.csv").write_text("mine")
    (tmp_path / "link.csv").symlink_to("data.csv")
    check_not_input(tmp_path / "new.csv", tmp_path / "data.csv")
    with pytest.raises(HwnnError, match="also an input"):
        check_not_input(tmp_path / "link.csv", [[0, 1]], tmp_path / "absent", str(tmp_path / "data.csv"))


def test_a_read_only_folder_is_found_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # Root may write anywhere.
    with pytest.raises(HwnnError, match="read-only"):
        check_replaceable([tmp_path / "new" / "net.json"], "network")
