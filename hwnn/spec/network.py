"""A whole network, and the rules for its name, which becomes that of a Verilog module."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hwnn._util.notebook import Illustrated
from hwnn.errors import HwnnError, at
from hwnn.limits import (
    MAX_AXES,
    MAX_ELEMENTS,
    MAX_FRAME_VECTORS,
    MAX_LAYERS,
    MAX_NAME_LENGTH,
    MAX_RECORDING_VALUES,
)
from hwnn.spec.base import Description, finite, whole
from hwnn.spec.encoding import (
    Audio,
    Column,
    Label,
    check_names_differ,
    checked_classes,
    checked_columns,
    checked_labels,
)
from hwnn.spec.feedback import Feedback
from hwnn.spec.formats import Format
from hwnn.spec.kinds import Layer, Winner
from hwnn.spec.layers import check_elements
from hwnn.spec.learning import Learning
from hwnn.spec.spiking import DeltaEncoder, Encoder, Lif, Readout, restart_periods
from hwnn.spec.structure import NETWORK_INPUT, TensorType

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
    """A fixed-point neural network: layers that are applied in order to a tensor of inputs.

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
        The format of all inputs, of each channel, or of each input.
    layers : sequence of layers
        1 to 256 layers, such as `Dense` and `Winner`. Each takes the output of the one before it, unless it
        names its `inputs`. The last gives the answer, and each of the others must be used. A network with
        feedback must be a plain chain, and no connection can skip a window or a repeat.
    classes : sequence of str, optional
        For a classifier, the name of each value of its one output, which comes from a winner or a step
        neuron. The winner's `scores` may follow it.
    columns : sequence of Column, optional
        How the columns of raw data become the inputs. By default, they are the inputs' real values.
        With an `input_shape`, unnamed numbers need only one column for all inputs, or one per channel.
    labels : sequence of Label, optional
        For each output, the column that it predicts, and its units. By default, outputs are not scaled.
    learning : Learning, optional
        How a learning core would go on training the network. Nothing else uses it.
    input_shape : sequence of int, optional
        The inputs' shape, such as (28, 28, 1), with time or space first and channels last. Its product is
        `inputs`, and the inputs are its elements in row-major order. By default they are a flat vector.
    audio : Audio, optional
        If the data is sound, its sample rate and format.
    dt : float, optional
        For a spiking network, the seconds that a time step stands for. An export to NIR uses it.
    bin : float, optional
        If the data is events, the length of a time step in their own unit of time.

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
    input_shape: tuple[int, ...] | None = None
    audio: Audio | None = None
    dt: float | None = None
    bin: float | None = None

    def __post_init__(self) -> None:
        with at("name"):
            check_name(self.name)
        self._set_fields(inputs=whole("inputs", self.inputs, 1, MAX_ELEMENTS))
        if self.input_shape is not None:
            self._set_fields(input_shape=_checked_shape(self.input_shape, self.inputs))
        if not isinstance(self.layers, list | tuple) or not 1 <= len(self.layers) <= MAX_LAYERS:
            raise HwnnError(f"layers: give a list of 1 to {MAX_LAYERS} layers")
        self._set_fields(layers=tuple(_canonical_layer(*numbered) for numbered in enumerate(self.layers)))
        self._check_graph()
        self._set_fields(input_format=self.tensors[0].format_names)
        self._check_frame()
        self._check_encoding()
        if self.learning is not None:
            with at("learning"):
                if not isinstance(self.learning, Learning):
                    raise HwnnError(f"{self.learning!r:.40} is not a Learning; make one with hwnn.Learning")
                self.learning.check_layers(self.layers, self.input_formats)

    def _check_graph(self) -> None:
        if any(layer.timing == "stateful" for layer in self.layers):
            check_chain(self, "a network with feedback or spiking neurons")
        for index, sources in enumerate(self.sources):
            for skipped in range(min(sources), index):
                if "resampling" in (self.layers[skipped].timing, self.layers[index].timing):
                    raise HwnnError(
                        f"layers[{index}]: an input skips layer {skipped}, but no skip connection can "
                        "pass or end at a window, a repeat, an encoder or a read-out; keep it on one side"
                    )
        for index in range(len(self.layers) - 1):
            if not self.readers(index + 1):
                raise HwnnError(
                    f"layers[{index}]: no later layer takes its output, and only the last gives the answer; "
                    "name it among a layer's inputs, or remove it"
                )

    def _check_frame(self) -> None:
        max_values = MAX_RECORDING_VALUES if self.is_spiking else MAX_ELEMENTS
        if self.hop * self.inputs > max_values or max(self.vector_counts) > MAX_FRAME_VECTORS:
            raise HwnnError(
                f"layers: an answer may take {max_values:,} new input values and {MAX_FRAME_VECTORS:,} "
                "steps of a layer, but takes more; lower a window's hop, or a read-out's steps"
            )

    def _check_encoding(self) -> None:
        if self.classes is not None:
            last = self.layers[-1]
            choices = len(self.formats[-2]) if isinstance(last, Winner) and not last.one_hot else None
            with at("classes"):
                self._set_fields(classes=checked_classes(self.classes, self.answer_formats, choices))
        if self.columns is not None:
            with at("columns"):
                self._set_fields(columns=checked_columns(self.columns, self.tensors[0].shape))
        if not isinstance(self.audio, Audio | None):
            raise HwnnError(f"audio: {self.audio!r:.40} is not an Audio; make one with hwnn.Audio")
        for key in "dt", "bin":
            if getattr(self, key) is not None:
                self._set_fields(**{key: finite(key, getattr(self, key))})
                if getattr(self, key) <= 0:
                    raise HwnnError(f"{key} is {getattr(self, key)}; give a time above 0")
        if self.labels is not None:
            with at("labels"):
                labels = checked_labels(
                    self.labels, self.data_columns, len(self.answer_formats), classes=bool(self.classes)
                )
                self._set_fields(labels=labels)
        with at("columns"):
            check_names_differ([*(self.columns or ()), *(self.labels or ())])

    @property
    def data_columns(self) -> tuple[Column, ...]:
        """Every column of the data: `columns`, repeated if they are per channel, or else unscaled ones."""
        columns = self.columns or (Column(),)
        return columns * (self.inputs // sum(column.inputs for column in columns))

    @property
    def data_labels(self) -> tuple[Label, ...]:
        """`labels`, or for a network without them, one unscaled label for each of `answer_formats`."""
        return self.labels or (Label(),) * len(self.answer_formats)

    @property
    def answer_formats(self) -> tuple[Format, ...]:
        """The formats of the outputs that predict labels: all but the scores that follow a last winner."""
        last = self.layers[-1]
        if isinstance(last, Winner) and last.scores:
            return self.output_formats[: -self.tensors[-2].size]
        return self.output_formats

    @cached_property
    def tensors(self) -> tuple[TensorType, ...]:
        """The type of the input, and then of each layer's output. So layer k makes `tensors[k + 1]`."""
        with at("input_format"):
            tensors = [TensorType.of(self.input_shape or (self.inputs,), self.input_format)]
        for index, layer in enumerate(self.layers):
            with at(f"layers[{index}]"):
                output = layer.output_type(*(tensors[source] for source in self.sources[index]))
                check_elements(output.size)
            if isinstance(layer, Feedback):
                output = layer.with_past_outputs(output, self.layers, index)
            tensors.append(output)
        return tuple(tensors)

    @cached_property
    def formats(self) -> tuple[tuple[Format, ...], ...]:
        """The formats of the elements of each of `tensors`."""
        return tuple(tensor.formats for tensor in self.tensors)

    @cached_property
    def sources(self) -> tuple[tuple[int, ...], ...]:
        """For each layer, the indices into `tensors` of those that it takes."""
        return tuple(_sources(*numbered) for numbered in enumerate(self.layers))

    @cached_property
    def is_chain(self) -> bool:
        """Whether each layer takes just the output of the one before it."""
        return all(sources == (index,) for index, sources in enumerate(self.sources))

    @cached_property
    def vector_counts(self) -> tuple[int, ...]:
        """For each of `tensors`, how many of its vectors go into each answer: the repetition vector."""
        counts = [1]
        for index, layer in reversed(list(enumerate(self.layers))):
            firings, spare = divmod(counts[0], layer.rate.produced)
            if spare:
                raise HwnnError(
                    f"layers[{index}]: it gives {layer.rate.produced:,} vectors for each one, but an answer "
                    f"takes {counts[0]:,}; follow it with a read-out or a window "
                    "whose hop is a multiple of that"
                )
            counts.insert(0, firings * layer.rate.consumed)
        return tuple(counts)

    @property
    def hop(self) -> int:
        """The input vectors per answer. Together they are a *frame*."""
        return self.vector_counts[0]

    @property
    def values_per_answer(self) -> int:
        """The elements of all `tensors`, in all of their vectors that go into one answer."""
        return sum(
            tensor.size * count for tensor, count in zip(self.tensors, self.vector_counts, strict=True)
        )

    @cached_property
    def frame_formats(self) -> tuple[Format, ...]:
        """The formats of the elements of a frame's vectors, laid end to end."""
        return self.input_formats * self.hop

    @cached_property
    def segments(self) -> tuple[range, ...]:
        """The runs of layers between those that resample. Each has one rate."""
        runs = groupby(range(len(self.layers)), lambda index: self.layers[index].timing == "resampling")
        kept = (list(run) for resamples, run in runs if not resamples)
        return tuple(range(run[0], run[-1] + 1) for run in kept)

    @property
    def is_multirate(self) -> bool:
        """Whether any layer resamples."""
        return any(layer.timing == "resampling" for layer in self.layers)

    @property
    def memory_depth(self) -> int:
        """How many frames it takes to pass once through every delay line, which is 0 without state.

        Unless the layers are recursive, no older frame than that has any effect on an answer.
        """
        layers = zip(self.layers, self.vector_counts, self.periods, strict=False)
        return sum(math.ceil(layer.memory_depth / count) for layer, count, period in layers if not period)

    @cached_property
    def periods(self) -> tuple[int | None, ...]:
        """For each layer, the steps after which a read-out returns it to rest, or None if none does."""
        return restart_periods(self.layers)

    @property
    def is_spiking(self) -> bool:
        """Whether any layer is an encoder, a layer of spiking neurons or a read-out."""
        return any(isinstance(layer, Lif | DeltaEncoder | Encoder | Readout) for layer in self.layers)

    def readers(self, tensor: int) -> list[int]:
        """The indices of the layers that take `tensors[tensor]`."""
        return [index for index, sources in enumerate(self.sources) if tensor in sources]

    def operands(self, index: int) -> tuple[TensorType, ...]:
        """The types of the tensors that layer `index` takes."""
        return tuple(self.tensors[source] for source in self.sources[index])

    def operand_formats(self, index: int) -> tuple[Format, ...]:
        """The formats of the elements of those tensors, laid end to end."""
        return tuple(fmt for operand in self.operands(index) for fmt in operand.formats)

    def split_operands(self, index: int, rows: NDArray[Any]) -> list[tuple[int, NDArray[Any]]]:
        """Each source of layer `index`, with its part of `rows`, which follow `operand_formats`."""
        ends = np.cumsum([operand.size for operand in self.operands(index)])
        return list(zip(self.sources[index], np.split(rows, ends[:-1]), strict=True))

    def part(self, layers: range) -> "Network":
        """The network of just these consecutive `layers`, which take only one tensor from outside."""
        tensor = self.operands(layers.start)[0]
        kept = []
        for layer in self.layers[layers.start : layers.stop]:
            if layer.inputs:
                inputs = [_renumbered(source, layers.start) for source in layer.inputs]
                layer = replace(layer, inputs=tuple(inputs))
            if isinstance(layer, Feedback) and layer.source is not None:
                layer = replace(layer, source=layer.source - layers.start)
            kept.append(layer)
        return Network(self.name, tensor.size, tensor.format_names, tuple(kept), input_shape=tensor.shape)

    @property
    def has_state(self) -> bool:
        """Whether an answer also depends on the earlier vectors since the last reset."""
        return any(layer.timing in ("stateful", "resampling") for layer in self.layers)

    @property
    def slides(self) -> bool:
        """Whether any layer is a convolution, a scale or a pool."""
        return any(layer.slides for layer in self.layers)

    @property
    def has_loops(self) -> bool:
        """Whether any layer takes many steps over one vector."""
        return any(layer.timing == "iterative" for layer in self.layers)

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


def composed(network: Network, index: int) -> Network:
    """The network that the `Spiking` layer `index` is short for."""
    layer: Any = network.layers[index]
    (operand,) = network.operands(index)
    return Network(network.name, operand.size, operand.format_names, layer.composition)


def _sources(index: int, layer: Layer) -> tuple[int, ...]:
    if layer.inputs is None:
        return (index,)
    return tuple(0 if source == NETWORK_INPUT else source + 1 for source in layer.inputs)


def _renumbered(source: int | str, first: int) -> int | str:
    """One of a layer's `inputs`, in a network that starts at layer `first`."""
    return source - first if isinstance(source, int) and source >= first else NETWORK_INPUT


def _canonical_layer(index: int, layer: Layer) -> Layer:
    """Layer `index`, without `inputs` that only state the default. So no layer of a chain names any."""
    with at(f"layers[{index}]"):
        if not isinstance(layer, Layer):
            raise HwnnError(f"{layer!r:.40} is not a layer; use one such as Dense or Winner")
        sources = _sources(index, layer)
        if max(sources) > index:
            raise HwnnError(
                f"inputs: layer {max(sources) - 1!r:.40} does not come before this one; "
                'name earlier layers, counted from 0, or "input"'
            )
    return replace(layer, inputs=None) if layer.inputs and sources == (index,) else layer


def spliced(layers: Sequence[Layer], replacements: Mapping[int, Sequence[Layer]]) -> tuple[Layer, ...]:
    """`layers` with each one whose index is in `replacements` replaced by that chain of layers.

    A chain takes the inputs of the layer that it replaces, and a layer that named that one names its end.
    """
    chains = [replacements.get(index, [layer]) for index, layer in enumerate(layers)]
    new_indices = [end - 1 for end in accumulate(map(len, chains))]
    result: list[Layer] = []
    for original, chain in zip(layers, chains, strict=True):
        inputs = original.inputs and tuple(
            source if source == NETWORK_INPUT else new_indices[source] for source in original.inputs
        )
        for layer in chain:
            if isinstance(layer, Feedback) and layer.source is not None:
                layer = replace(layer, source=new_indices[layer.source])
            # A copy validates the weights again, which is slow.
            result.append(layer if layer.inputs == inputs else replace(layer, inputs=inputs))
            inputs = None
    return tuple(result)


def prepended(first: Layer, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """`layers` after a new `first` one, whose output they take in place of the network's input."""
    result = [first]
    for layer in layers:
        if layer.inputs:
            inputs = tuple(0 if source == NETWORK_INPUT else source + 1 for source in layer.inputs)
            layer = replace(layer, inputs=inputs)
        if isinstance(layer, Feedback) and layer.source is not None:
            layer = replace(layer, source=layer.source + 1)
        result.append(layer)
    return tuple(result)


def _checked_shape(shape: object, inputs: int) -> tuple[int, ...] | None:
    """A shape in canonical form, which for a vector is None."""
    if not isinstance(shape, list | tuple) or not shape:
        raise HwnnError("input_shape: give a list of sizes, such as [28, 28, 1]")
    if len(shape) > MAX_AXES:
        raise HwnnError(f"input_shape has {len(shape):,} axes; give at most {MAX_AXES}")
    sizes = tuple(whole("a size in input_shape", size, 1, MAX_ELEMENTS) for size in shape)
    if math.prod(sizes) != inputs:
        raise HwnnError(
            f"input_shape {list(sizes)} has {math.prod(sizes):,} elements, but inputs is {inputs:,}; "
            "make them agree"
        )
    return sizes if len(sizes) > 1 else None


def check_network(given: object) -> None:
    """Raise unless a caller's argument is a network."""
    if not isinstance(given, Network):
        remedy = "use its .network" if hasattr(given, "network") else "hwnn.load reads one from a file"
        raise HwnnError(f"expected a Network, not this {type(given).__name__}; {remedy}")


def check_chain(network: Network, user: str) -> None:
    """Raise `HwnnError` if any layer names its inputs, as `user` needs a plain chain of layers."""
    for index, layer in enumerate(network.layers):
        if layer.inputs:
            raise HwnnError(
                f"layers[{index}] ({layer.kind}) names its inputs, but {user} needs a chain, "
                "in which each layer takes just the output of the one before it; remove the skip connections"
            )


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
