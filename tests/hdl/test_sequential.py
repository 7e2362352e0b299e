"""Stages that hwnn does not have, joined by `Sequential` and found by the folded core's planner."""

from functools import singledispatch

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import fifo, wiring

from hwnn import Dense, Network, Products, build_core
from hwnn.hdl import Architecture, Resources
from hwnn.hdl.folded import planning
from hwnn.hdl.folded.layers import vector_range
from hwnn.hdl.folded.stages import layer_stages
from hwnn.hdl.lib.stage import AlignedBeats, Stage
from hwnn.hdl.sequential import Sequential, unfolded_stage
from hwnn.spec import Beats
from tests.hdl.folded.driver import check_core, simulate, stream

WORD = "UQ4.0"


def scaling(*weights):
    return Dense(np.diag(weights), "linear", None, WORD, overflow="wrap")


class AddInputs(Stage):
    """Adds the core's inputs, which wait in a FIFO, to the outputs of the layer before."""

    latency = 0
    source = -1

    def __init__(self, index, beats, depth):
        self.side_beats = beats
        self._depth = depth
        super().__init__("residual", range(index, index + 1), beats, beats)

    def elaborate(self, platform):
        m = Module()
        m.submodules.queue = queue = fifo.SyncFIFO(width=self.side_beats.width, depth=self._depth)
        wiring.connect(m, wiring.flipped(self.side), queue.w_stream)
        for lane in range(self.side_beats.elements):
            total = self.i.payload.word_select(lane, 4) + queue.r_data.word_select(lane, 4)
            m.d.comb += self.o.payload.word_select(lane, 4).eq(total)
        m.d.comb += [
            self.o.valid.eq(self.i.valid & queue.r_rdy),
            self.i.ready.eq(self.o.ready & queue.r_rdy),
            queue.r_en.eq(self.o.valid & self.o.ready),
        ]
        return m


@pytest.mark.parametrize("beat", [1, 2])
@pytest.mark.parametrize("depth", [1, 8])
def test_a_second_input_comes_through_a_fifo_that_may_fill(depth, beat):
    # 2x + x is 3x, which the model computes as 1x and then 3x.
    network = Network("net", 2, WORD, [scaling(2, 4), scaling(1, 1)])
    reference = Network("net", 2, WORD, [scaling(1, 1), scaling(3, 5)])
    first = unfolded_stage(network, range(1), Architecture(stages=3))
    stages = [first, AddInputs(1, first.output_beats, depth)]
    core = Sequential(network, Architecture(), stages, Beats.of(network.input_formats, beat))
    assert core.latency == (4 if beat == 1 else 3)
    core.probes = {key: probe for key, probe in core.probes.items() if key[0] == 1}

    async def bench(ctx):
        rng = np.random.default_rng(0)
        for offer, take in (1, 1), (1, 0.2), (0.3, 0.7):
            await stream(ctx, core, reference, rng, 12, offer, take)

    simulate(core, bench)


class PassThrough(Stage):
    latency = 0

    @property
    def resources(self):
        return Resources(1)

    def elaborate(self, platform):
        m = Module()
        wiring.connect(m, wiring.flipped(self.i), wiring.flipped(self.o))
        return m


def test_a_registered_layer_streams_and_does_not_grow_with_its_input(monkeypatch):
    registry = singledispatch(layer_stages.dispatch(object))
    monkeypatch.setattr(planning, "layer_stages", registry)

    @registry.register
    def _(layer: Products, site, inputs):
        formats = site.network.formats[site.index + 1]
        outputs = AlignedBeats(formats, inputs.elements, vector_range(site.network, site.index + 1))
        return [PassThrough(site.name, site.layers, inputs, outputs)]

    for size in 12, 48:
        layers = [Products([[index] for index in range(size)]), Dense([[1] * size], "linear", None, "UQ10.0")]
        core = build_core(Network("net", size, WORD, layers), multipliers=2)
        assert [stage.name for stage in core.children] == ["layer0", "layer1", "collector"]
        assert core.children[0].input_beats.elements == 2
        check_core(core, np.random.default_rng(0))
