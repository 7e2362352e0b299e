"""A network that listens to an I2S microphone with no host, and the simulation of that through its pins."""

import math
from typing import Any

import numpy as np
from amaranth import Cat, Module, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from hwnn.errors import HwnnError
from hwnn.hdl import Core, Resources
from hwnn.hdl.lib.control import Block, named
from hwnn.spec import Network
from hwnn.verify.native import Simulation

# A sample takes 64 periods of SCK: a slot of 32 bits for the left channel, and one for the right.
FRAME_BITS = 64
HALF_PERIODS = 2 * FRAME_BITS
MIN_HALF_PERIOD = 2

_MAX_SAMPLE_BITS = 24
# A network that takes a whole clip is busy for long after each, so its samples wait in a FIFO.
_FIFO_DEPTH = 512
_RAM_BITS = 4096
# With the multiplexers in the shell.
_CELLS = 100
_FIFO_CELLS = 70
_CHUNK_CYCLES = 2**15


def check_listens(network: Network, rate: int) -> None:
    """Raise unless `network` takes what a microphone gives at `rate`: a sample, or a clip with no state."""
    stored, *others = set(network.input_formats)
    is_mono = network.inputs == network.tensors[0].shape[0]
    is_sound = is_mono and not others and stored.signed and stored.width <= _MAX_SAMPLE_BITS
    if not is_sound or (network.inputs > 1 and (network.has_state or network.is_multirate)):
        raise HwnnError(
            f"a microphone gives one channel of signed samples, of up to {_MAX_SAMPLE_BITS} bits, and "
            f"{network.name} has other inputs; train it on such sound, or leave out --microphone"
        )
    audio = network.audio
    if audio and audio.rate != rate:
        raise HwnnError(
            f"{network.name} takes sound at {audio.rate:,} Hz, not {rate:,}; give --microphone {audio.rate}"
        )
    # The microphone's highest bits are the codes, so its full scale must be that of the format.
    sample_bits = audio.bits if audio else stored.width
    gain = stored.step * 2.0 ** (stored.width - sample_bits)
    scalings = {(column.offset, column.scale) for column in network.data_columns if not column.ignore}
    if scalings != {(0, gain)} and (audio or scalings != {(0, 1)}):
        raise HwnnError(
            f"a microphone's samples reach the core unscaled, but {network.name} expects them scaled or in "
            f"another format; train or import it with --input-format Q{sample_bits}.0"
        )


def listener_resources(network: Network) -> Resources:
    """Estimate what a `Listener` adds to a shell on an iCE40."""
    if network.inputs == 1:
        return Resources(_CELLS)
    return Resources(
        _CELLS + _FIFO_CELLS, math.ceil(_FIFO_DEPTH * network.input_formats[0].width / _RAM_BITS)
    )


