"""The circuit that updates one neuron of a population per cycle: its activation, dynamics and read-out."""

from operator import or_

import numpy as np
from numpy.typing import NDArray

from hwnn.hdl.architecture import Architecture
from hwnn.hdl.compiler.arithmetic import add_terms, combination
from hwnn.hdl.compiler.layers import activate
from hwnn.hdl.compiler.words import ZERO, Bit, Word
from hwnn.hdl.event.fan_out import Connectivity
from hwnn.hdl.event.grouping import Site
from hwnn.hdl.event.streams import value_range
from hwnn.hdl.lib.circuit import Bus, NamedCircuit
from hwnn.hdl.lib.ranges import BIT, ValueRange
from hwnn.hdl.spiking.neurons import Dynamics, SteppedLayer, differs, dynamics_of, input_bits, parameters_of
from hwnn.spec import Events, Format, Lif, Linear
from hwnn.spec.formats import common_format

_ZERO = Word.constant(0)


class UpdateCircuit:
    """The update of any neuron of `wiring`, as a pipeline.

    Its inputs are "sum", "state", "parameters" and "bias", where there are any. It gives the next "sum" and
    "state", the neuron's "value", whether that "is_event", and whether the update "changed" anything. For
    spiking neurons, it also gives their "potential" and "output".

    Parameters
    ----------
    wiring : Connectivity
    architecture : Architecture
    loads_weights, loads_bias : bool
        Whether it must suit any weights, and any biases, of their formats.
    merges : bool
        Whether to keep a neuron's integrator in its sum, where events add to it directly, if that is exact.

    Attributes
    ----------
    logic : NamedCircuit
    sums : ValueRange
        The range of a stored sum.
    addend_shift : int
        How many more fraction bits that has than a weight times an event's value.
    bias : ValueRange or None
        The range of the channels' biases, unless they are one constant.
    parameters : dict of str to ndarray
        Each parameter that varies, with an element per neuron, in the order of the input "parameters".
    state_owners : list of (Site, int)
        Each layer with state, and its number of bits, in the order of the input "state".
    sum_owner : Site or None
        The layer whose integrator is in the sum.
    """

    def __init__(
        self,
        wiring: Connectivity,
        architecture: Architecture,
        *,
        loads_weights: bool,
        loads_bias: bool,
        merges: bool,
    ) -> None:
        self._wiring = wiring
        self._loads_bias = loads_bias
        self.logic = NamedCircuit(architecture)
        self.bias: ValueRange | None = None
        self.parameters: dict[str, NDArray[np.int64]] = {}
        self.state_owners: list[tuple[Site, int]] = []
        self.sum_owner: Site | None = None
        self._changes: list[Bit] = []
        group = wiring.group
        sites = [site for site in (group.neurons, group.readout) if site]

        lows, highs, product_bits = wiring.sum_bounds(loadable=loads_weights)
        self.sums = ValueRange.holding([min(lows), max(highs)], product_bits)
        totals = self._with_bias(lows, highs, product_bits)
        inputs = ValueRange.union(totals)._replace(fraction_bits=totals[0].fraction_bits)
        layer = wiring.layer
        is_exact = not layer or (
            layer.activation == Linear() and all(map(ValueRange.is_held_by, totals, layer.output_formats))
        )
        if merges and is_exact and sites:
            inputs = self._merge(sites[0], inputs)
        self.addend_shift = self.sums.fraction_bits - product_bits

        stored_sum = self.logic.add_input("sum", self.sums)
        value = self._biased(stored_sum, inputs.fraction_bits)
        if not self.sum_owner:
            value = value.within(max(value.low, inputs.low), min(value.high, inputs.high))
            self._changes += stored_sum.bits
        if not is_exact:
            value, inputs = self._activated(value, inputs.fraction_bits)
        for site in sites:
            value, inputs = self._stepped(site, value, inputs, stored_sum)
        self._finish(value, inputs.fraction_bits)

    def _with_bias(self, lows: list[int], highs: list[int], product_bits: int) -> list[ValueRange]:
        """The range of each channel's sum with its bias."""
        layer = self._wiring.layer
        biases = [(0, 0)] * len(lows)
        bias_bits = product_bits
        if layer and self._loads_bias:
            self.bias = ValueRange.of([layer.bias_q])
            biases = [self.bias.bounds] * len(lows)
            bias_bits = layer.bias_q.fraction_bits
        elif layer and layer.bias_codes.any():
            biases = [(code, code) for code in layer.bias_codes.tolist()]
            bias_bits = layer.bias_q.fraction_bits
            if len(set(biases)) > 1:
                self.bias = ValueRange.holding(layer.bias_codes, bias_bits)
        bits = max(product_bits, bias_bits)
        ranges = []
        for low, high, bias in zip(lows, highs, biases, strict=True):
            pairs = zip((low, high), bias, strict=True)
            ends = [(end << bits - product_bits) + (offset << bits - bias_bits) for end, offset in pairs]
            ranges.append(ValueRange(min(ends[0], 0), max(ends[1], 0), bits))
        return ranges

    def _dynamics(self, site: Site, inputs: ValueRange) -> Dynamics:
        assert isinstance(site.layer, SteppedLayer)
        parameters = parameters_of(site.layer, site.operand)
        return dynamics_of(site.layer, inputs, parameters, common_format(site.output.formats), site.period)

    def _merge(self, site: Site, inputs: ValueRange) -> ValueRange:
        """Widen `sums` to hold any integrator of `site` too, and return `inputs` in the same steps."""
        dynamics = self._dynamics(site, inputs)
        if not dynamics.integrator:
            return inputs
        self.sum_owner = site
        carried = dynamics.state[dynamics.integrator]
        sums = self.sums.finer(carried.fraction_bits)
        self.sums = ValueRange(sums.low + carried.low, sums.high + carried.high, carried.fraction_bits)
        return inputs.finer(carried.fraction_bits)

    def _biased(self, stored_sum: Word, bits: int) -> Word:
        """The sum and the bias, with so many fraction `bits`."""
        layer = self._wiring.layer
        value = stored_sum.shifted(bits - self.sums.fraction_bits)
        if not layer or not (self.bias or layer.bias_codes.any()):
            return value
        bias = (
            self.logic.add_input("bias", self.bias) if self.bias else Word.constant(int(layer.bias_codes[0]))
        )
        terms = [(1, value), (1 << bits - layer.bias_q.fraction_bits, bias)]
        return add_terms(self.logic.arithmetic, terms, "biased")

    def _parameter(self, name: str, values: NDArray[np.int64]) -> Word:
        """A parameter with these `values` by neuron: a constant, or the next bits of the input."""
        if (values == values[0]).all():
            return Word.constant(int(values[0]))
        self.parameters[name] = values
        return self.logic.add_input("parameters", ValueRange.holding([values.min(), values.max()]))

    def _activated(self, total: Word, sum_bits: int) -> tuple[Word, ValueRange]:
        """The synapses' own output. Each of their formats has a circuit, and a parameter selects one."""
        layer = self._wiring.layer
        assert layer
        circuit = self.logic.circuit
        formats: list[Format] = list(dict.fromkeys(layer.output_formats))
        bits = ValueRange.of(formats).fraction_bits
        choice = self._parameter(
            "format", np.resize(list(map(formats.index, layer.output_formats)), self._wiring.neurons)
        )
        value = _ZERO
        for number, fmt in enumerate(formats):
            code = activate(self.logic.arithmetic, layer, fmt, 0, sum_bits, combination([(1, total)]))
            aligned = code.shifted(bits - fmt.fraction_bits)
            value = (
                circuit.mux("output", circuit.equals("format", choice.bits, number), aligned, value)
                if number
                else aligned
            )
        return value, ValueRange.holding([value.low, value.high], bits)

    def _stepped(
        self, site: Site, value: Word, inputs: ValueRange, stored_sum: Word
    ) -> tuple[Word, ValueRange]:
        """The output of the neurons or read-out at `site`, and its range."""
        logic = self.logic
        assert isinstance(site.layer, SteppedLayer)
        bits = input_bits(site.layer, site.operand, inputs.fraction_bits)
        dynamics = self._dynamics(site, inputs.finer(bits))
        merged = dynamics.integrator if site is self.sum_owner else None
        stored = {name: numbers for name, numbers in dynamics.state.items() if name != merged}
        state = {name: logic.add_input("state", numbers) for name, numbers in stored.items()}
        parameters = {name: self._parameter(name, values) for name, values in dynamics.parameters.items()}
        at_rest = dict.fromkeys(dynamics.state, _ZERO)
        with logic.circuit.scope(f"layer{site.index}"):
            update = dynamics.update(
                logic.arithmetic, value.shifted(bits - inputs.fraction_bits), at_rest | state, parameters
            )
        for name, numbers in stored.items():
            logic.outputs["state"] = logic.outputs.get("state", ()) + update.state[name].resized(
                numbers.width
            )
            self._changes.append(differs(logic.arithmetic, state[name], update.state[name]))
        if stored:
            self.state_owners.append((site, sum(numbers.width for numbers in stored.values())))
        if merged:
            logic.write(Bus("sum", (self.sums,)), [update.state[merged]])
            self._changes.append(differs(logic.arithmetic, stored_sum, update.state[merged]))
        if isinstance(site.layer, Lif) and update.potential:
            logic.write(Bus.of_formats("potential", [site.layer.potential_q]), [update.potential])
            logic.write(Bus.of_formats("output", site.output.formats[:1]), [update.output])
            if site.layer.fires:  # The monitor shows every spike, even one that a read-out ignores.
                self._changes += update.output.bits
        return update.output, ValueRange.holding(
            [update.output.low, update.output.high], dynamics.output_bits
        )

    def _finish(self, value: Word, fraction_bits: int) -> None:
        logic = self.logic
        group = self._wiring.group
        outputs = value_range(Events(group.output))
        logic.write(Bus("value", (outputs,)), [value.shifted(outputs.fraction_bits - fraction_bits)])
        is_event = logic.circuit.gate("is_event", or_, [ZERO, *value.bits])
        logic.write(Bus("is_event", (BIT,)), [Word.of_bit(is_event)])
        if self._wiring.skips_neurons:
            # A neuron that gives an event and stays as it was will give that event again.
            changes = [*self._changes, ZERO if group.readout else is_event]
            logic.write(Bus("changed", (BIT,)), [Word.of_bit(logic.circuit.gate("changed", or_, changes))])
        logic.finish()
