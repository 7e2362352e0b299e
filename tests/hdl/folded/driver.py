"""A folded core in Amaranth's simulator, driven by code that shares nothing with the checker."""

import numpy as np
from amaranth.sim import Simulator
from msgspec.structs import asdict, replace

from hwnn import Format
from hwnn.model import Model
from tests.networks import pick, random_codes


def random_architecture(rng):
    return {
        "multipliers": int(pick(rng, [1, 2, 3, 4, 6, 9, 14, 25, 1000])),
        "family": pick(rng, ["ice40", "ice40", "ecp5", "gowin", "xilinx"]),
        "loadable": bool(rng.random() < 0.3),
        "beat": pick(rng, [None, None, 1, 2, 3, 5]),
        "plain": bool(rng.random() < 0.1),
        "mhz": pick(rng, [None, 10]),
    }


def beats_of(core, codes, rng):
    """A vector's beats, with noise in every bit that holds no element."""
    beats = core.input_beats
    word = int.from_bytes(rng.bytes(beats.width * beats.count // 8 + 1), "little")
    for code, offset, fmt in zip(codes.tolist(), beats.offsets, beats.formats, strict=True):
        mask = (1 << fmt.width) - 1
        word = word & ~(mask << offset) | (code & mask) << offset
    return [word >> beat * beats.width & (1 << beats.width) - 1 for beat in range(beats.count)]


def answers_of(network, codes):
    offsets = np.cumsum([0, *(each.width for each in network.output_formats)]).tolist()
    return [
        sum(
            code % (1 << each.width) << offset
            for code, each, offset in zip(row, network.output_formats, offsets, strict=False)
        )
        for row in Model(network)(codes).tolist()
    ]


async def stream(ctx, core, network, rng, vectors, offer=1, take=1):
    """Check so many answers. Returns the cycles in which each last beat entered, and each answer left."""
    codes = random_codes(rng, network.input_formats, vectors)
    beats, expected = [beat for row in codes for beat in beats_of(core, row, rng)], answers_of(network, codes)
    entered, left, offering = [], [], False
    for cycle in range(40 * vectors * (core.interval + core.latency)):
        offering = len(entered) < len(beats) and (offering or rng.random() < offer)
        ready = rng.random() < take
        ctx.set(core.i.valid, offering)
        ctx.set(core.i.payload, beats[len(entered)] if offering else 0)
        ctx.set(core.o.ready, ready)
        *_, taken, valid, answer = await ctx.tick().sample(core.i.ready, core.o.valid, core.o.payload)
        if offering and taken:
            entered.append(cycle)
            offering = False
        if valid:
            assert answer == expected[len(left)]
            left += [cycle] * ready
        if len(left) == vectors:
            last = Model(network).trace(codes[-1:])
            for (layer, neuron), wire in core.probes.items():
                assert ctx.get(wire) == int(last[layer][0, neuron]) % (1 << len(wire))
            ctx.set(core.i.valid, 0)
            return entered[core.input_beats.count - 1 :: core.input_beats.count], left
    raise AssertionError("the core hangs")


async def access(ctx, core, address, word=None):
    """Write `word` if there is one, and return the word that was there."""
    for signal, value in (
        (core.w.address, address),
        (core.w.data, word or 0),
        (core.w.write, word is not None),
    ):
        ctx.set(signal, value)
    ctx.set(core.w.valid, 1)
    (old,) = await ctx.tick().sample(core.w.read).until(core.w.ready)
    ctx.set(core.w.valid, 0)
    return old


def simulate(core, bench):
    simulator = Simulator(core)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


def check_core(core, rng):
    """Values, probes, latency and interval; and for a loadable core, other weights too."""

    async def bench(ctx):
        network = core.network
        await stream(
            ctx, core, network, rng, 5, pick(rng, [0.3, 1]), pick(rng, [0.1, 0.5, 2 / (core.interval + 2)])
        )
        if core.weight_map:
            network = reweighted(core, rng)
            addresses, old = core.weight_map.words(core.network, core.network)
            _, new = core.weight_map.words(core.network, network)
            for address, was, word in zip(addresses.tolist(), old.tolist(), new.tolist(), strict=True):
                assert await access(ctx, core, address, word) == was
        entered, left = await stream(ctx, core, network, rng, 9)
        assert left[0] - entered[0] == core.latency
        assert set(np.diff(left)) == {core.interval}

    simulate(core, bench)


def reweighted(core, rng):
    """The core's network with any other weights and biases that its port takes."""
    layers = list(core.network.layers)
    for table in core.weight_map.tables:
        fmt, shape = Format.parse(table.format), np.shape(getattr(layers[table.layer], table.kind))
        values = random_codes(rng, [fmt], int(np.prod(shape))).reshape(shape) * fmt.step
        changes = {
            table.kind: values,
            "bias_format" if table.kind == "bias" else "weight_format": table.format,
        }
        layers[table.layer] = type(layers[table.layer])(**{**asdict(layers[table.layer]), **changes})
    return replace(core.network, layers=tuple(layers))