def listening_interval(core: Core) -> int:
    """Return the fewest cycles between samples at which a `Listener` is sure to lose none.

    A sample of a clip waits for at most two of the core's intervals: the last clip's, and its own.
    """
    if core.network.inputs == 1:
        return core.sample_interval
    busy = max(core.interval, core.latency + core.frame_beats)
    return math.ceil(busy / min(core.network.inputs, _FIFO_DEPTH // 2))


def half_period_for(clock_hz: float, rate: float) -> int:
    """Return the cycles per half period of SCK that come nearest to `rate` samples per second."""
    return max(round(clock_hz / rate / HALF_PERIODS), MIN_HALF_PERIOD)


def real_rate(clock_hz: float, rate: float) -> float:
    """Return the samples per second that `half_period_for` gives."""
    return clock_hz / HALF_PERIODS / half_period_for(clock_hz, rate)


class I2sReceiver(Block):
    """An I2S controller, which receives the highest `bits` of the left channel.

    Members
    -------
    half_period : In(divider_bits)
        The clock cycles for which `sck` is high, and low. It is at least `MIN_HALF_PERIOD`.
    sck, ws : Out(1)
        The bit clock, and the word select, which is low for the left channel.
    sd : In(1)
        The data, which is sampled as `sck` rises. A word starts one bit after `ws` changes.
    o : Out(stream)
        The samples. Each is offered until the next one replaces it.
    lost : Out(1)
        Whether a sample was replaced before it was taken, since the reset.
    """

    def __init__(self, bits: int, divider_bits: int) -> None:
        pins = {"sck": Out(1), "ws": Out(1, init=1), "sd": In(1)}
        super().__init__(
            {"half_period": In(divider_bits), **pins, "o": Out(stream.Signature(bits)), "lost": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        timer = Signal(len(self.half_period), init=1)
        toggles = named(m, "toggles", timer == self.half_period)
        position = Signal(range(FRAME_BITS // 2), init=FRAME_BITS // 2 - 1)
        phase = Cat(self.sck, position, self.ws)
        m.d.sync += timer.eq(timer + 1)
        with m.If(toggles):
            m.d.sync += [timer.eq(1), phase.eq(phase + 1)]

        word = Signal(len(self.o.payload), reset_less=True)
        is_whole = Signal()
        rises = named(m, "rises", toggles & ~self.sck)
        with m.If(rises):
            m.d.sync += word.eq(Cat(self.sd, word[:-1]))
        m.d.sync += is_whole.eq(rises & ~self.ws & (position == len(word)))
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        with m.If(is_whole):
            m.d.sync += [self.o.payload.eq(word), self.o.valid.eq(1)]
            m.d.sync += self.lost.eq(self.lost | self.o.valid & ~self.o.ready)
        return m


class Listener(Block):
    """Feeds a `core` from a microphone, a sample per beat, while it is `enabled`, and shows each answer.

    Members
    -------
    enabled : In(1)
    i2s_half_period, i2s_sck, i2s_ws, i2s_sd, lost
        As for `I2sReceiver`. The half period is a port so that a simulation can use a higher sample rate.
    starting : Out(1)
        High for a cycle before the first sample. It must reset the core.
    running : Out(1)
        Whether the core is the listener's.
    samples : Out(stream)
        To the core.
    answers : In(stream)
        From the core.
    answer, answered : Out(answer_bits), Out(1)
        The latest answer, and a level that toggles with each.
    """

    def __init__(self, core: Core, half_period: int) -> None:
        bits = core.network.input_formats[0].width
        answer_bits = core.output_beats.width
        self._takes_clips = core.network.inputs > 1
        divider_bits = half_period.bit_length()
        self._receiver = I2sReceiver(bits, divider_bits)
        super().__init__(
            {
                "enabled": In(1),
                "i2s_half_period": In(divider_bits),
                "i2s_sck": Out(1),
                "i2s_ws": Out(1),
                "i2s_sd": In(1),
                "lost": Out(1),
                "starting": Out(1),
                "running": Out(1),
                "samples": Out(stream.Signature(bits)),
                "answers": In(stream.Signature(answer_bits)),
                "answer": Out(answer_bits),
                "answered": Out(1),
            }
        )

    @property
    def pins(self) -> list[Signal]:
        """The signals that are ports of the shell."""
        return [self.i2s_half_period, self.i2s_sck, self.i2s_ws, self.i2s_sd, self.answer, self.answered]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        receiver = self._receiver
        m.submodules.receiver = ResetInserter(~self.running)(receiver)
        wanted = named(m, "wanted", self.enabled & self.i2s_half_period.any())
        m.d.sync += self.starting.eq(wanted & ~self.starting & ~self.running)
        m.d.sync += self.running.eq(wanted & (self.starting | self.running))
        samples = receiver.o
        if self._takes_clips:
            fifo = SyncFIFOBuffered(width=len(samples.payload), depth=_FIFO_DEPTH + 1)
            m.submodules.fifo = ResetInserter(~self.running)(fifo)
            wiring.connect(m, samples, fifo.w_stream)
            samples = fifo.r_stream
        wiring.connect(m, samples, wiring.flipped(self.samples))
        m.d.comb += [
            receiver.half_period.eq(self.i2s_half_period),
            receiver.sd.eq(self.i2s_sd),
            self.i2s_sck.eq(receiver.sck),
            self.i2s_ws.eq(receiver.ws),
            self.lost.eq(receiver.lost),
            self.answers.ready.eq(self.running),
        ]
        with m.If(self.answers.valid & self.running):
            m.d.sync += [self.answer.eq(self.answers.payload), self.answered.eq(~self.answered)]
        return m


def play(
    simulation: Simulation, samples: NDArray[np.int64], bits: int, half_period: int, start_cycles: int
) -> NDArray[np.int64] | None:
    """Be the microphone of a shell that has just been reset, and return the answers that its pins show.

    The result is None unless its clocks start within `start_cycles`, and then keep to I2S. A bit is right
    only in the two cycles around the rising edge. The bits that are no part of a sample are random.
    """
    # With a half period of 0, a shell waits to listen. So its start-up can be simulated in long runs.
    for _ in range(0, start_cycles, _CHUNK_CYCLES):
        simulation.run(min(start_cycles, _CHUNK_CYCLES), {"i2s_half_period": 0})
    for _ in range(HALF_PERIODS * half_period):
        simulation.run(1, {"i2s_half_period": half_period})
        if not simulation["i2s_ws"][0, 0]:
            break

    position, within = np.divmod(np.arange(HALF_PERIODS * half_period), 2 * half_period)
    clocks = {"i2s_sck": within >= half_period, "i2s_ws": position >= FRAME_BITS // 2}
    is_unsettled = (within != half_period - 1) & (within != half_period)
    frames = np.random.default_rng(0).integers(0, 2, (len(samples), FRAME_BITS), np.uint8)
    frames[:, 1 : bits + 1] = samples[:, None] >> np.arange(bits)[::-1] & 1
    answers = []
    count = max(_CHUNK_CYCLES // len(position), 1)
    for start in range(0, len(frames), count):
        levels = frames[start : start + count, position] ^ is_unsettled
        pins = simulation.run(levels.size, {"i2s_sd": levels.reshape(-1, 1, 1)})
        if any((pins[name].reshape(levels.shape) != wanted).any() for name, wanted in clocks.items()):
            return None
        toggled = np.append(pins["answered"], simulation["answered"])
        shown = np.append(pins["answer"], simulation["answer"])
        answers.append(shown[1:][toggled[1:] != toggled[:-1]])
    return np.concatenate(answers).astype(np.int64)
