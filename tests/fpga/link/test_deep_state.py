import re

import pytest

import hwnn
from hwnn.fpga.link.shell import Shell
from hwnn.fpga.link.transports import sources_of
from tests.machines import window


@pytest.mark.slow
def test_the_self_test_reaches_the_oldest_tap():
    shell = Shell(hwnn.build_core(window(20), multipliers=2), 1e6, 250_000)
    assert len(shell.self_test.vectors) >= 4 * 20
    link, core = shell.verilog_files().values()
    assert shell.fault(sources_of(link, core)) is None
    stuck, count = re.subn(r"input_minus19 <= input_minus18", "input_minus19 <= 0", core)
    assert count
    assert "self-test" in shell.fault(sources_of(link, stuck))
