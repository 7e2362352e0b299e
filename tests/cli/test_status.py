import io
import logging
import re
import threading

import pytest

from hwnn._util.progress import current_step, step
from hwnn.cli import status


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
        monkeypatch.setattr(status, name, 0.01)
    handler = status.StatusLine(stream)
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
