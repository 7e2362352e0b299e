"""The streaming stage of a `Scale` layer of one channel, such as that of an image's raw pixels."""

from functools import cached_property, partial
from typing import Any

from amaranth import Module

from hwnn._util.text import counted
from hwnn.hdl.compiler.arithmetic import LinearCombination
from hwnn.hdl.compiler.layers import activate
from hwnn.hdl.families import Resources
from hwnn.hdl.folded.stages import LayerSite, layer_stages
from hwnn.hdl.lib.circuit import Bus, CircuitComponent, NamedCircuit
from hwnn.hdl.lib.control import Pipe
from hwnn.hdl.lib.stage import AlignedBeats, Stage
from hwnn.hdl.primitives import place_copy
from hwnn.spec import Scale


@layer_stages.register
def _scale_stages(layer: Scale, site: LayerSite, inputs: AlignedBeats) -> list[Stage]:
    assert len(layer.weights) == 1  # Otherwise the network has an `EngineCore`.
    return [StreamingScale(layer, site, inputs)]


class StreamingScale(Stage):
    """A pipeline with the layer's one neuron, whose gain is built in, for each element of a beat.

    Members
    -------
    i, o : stream
        Both have the same elements per beat.
    """

    input_beats: AlignedBeats
    output_beats: AlignedBeats

    def __init__(self, layer: Scale, site: LayerSite, inputs: AlignedBeats) -> None:
        self._layer = layer
        self._architecture = site.architecture.style
        super().__init__(site.name, site.layers, inputs, site.output_beats(inputs.elements))
        self.additions = len(inputs.formats)

    @cached_property
    def _neuron(self) -> NamedCircuit:
        layer = self._layer
        inputs = self.input_beats.value_range
        product_bits = inputs.fraction_bits + layer.weight_q.fraction_bits
        sum_bits = max(product_bits, layer.bias_q.fraction_bits)
        gain = int(layer.weight_codes[0, 0]) << sum_bits - product_bits
        bias = int(layer.bias_codes[0]) << sum_bits - layer.bias_q.fraction_bits
        logic = NamedCircuit(self._architecture)
        product = LinearCombination.of([gain], [logic.add_input("element", inputs)])
        code = activate(logic.arithmetic, layer, layer.output_formats[0], bias, sum_bits, product)
        logic.write(Bus("result", (self.output_beats.value_range,)), [code])
        return logic.finish()

    @cached_property
    def latency(self) -> int:  # type: ignore[override]
        return self._neuron.latency

    @property
    def resources(self) -> Resources:
        return Resources(self._neuron.cells * self.input_beats.elements)

    @property
    def summary(self) -> str:
        return f"{counted(self.input_beats.elements, 'input')} a cycle"

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += [
            self.i.ready.eq(self.o.ready | ~self.o.valid),
            self.o.valid.eq(Pipe(m, self.i.ready).delay_flag("valid", self.i.valid, self.latency)),
        ]
        make = partial(CircuitComponent, self._neuron)
        for lane in range(self.input_beats.elements):
            element = self.i.payload.word_select(lane, self.input_beats.value_range.width)
            result = self.o.payload.word_select(lane, self.output_beats.value_range.width)
            place_copy(
                m,
                platform,
                f"{self.name}_neuron",
                lane,
                make,
                advance=self.i.ready,
                element=element,
                result=result,
            )
        return m
