"""A whole network, and the rules for its name, which becomes that of a Verilog module."""

import re
from functools import cached_property

from hwnn._util.notebook import Illustrated
from hwnn.errors import HwnnError, at
from hwnn.limits import MAX_ELEMENTS, MAX_LAYERS, MAX_NAME_LENGTH
from hwnn.spec.base import Description, whole
from hwnn.spec.encoding import (
    Column,
    Label,
    check_names_differ,
    checked_classes,
    checked_columns,
    checked_labels,
)
from hwnn.spec.feedback import Feedback
from hwnn.spec.formats import Format, name_formats, parse_formats
from hwnn.spec.kinds import Layer, Looping
from hwnn.spec.layers import Winner, check_elements
from hwnn.spec.learning import Learning

DEFAULT_NAME = "net"

# Those of SystemVerilog, which include Verilog's.
_KEYWORDS = """
    accept_on alias always always_comb always_ff always_latch and assert assign assume automatic before begin
    bind bins binsof bit break buf bufif0 bufif1 byte case casex casez cell chandle checker class clocking
    cmos config const constraint context continue cover covergroup coverpoint cross deassign default defparam
    design disable dist do edge else end endcase endchecker endclass endclocking endconfig endfunction
    endgenerate endgroup endinterface endmodule endpackage endprimitive endprogram endproperty endsequence
    endspecify endtable endtask enum event eventually expect export extends extern final first_match for
    force foreach forever fork forkjoin function generate genvar global highz0 highz1 if iff ifnone
    ignore_bins illegal_bins implements implies import incdir include initial inout input inside instance int
    integer interconnect interface intersect join join_any join_none large let liblist library local
    localparam logic longint macromodule matches medium modport module nand negedge nettype new nexttime nmos
    nor noshowcancelled not notif0 notif1 null or output package packed parameter pmos posedge primitive
    priority program property protected pull0 pull1 pulldown pullup pulsestyle_ondetect pulsestyle_onevent
    pure rand randc randcase randsequence rcmos real realtime ref reg reject_on release repeat restrict
    return rnmos rpmos rtran rtranif0 rtranif1 s_always s_eventually s_nexttime s_until s_until_with scalared
    sequence shortint shortreal showcancelled signed small soft solve specify specparam static string strong
    strong0 strong1 struct super supply0 supply1 sync_accept_on sync_reject_on table tagged task this
    throughout time timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg type
    typedef union unique unique0 unsigned until until_with untyped use uwire var vectored virtual void wait
    wait_order wand weak weak0 weak1 while wildcard wire with within wor xnor xor
"""
_SIMULATOR_WORDS = "bool wone wreal mailbox process semaphore std"
_PORTS = "clk rst i_data i_valid i_ready o_data o_valid o_ready"
RESERVED = frozenset(f"{_KEYWORDS} {_SIMULATOR_WORDS} {_PORTS}".split())


