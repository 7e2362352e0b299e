"""The FPGAs that hwnn can measure a design on, and what their tools call things."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hwnn.errors import HwnnError
from hwnn.hdl.families import CHIPS, Resources


@dataclass(frozen=True)
class FlipFlopCell:
    """A family's plainest flip-flop: its cell type, its clock and data ports, and its parameters."""

    kind: str
    clock: str
    data: str
    parameters: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Nextpnr:
    """A family's nextpnr.

    Attributes
    ----------
    tool : str
        The program's name.
    logic_sites : tuple of str
        The kinds of site that count as logic cells in its report.
    register_site : str
        The kind of site that holds a flip-flop.
    register : FlipFlopCell
    needs_pads : bool
        Whether Yosys, rather than nextpnr, is expected to put buffers on ports, each with a pin of its own.
    packing_options : tuple of str
        The options for packing a design as part of a larger one.
    """

    tool: str
    logic_sites: tuple[str, ...]
    register_site: str
    register: FlipFlopCell
    needs_pads: bool = False
    packing_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Toolchain:
    """How Yosys maps a design to one FPGA family.

    Attributes
    ----------
    synth : str
        The synthesis command. `without_ram`, `without_dsp` and `with_dsp` are options for it.
    flip_flops, rams, dsps : str
        Regular expressions for those types of cell in the mapped netlist.
    nextpnr : Nextpnr or None
    models : tuple of str
        Yosys's files of simulation models for the cells.
    carry : str or None
        The primitive that hwnn's adders instantiate.
    ram_mapper, ram_repair : str
        If Yosys needs help with block RAMs, the commands that map them early and then mend the result.
    """

    synth: str
    without_ram: str
    without_dsp: str
    with_dsp: str
    flip_flops: str
    rams: str
    dsps: str
    nextpnr: Nextpnr | None
    models: tuple[str, ...] = ()
    carry: str | None = None
    ram_mapper: str = ""
    ram_repair: str = ""

    def script(self, top: str, *, flatten: bool = True, ram: bool, dsp: bool) -> str:
        """Return the commands that map the design `top`, once it has been read."""
        words = [*self.synth.split(), self.with_dsp if dsp else self.without_dsp]
        if not ram:
            words.append(self.without_ram)
        if not flatten:
            if "-flatten" in words:
                words.remove("-flatten")
            else:
                words.append("-noflatten")
        synth = f"{' '.join(words)} -top {top}"
        steps = [synth]
        if self.ram_repair:
            mapper = self.ram_mapper if ram else f"{self.ram_mapper} -no-auto-block"
            steps = [f"{synth} -run :map_ram", mapper, self.ram_repair, f"{synth} -run map_ram:"]
        if self.carry:
            # Yosys starts ABC once for each kept module. Chains of primitives come to no harm unkept.
            steps.insert(0, f"setattr -mod -unset keep_hierarchy t:{self.carry} %m")
        return "; ".join(steps)


