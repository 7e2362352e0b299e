import pytest

from hwnn import HwnnError
from hwnn.tools import ToolError, check_installed, run_yosys, run_yowasp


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
