import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from hwnn.spec import dumps
from tests.networks import XOR

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")

# A command that makes a temporary file and a grandchild, and then is as busy as its first argument says.
BUSY = """
import hashlib, signal, subprocess, sys, tempfile, time, hwnn, hwnn.cli

def load(path):
    tempfile.mkstemp()
    grandchild = "sleep 100 & echo $!; wait"
    if path == "waiting":
        subprocess.run(["sh", "-c", grandchild])
    subprocess.Popen(["sh", "-c", grandchild])
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

for each in signal.SIGINT, signal.SIGHUP:
    signal.signal(each, signal.SIG_IGN if each.name in sys.argv[2:] else signal.SIG_DFL)
hwnn.load, sys.argv[1:] = load, ["verify", sys.argv[1]]
sys.exit(hwnn.cli.main())
"""


@pytest.mark.parametrize(
    ("arguments", "sent", "status", "name"),
    [
        (["compiled"], [signal.SIGINT, signal.SIGINT], 130, "Ctrl-C"),
        (["waiting"], [signal.SIGHUP], 129, "SIGHUP"),
        (["waiting", "SIGHUP"], [signal.SIGHUP, signal.SIGTERM], 143, "SIGTERM"),
    ],
)
def test_a_signal_gives_one_line_and_leaves_nothing(arguments, sent, status, name, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    settings = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", BUSY, *arguments], env=settings, **pipes) as process:
        try:
            grandchild = psutil.Process(int(process.stdout.readline()))
            assert list(tmp_path.glob("*/*"))
            for each in sent:
                process.send_signal(each)
            printed, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, printed) == (status, "")
    assert [line for line in errors.splitlines() if " s] " not in line] == [f"hwnn: stopped by {name}"]
    assert not list(tmp_path.iterdir())
    with suppress(psutil.NoSuchProcess):
        assert grandchild.status() not in (psutil.STATUS_SLEEPING, psutil.STATUS_STOPPED)


def test_a_run_needs_a_cache_but_no_home_and_takes_any_letters_in_its_paths(tmp_path):
    (temporary := tmp_path / "tmp é 目录").mkdir()
    settings = os.environ | {"TMPDIR": str(temporary), "HOME": os.devnull, "XDG_CACHE_HOME": "", "LANG": "C"}
    (tmp_path / "né t.json").write_text(dumps(XOR))
    command = [sys.executable, "-m", "hwnn", "export", "né t.json", "-o", "ö ut"]
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert done.returncode == 2 and "set XDG_CACHE_HOME" in done.stderr.splitlines()[-1]
    settings["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr
    assert "module xor_net" in (tmp_path / "ö ut" / "xor_net.v").read_text()
    assert not list(temporary.iterdir())
