import numpy as np
import pytest

from hwnn.verify.native import Program, Simulation, from_limbs, read_design, to_limbs
from hwnn.verify.sources import Sources

ROWS = [(3**40 * index) % 2**40 for index in range(64)]
ALL_ONE = "integer k; initial for (k = 0; k < 64; k = k + 1) rows[k] = 1;"


def rom(width=40, before="", after="", attribute="", rows=ROWS):
    lines = "".join(f"    rows[{index}] = 40'h{row:x};\n" for index, row in enumerate(rows))
    return (
        f"module rom(input [5:0] a, output [{width - 1}:0] y);\n"
        f"  {attribute} reg [{width - 1}:0] rows [63:0];\n"
        f"{before}\n  initial begin\n{lines}  end\n{after}\n  assign y = rows[a];\nendmodule\n"
    )


@pytest.mark.parametrize(
    ("text", "expected", "set_aside"),
    [
        (rom(), ROWS, True),
        (rom(width=7), [row % 128 for row in ROWS], True),
        (rom(width=70), ROWS, True),
        (rom().replace("rows [63:0]", "rows [63:-5]").replace("rows[a]", "rows[a + 0]"), ROWS, True),
        (rom(after="initial rows[5] = 9;"), [*ROWS[:5], 9, *ROWS[6:]], True),
        (rom(attribute="(* mem2reg *)"), ROWS, False),
        (rom(before=f"{ALL_ONE} /*", after="*/"), [1] * 64, False),
        (rom().replace("rows[7]", "rows[-]").replace("rows[8]", "rows[7]").replace("rows[-]", "rows[8]"),
         [*ROWS[:7], ROWS[8], ROWS[7], *ROWS[9:]], False),
    ],
    ids=["as it is", "cut", "extended", "from below 0", "changed later", "registers",
         "in a comment", "out of order"],
)  # fmt: skip
def test_long_lists_mean_what_they_would_to_yosys(text, expected, set_aside):
    design = read_design(Sources.of_text(text))
    seen = Simulation(Program(design, "rom")).run(64, {"a": to_limbs(np.arange(64)[:, None], 6)})
    assert (from_limbs(seen["y"])[:, 0].tolist(), bool(design.contents)) == (expected, set_aside)
