import pytest
from amaranth.sim import Simulator

import hwnn
from hwnn import Dense, Network
from tests.networks import random_network

# Its three outputs are x, -x and 2x, in 10 bits.
TRIPLE = Network("triple", 1, "Q4.0", [Dense([[1], [-1], [2]], "linear", None, "Q10.0")])


def test_tlast_ends_each_answer_and_signs_fill_the_bytes():
    core, beats = hwnn.build_core(TRIPLE, interface="axis", stages=1), []

    async def source(context):
        context.set(core.i_last, 1)
        context.set(core.i.valid, 1)
        for byte in 0xA3, 0x0F:  # The high four bits hold no element.
            context.set(core.i.payload, byte)
            await context.tick().until(core.i.ready)
        context.set(core.i.valid, 0)

    async def sink(context):
        while len(beats) < 6:
            await context.tick().until(core.o.valid)  # So valid cannot be waiting for ready.
            context.set(core.o.ready, 1)
            beats.append((await context.tick().sample(core.o.payload, core.o_last))[2:])
            context.set(core.o.ready, 0)

    simulator = Simulator(core)
    simulator.add_clock(1e-6)
    simulator.add_testbench(source)
    simulator.add_testbench(sink)
    simulator.run_until(1e-4)
    assert beats == [(3, 0), (0xFFFD, 0), (6, 1), (0xFFFF, 0), (1, 0), (0xFFFE, 1)]


@pytest.mark.parametrize("inner", [{"stages": 0}, {"stages": 2}, {"multipliers": 2}])
def test_the_probes_show_the_inner_cores_neurons(inner):
    difference = Dense([[1, -1, 1]], "linear", None, "Q10.0")
    network = Network("probed", 1, "Q4.0", [*TRIPLE.layers, difference])
    core = hwnn.build_core(network, interface="axis", **inner)
    seen = {}

    async def bench(context):
        for signal, value in (core.i.payload, 3), (core.i_last, 1), (core.i.valid, 1), (core.o.ready, 1):
            context.set(signal, value)
        await context.tick().until(core.o.valid)
        seen.update({key: context.get(probe) for key, probe in core.probes.items()})

    simulator = Simulator(core)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run_until(1e-4)
    assert seen == {(0, 0): 3, (0, 1): -3 % 2**10, (0, 2): 6, (1, 0): 12}


@pytest.mark.parametrize(
    ("beat", "widths", "interval"), [(None, (8, 16), 3), (2, (8, 32), 2), (9, (8, 48), 1)]
)
def test_a_beat_has_as_many_elements_as_asked_and_one_moves_every_cycle(beat, widths, interval):
    core = hwnn.build_core(TRIPLE, interface="axis", beat=beat)
    assert (len(core.i.payload), len(core.o.payload), core.interval) == (*widths, interval)
    assert hwnn.check(core, simulator="amaranth").interval == interval


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_it_wraps_any_core(seed):
    inner = [{"stages": 0}, {"stages": 3}, {"multipliers": 3}, {"loadable": True}][seed % 4]
    network = random_network(seed, 32 if seed % 5 == 0 else 8)
    simulator = "native" if seed < 4 or seed == 7 else "amaranth"  # That one has many multipliers.
    verdict = hwnn.check(
        network, interface="axis", beat=seed % 3 + 1, simulator=simulator, vectors=30, **inner
    )
    assert verdict, verdict


def test_the_room_holds_the_ports_too():
    full = hwnn.build_core(TRIPLE, interface="axis", multipliers=1, loadable=True)
    with pytest.raises(hwnn.HwnnError, match="does not fit"):
        hwnn.build_core(TRIPLE, interface="axis", multipliers=1, loadable=True, room=full.core.resources)
    tight = hwnn.build_core(TRIPLE, interface="axis", multipliers=1, loadable=True, room=full.resources)
    assert not tight.resources.beyond(full.resources)
