"""The buses by which a check reads and writes a design's weights.

Each has its ports, a master in Verilog that becomes part of bench/source.v, and the same master in Python
for Amaranth's simulator.
"""

from importlib.resources import files
from typing import TYPE_CHECKING, Any, ClassVar

from hwnn.verify import bench

if TYPE_CHECKING:
    from hwnn.hdl.weights import WeightMap

# The direction and width of each port.
Signature = dict[str, tuple[str, int]]


class BusMaster:
    """Makes `requests` of a core in a testbench of Amaranth's simulator, and keeps its `replies`."""

    def __init__(self, requests: list[int]) -> None:
        self.replies: list[int] = []
        self._requests = iter(requests)
        self._request = next(self._requests, 0)
        self._begun = False

    def drive(self, context: Any, core: Any, step: int) -> int:
        """Play one cycle of a script, and return its flags."""
        marks, address, word = bench.fields(self._request)
        may_start = marks & bench.CHAINED or step & bench.ASK
        asking = bool(marks & bench.PRESENT and (self._begun or may_start))
        before = len(self.replies)
        done = self._serve(context, core, marks if asking else 0, address, word, bool(step & bench.RESET))
        self._begun = asking and not done
        if asking and done:
            self._request = next(self._requests, 0)
        return (bench.ASKING if asking else 0) | (bench.REPLIED if len(self.replies) > before else 0)

    def _serve(self, context: Any, core: Any, marks: int, address: int, word: int, reset: bool) -> bool:
        """Drive the ports, and return whether the request ends. With no `marks` there is none."""
        raise NotImplementedError


class WeightBus:
    """An address is a word's number shifted left by `address_shift`.

    A bus that `responds` ends each request with a status, a cycle or more later. It refuses bad addresses and
    partial writes, and a write does not return the old word.
    """

    address_shift: ClassVar[int] = 0
    responds: ClassVar[bool] = False
    master: ClassVar[type[BusMaster]]
    _verilog: ClassVar[str]

    def address_bits(self, weights: "WeightMap") -> int:
        return weights.address_bits + self.address_shift

    def data_bits(self, weights: "WeightMap") -> int:
        return weights.data_bits

    def signature(self, weights: "WeightMap") -> Signature:
        raise NotImplementedError

    def verilog(self) -> str:
        """The master, as statements that use a wire for each port."""
        return files(__package__).joinpath(self._verilog).read_text("utf-8")


class _PortMaster(BusMaster):
    def _serve(self, context: Any, core: Any, marks: int, address: int, word: int, reset: bool) -> bool:
        asking = bool(marks)
        write = bool(marks & bench.WRITE) or not asking
        _set(context, core.w, address=address, data=word, write=write, valid=asking)
        done = asking and bool(context.get(core.w.ready))
        if done:
            self.replies.append(context.get(core.w.read))
        return done


class NativeBus(WeightBus):
    """hwnn's own port, which ends a request with `w_ready` and returns the old word."""

    master = _PortMaster
    _verilog = "weight_port.v"

    def signature(self, weights: "WeightMap") -> Signature:
        return {
            "w_address": ("input", self.address_bits(weights)),
            "w_data": ("input", weights.data_bits),
            "w_write": ("input", 1),
            "w_valid": ("input", 1),
            "w_ready": ("output", 1),
            "w_read": ("output", weights.data_bits),
        }


class _LiteMaster(BusMaster):
    """It makes no read beside a write, as axi_lite.v does, and watches none of AXI's rules."""

    _address_sent = False
    _word_sent = False
    _answered = False

    def _serve(self, context: Any, core: Any, marks: int, address: int, word: int, reset: bool) -> bool:
        bus, get = core.lite, context.get
        write = bool(marks & bench.WRITE)
        awvalid = write and not self._address_sent and (self._begun or not marks & bench.LATE_ADDRESS)
        wvalid = write and not self._word_sent and (self._begun or not marks & bench.LATE_WORD)
        arvalid = bool(marks) and not write and not self._address_sent
        strobes = 0b0111 if marks & bench.SOME_BYTES else 0b1111
        _set(context, bus, awaddr=address, araddr=address, wdata=word, wstrb=strobes)
        _set(context, bus, awvalid=awvalid, wvalid=wvalid, arvalid=arvalid)
        _set(context, bus, bready=self._answered, rready=self._answered)
        responding = bool(marks and get(bus.bvalid if write else bus.rvalid))
        if responding and not self._answered and not reset:
            refusal = bench.REFUSED if get(bus.bresp if write else bus.rresp) else 0
            self.replies.append(refusal if write else get(bus.rdata) | refusal)
        done = self._answered and (responding or reset)
        goes_on = not done and not reset
        sent = (awvalid and get(bus.awready)) or (arvalid and get(bus.arready))
        self._address_sent = goes_on and bool(self._address_sent or sent)
        self._word_sent = goes_on and bool(self._word_sent or (wvalid and get(bus.wready)))
        self._answered = goes_on and (self._answered or responding)
        return done


class AxiLite(WeightBus):
    """AXI4-Lite with 32-bit words and byte addresses."""

    address_shift = 2
    responds = True
    master = _LiteMaster
    _verilog = "axi_lite.v"

    def data_bits(self, weights: "WeightMap") -> int:
        return 32

    def signature(self, weights: "WeightMap") -> Signature:
        address = self.address_bits(weights)
        widths = {
            "input": {
                "awaddr": address, "awvalid": 1, "wdata": 32, "wstrb": 4, "wvalid": 1, "bready": 1,
                "araddr": address, "arvalid": 1, "rready": 1,
            },
            "output": {
                "awready": 1, "wready": 1, "bresp": 2, "bvalid": 1, "arready": 1, "rdata": 32, "rresp": 2,
                "rvalid": 1,
            },
        }  # fmt: skip
        return {
            f"s_axil_{name}": (direction, width)
            for direction, ports in widths.items()
            for name, width in ports.items()
        }


def _set(context: Any, port: Any, **values: int) -> None:
    for name, value in values.items():
        context.set(getattr(port, name), value)
