"""Runs the examples in the README and docs, each page in a folder that holds only a copy of examples/.

All `python` blocks run, sharing their names within a page. So do `sh` blocks made of `hwnn` commands.
A `py` block does not: it is a signature. The PyTorch guide needs the extra `test-pytorch`, and gets a
process of its own, so that no other test runs beside PyTorch.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from hwnn.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTORCH_GUIDE = ROOT / "docs/pytorch.md"
SIMULATORS = {"icarus": "iverilog", "verilator": "verilator"}


def commands(code):
    return re.findall(r"^[^#\n].*", code.replace("\\\n", " "), re.MULTILINE)


def exit_status(command):
    """A command runs in this process, which is quicker, unless a shell would do more than split it."""
    if re.search(r"[|&;<>()$`*?\[~]", command):
        path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        return subprocess.run(["sh", "-c", command], env={**os.environ, "PATH": path}).returncode
    try:
        return main(shlex.split(command, comments=True)[1:])
    except SystemExit as ending:  # As after --help.
        return ending.code


def examples(text):
    """The language, first line number and code of each block that is run."""
    for block in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        language, code = block.groups()
        if language == "python" or (
            language == "sh" and all(each.startswith("hwnn ") for each in commands(code))
        ):
            yield language, text.count("\n", 0, block.start(2)), code


def run_examples(text, name):
    names = {"__name__": "__main__"}
    for language, line, code in examples(text):
        if language == "python":
            exec(compile("\n" * line + code, name, "exec"), names)
        else:
            for command in commands(code):
                assert exit_status(command) == 0, command


def pages_with_examples():
    for page in PAGES:
        code = "".join(code for _, _, code in examples(page.read_text("utf-8")))
        if code and page != PYTORCH_GUIDE:
            needed = [program for name, program in SIMULATORS.items() if name in code]
            yield pytest.param(page, id=page.name, marks=pytest.mark.needs(*needed))


@pytest.fixture
def new_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_run(page, new_folder):
    run_examples(page.read_text("utf-8"), str(page))


@pytest.mark.slow
@pytest.mark.skipif(find_spec("torch") is None, reason='needs PyTorch: pip install ".[test-pytorch]"')
def test_the_pytorch_guide_ends_in_a_bitstream(new_folder):
    subprocess.run([sys.executable, __file__, PYTORCH_GUIDE], check=True)
    assert Path("board/digits.bin").stat().st_size


def test_a_broken_example_fails(new_folder):
    run_examples("```sh\nexit 1\n```\n```text\nhwnn nonsense\n```\n", "page")
    run_examples("```sh\nhwnn --help\nhwnn --help > help.txt\n```\n", "page")
    assert "usage" in Path("help.txt").read_text()
    for command in "hwnn nonsense", "hwnn nonsense > help.txt":
        with pytest.raises(AssertionError, match="nonsense"):
            run_examples(f"```sh\n# A comment\n{command}\nhwnn --help\n```\n", "page")
    with pytest.raises(ZeroDivisionError):
        run_examples("```python\nzero = 0\n```\n```python\n1 / zero\n```\n", "page")


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The names that GitHub gives to the headings. One that repeats gets a number."""
    headings = re.findall(r"^#+ +(.*)", prose(page), re.MULTILINE)
    names = Counter(re.sub(r"[^\w -]", "", each.strip().lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{place}" if place else name for name, count in names.items() for place in range(count)}


def dead_links(page):
    for link in re.findall(r"\]\(([^\s):]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "rtl/README.md", ROOT / "benchmarks/results.md"],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_to_files_and_headings(page):
    assert list(dead_links(page)) == []


def test_a_dead_link_is_found(tmp_path):
    live = ["b.md", "b.md#fast-small-cores", "b.md#axi", "b.md#axi-1", "#top", "https://example.org/#a"]
    dead = ["c.md", "c.md#axi", "b.md#top", "b.md#axi-2", "b.md#comment", "b.md#AXI", "#axi"]
    (tmp_path / "a.md").write_text("# Top\n" + " ".join(f"[text]({link})" for link in live + dead))
    (tmp_path / "b.md").write_text("# Fast, `small` cores\n## AXI\n```sh\n# Comment\n```\n## AXI\n")
    assert list(dead_links(tmp_path / "a.md")) == dead


if __name__ == "__main__":
    run_examples(Path(sys.argv[1]).read_text("utf-8"), sys.argv[1])
