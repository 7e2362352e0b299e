import os

import pytest

from hwnn._util import caches

pytestmark = pytest.mark.skipif(os.name != "posix", reason="only there is a home folder often missing")


@pytest.fixture
def shared(tmp_path, monkeypatch):
    folders = tmp_path / "first", tmp_path / "second"
    for each in folders:
        each.mkdir()
    monkeypatch.setattr(caches, "_SHARED", folders)
    (tmp_path / "home").write_text("not a folder")
    return [each / f"hwnn-cache-{os.getuid()}" for each in folders]


def test_the_usual_folder_comes_first_and_then_a_private_one(tmp_path, shared):
    assert caches.writable_cache(tmp_path / "new" / "tools") == tmp_path / "new" / "tools"
    assert not shared[0].exists()
    assert caches.writable_cache(tmp_path / "home" / "tools") == shared[0] / "tools"
    assert shared[0].stat().st_mode & 0o777 == 0o700


def test_a_folder_that_others_can_write_is_passed_over(tmp_path, shared):
    shared[0].mkdir()
    shared[0].chmod(0o777)
    assert caches.writable_cache(tmp_path / "home" / "tools") == shared[1] / "tools"
