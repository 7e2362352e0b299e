import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hwnn import HwnnError
from hwnn._util.tools import ToolError, check_installed, run_yosys, run_yowasp, stop_tools


def test_yosys_reads_and_writes_in_its_folder(tmp_path):
    folder = tmp_path / "spaces and é"
    folder.mkdir()
    (folder / "in.v").write_text("module top(input a, output b); assign b = ~a; endmodule")
    run_yosys("read_verilog in.v; write_json out.json", folder)
    assert "$not" in (folder / "out.json").read_text()


def test_a_failure_gives_the_tools_first_error(tmp_path):
    (tmp_path / "in.v").write_text("module top;\nwire wire;\nendmodule")
    with pytest.raises(ToolError) as caught:
        run_yosys("read_verilog in.v", tmp_path)
    assert caught.value.first_error.startswith("in.v:2: ERROR")


def test_a_long_sum_is_read_and_one_too_deep_is_named(tmp_path):
    def read(terms):
        total = " + ".join(["a * 3"] * terms)
        (tmp_path / "in.v").write_text(f"module top(input [7:0] a, output b); assign b = {total}; endmodule")
        run_yosys("read_verilog in.v", tmp_path)

    read(500)
    for terms in 800, 5000:
        with pytest.raises(ToolError) as caught:
            read(terms)
        assert "about 500 terms" in caught.value.first_error


def test_a_missing_tool_gives_its_install_command():
    with pytest.raises(HwnnError, match=r'pip install "\.\[absent\]"'):
        check_installed("nextpnr-absent", "absent")


def test_a_watcher_filters_a_tools_lines_and_can_stop_it(tmp_path):
    arguments = ["-Q", "-T", "-p", "log kept; log dropped"]
    printed = run_yowasp(
        "yosys", arguments, tmp_path, watch=lambda lines: (x for x in lines if x == "kept\n")
    )
    assert printed == "kept\n"

    def stop(lines):
        raise LookupError(next(iter(lines)))

    with pytest.raises(LookupError):
        run_yowasp("yosys", arguments, tmp_path, watch=stop)


def hosts():
    return [each for each in psutil.Process().children() if "hwnn._util.toolhost" in each.cmdline()]


def test_jobs_share_a_process_but_no_files_and_no_design(tmp_path):
    stop_tools()
    for name in "ab":
        (tmp_path / name).mkdir()
    (tmp_path / "a" / "in.v").write_text("module top; endmodule")
    assert (
        run_yosys("read_verilog in.v; write_json /tmp/left.json; log -stderr -n half", tmp_path / "a")
        == "half"
    )
    first = hosts()
    for script in (
        "read_verilog in.v",
        "read_verilog ../a/in.v",
        "read_json /tmp/left.json",
        "hierarchy -top top",
    ):
        with pytest.raises(ToolError):
            run_yosys(script, tmp_path / "b")
    assert len(first) == 1 and hosts() == first
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["a", "b", "in.v"]


def test_threads_get_their_own_answers(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        printed = list(pool.map(lambda word: run_yosys(f"log -stderr {word}", tmp_path), "abcdef"))
    assert "".join(printed).split() == list("abcdef")


def test_a_host_that_died_while_waiting_is_replaced(tmp_path):
    run_yosys("design -reset", tmp_path)
    for each in hosts():
        each.kill()
        os.waitid(os.P_PID, each.pid, os.WEXITED | os.WNOWAIT)
    assert run_yosys("log -stderr again", tmp_path) == "again\n"


def test_a_tool_is_compiled_once_and_again_if_its_cache_is_damaged(tmp_path, monkeypatch, caplog):
    def compiles():
        stop_tools()
        caplog.clear()
        assert "DIVF" in run_yowasp("icepll", ["-i", "12", "-o", "24"], tmp_path)
        stop_tools()
        return "Compiling icepll" in caplog.text

    caplog.set_level("INFO")
    monkeypatch.setenv("YOWASP_CACHE_DIR", str(tmp_path / "cache"))
    assert compiles() and not compiles()
    (entry,) = tmp_path.glob("cache/*/icepll.wasm/*")
    entry.write_bytes(entry.read_bytes()[:5000])
    assert compiles() and not compiles()
