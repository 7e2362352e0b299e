"""The handshake protocols by which vectors reach a DUT.

Each has its signals, its adapter and its restrictions on a script. One that a core can be exported with also
has its README text and the template of its exported testbench.

The testbench is a stream source and sink, and one scoreboard checks every DUT as a stream. So a protocol's
adapter is Verilog that drives `i_ready` and `o_valid` for the testbench, and `dut_i_valid` and `dut_i_data`
for the DUT. An adapter never stores, delays or filters an answer: whatever the DUT gives is checked at once.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hwnn.errors import HwnnError
from hwnn.verify.bench import OFFER, READY, RESET, Cycles
from hwnn.verify.ports.buses import AxiLite, NativeBus, WeightBus
from hwnn.verify.ports.signals import DATA

if TYPE_CHECKING:
    from hwnn.hdl import Core
    from hwnn.verify.interface import CoreInterface
    from hwnn.verify.ports.wiring import Wiring

# The direction of each signal, as the DUT sees it.
DIRECTIONS = {
    "clk": "input",
    "rst": "input",
    "i_data": "input",
    "i_valid": "input",
    "i_ready": "output",
    "i_last": "input",
    "o_data": "output",
    "o_valid": "output",
    "o_ready": "input",
    "o_last": "output",
    "o_keep": "output",
    "dropped": "output",
}

_PACKETS = """\
TLAST marks the last beat of each vector, in both directions. A packet that is too short or too long gets no
answer: it is taken up to its TLAST, `dropped` is high for a cycle, and the next packet is read as usual."""

_PASS_INPUTS = """
    assign dut_i_valid = i_valid;
    assign dut_i_data = i_data;
"""


@dataclass(frozen=True)
class PortProtocol:
    """A handshake between the testbench and a DUT.

    Attributes
    ----------
    name : str
        Its name in `--handshake` or `--interface`.
    required, optional : tuple of str
        The signals that a DUT must have, and those that it may have.
    stalls : bool
        Whether the DUT's output takes back-pressure.
    drops_bad_packets : bool
        Whether the DUT must drop a vector whose TLAST is misplaced.
    bus : WeightBus
        The bus that reaches any weights.
    messages : dict
        The wording of each kind of failure for which the words for a stream would mislead.
    extra_outputs : dict of str to str
        The meaning of each one-bit output that an export has beside the `required` signals.
    inner_instance : str or None
        If an export is a wrapper around a core with plain streams, the name of that instance.
    stream_notes, layout_notes : tuple of str
        What an export's README adds about the streams, and about the layout of a beat.
    bench_template : str
        The template in `hwnn.exporting` of an export's testbench.
    """

    name: ClassVar[str]
    required: ClassVar[tuple[str, ...]]
    optional: ClassVar[tuple[str, ...]] = ()
    stalls: ClassVar[bool] = False
    drops_bad_packets: ClassVar[bool] = False
    bus: ClassVar[WeightBus] = NativeBus()
    messages: ClassVar[dict[str, str]] = {}
    extra_outputs: ClassVar[dict[str, str]] = {}
    inner_instance: ClassVar[str | None] = None
    stream_notes: ClassVar[tuple[str, ...]] = ()
    layout_notes: ClassVar[tuple[str, ...]] = ()
    bench_template: ClassVar[str] = "bench.v.jinja"

    def port_name(self, signal: str) -> str:
        """Return the port that carries a signal, unless an option names another."""
        return signal

    def adapter(self, interface: "CoreInterface", wiring: "Wiring", latency: int | None) -> str:
        """Return Verilog statements. `latency` is the one that the DUT must have, if any is stated."""
        return f"""{_PASS_INPUTS}
    assign i_ready = {"dut_i_ready" if "i_ready" in wiring.fields else "1'b1"};
    assign o_valid = dut_o_valid;
"""

    def script(self, script: Cycles, wiring: "Wiring") -> Cycles:
        """Restrict a script for a stream to the idle cycles and stalls that this protocol allows."""
        return script if self.stalls else script | np.uint8(READY)


class Combinational(PortProtocol):
    """A DUT with no clock, which is checked as a stream of latency 0."""

    name = "combinational"
    required = DATA
    stalls = True

    def adapter(self, interface: "CoreInterface", wiring: "Wiring", latency: int | None) -> str:
        return f"""{_PASS_INPUTS}
    assign i_ready = o_ready;
    assign o_valid = i_valid;
