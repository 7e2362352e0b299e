import io
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil
import pytest

from hwnn._util.progress import current_step, step
from hwnn.cli import process
from hwnn.spec import dumps
from tests.networks import XOR

posix = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")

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


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.named_step = lambda: is_terminal, threading.Event()

    def write(self, text):
        if "Routing" in text:
            self.named_step.set()
        return super().write(text)


def shown(stream, monkeypatch):
    for name in "_TICK_SECONDS", "_TERMINAL_WAIT", "_FIRST_WAIT":
        monkeypatch.setattr(process, name, 0.01)
    handler = process.StatusLine(stream)
    with step("Routing"):
        handler.start()
        assert stream.named_step.wait(30)
        handler.emit(logging.makeLogRecord({"msg": "A note."}))
        handler.end("The end.")
    return stream.getvalue()


def test_a_log_gets_plain_lines(monkeypatch):
    printed = shown(Stream(False), monkeypatch)
    assert re.fullmatch(r"(\[\d+ s\] Routing\.\.\.\n)+A note\.\n(.*Routing.*\n)*The end\.\n", printed)


def test_a_terminal_is_left_with_only_the_lines_that_last(monkeypatch):
    screen = []
    for line in shown(Stream(True), monkeypatch).split("\n"):
        screen.append("")
        for part in line.split("\r"):
            screen[-1] = part + screen[-1][len(part) :]
    assert [line.rstrip() for line in screen] == ["A note.", "The end.", ""]


def test_the_step_is_the_innermost_that_has_not_ended():
    with step("outer"):
        with pytest.raises(LookupError), step("inner"):
            assert current_step() == "inner"
            raise LookupError
        assert current_step() == "outer"
    assert current_step() is None


@pytest.mark.slow
@posix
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
    with subprocess.Popen([sys.executable, "-c", BUSY, *arguments], env=settings, **pipes) as child:
        try:
            grandchild = psutil.Process(int(child.stdout.readline()))
            assert list(tmp_path.glob("*/*"))
            for each in sent:
                child.send_signal(each)
            printed, errors = child.communicate(timeout=60)
        finally:
            child.kill()
    assert (child.returncode, printed) == (status, "")
    assert [line for line in errors.splitlines() if " s] " not in line] == [f"hwnn: stopped by {name}"]
    assert not list(tmp_path.iterdir())
    with suppress(psutil.NoSuchProcess):
        assert grandchild.status() not in (psutil.STATUS_SLEEPING, psutil.STATUS_STOPPED)


@pytest.mark.slow
@posix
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
