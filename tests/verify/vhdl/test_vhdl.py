"""VHDL, through GHDL."""

import pytest

from hwnn import HwnnError
from hwnn.verify.reader import read_user_design
from hwnn.verify.sources import Sources
from tests.verify.reader.designs import answers, expected, signed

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


@pytest.mark.slow
def test_generics_other_files_and_verilogs_keywords(tmp_path):
    (tmp_path / "half.vhd").write_text(HALF)
    declarations = "signal reg, wire, table : unsigned(7 downto 0) := (others => '0');"
    statements = """reg <= resize(a * GAIN, 8); wire <= reg + b + table;
        unit : entity work.half port map (input => wire, output => y);"""
    top = write(tmp_path, statements, declarations)
    found = answers(top, tmp_path / "half.vhd", parameters={"GAIN": 3})
    assert found == expected(lambda a, b: (3 * a + b) // 2)


@pytest.mark.slow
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
        ("y <= to_unsigned(natural'left, 8) + boolean'pos(boolean'succ(a = b));", "cannot synthesise"),
    ],
)
def test_a_mismatch_is_refused_at_its_line(statements, message, tmp_path):
    with pytest.raises(HwnnError, match=rf"top\.vhd:5:.*{message}"):
        answers(write(tmp_path, statements, "signal copy : std_logic;"))


@pytest.mark.slow
def test_logic_under_translate_off_is_refused(tmp_path):
    hidden = '-- pragma translate_off\ny <= x"00";\n-- pragma translate_on\n'
    with pytest.raises(HwnnError, match=r"top\.vhd:7: translate_off hides"):
        answers(write(tmp_path, f"process (a, b) begin y <= {SUM};\n{hidden}end process;"))


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_component_is_bound_to_the_entity_in_another_file(tmp_path):
    (tmp_path / "half.vhd").write_text(HALF)
    ports = "port (input : in unsigned(7 downto 0); output : out unsigned(7 downto 0));"
    top = write(
        tmp_path, f"t <= {SUM}; unit : half port map (t, y);", f"component half {ports} end component;"
    )
    assert answers(top, tmp_path / "half.vhd") == expected(lambda a, b: (a + b) // 2)
    with pytest.raises(HwnnError, match=r"top\.vhd:5:.*half.* not bound"):
        answers(top)


MISWRITTEN = {
    "y <= unsigned(resize(resize(signed(a & b), 5), 8));": lambda a, b: b - 16 * (a >= 8),
    "wide <= resize(signed(a), 40) + (-5); y <= unsigned(wide(39 downto 32));": lambda a, b: (
        signed(a) - 5 >> 32
    ),
    "wide <= resize(signed(a & b), 40); y <= unsigned(wide(n + 7 downto n));": lambda a, b: (
        16 * signed(a) + b >> a
    ),
    "process (all) begin wide <= (others => '0'); wide(n + 3 downto n) <= signed(b); end process; "
    "y <= unsigned(wide(7 downto 0));": lambda a, b: b << a,
    'wide <= (signed(a) & 36x"0") mod 40x"7000000000"; y <= unsigned(wide(39 downto 32));': lambda a, b: (
        signed(a) % 7 * 16
    ),
    "process (clk, t) begin if t(0) = '1' then held <= x\"00\"; elsif rising_edge(clk) then "
    'held <= not (not held) or x"01"; end if; end process; t <= x"00"; y <= held;': lambda a, b: 0x55,
}


@pytest.mark.slow
@pytest.mark.parametrize("statements", MISWRITTEN)
def test_what_ghdl_writes_wrongly_is_repaired(statements, tmp_path):
    declarations = 'signal wide : signed(39 downto 0); signal held : unsigned(7 downto 0) := x"54"; '
    declarations += "signal n : natural range 0 to 15;"
    top = write(tmp_path, f"n <= to_integer(a); {statements}", declarations)
    assert answers(top) == expected(MISWRITTEN[statements])


@pytest.mark.slow
@pytest.mark.parametrize(
    "statements",
    [
        "y <= a * 20;",
        'process (clk) variable m : words := (others => x"00"); begin if rising_edge(clk) then '
        "m(to_integer(a)) := b & b; y <= m(to_integer(b)); end if; end process;",
    ],
)
def test_wrong_logic_from_ghdl_is_found_by_its_own_simulation(statements, tmp_path):
    declarations = "type words is array (0 to 15) of unsigned(7 downto 0);"
    with pytest.raises(HwnnError, match=r"top\.vhd: on random inputs, y is"):
        answers(write(tmp_path, statements, declarations))


def test_array_ports_keep_their_ranges(tmp_path):
    (tmp_path / "top.vhd").write_text("""
        package types is
            type numbers is array (natural range <>) of integer;
            type words is array (2 downto 1) of bit_vector(3 downto 0);
        end;
        use work.types.all;
        entity top is generic (N : natural);
            port (X : in numbers(0 to N - 1); w : in words; y : out boolean); end;
        architecture rtl of top is begin y <= 3 * X(0) > X(N - 1) or w(1) = "0011"; end;
    """)
    design = read_user_design(Sources.of_files([tmp_path / "top.vhd"], parameters={"N": 3}))
    assert design.arrays == {"X": [(0, 2)], "w": [(2, 1)]}
