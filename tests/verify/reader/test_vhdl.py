"""VHDL, through GHDL."""

import pytest

from hwnn import HwnnError
from tests.verify.reader.designs import answers, expected

pytestmark = pytest.mark.needs("ghdl")

SUM = "resize(a, 8) + b"
HALF = """library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
entity half is port (input : in unsigned(7 downto 0); output : out unsigned(7 downto 0)); end;
architecture rtl of half is begin output <= input / 2; end;
"""


def write(folder, statements, declarations=""):
    """The statements start on line 5."""
    path = folder / "top.vhd"
    path.write_text(f"""library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
entity top is generic (GAIN : integer := 1);
  port (clk, rst : in std_logic; a, b : in unsigned(3 downto 0); y : out unsigned(7 downto 0)); end;
architecture rtl of top is signal t : unsigned(7 downto 0); {declarations} begin
{statements}
end;
""")
    return path


def test_generics_other_files_and_verilogs_keywords(tmp_path):
    (tmp_path / "half.vhd").write_text(HALF)
    declarations = "signal reg, wire, table : unsigned(7 downto 0) := (others => '0');"
    statements = """reg <= resize(a * GAIN, 8); wire <= reg + b + table;
        unit : entity work.half port map (input => wire, output => y);"""
    top = write(tmp_path, statements, declarations)
    found = answers(top, tmp_path / "half.vhd", parameters={"GAIN": 3})
    assert found == expected(lambda a, b: (3 * a + b) // 2)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (f"process (a) begin y <= {SUM}; end process;", "list lacks b"),
        (f"process (a, b(0)) begin y <= {SUM}; end process;", "list lacks b"),
        (f"process (a, b) begin t <= {SUM}; y <= t; end process;", "list lacks t"),
        (
            f"process (clk) begin if rst = '1' then y <= x\"00\"; elsif rising_edge(clk) then y <= {SUM}; "
            "end if; "
            "end process;",
            "list lacks rst",
        ),
        (f'y <= x"00" when is_x(std_logic_vector(a)) else {SUM};', "comparison with 'X'"),
        (f"y <= x\"00\" when a(0) = 'U' else {SUM};", "comparison with 'X'"),
        (
            "t(0) <= clk; copy <= clk; y <= t when rising_edge(copy); "
            't(7 downto 1) <= a & "000" when rising_edge(clk);',
            "copy of the clock",
        ),
        ("y <= to_unsigned(abs (to_integer(a) - 4), 8);", "integer abs"),
    ],
)
def test_what_has_no_single_meaning_is_refused_at_its_line(statements, message, tmp_path):
    with pytest.raises(HwnnError, match=rf"top\.vhd:5:.*{message}"):
        answers(write(tmp_path, statements, "signal copy : std_logic;"))


def test_logic_under_translate_off_is_refused(tmp_path):
    hidden = '-- pragma translate_off\ny <= x"00";\n-- pragma translate_on\n'
    with pytest.raises(HwnnError, match=r"top\.vhd:7: translate_off hides"):
        answers(write(tmp_path, f"process (a, b) begin y <= {SUM};\n{hidden}end process;"))


@pytest.mark.parametrize(
    "statements",
    [
        f"process (all) begin y <= {SUM}; end process;",
        "process (a, b) begin y <= resize(a, y'length) + b; assert rst /= 'X'; end process;",
        "process (a(3 downto 0), b) begin y <= resize(a(3 downto 0), 8) + b + zero; end process;",
        f"process (clk) begin if clk'event and clk = '1' then t <= {SUM}; y <= t; end if; end process;",
        f'y <= {SUM};\n-- pragma translate_off\nprocess (a) begin report "a"; '
        "end process;\n-- pragma translate_on",
    ],
)
def test_a_harmless_use_is_read(statements, tmp_path):
    top = write(tmp_path, statements, 'signal zero : unsigned(0 downto 0) := "0";')
    assert answers(top) == expected(lambda a, b: a + b)