"""


class Stream(PortProtocol):
    """A beat moves on a rising edge with valid and ready both high. AXI4-Stream is this, by other names."""

    name = "stream"
    required: ClassVar[tuple[str, ...]] = (
        "clk", "rst", "i_data", "i_valid", "i_ready", "o_data", "o_valid", "o_ready",
    )  # fmt: skip
    optional: ClassVar[tuple[str, ...]] = ("i_last", "o_last", "o_keep")
    stalls = True


class AxiPackets(Stream):
    """The AXI4-Stream of an export: a packet is a vector, and one of another length gets no answer."""

    name = "axis"
    required = (*Stream.required, "i_last", "o_last")
    optional = ("dropped",)
    drops_bad_packets = True
    bus = AxiLite()
    extra_outputs: ClassVar[dict[str, str]] = {"dropped": "a bad packet ended"}
    inner_instance = "core"
    stream_notes = (_PACKETS,)
    layout_notes = ("On output, a signed element's sign fills its slot, and other spare bits are 0.",)
    bench_template = "axis_bench.v.jinja"

    def port_name(self, signal: str) -> str:
        side, _, suffix = signal.partition("_")
        return {"i": f"s_axis_t{suffix}", "o": f"m_axis_t{suffix}"}.get(side, signal)


class ValidOnly(PortProtocol):
    """Each cycle with `o_valid` high is a beat of an answer. A beat may enter in any cycle with `i_ready`."""

    name = "valid"
    required = ("clk", "rst", "i_data", "i_valid", "o_data", "o_valid")
    optional = ("i_ready", "i_last", "o_last", "o_keep")


class StartDone(PortProtocol):
    """One vector at a time: `i_valid` is start and `o_valid` is done. The inputs are held meanwhile.

    Start lasts one cycle, or until `i_ready`. Done may be a pulse, or stay high with its answer until the
    next start. With no done, the answer is read after the stated latency.
    """

    name = "start-done"
    required = ("clk", "rst", *DATA)
    optional = ("i_valid", "i_ready", "i_last", "o_valid", "o_last", "o_keep")
    messages: ClassVar[dict[str, str]] = {
        "stale": "o_valid is high, but nothing has been started since the reset",
        "extra": "an extra answer: with no new start, o_valid rose again or o_data changed under it",
    }

    def adapter(self, interface: "CoreInterface", wiring: "Wiring", latency: int | None) -> str:
        is_held = interface.frame_beats == 1
        return f"""
    reg running = 0;
    reg [{interface.inputs.width - 1}:0] held = 0;
    wire finishing;
    wire starting = i_valid & i_ready & whole;
    assign dut_i_valid = i_valid & ~running;
    assign dut_i_data = {"dut_i_valid ? i_data : held" if is_held else "i_data"};
    assign i_ready = ~running{" & dut_i_ready" if "i_ready" in wiring.fields else ""};
    always @(posedge clk) begin
        running <= (running | starting) & ~finishing & ~rst;
        held <= dut_i_data;
    end
{self._done(interface, wiring, latency)}"""

    def _done(self, interface: "CoreInterface", wiring: "Wiring", latency: int | None) -> str:
        if "o_valid" not in wiring.fields:
            _check_timed(interface, latency, "--handshake start-done with no o_valid", minimum=1)
            return f"""
    reg [31:0] elapsed = 0;
    assign o_valid = running & (elapsed == {latency});
    assign finishing = o_valid;
    always @(posedge clk) elapsed <= running ? elapsed + 1 : 1;
"""
        if interface.outputs.count > 1:
            return """
    assign o_valid = dut_o_valid;
    assign finishing = o_valid & answer_ends;
