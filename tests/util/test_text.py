import sys

import pytest

from hwnn._util.text import shell_quote


@pytest.mark.parametrize(
    ("system", "word", "quoted"),
    [
        ("linux", "out/net.json", "out/net.json"),
        ("darwin", "my nets/a.json", "'my nets/a.json'"),
        ("win32", r"C:\Users\Zoë\net.json", r"C:\Users\Zoë\net.json"),
        ("win32", r"my nets\a.json", r'"my nets\a.json"'),
        ("win32", r"R&D(2)\a.json", r'"R&D(2)\a.json"'),
        ("win32", "lab one\\", r'"lab one\\"'),
    ],
)
def test_a_path_is_quoted_for_the_shell_of_the_system(monkeypatch, system, word, quoted):
    monkeypatch.setattr(sys, "platform", system)
    assert shell_quote(word) == quoted
