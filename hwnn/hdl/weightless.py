"""The hardware of the layers that have no weights: each kind's parallel circuit, and its streaming stage.

Importing this module registers them with `layer_circuit` and `layer_stages`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, reduce
from math import gcd, prod
from operator import and_
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring

from hwnn._util.text import counted
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination, multiply
from hwnn.hdl.compiler.convolution import taps_under
from hwnn.hdl.compiler.layers import LayerContext, layer_circuit
from hwnn.hdl.compiler.words import ONE, Word, width_for
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.stages import LayerSite, layer_stages
from hwnn.hdl.lib.circuit import Bus, NamedCircuit
from hwnn.hdl.lib.control import Count, Pipe, counter, named
from hwnn.hdl.lib.fifo import VectorFifo
from hwnn.hdl.lib.memory import MemoryShape, Storage, cheapest_storage, place_masked_ram
from hwnn.hdl.lib.ranges import ValueRange
from hwnn.hdl.lib.stage import AlignedBeats, Stage, unpack
from hwnn.hdl.marks import Role, marked
from hwnn.hdl.primitives import place_component
from hwnn.hdl.values import joined
from hwnn.spec import Add, Beats, MaxPool, Products, TensorType, Winner

_DOUBLE_BUFFER = 2


@layer_circuit.register
def _products_circuit(layer: Products, context: LayerContext) -> dict[int, Word]:
    inputs = context.inputs

    @cache  # Terms with a common prefix share its multipliers.
    def product(term: tuple[int, ...]) -> Word:
        *rest, last = term
        return multiply(context.arithmetic, product(tuple(rest)), inputs[last]) if rest else inputs[last]

    return {neuron: product(layer.terms[neuron]) for neuron in context.wanted}


@layer_stages.register
def _products_stages(layer: Products, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    """Declined, as a term may need any of the inputs. The layer is unfolded."""
    return site.unfold(inputs)


@layer_circuit.register
def _winner_circuit(layer: Winner, context: LayerContext) -> dict[int, Word]:
    if not context.wanted:
        return {}
    inputs = context.inputs
    formats = context.formats
    circuit = context.arithmetic.circuit
    finest = max(fmt.fraction_bits for fmt in formats)
    scores = [word.shifted(finest - fmt.fraction_bits) for word, fmt in zip(inputs, formats, strict=True)]
    if layer.lowest:
        scores = [score.complement() for score in scores]
    with circuit.scope("neuron0"):
        _, index = tournament(context.arithmetic, scores)
        outputs = [index]
        if layer.one_hot:
            bits = index.resized(len(inputs).bit_length())
            outputs = [Word.of_bit(circuit.equals("wins", bits, neuron)) for neuron in range(len(inputs))]
    return dict(enumerate([*outputs, *inputs] if layer.scores else outputs))


def tournament(arithmetic: Arithmetic, scores: Sequence[Word]) -> tuple[Word, Word]:
    """The maximum of `scores` and its index, from a tree of comparators. The lower index wins a tie."""
    candidates = [(score, Word.constant(index)) for index, score in enumerate(scores)]
    while len(candidates) > 1:
        pairs = [candidates[start : start + 2] for start in range(0, len(candidates), 2)]
        candidates = [_greater(arithmetic, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return candidates[0]


def _greater(
    arithmetic: Arithmetic, first: tuple[Word, Word], second: tuple[Word, Word]
) -> tuple[Word, Word]:
    first_score, first_index = first
    second_score, second_index = second
    first_wins = arithmetic.reaches(LinearCombination.of((1, -1), (first_score, second_score)), 0)
    if first_wins <= ONE:  # It is the constant ZERO or ONE, as the ranges do not overlap.
        return first if first_wins else second

    def chosen(name: str, one: Word, other: Word, low: int) -> Word:
        high = max(one.high, other.high)
        width = width_for(low, high)
        bits = arithmetic.circuit.select(name, [(first_wins, one.resized(width))], other.resized(width))
        return Word.narrowed(bits, low, high)

    score = chosen("best", first_score, second_score, max(first_score.low, second_score.low))
    return score, chosen("index", first_index, second_index, first_index.low)


@layer_stages.register
def _winner_stages(layer: Winner, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    return [RunningWinner(site.name, site.layers, layer, inputs, site.architecture.style)]


class RunningWinner(Stage):
    """A streaming argmax: a tournament finds each beat's best score, and a register keeps the best so far.

    The first of equal scores wins. The latency is one cycle more than the tournament's.

    Members
    -------
    i : In(stream)
        The scores, as `inputs` says.
    o : Out(stream)
        The winner's index, or a bit per score if the layer is one-hot; and then the scores, if it gives them.
    """

    input_beats: AlignedBeats

    def __init__(
        self, name: str, layers: range, layer: Winner, inputs: AlignedBeats, architecture: Architecture
    ) -> None:
        self._layer = layer
        self._architecture = architecture
        self._size = len(inputs.formats)
        self._lanes = inputs.elements
        self._compared = inputs.value_range
        if layer.lowest:
            # The lowest score is the highest once all are inverted, which can give any value of their width.
            width = inputs.value_range.width
            low = -(1 << (width - 1)) if inputs.value_range.low else 0
            self._compared = ValueRange(low, low + (1 << width) - 1)
        output = layer.output_type(TensorType.vector(inputs.formats))
        super().__init__(name, layers, inputs, Beats.of(output.formats))

    @cached_property
    def _tournament(self) -> NamedCircuit:
        logic = NamedCircuit(self._architecture)
        best, lane = tournament(logic.arithmetic, logic.add_lanes("scores", self._compared, self._lanes))
        logic.outputs["best"] = best.resized(self._compared.width) + lane.bits
        return logic.finish()

    @cached_property
    def latency(self) -> int:  # type: ignore[override]
        return self._tournament.latency + 1 if self._lanes > 1 else 1

    @property
    def resources(self) -> Resources:
        comparators = self._lanes * (3 * self._compared.width + 2)
        beats = self.input_beats
        kept = (beats.count + self.latency - 1) * beats.width if self._layer.scores else 0
        return Resources(comparators + 4 * self._size.bit_length() + self.output_beats.elements + kept)

    @property
    def summary(self) -> str:
        return f"{counted(self._lanes, 'score')} a cycle"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipe(m, self.i.ready)
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
        beat = counter(m, "beat", self.input_beats.count, self.i.valid & self.i.ready)
        score, lane = self._best_of_beat(m, platform, beat.last)
        valid = pipe.delay_flag("valid", self.i.valid, self.latency - 1)
        last = pipe.delay_flag("last", beat.last, self.latency - 1)

        first = Signal(init=1, attrs=marked(Role.FLAG))
        passed = Signal(range(self._size))
        leader = Signal(len(passed), reset_less=True)
        leading = Signal(self._compared.shape, reset_less=True)
        with m.If(pipe.advance):
            m.d.sync += self.o.valid.eq(valid & last)
            with m.If(valid):
                m.d.sync += first.eq(last)
                m.d.sync += passed.eq(Mux(last, 0, passed + self._lanes))
                with m.If(first | (score > leading)):
                    m.d.sync += Cat(leading, leader).eq(Cat(score, passed + lane))
        winner = joined(leader == index for index in range(self._size)) if self._layer.one_hot else leader
        scores = self._gathered_scores(m, pipe, valid) if self._layer.scores else []
        m.d.comb += self.o.payload.eq(joined([winner, *scores]) if scores else winner)
        return m

    def _gathered_scores(self, m: Module, pipe: Pipe, valid: Value) -> list[Value]:
        """Each score's code, from a shift register that takes a beat when its best score is compared."""
        beats = self.input_beats
        arriving = pipe.delay("arriving", self.i.payload, self.latency - 1)
        gathered = Signal(beats.count * beats.width, reset_less=True)
        with m.If(pipe.advance & valid):
            m.d.sync += gathered.eq(Cat(gathered[beats.width :], arriving))
        return unpack(beats, gathered)

    def _best_of_beat(self, m: Module, platform: Any, is_last: Value) -> tuple[Value, Value]:
        """The best score in the beat, and its lane."""
        compared = self._compared
        payload = named(m, "scores", ~self.i.payload if self._layer.lowest else self.i.payload)
        if self._lanes == 1:
            return compared.read(payload), Const(0, 1)
        # Lanes past the last score are given the minimum, and lose any tie.
        scores = compared.lanes(payload)
        used_in_last_beat = self._size % self._lanes or self._lanes
        for lane in range(used_in_last_beat, self._lanes):
            scores[lane] = Mux(is_last, compared.low, scores[lane])[: compared.width]
        best = self._tournament.emit(m, platform, self.i.ready, {"scores": joined(scores)})["best"]
        return compared.read(best), best[compared.width :]


