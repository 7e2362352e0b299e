"""The plan of an STDP core: its circuits, memories, pipeline timing and estimated size."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import and_, or_

import numpy as np

from hwnn.errors import HwnnError
from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import Arithmetic, LinearCombination, fit_format
from hwnn.hdl.compiler.words import Bit, Word, constant_bits
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.layers import FoldedLayer
from hwnn.hdl.folded.memories import BankShape
from hwnn.hdl.folded.planning import RAM_PRICES, shortfall
from hwnn.hdl.folded.tiling import LayerGroup, Tiling
from hwnn.hdl.lib.circuit import Bus, NamedCircuit
from hwnn.hdl.lib.memory import MemoryShape, Storage, cheapest_storage
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.hdl.onchip.arithmetic import NOISE, add_dithered
from hwnn.hdl.onchip.plan import DEFAULT_MULTIPLIERS
from hwnn.hdl.spiking.neurons import LifDynamics, parameters_of
from hwnn.spec import Dense, Lif, Network
from hwnn.spec.network import learning_of

# The cycles from an operation's issue until its row of weights is addressed: one to read the list of spikes.
SOURCE_TIME = 2
# Logic cells of the controller and the weight port's registers: fixed, and for each bit of an address.
_CONTROL_CELLS = 400
_CELLS_PER_ADDRESS_BIT = 12


class StdpFormats:
    """The ranges and circuits of an STDP core, which do not depend on its number of lanes.

    Attributes
    ----------
    synapses : FoldedLayer
        The dense layer. Its sources are the inputs, and then any spikes that are fed back.
    group : LayerGroup
        That layer alone. Its activation unit adds the bias to a sum, and rounds it.
    traces : ValueRange
        The range of a trace.
    """

    def __init__(self, network: Network, style: Architecture) -> None:
        self.network = network
        self.learning = learning_of(network)
        self.style = style
        index = len(network.layers) - 2
        layer = network.layers[index]
        assert isinstance(layer, Dense)
        ranges = BIT, ValueRange.of(layer.output_formats)
        self.synapses = FoldedLayer(network, index, layer, fixed=False, learning_ranges=ranges)
        self.group = LayerGroup((self.synapses,), dsp=True, may_be_volatile=False, architecture=style)
        delta = self.learning.delta_q
        self.traces = ValueRange.holding([delta.max_code], delta.fraction_bits)

    def _advance_trace(
        self, logic: NamedCircuit, trace: Word, spike: Bit, leak: float, share: float
    ) -> tuple[Word, Word]:
        """A `trace` after its `leak`, and after a `spike` has then added this `share` of the input `rate`."""
        arithmetic = logic.arithmetic
        learning = self.learning
        rate = logic.add_input("rate", ValueRange.of([learning.rate_q]))
        rate_step = 2.0 ** (self.traces.fraction_bits - learning.rate_q.fraction_bits)
        amplitude = _scaled(arithmetic, rate, share * rate_step, "amplitude")
        decayed = _scaled(arithmetic, trace, 1 - leak, "decayed")
        gain = logic.circuit.mux("gain", spike, amplitude, Word.constant(0))
        raised = arithmetic.value(LinearCombination.of((1, 1), (decayed, gain)), name="raised")
        return decayed, fit_format(arithmetic, raised, learning.delta_q, "clamp", rectified=False)

    @cached_property
    def pre_trace(self) -> NamedCircuit:
        """The circuit from an input's `trace` and `spike` to its `raised` trace, beside that as `spiked`."""
        logic = NamedCircuit(self.style)
        trace = logic.add_input("trace", self.traces)
        (spike,) = logic.add_input("spike", BIT).bits
        _, raised = self._advance_trace(logic, trace, spike, self.learning.pre_leak, 1)
        logic.outputs |= {"raised": raised.resized(self.traces.width), "spiked": (spike,)}
        return logic.finish()

    @cached_property
    def neuron(self) -> NamedCircuit:
        """The circuit from a `neuron`'s index, `current` and `state`, with its trace, to its `next_state`.

        It also gives whether the neuron `fired`, and its `decayed` trace from before that.
        """
        logic = NamedCircuit(self.style)
        layer = self.network.layers[-1]
        assert isinstance(layer, Lif)
        parameters = parameters_of(layer, self.network.tensors[-2])
        dynamics = LifDynamics(layer, self.synapses.outputs, parameters, period=None)
        current = logic.add_input("current", self.synapses.outputs)
        neuron = logic.add_input("neuron", ValueRange.holding([self.synapses.neurons - 1]))
        own = {
            name: logic.arithmetic.table(neuron.bits, np.resize(values, 1 << len(neuron.bits)).tolist(), name)
            for name, values in parameters.items()
        }
        state = Bus("state", (self.traces, *dynamics.state.values()))
        trace, *variables = logic.read(state)
        update = dynamics.update(
            logic.arithmetic, current, dict(zip(dynamics.state, variables, strict=True)), own
        )
        (fired,) = update.output.resized(1)
        learning = self.learning
        decayed, raised = self._advance_trace(logic, trace, fired, learning.post_leak, learning.depression)
        logic.write(
            state._replace(name="next_state"), [raised, *map(update.state.__getitem__, dynamics.state)]
        )
        logic.outputs |= {"fired": (fired,), "decayed": decayed.resized(self.traces.width)}
        return logic.finish()

    @cached_property
    def weight_update(self) -> NamedCircuit:
        """The circuit from a weight's `code` to its `result`, which is the same unless there was a spike.

        It gains the trace `pre` if its neuron `fired`, and loses the trace `post` if its input `spiked`.
        """
        logic = NamedCircuit(self.style)
        arithmetic = logic.arithmetic
        circuit = logic.circuit
        fmt = self.synapses.layer.weight_q
        code = logic.add_input("code", self.synapses.weights)
        (fired,) = logic.add_input("fired", BIT).bits
        (spiked,) = logic.add_input("spiked", BIT).bits
        gain = circuit.mux("potentiation", fired, logic.add_input("pre", self.traces), Word.constant(0))
        loss = circuit.mux("depression", spiked, logic.add_input("post", self.traces), Word.constant(0))
        noise = logic.add_input("noise", NOISE)
        total = add_dithered(arithmetic, [(1, gain), (-1, loss)], self.traces.fraction_bits, noise, fmt, code)
        low, high = fmt.codes(self.learning.bounds).tolist()
        changes = circuit.logic("changes", or_, fired, spiked)
        is_below = arithmetic.at_least(total, low, "not_below") ^ 1
        is_above = arithmetic.at_least(total, high + 1, "above")
        cases = [
            (circuit.logic("bounded", and_, changes, is_beyond), constant_bits(bound, fmt.width))
            for is_beyond, bound in ((is_below, low), (is_above, high))
        ]
        logic.outputs["result"] = circuit.select("result", cases, total.resized(fmt.width))
        return logic.finish()


