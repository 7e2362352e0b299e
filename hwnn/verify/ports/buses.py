"""The buses by which a check reads and writes a DUT's weights.

Each has its ports, its README text, a master in Verilog that becomes part of bench/source.v, and the same
master in Python for Amaranth's simulator.
"""

from importlib.resources import files
from typing import TYPE_CHECKING, Any, ClassVar

from hwnn.verify import bench

if TYPE_CHECKING:
    from hwnn.hdl.weights import WeightMap

# The direction and width of each port.
PortShapes = dict[str, tuple[str, int]]


class BusMaster:
    """Makes `requests` of a core in a testbench of Amaranth's simulator, and keeps its `replies`."""

    def __init__(self, requests: list[int]) -> None:
        self.replies: list[int] = []
        self._requests = iter(requests)
        self._request = next(self._requests, 0)
        self._begun = False

    def drive(self, context: Any, core: Any, control: int) -> int:
        """Play one cycle of a script, and return its flags."""
        options, address, word = bench.unpack_request(self._request)
        may_start = options & bench.CHAINED or control & bench.REQUEST
        requesting = bool(options & bench.PRESENT and (self._begun or may_start))
        reset = bool(control & bench.RESET)
        earlier_replies = len(self.replies)
        done = self._transfer(context, core, options if requesting else 0, address, word, reset)
        self._begun = requesting and not done
        if requesting and done:
            self._request = next(self._requests, 0)
        flags = bench.REQUESTING if requesting else 0
        if len(self.replies) > earlier_replies:
            flags |= bench.REPLIED
        return flags

    def _transfer(self, context: Any, core: Any, options: int, address: int, word: int, reset: bool) -> bool:
        """Drive the ports, and return whether the request ends. With no `options` there is no request."""
        raise NotImplementedError


class WeightBus:
    """A memory-mapped bus that reaches the weights.

    Attributes
    ----------
    address_shift : int
        An address is a word's number, shifted left by this.
    responds : bool
        Whether each request ends with a status, a cycle or more later. Such a bus refuses bad addresses and
        partial writes, and its writes do not return the old word.
    master : type
        Its `BusMaster`.
    description : str
        Its paragraph in an export's README.
    """

    address_shift: ClassVar[int] = 0
    responds: ClassVar[bool] = False
    master: ClassVar[type[BusMaster]]
    description: ClassVar[str]
    _verilog: ClassVar[str]

    def address_bits(self, weights: "WeightMap") -> int:
        return weights.address_bits + self.address_shift

    def data_bits(self, weights: "WeightMap") -> int:
        return weights.data_bits

    def signature(self, weights: "WeightMap") -> PortShapes:
        """Return the DUT's ports for this bus."""
        raise NotImplementedError

    def verilog(self) -> str:
        """Return the master, as statements that use a wire for each port."""
        return files(__package__).joinpath(self._verilog).read_text("utf-8")


class _PortMaster(BusMaster):
    def _transfer(self, context: Any, core: Any, options: int, address: int, word: int, reset: bool) -> bool:
        requesting = bool(options)
        write = bool(options & bench.WRITE) or not requesting
        _set(context, core.w, address=address, data=word, write=write, valid=requesting)
        done = requesting and bool(context.get(core.w.ready))
        if done:
            self.replies.append(context.get(core.w.read))
        return done


class NativeBus(WeightBus):
    """hwnn's own port, which ends a request with `w_ready` and returns the old word."""

    master = _PortMaster
    description = """\
Hold `w_valid`, `w_address`, `w_data` and `w_write` until `w_ready` is high for a cycle. In that cycle,
`w_read` is the word that was there. A request waits until the core holds no part of a vector, and no vector
starts while `w_valid` is high. Keep it high between writes, and they all take effect together."""
    _verilog = "weight_port.v"

    def signature(self, weights: "WeightMap") -> PortShapes:
        return {
            "w_address": ("input", self.address_bits(weights)),
            "w_data": ("input", weights.data_bits),
            "w_write": ("input", 1),
            "w_valid": ("input", 1),
            "w_ready": ("output", 1),
            "w_read": ("output", weights.data_bits),
        }


class _LiteMaster(BusMaster):
    """Unlike axi_lite.v, it makes no read during a write, and asserts none of AXI's rules."""

    _address_sent = False
    _word_sent = False
    _answered = False

    def _transfer(self, context: Any, core: Any, options: int, address: int, word: int, reset: bool) -> bool:
        bus = core.lite
        get = context.get
        write = bool(options & bench.WRITE)
        awvalid = write and not self._address_sent and (self._begun or not options & bench.LATE_ADDRESS)
        wvalid = write and not self._word_sent and (self._begun or not options & bench.LATE_WORD)
        arvalid = bool(options) and not write and not self._address_sent
        strobes = 0b0111 if options & bench.SOME_BYTES else 0b1111
        _set(context, bus, awaddr=address, araddr=address, wdata=word, wstrb=strobes)
        _set(context, bus, awvalid=awvalid, wvalid=wvalid, arvalid=arvalid)
        _set(context, bus, bready=self._answered, rready=self._answered)
        responding = bool(options and get(bus.bvalid if write else bus.rvalid))
        if responding and not self._answered and not reset:
            refusal = bench.REFUSED if get(bus.bresp if write else bus.rresp) else 0
            self.replies.append(refusal if write else get(bus.rdata) | refusal)
        done = self._answered and (responding or reset)
        continues = not done and not reset
        sent = (awvalid and get(bus.awready)) or (arvalid and get(bus.arready))
        self._address_sent = continues and bool(self._address_sent or sent)
        self._word_sent = continues and bool(self._word_sent or (wvalid and get(bus.wready)))
        self._answered = continues and (self._answered or responding)
        return done


class AxiLite(WeightBus):
    """AXI4-Lite with 32-bit words and byte addresses."""

    address_shift = 2
    responds = True
    master = _LiteMaster
    description = """\
`s_axil_*` is an AXI4-Lite slave with 32-bit words. An address in no table, or a write without all four
strobes, gets SLVERR and changes nothing. A transfer waits until the core holds no part of a vector, so keep
taking answers. Vectors may pass between two transfers, so pause them while you load a whole network."""
    _verilog = "axi_lite.v"

    def data_bits(self, weights: "WeightMap") -> int:
        return 32

    def signature(self, weights: "WeightMap") -> PortShapes:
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
