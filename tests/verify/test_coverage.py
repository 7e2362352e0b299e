import json

import hwnn
from hwnn.cli import main
from hwnn.verify.verdict import Coverage
from tests.networks import XOR

# `total` is 1 to 3, so its top bit and `impossible` stay low.
SOMETIMES = """
module xor_net(input [1:0] i_data, output o_data);
    wire [2:0] total = i_data[0] + i_data[1] + 3'd1;
    wire impossible = total == 0;
    assign o_data = total == 2 | impossible;
endmodule
"""


def test_the_bits_that_never_toggle_are_named(tmp_path, capsys):
    (tmp_path / "xor.v").write_text(SOMETIMES)
    hwnn.save(XOR, tmp_path / "xor.json")
    verdict = hwnn.check(XOR, hdl=tmp_path / "xor.v")
    assert verdict.toggles.still == {"impossible": [0], "total": [2]}
    assert "\nToggled: 71.4% of 7 signal bits; never impossible[0], total[2]" in str(verdict)
    assert main(["verify", str(tmp_path / "xor.json"), "--hdl", str(tmp_path / "xor.v"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["toggles"]["toggled"] == 5


def test_a_long_list_is_cut_and_a_share_is_never_rounded_up():
    still = {"_07_": [0, 1, 2, 3, 4], "a": [0, 1, 2, 5], "b": [1], "c": [2], "d": [3]}
    assert str(Coverage(10**6, 10**6 - 12, 0, still)) == (
        "99.9% of 1,000,000 signal bits; never a[5,2:0], b[1], c[2], d[3] and 1 more, which --json lists"
    )


def test_a_bit_that_toggled_in_either_check_counts():
    either = Coverage(9, 6, 0, {"a": [0, 1], "b": [2]}) | Coverage(9, 7, 0, {"a": [1, 2]})
    assert either == Coverage(9, 8, 0, {"a": [1]})


def test_bits_that_were_not_observed_or_have_no_name_are_only_counted():
    assert str(Coverage(8, 6, 3, {"inner._07_": [0, 1]})) == (
        "75% of 8 signal bits (3 more are unused or inside sums); the rest have no names"
    )