def _scaled(arithmetic: Arithmetic, word: Word, factor: float, name: str) -> Word:
    """`word` times a binary fraction, rounded down."""
    numerator, denominator = factor.as_integer_ratio()
    return arithmetic.value(
        LinearCombination.of([numerator], [word]), 0, denominator.bit_length() - 1, name=name
    )


@dataclass(frozen=True)
class StdpPlan:
    """An STDP core that works on `lanes` synapses per cycle, which belong to as many neurons.

    `ram_price` is the cost of a block RAM in logic cells. Each `_time` counts cycles from an issue.

    Attributes
    ----------
    pre_trace_time : int
        When an input's trace is ready to be written.
    weights_time, update_time : int
        When a row of weights has been read, and when it is ready to be written.
    biases_time, current_time, neuron_time : int
        When a neuron's bias has been read, its current is in a register, and its state can be written.
    """

    formats: StdpFormats
    lanes: int
    ram_price: float

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(self.formats.group, self.lanes, 1)

    @property
    def groups(self) -> int:
        return self.tiling.passes[0]

    @property
    def sources(self) -> int:
        return self.tiling.steps[0]

    @cached_property
    def banks(self) -> dict[str, BankShape]:
        return {name: replace(self.tiling.banks[name], learns=True) for name in ("weights", "biases")}

    @cached_property
    def memories(self) -> dict[str, MemoryShape]:
        formats = self.formats
        shapes = {
            "spike_list": (self.sources, self.sources.bit_length()),
            "pre_traces": (formats.network.inputs, formats.traces.width + 1),
            "states": (self.groups * self.lanes, len(formats.neuron.inputs["state"])),
        }
        others = {name: MemoryShape(max(rows, 2), width, 1) for name, (rows, width) in shapes.items()}
        return {name: bank.memory for name, bank in self.banks.items()} | others

    @cached_property
    def storage(self) -> dict[str, Storage]:
        family = self.formats.style.target
        return {
            name: cheapest_storage(family, shape, self.ram_price) for name, shape in self.memories.items()
        }

    @property
    def pre_trace_time(self) -> int:
        return 2 + self.formats.pre_trace.latency

    @property
    def weights_time(self) -> int:
        return SOURCE_TIME + self.storage["weights"].delay

    @property
    def update_time(self) -> int:
        return self.weights_time + self.formats.weight_update.latency

    @property
    def biases_time(self) -> int:
        return self.storage["biases"].delay

    @property
    def current_time(self) -> int:
        return self.biases_time + self.formats.group.activation.circuit.latency + 1

    @property
    def neuron_time(self) -> int:
        return self.current_time + self.formats.neuron.latency

    @property
    def max_latency(self) -> int:
        """The cycles from the last input to the answer, if every source spikes and every group fires."""
        inputs = self.formats.network.inputs
        # Each loop takes a cycle per operation, those of its pipeline, and one to end.
        listing = self.pre_trace_time + 1 + self.sources - inputs + 1
        summing = self.sources + self.weights_time + 1
        stepping = self.lanes + self.neuron_time + 1
        updating = inputs + self.update_time + 1
        return listing + self.groups * (summing + stepping + updating) + 1

    @cached_property
    def resources(self) -> Resources:
        """The estimated size of the core."""
        formats = self.formats
        activation = formats.group.activation
        cells = self.lanes * (formats.weight_update.cells + 2 * activation.sums.width + formats.traces.width)
        cells += activation.circuit.cells + formats.neuron.cells + formats.pre_trace.cells
        cells += self.memories["states"].width + formats.traces.width + self.groups * self.lanes
        cells += sum(bank.port_cells for bank in self.banks.values())
        cells += _CONTROL_CELLS + _CELLS_PER_ADDRESS_BIT * self.tiling.cycles.bit_length()
        return sum((storage.cost for storage in self.storage.values()), Resources(cells))


def plan_stdp(network: Network, architecture: Architecture) -> StdpPlan:
    """Return the fastest plan within the architecture's multipliers and room, or raise `HwnnError`."""
    formats = StdpFormats(network, architecture.style)
    ram_worth = architecture.target.ram_worth
    room = architecture.bound
    # With more lanes than sources, a tiling would have several activation units.
    max_lanes = min(architecture.multipliers or DEFAULT_MULTIPLIERS, formats.synapses.size)
    _, neurons, sources = formats.group.sizes.T
    for lanes in sorted(neurons[(sources == 1) & (neurons <= max_lanes)].tolist(), reverse=True):
        for factor in RAM_PRICES:
            plan = StdpPlan(formats, lanes, ram_worth * factor)
            if not plan.resources.beyond(room):
                return plan
    smallest = StdpPlan(formats, 1, ram_worth)
    raise HwnnError(shortfall(network.name, smallest.resources, room, formats.synapses.weight_count))
