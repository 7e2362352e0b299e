import numpy as np
import pytest

from hwnn import build_core
from tests.hdl.folded.driver import access, answers_of, beats_of, simulate
from tests.hdl.onchip.oracle import next_noise, random_learner, update
from tests.networks import pick, random_codes


async def exchange(ctx, core, codes, rng, stalls):
    """Send one sample. Returns its answer, and the cycles from its first beat and from its last."""
    beats, entered, offering = beats_of(core, codes, rng), [], False
    for cycle in range(40 * core.interval):
        offering = len(entered) < len(beats) and (offering or rng.random() >= stalls)
        ready = rng.random() >= stalls
        ctx.set(core.i.valid, offering)
        ctx.set(core.i.payload, beats[len(entered)] if offering else 0)
        ctx.set(core.o.ready, ready)
        *_, taken, valid, answer = await ctx.tick().sample(core.i.ready, core.o.valid, core.o.payload)
        if offering and taken:
            entered.append(cycle)
            offering = False
        if valid and ready:
            return answer, cycle + 1, cycle - entered[-1]
    raise AssertionError("the core hangs")


def check_learner(network, rng, samples=6, **architecture):
    core = build_core(network, learn=True, **architecture)
    registers, learning = dict(core.weight_map.registers), network.learning

    async def bench(ctx):
        now, noise, rate, updates, errors = network, learning.first_noise, learning.rate, 0, 0
        for sample in range(samples):
            codes = random_codes(rng, core.input_beats.formats, 1)[0]
            codes[0] |= sample % 3 > 0
            learns, targets, inputs = codes[0], codes[1 : -network.inputs], codes[-network.inputs :]
            if sample == 4:
                code = int(rng.integers(learning.rate_q.max_code + 1))
                assert await access(ctx, core, registers["rate"], code) * learning.rate_q.step == rate
                rate = code * learning.rate_q.step
            stalls = 0.5 * (sample % 2)
            answer, took, latency = await exchange(ctx, core, codes, rng, stalls)
            assert [answer] == answers_of(now, inputs[None])
            saved = core.saved_by_inferring * (not learns)
            assert stalls or latency == core.latency - saved
            assert stalls or sample != 2 or took == core.interval - saved
            if learns:
                wanted = sum(
                    int(c) % (1 << f.width) << o
                    for c, f, o in zip(
                        targets, core.output_beats.formats, core.output_beats.offsets, strict=False
                    )
                )
                errors += learning.is_supervised and answer != wanted
                now = update(now, inputs.tolist(), targets.tolist(), noise, rate)
                noise, updates = next_noise(noise), updates + 1
        for address, word in np.transpose(core.weight_map.words(network, now)).tolist():
            assert await access(ctx, core, address) == word
        counts = [await access(ctx, core, registers[name]) for name in ("noise", "updates", "errors")]
        assert counts == [noise, updates, errors]

    simulate(core, bench)


def random_options(rng):
    return {
        "multipliers": pick(rng, [1, 2, 3, 8]),
        "family": pick(rng, ["ice40", "ecp5", "gowin"]),
        "mhz": pick(rng, [None, 10]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_every_rule_against_exact_fractions(seed):
    rng = np.random.default_rng(seed)
    check_learner(random_learner(seed), rng, **random_options(rng))
