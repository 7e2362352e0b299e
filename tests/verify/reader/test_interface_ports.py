"""An interface port of the top module."""

from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources


def test_an_array_in_an_interface_keeps_its_ranges(tmp_path):
    (tmp_path / "top.sv").write_text(
        """interface bus;
            logic [3:0] x [2], y [3:1];
            modport dut (input x, output y);
        endinterface
        module top (bus.dut b);
            assign b.y = '{b.x[0], b.x[1], 0};
        endmodule"""
    )
    design = read_user_design(Sources.of_files([tmp_path / "top.sv"]))
    assert design.arrays == {"b.x": [(0, 1)], "b.y": [(3, 1)]}