@layer_circuit.register
def _max_pool_circuit(layer: MaxPool, context: LayerContext) -> dict[int, Word]:
    network = context.network
    (operand,) = network.operands(context.layer_index)
    geometry = layer.geometry(operand.shape)
    outputs = {}
    for neuron in context.wanted:
        position, channel = divmod(neuron, geometry.channels)
        fraction_bits = network.formats[context.layer_index + 1][neuron].fraction_bits
        scores = [
            context.inputs[index].shifted(fraction_bits - operand.formats[index].fraction_bits)
            for index in taps_under(geometry, position, [channel])
            if index is not None
        ]
        with context.arithmetic.circuit.scope(f"neuron{neuron}"):
            outputs[neuron], _ = tournament(context.arithmetic, scores)
    return outputs


def _windows(shape: Sequence[int], window: Sequence[int]) -> list[list[int]]:
    """For each whole window in a tensor of `shape`, its elements' indices. All are in row-major order."""
    starts = [0]
    offsets = [0]
    for axis, (extent, size) in enumerate(zip(shape, window, strict=True)):
        stride = prod(shape[axis + 1 :])
        starts = [start + count * size * stride for start in starts for count in range(extent // size)]
        offsets = [offset + step * stride for offset in offsets for step in range(size)]
    return [[start + offset for offset in offsets] for start in starts]


@layer_stages.register
def _max_pool_stages(layer: MaxPool, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    """If beats would straddle windows, a FIFO first cuts them into the widest parts that do not."""
    (operand,) = site.network.operands(site.index)
    window = layer.tile(operand.shape)
    assert window  # Otherwise the network has an `EngineCore`.
    divisors = (lanes for lanes in range(inputs.elements, 0, -1) if inputs.elements % lanes == 0)
    candidates = (_beat_shape(operand.shape, window, lanes) for lanes in divisors)
    beat_shape = next(shape for shape in candidates if shape)  # One lane always has a shape.
    lanes = prod(beat_shape)
    pool = StreamingMaxPool(site, window, beat_shape, replace(inputs, elements=lanes))
    if pool.input_beats == inputs:
        return [pool]
    return [VectorFifo(f"{site.name}_fifo", inputs, lanes, _DOUBLE_BUFFER, site.architecture.target), pool]


def _beat_shape(shape: Sequence[int], window: Sequence[int], lanes: int) -> tuple[int, ...] | None:
    """The shape of a beat of `lanes` elements, if each holds whole windows or an equal share of them."""
    extents: list[int] = []
    for extent, size in zip(reversed(shape), reversed(window), strict=True):
        covered = min(lanes, extent)
        fits_windows = covered == extent or covered % size == 0 or size % covered == 0
        if lanes % covered or extent % covered or not fits_windows:
            return None
        extents.insert(0, covered)
        lanes //= covered
    return tuple(extents)


class _AxisBeats(NamedTuple):
    """The beats along one axis of a pool's input, in `total` and `per_window`."""

    total: int
    per_window: int

    @property
    def windows(self) -> int:
        """The whole windows along the axis. Those that share a beat count as one."""
        return self.total // self.per_window


class _AxisPosition(NamedTuple):
    """Where a beat is along one axis of a pool's input.

    Attributes
    ----------
    offset, window : Count
        The beat within its window, and that window.
    is_dropped : Value
        Whether the beat comes after the last whole window.
    is_last : Value
        Whether the beat ends the axis.
    """

    offset: Count
    window: Count
    is_dropped: Value
    is_last: Value


def _all(flags: Iterable[Value]) -> Value:
    """`Cat(flags).all()`, for which Yosys writes no valid Verilog if the flags are constant."""
    return reduce(and_, flags)


class StreamingMaxPool(Stage):
    """Max pooling of a tensor that arrives in row-major order, at one beat per cycle.

    Tournaments reduce each beat, and a register keeps the running maximum. If several windows are open at
    once, as in the rows of an image, their running maxima wait in a line buffer. The logic therefore depends
    on the width of a beat, and not on the size of the tensor.

    Parameters
    ----------
    site : LayerSite
    window, beat_shape : tuple of int
        The extents of a window, and of a beat, along each axis.
    inputs : AlignedBeats

    Members
    -------
    i : In(stream)
    o : Out(stream)
        The maxima of the windows that one input beat completes. The last waits for the tensor's last beat.
    """

    input_beats: AlignedBeats
    output_beats: AlignedBeats

    def __init__(
        self, site: LayerSite, window: tuple[int, ...], beat_shape: tuple[int, ...], inputs: AlignedBeats
    ) -> None:
        (operand,) = site.network.operands(site.index)
        self._architecture = site.architecture.style
        self._beat_shape = beat_shape
        # The part of a window that lies within one beat.
        self._beat_window = tuple(map(min, window, beat_shape))
        self._axes = [
            _AxisBeats(extent // covered, max(size // covered, 1))
            for extent, size, covered in zip(operand.shape, window, beat_shape, strict=True)
        ]
        spanning = [axis for axis, beats in enumerate(self._axes) if beats.per_window > 1]
        self._accumulates = bool(spanning)
        # Inside the outermost axis along which a window spans beats, all windows are open at once.
        inner_axes = range(spanning[0] + 1, len(window)) if spanning else ()
        self._open_windows = {
            axis: self._axes[axis].windows for axis in inner_axes if self._axes[axis].windows > 1
        }
        # The whole windows in a beat. One that covers an axis may have elements left over.
        lanes = prod(covered // size for covered, size in zip(beat_shape, self._beat_window, strict=True))
        super().__init__(site.name, site.layers, inputs, site.output_beats(lanes))
        self.additions = site.network.layers[site.index].additions(operand)

    @cached_property
    def _tournaments(self) -> NamedCircuit:
        logic = NamedCircuit(self._architecture)
        scores = logic.add_lanes("scores", self.input_beats.value_range, self.input_beats.elements)
        windows = _windows(self._beat_shape, self._beat_window)
        maxima = [tournament(logic.arithmetic, [scores[lane] for lane in lanes])[0] for lanes in windows]
        logic.write(Bus("maxima", (self.output_beats.value_range,) * len(maxima)), maxima)
        return logic.finish()

    @cached_property
    def _line_buffer(self) -> tuple[MemoryShape, Storage]:
        """An address is the indices of the open windows side by side, with the outermost highest."""
        outer, *inner = self._open_windows.values()
        rows = outer << sum((count - 1).bit_length() for count in inner)
        shape = MemoryShape(rows, self.output_beats.width, parts=1)
        family = self._architecture.target
        return shape, cheapest_storage(family, shape, family.ram_worth)

    @property
    def _lead(self) -> int:
        """The cycles until a beat's own maxima, and the running maxima of its windows, are at hand."""
        return max(self._tournaments.latency, 1 if self._open_windows else 0)

    @cached_property
    def latency(self) -> int:  # type: ignore[override]
        return self._lead + 1

    @property
    def resources(self) -> Resources:
        width = self.output_beats.width
        counters = sum(2 * (beats.total - 1).bit_length() + 2 for beats in self._axes)
        total = Resources(self._tournaments.cells + counters + (3 * width if self._accumulates else width))
        if self._open_windows:
            shape, storage = self._line_buffer
            total += storage.cost + Resources(width + 2 * shape.rows.bit_length())
        return total

    @property
    def summary(self) -> str:
        return f"{counted(self.input_beats.elements, 'input')} a cycle"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pipe = Pipe(m, self.i.ready)
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
        positions = self._count_beats(m)
        is_kept = _all(~axis.is_dropped for axis in positions)
        opens = _all(axis.offset.value == 0 for axis in positions)
        closes = is_kept & _all(axis.offset.last for axis in positions)
        in_last_window = _all(axis.window.last for axis in positions)
        ends_tensor = _all(axis.is_last for axis in positions)
        # The last maxima wait for any dropped beats, so that the latency from the last beat is fixed.
        completes = (closes & ~in_last_window) | ends_tensor
        sends = pipe.delay_flag("sends", self.i.valid & completes, self._lead)
        updates = pipe.flag_taps("updates", self.i.valid & is_kept, self._lead)

        own = self._tournaments.emit(m, platform, pipe.advance, {"scores": self.i.payload})["maxima"]
        maxima = named(m, "beat_maxima", pipe.delay("maxima", own, self._lead - self._tournaments.latency))
        latest = Signal(len(maxima), reset_less=True)
        if self._accumulates:
            running = Signal(len(maxima))
            is_first = pipe.delay("opens", opens, self._lead)
            lanes = self.output_beats.value_range.lanes
            pairs = zip(lanes(maxima), lanes(running), strict=True)
            maxima = named(m, "merged", joined(Mux(is_first | (new > old), new, old) for new, old in pairs))
            if self._open_windows:
                m.d.comb += running.eq(self._buffer_lines(pipe, positions, updates, maxima, latest))
            else:
                m.d.comb += running.eq(latest)
        with m.If(pipe.advance):
            m.d.sync += self.o.valid.eq(sends)
            with m.If(updates[-1]):
                m.d.sync += latest.eq(maxima)
        m.d.comb += self.o.payload.eq(latest)
        return m

    def _count_beats(self, m: Module) -> list[_AxisPosition]:
        """Add nested counters, and return the position of the beat on `i` along each axis."""
        positions: list[_AxisPosition] = []
        step = self.i.valid & self.i.ready
        for axis, beats in reversed(list(enumerate(self._axes))):
            remainder = beats.total % beats.per_window
            step = named(m, f"axis{axis}_step", step)
            dropping = Signal(name=f"axis{axis}_dropping", attrs=marked(Role.BEAT)) if remainder else Const(0)
            offset = counter(m, f"axis{axis}_offset", beats.per_window, step & ~dropping, Role.BEAT)
            window = counter(
                m, f"axis{axis}_window", beats.windows, step & ~dropping & offset.last, Role.BEAT
            )
            is_last = offset.last & window.last
            if remainder:
                dropped = counter(m, f"axis{axis}_dropped", remainder, step & dropping, Role.BEAT)
                with m.If(step):
                    m.d.sync += dropping.eq(Mux(dropping, ~dropped.last, is_last))
                is_last = dropping & dropped.last
            positions.insert(0, _AxisPosition(offset, window, dropping, is_last))
            step &= is_last
        return positions

    def _buffer_lines(
        self, pipe: Pipe, positions: list[_AxisPosition], updates: list[Value], maxima: Value, latest: Value
    ) -> Value:
        """Store each beat's running `maxima`, and return those that the same windows had before it.

        A row is read one cycle before it is written. If the previous beat is then writing that very row,
        its maxima are forwarded from the register `latest`.
        """
        address = Cat(positions[axis].window.value for axis in reversed(self._open_windows))
        read_address = pipe.delay("read_address", address, self._lead - 1, Role.FLAG)
        write_address = pipe.delay("write_address", read_address, 1, Role.FLAG)
        collides = named(pipe.m, "collides", updates[-1] & (read_address == write_address))
        stored = place_masked_ram(
            pipe.m,
            "line_buffer",
            *self._line_buffer,
            write_enables=pipe.advance & updates[-1],
            write_address=write_address,
            write_data=maxima,
            read_enable=pipe.advance & updates[-2] & ~collides,
            read_address=read_address,
        )
        return Mux(pipe.delay_flag("forwards", collides, 1), latest, stored)


@layer_circuit.register
def _add_circuit(layer: Add, context: LayerContext) -> dict[int, Word]:
    formats = context.formats
    output_formats = context.network.formats[context.layer_index + 1]
    outputs = {}
    for neuron in context.wanted:
        addends = neuron, len(output_formats) + neuron  # The operands lie end to end.
        fraction_bits = output_formats[neuron].fraction_bits
        weights = _add_weights(layer, fraction_bits, [formats[index].fraction_bits for index in addends])
        total = LinearCombination.of(weights, [context.inputs[index] for index in addends])
        with context.arithmetic.circuit.scope(f"neuron{neuron}"):
            outputs[neuron] = context.arithmetic.value(total)
    return outputs


def _add_weights(layer: Add, sum_bits: int, operand_bits: Sequence[int]) -> list[int]:
    """The integers that give two operands, which have so many fraction bits, their gains and `sum_bits`."""
    codes, fmt = layer.gain_codes
    shifts = (sum_bits - fmt.fraction_bits - bits for bits in operand_bits)
    return [int(code) << shift for code, shift in zip(codes, shifts, strict=True)]


@layer_stages.register
def _add_stages(layer: Add, site: LayerSite, first: AlignedBeats, second: AlignedBeats) -> list[Stage]:
    return [StreamingAdd(layer, site, first, second)]


class StreamingAdd(Stage):
    """A stream join: each operand waits in a FIFO for the other, and the two are then added beat by beat.

    The latency, from the later operand, is that of a FIFO plus that of the adders.

    Members
    -------
    i, side : In(stream)
        The operands, as `first` and `second` say.
    o : Out(stream)
        The sums. The elements per beat are the greatest common divisor of the operands'.
    """

    output_beats: AlignedBeats

    def __init__(self, layer: Add, site: LayerSite, first: AlignedBeats, second: AlignedBeats) -> None:
        self._layer = layer
        self._architecture = site.architecture.style
        lanes = gcd(first.elements, second.elements)
        self._operands = first, second
        self._fifos = [
            VectorFifo(f"{site.name}_fifo{number}", beats, lanes, depth, site.architecture.target)
            for number, (beats, depth) in enumerate(zip(self._operands, site.fifo_depths, strict=True))
        ]
        _, second_tensor = site.network.sources[site.index]
        self.source = second_tensor - 1  # Layer k makes tensor k + 1.
        self.side_beats = second
        super().__init__(site.name, site.layers, first, site.output_beats(lanes))
        self.additions = len(first.formats)

    @cached_property
    def _adders(self) -> NamedCircuit:
        logic = NamedCircuit(self._architecture)
        lanes = self.output_beats.elements
        sum_range = self.output_beats.value_range
        ranges = [operand.value_range for operand in self._operands]
        weights = _add_weights(
            self._layer, sum_range.fraction_bits, [addend.fraction_bits for addend in ranges]
        )
        firsts = logic.add_lanes("first", ranges[0], lanes)
        seconds = logic.add_lanes("second", ranges[1], lanes)
        totals = [LinearCombination.of(weights, pair) for pair in zip(firsts, seconds, strict=True)]
        logic.write(Bus("sums", (sum_range,) * lanes), list(map(logic.arithmetic.value, totals)))
        return logic.finish()

    @cached_property
    def latency(self) -> int:  # type: ignore[override]
        return self._fifos[0].latency + self._adders.latency

    @property
    def resources(self) -> Resources:
        return sum((fifo.resources for fifo in self._fifos), Resources(self._adders.cells))

    @property
    def backlog(self) -> int:
        return sum(fifo.backlog for fifo in self._fifos)

    @property
    def summary(self) -> str:
        return f"{counted(self.output_beats.elements, 'sum')} a cycle"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        first, second = (place_component(m, platform, fifo.name, fifo) for fifo in self._fifos)
        both_valid = named(m, "both_valid", first.o.valid & second.o.valid)
        for fifo, port in (first, self.i), (second, self.side):
            wiring.connect(m, wiring.flipped(port), fifo.i)
            m.d.comb += fifo.o.ready.eq(advance & both_valid)
        operands = {"first": first.o.payload, "second": second.o.payload}
        m.d.comb += [
            self.o.payload.eq(self._adders.emit(m, platform, advance, operands)["sums"]),
            self.o.valid.eq(Pipe(m, advance).delay_flag("valid", both_valid, self._adders.latency)),
        ]
        return m
