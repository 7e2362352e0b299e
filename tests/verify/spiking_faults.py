"""Faults to plant in the Verilog of spiking cores, mostly by patching their generator. Each is in one place.

A function of `FAULTS` takes a network and the options of its core. It yields each place, with a function
that writes the Verilog with the fault there.
"""

import re
from functools import partial
from math import ceil
from unittest.mock import patch

import numpy as np
from amaranth import Module, Mux, Signal
from amaranth.lib import fifo
from msgspec.structs import replace

from hwnn import Lif, build_core
from hwnn.hdl.event import population
from hwnn.hdl.event.population import Population
from hwnn.hdl.event.streams import SHALLOW_QUEUE, EventQueue

# One event in so many is lost or repeated.
RARITY = 200


def verilog(network, options):
    core = build_core(network, **options)
    return core.verilog() + core.simulation_models()


def _patched(owner, name, stand_in, network, options):
    with patch.object(owner, name, stand_in):
        return verilog(network, options)


def _stages(network, options, kind):
    return [stage for stage in build_core(network, **options).children if isinstance(stage, kind)]


def _queue_faults(kind, network, options):
    right = EventQueue.elaborate

    def elaborate(self, platform, place):
        if self.name != place:
            return right(self, platform)
        m = Module()
        style = fifo.SyncFIFO if self.backlog == SHALLOW_QUEUE else fifo.SyncFIFOBuffered
        m.submodules.fifo = queue = style(width=len(self.i.payload), depth=self.backlog)
        is_event = self.i.valid & ~self.i.payload[-1]
        events = Signal(range(RARITY))
        is_due = is_event & (events == RARITY - 1)
        with m.If(is_event & queue.w_rdy):
            m.d.sync += events.eq(Mux(is_due, 0, events + 1))
        ready = {"lost": queue.w_rdy, "repeated": queue.w_rdy & ~is_due, "full": queue.w_rdy | is_event}
        m.d.comb += [
            self.i.ready.eq(ready[kind]),
            queue.w_en.eq(self.i.valid & ~is_due if kind == "lost" else self.i.valid),
            queue.w_data.eq(self.i.payload),
            queue.r_en.eq(self.o.ready),
            self.o.valid.eq(queue.r_rdy),
            self.o.payload.eq(queue.r_data),
        ]
        return m

    for stage in _stages(network, options, EventQueue):

        def stand_in(self, platform, place=stage.name):
            return elaborate(self, platform, place)

        yield stage.name, partial(_patched, EventQueue, "elaborate", stand_in, network, options)


def _hazard(stage, m, data, is_hit, write, written):
    """Neuron 0 reads its sum before the event just ahead of this one has been added."""
    window = max(ceil(stage.cycles_for(2) - stage.cycles_for(1)), 2)
    recent = Signal(range(window + 1))
    added = Signal(len(data))
    m.d.sync += recent.eq(Mux(recent, recent - 1, 0))
    with m.If(is_hit):
        m.d.sync += [recent.eq(window), added.eq(written - data)]
    return write, Mux(is_hit & (recent != 0), written - added, written)[: len(data)]


def _survivor(stage, m, data, is_hit, write, written):
    """Only the first reset after power-up clears neuron 0."""
    since_reset = Signal()
    ever = Signal(reset_less=True)
    with m.If(is_hit):
        m.d.sync += [since_reset.eq(1), ever.eq(1)]
    return write & ~(is_hit & ever & ~since_reset), written


def _memory_faults(fault, network, options):
    place_memory = population._place_memory
    right = Population.elaborate

    def place_faulty(stage, m, platform, name, storage, read, stored, write, written):
        # A reset must clear the state's memory, and where there is none, the potentials are with the sums.
        if name == ("states" if fault is _survivor and "state" in stage.datapath.memories else "sums0"):
            enable, written = fault(
                stage, m, stored, write.enable & (write.address == 0), write.enable, written
            )
            write = write._replace(enable=enable)
        place_memory(m, platform, name, storage, read, stored, write, written)

    for stage in _stages(network, options, Population):

        def elaborate(self, platform, place=stage.name):
            stand_in = partial(place_faulty, self) if self.name == place else place_memory
            with patch.object(population, "_place_memory", stand_in):
                return right(self, platform)

        if stage.monitors:
            yield stage.name, partial(_patched, Population, "elaborate", elaborate, network, options)


def _surviving_state(network, options):
    if _stages(network, options, Population):
        yield from _memory_faults(_survivor, network, options)
        return
    text = verilog(network, options)
    for clear in re.finditer(r"(?<!else )if \(\w+(?=\) (layer\d+)_step_neuron0_potential <= )", text):
        yield clear[1], partial(" & ~rst".join, [text[: clear.end()], text[clear.end() :]])


def _neuron_faults(change, network, options):
    """The core of another network, whose layer of neurons has the fields that `change` gives."""
    for index, layer in enumerate(network.layers):
        fields = change(layer, network.tensors[index].size) if isinstance(layer, Lif) else None
        if fields:
            layers = list(network.layers)
            layers[index] = replace(layer, **fields)
            yield f"layer{index}", partial(verilog, replace(network, layers=tuple(layers)), options)


def _wrong_leak(layer, neurons):
    """The last neuron's leak is out by 1/64."""
    leaks = np.resize(layer.leak, neurons).astype(float)
    leaks[-1] += 1 / 64 if leaks[-1] < 0.5 else -1 / 64
    return {"leak": leaks.tolist()}


def _wrong_comparison(layer, neurons):
    return {"strict": not layer.strict} if layer.fires else None


FAULTS = {
    "a lost event": partial(_queue_faults, "lost"),
    "a repeated event": partial(_queue_faults, "repeated"),
    "a full queue that drops": partial(_queue_faults, "full"),
    "a read-after-write hazard": partial(_memory_faults, _hazard),
    "a wrong leak": partial(_neuron_faults, _wrong_leak),
    ">= for >": partial(_neuron_faults, _wrong_comparison),
    "state that survives a reset": _surviving_state,
}