class Network(Description, Illustrated, frozen=True):
    """A fixed-point neural network: layers that are applied in order to a vector of inputs.

    It fixes every answer to the last bit, and says nothing of how hardware computes it. It is immutable, and
    its fields are the keys of the network file.

    Parameters
    ----------
    name : str
        The name of the top Verilog module: up to 64 letters, digits and underscores, with no digit first. It
        cannot be a keyword or the name of a port.
    inputs : int
        The number of inputs, from 1 to 65,536.
    input_format : str, Format, or a sequence of them
        The format of all inputs, or of each.
    layers : sequence of layers
        1 to 256 of `Dense`, `Distance`, `Products`, `Winner`, `Recurrent`, `Spiking` and `Feedback`.
    classes : sequence of str, optional
        For a classifier, the name of each value of its one output, which comes from a winner or a step
        neuron.
    columns : sequence of Column, optional
        How the columns of raw data become the inputs. By default, they are the inputs' real values.
    labels : sequence of Label, optional
        For each output, the column that it predicts, and its units. By default, outputs are not scaled.
    learning : Learning, optional
        How a learning core would go on training the network. Nothing else uses it.

    Raises
    ------
    HwnnError
        If a field is invalid, or a layer does not fit the one before it. The message names the field.
    """

    name: str
    inputs: int
    input_format: str | tuple[str, ...]
    layers: tuple[Layer, ...]
    classes: tuple[str, ...] | None = None
    columns: tuple[Column, ...] | None = None
    labels: tuple[Label, ...] | None = None
    learning: Learning | None = None

    def __post_init__(self) -> None:
        with at("name"):
            check_name(self.name)
        self._set_fields(inputs=whole("inputs", self.inputs, 1, MAX_ELEMENTS))
        if not isinstance(self.layers, list | tuple) or not 1 <= len(self.layers) <= MAX_LAYERS:
            raise HwnnError(f"layers: give a list of 1 to {MAX_LAYERS} layers")
        self._set_fields(layers=tuple(self.layers), input_format=name_formats(self.formats[0]))
        self._check_encoding()
        if self.learning is not None:
            with at("learning"):
                if not isinstance(self.learning, Learning):
                    raise HwnnError(f"{self.learning!r:.40} is not a Learning; make one with hwnn.Learning")
                self.learning.check_layers(self.layers)

    def _check_encoding(self) -> None:
        if self.classes is not None:
            last = self.layers[-1]
            choices = len(self.formats[-2]) if isinstance(last, Winner) and not last.one_hot else None
            with at("classes"):
                self._set_fields(classes=checked_classes(self.classes, self.output_formats, choices))
        if self.columns is not None:
            with at("columns"):
                self._set_fields(columns=checked_columns(self.columns, self.inputs))
        if self.labels is not None:
            with at("labels"):
                labels = checked_labels(
                    self.labels, self.data_columns, self.outputs, classes=bool(self.classes)
                )
                self._set_fields(labels=labels)
        with at("columns"):
            check_names_differ([*(self.columns or ()), *(self.labels or ())])

    @property
    def data_columns(self) -> tuple[Column, ...]:
        """`columns`, or for a network without them, one unscaled column per input."""
        return self.columns or (Column(),) * self.inputs

    @property
    def data_labels(self) -> tuple[Label, ...]:
        """`labels`, or for a network without them, one unscaled label per output."""
        return self.labels or (Label(),) * self.outputs

    @cached_property
    def formats(self) -> tuple[tuple[Format, ...], ...]:
        """`formats[k]` are the formats of layer k's inputs, and `formats[k + 1]` of its outputs."""
        with at("input_format"):
            formats = [parse_formats(self.input_format, self.inputs)]
        for index, layer in enumerate(self.layers):
            with at(f"layers[{index}]"):
                if not isinstance(layer, Layer):
                    raise HwnnError(f"{layer!r:.40} is not a layer; use one such as Dense or Winner")
                formats.append(layer.outputs_for(formats[-1]))
                if isinstance(layer, Feedback):
                    formats[-1] += layer.fed_formats(self.layers, index)
                check_elements(len(formats[-1]))
        return tuple(formats)

    @property
    def has_state(self) -> bool:
        """Whether an answer also depends on the earlier vectors since the last reset."""
        return any(isinstance(layer, Feedback) for layer in self.layers)

    @property
    def has_loops(self) -> bool:
        """Whether any layer takes many steps over one vector."""
        return any(isinstance(layer, Looping) for layer in self.layers)

    @property
    def input_formats(self) -> tuple[Format, ...]:
        """The format of each input."""
        return self.formats[0]

    @property
    def output_formats(self) -> tuple[Format, ...]:
        """The format of each output."""
        return self.formats[-1]

    @property
    def outputs(self) -> int:
        """The number of outputs."""
        return len(self.output_formats)

    @property
    def shape(self) -> str:
        """The number of inputs, and of each layer's outputs, as text such as "2-2-1"."""
        return "-".join(str(len(formats)) for formats in self.formats)

    def _display_text(self) -> str:
        return f"Network {self.name}, {self.shape}"


def check_network(given: object) -> None:
    """Raise unless a caller's argument is a network."""
    if not isinstance(given, Network):
        remedy = "use its .network" if hasattr(given, "network") else "hwnn.load reads one from a file"
        raise HwnnError(f"expected a Network, not this {type(given).__name__}; {remedy}")


def learning_of(network: Network) -> Learning:
    """The network's learning rule. Raises `HwnnError` if it has none."""
    check_network(network)
    if network.learning is None:
        raise HwnnError(f"{network.name} has no learning rule; `hwnn learn` makes a network with one")
    return network.learning


def legal_name(text: str) -> str:
    """The legal module name that is most like `text`."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))[: MAX_NAME_LENGTH - 4].rstrip("_") or DEFAULT_NAME
    if name[0].isdigit():
        return f"net_{name}"
    return f"{name}_net" if name in RESERVED else name


def check_name(name: object) -> None:
    """Raise unless Verilog and SystemVerilog tools take `name` for a top module."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        problem = "needs letters, digits and underscores, with no digit first"
    elif name in RESERVED:
        problem = "is a reserved word"
    elif len(name) > MAX_NAME_LENGTH:
        problem = f"is longer than {MAX_NAME_LENGTH} characters"
    else:
        return
    raise HwnnError(f"{name!r:.80} cannot name a Verilog module: it {problem}; try {legal_name(str(name))!r}")