TOOLCHAINS = {
    "ice40": Toolchain(
        synth="synth_ice40",
        without_ram="-nobram",
        without_dsp="",
        with_dsp="-dsp",
        flip_flops="SB_DFF.*",
        rams="SB_RAM40.*|SB_SPRAM.*",
        dsps="SB_MAC16",
        nextpnr=Nextpnr("nextpnr-ice40", ("ICESTORM_LC",), "ICESTORM_LC", FlipFlopCell("SB_DFF", "C", "D")),
        models=("ice40/cells_sim.v",),
        ram_mapper="memory_libmap -lib +/ice40/brams.txt -lib +/ice40/spram.txt -no-auto-huge",
        # As Yosys 0.71 maps a block RAM, its undefined bits corrupt the first contents beside them.
        ram_repair="setundef -zero -params t:$__ICE40_RAM4K_",
    ),
    "ecp5": Toolchain(
        synth="synth_ecp5",
        without_ram="-nobram",
        without_dsp="-nodsp",
        with_dsp="",
        flip_flops="TRELLIS_FF",
        rams="P?DPW?16KD",
        dsps="MULT18X18D",
        nextpnr=Nextpnr(
            "nextpnr-ecp5",
            ("TRELLIS_COMB",),
            "TRELLIS_FF",
            FlipFlopCell("TRELLIS_FF", "CLK", "DI", {"CEMUX": "1 ", "CLKMUX": "CLK", "GSR": "DISABLED"}),
            packing_options=("--out-of-context",),
        ),
        models=("ecp5/common_sim.vh", "ecp5/ccu2c_sim.vh"),
        carry="CCU2C",
    ),
    "gowin": Toolchain(
        synth="synth_gowin -noiopads",
        without_ram="-nobram",
        without_dsp="-nodsp",
        with_dsp="-nodsp",  # nextpnr does not time paths through Gowin's multipliers.
        flip_flops="DFF.*",
        rams="(SP|SDP|DP|pROM)(X9)?B?",
        dsps="MULT.*",
        nextpnr=Nextpnr(
            "nextpnr-himbaechel-gowin", ("LUT4",), "DFF", FlipFlopCell("DFF", "CLK", "D"), needs_pads=True
        ),
        models=("gowin/cells_sim.v",),
        carry="ALU",
    ),
    "xilinx": Toolchain(
        synth="synth_xilinx -flatten -noiopad -noclkbuf",
        without_ram="-nobram",
        without_dsp="-nodsp",
        with_dsp="",
        flip_flops="FD[CPRS]E.*",
        rams="RAMB.*",
        dsps="DSP48.*",
        nextpnr=None,
    ),
}


@dataclass(frozen=True)
class Device:
    """An FPGA that a design can be measured on.

    Attributes
    ----------
    name, family, part : str
        What `--device` calls it, its family, and its maker's name for it.
    options : str
        The options that select it in nextpnr.
    by_default : bool
        Whether it is among those that are tried, in order, when no device is named.
    clock_pin : int or None
        A pin for the clock, if nextpnr must be given one.
    """

    name: str
    family: str
    part: str
    options: str
    by_default: bool = False
    clock_pin: int | None = None

    @property
    def capacity(self) -> Resources:
        return CHIPS[self.family][self.name]

    @property
    def cells(self) -> int:
        return self.capacity.cells


_DEVICES = (
    Device("hx1k", "ice40", "iCE40HX1K", "--hx1k --package tq144"),
    Device("lp1k", "ice40", "iCE40LP1K", "--lp1k --package cm81"),
    Device("up5k", "ice40", "iCE40UP5K", "--up5k --package sg48"),
    Device("hx8k", "ice40", "iCE40HX8K", "--hx8k --package ct256", by_default=True),
    Device("lp8k", "ice40", "iCE40LP8K", "--lp8k --package cm81"),
    Device("25k", "ecp5", "LFE5U-25F-6", "--25k --speed 6", by_default=True),
    Device("45k", "ecp5", "LFE5U-45F-6", "--45k --speed 6", by_default=True),
    Device("85k", "ecp5", "LFE5U-85F-6", "--85k --speed 6", by_default=True),
    Device(
        "gw1nr-9",
        "gowin",
        "GW1NR-LV9QN88PC6/I5",
        "--device GW1NR-LV9QN88PC6/I5 --vopt family=GW1N-9C",
        by_default=True,
        clock_pin=52,
    ),
    Device(
        "gw2ar-18",
        "gowin",
        "GW2AR-LV18QN88C8/I7",
        "--device GW2AR-LV18QN88C8/I7 --vopt family=GW2A-18C",
        by_default=True,
        clock_pin=4,
    ),
)
DEVICES = {device.name: device for device in _DEVICES}


def find_device(name: str) -> Device:
    """Return the device of this name, in either case."""
    device = DEVICES.get(str(name).lower())
    if device is None:
        raise HwnnError(f"there is no device {name!r:.40}; choose from {', '.join(DEVICES)}")
    return device


def candidates(family: str, name: str | None) -> list[Device]:
    """Return the device `name`, or else the family's defaults, if it has any, smallest first."""
    if family not in TOOLCHAINS:
        raise HwnnError(f"family is {family!r:.40}; choose from {', '.join(TOOLCHAINS)}")
    if name is None:
        return [device for device in _DEVICES if device.family == family and device.by_default]
    device = find_device(name)
    if device.family != family:
        raise HwnnError(f"{device.name} is in the family {device.family}, not {family}; change one of them")
    return [device]