"""
        # A port that also means ready, such as an inverted busy, is high whenever the design is idle.
        means_idle = wiring.fields["o_valid"] == wiring.fields.get("i_ready")
        return f"""
    reg was_done = 0, answered = 0;
    reg [{interface.output_width - 1}:0] answer = 0;
    wire rose = {"1'b0" if means_idle else "~was_done"};
    wire altered = answered & ~dut_i_valid & (shown != answer);
    assign o_valid = dut_o_valid & (running | rose | altered);
    assign finishing = o_valid;
    always @(posedge clk) begin
        was_done <= dut_o_valid & ~rst;
        answered <= (o_valid | answered & ~dut_i_valid) & ~rst;
        if (o_valid) answer <= shown;
    end
"""


class FixedLatency(PortProtocol):
    """An answer is read after the stated latency. With no `i_valid`, every cycle brings a beat."""

    name = "fixed"
    required = ("clk", "rst", *DATA)
    optional = ("i_valid", "i_last")

    def adapter(self, interface: "CoreInterface", wiring: "Wiring", latency: int | None) -> str:
        _check_timed(interface, latency, "--handshake fixed", minimum=0)
        data = "i_data"
        if "i_valid" not in wiring.fields and wiring.reset != Reset():
            # It also takes in the idle cycles at a reset. Zeros leave a delay line empty.
            passes = "rst | i_valid" if wiring.reset.present else "~rst & i_valid"
            data = f"({passes}) ? i_data : 0"
        return f"""
    reg [{latency}:0] earlier = 0;
    wire [{latency}:0] due = earlier << 1 | (i_valid & whole);
    assign dut_i_valid = i_valid;
    assign dut_i_data = {data};
    assign i_ready = 1'b1;
    assign o_valid = due[{latency}];
    always @(posedge clk) earlier <= rst ? 0 : due;
"""

    def script(self, script: Cycles, wiring: "Wiring") -> Cycles:
        return script | np.uint8(READY if "i_valid" in wiring.fields else READY | OFFER)


def _check_timed(interface: "CoreInterface", latency: int | None, handshake: str, minimum: int) -> None:
    if latency is None or latency < minimum:
        raise HwnnError(f"{handshake} needs the cycles that an answer takes; give --stages N, from {minimum}")
    if interface.outputs.count > 1:
        raise HwnnError(f"{handshake} reads a whole answer at once; map o_data to ports that hold it all")


HANDSHAKES = {protocol.name: protocol for protocol in (Stream(), ValidOnly(), StartDone(), FixedLatency())}
# By the `interface` of a core.
INTERFACES = {protocol.name: protocol for protocol in (Stream(), AxiPackets())}


def protocol_of(core: "Core") -> PortProtocol:
    """Return the protocol of a core's ports."""
    return INTERFACES[core.architecture.interface]


@dataclass(frozen=True)
class Reset:
    """The way in which a DUT must be reset.

    Attributes
    ----------
    cycles : int
        How long a reset lasts.
    wait : int
        The cycles after it in which nothing is sent.
    present : bool
        Whether the DUT has a reset port. If not, a script keeps only its first reset, as idle cycles.
    quiet : bool
        Whether a beat may be on offer only in a reset's first cycle, as from a source with the same reset.
    """

    cycles: int = 1
    wait: int = 0
    present: bool = True
    quiet: bool = False

    def script(self, script: Cycles) -> Cycles:
        """Lengthen each one-cycle reset of a script. Shorter lanes then repeat their last cycle."""
        if self == Reset():
            return script
        if not self.present:
            script = script & ~np.uint8(RESET)
            script[:, 0] = RESET | READY
        lanes = [self._lengthened(controls) for controls in script]
        longest = max(len(controls) for controls in lanes)
        return np.stack([np.pad(controls, (0, longest - len(controls)), "edge") for controls in lanes])

    def _lengthened(self, controls: Cycles) -> Cycles:
        is_reset = controls & RESET != 0
        lengths = np.where(is_reset, self.cycles + self.wait, 1)
        longer = np.repeat(controls, lengths)
        ends = np.cumsum(lengths)[is_reset]
        if self.quiet:
            longer[ends[:, None] - np.arange(1, self.cycles + self.wait)] &= np.uint8(RESET | READY)
        longer[ends[:, None] - np.arange(1, self.wait + 1)] = READY
        return longer
