import pytest

from hwnn import HwnnError
from hwnn.tools import ToolError, run_yosys, run_yowasp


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


def test_a_missing_tool_gives_its_install_command(tmp_path):
    with pytest.raises(HwnnError, match=r'pip install "\.\[absent\]"'):
        run_yowasp("nextpnr-absent", [], tmp_path, extra="absent")
