"""The host of a core that learns. Its model is the latest state that is known to be right.

A user's targets and learning rate, as a learning board takes them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.exporting.memory_images import learned_words
from hwnn.fpga.link import protocol as frames
from hwnn.fpga.link.host import FAILURES, FAULTY, NOISY, Host, reported
from hwnn.fpga.link.manifest import Manifest
from hwnn.fpga.link.protocol import Frame, Status
from hwnn.fpga.link.transports import Transport
from hwnn.model import to_codes
from hwnn.model.onchip import Learner, with_codes
from hwnn.spec import Format, Learning, Network, Neurons
from hwnn.spec.base import finite
from hwnn.verify.onchip import Mismatch


def target_codes(network: Network, targets: ArrayLike | None, rows: int, needed: bool) -> NDArray[np.int64]:
    if not needed:
        if targets is not None:
            raise HwnnError("this board's rule takes no targets; leave them out")
        return np.empty((rows, 0), np.int64)
    try:
        values = np.asarray(targets, float).reshape(rows, network.outputs)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise HwnnError(f"give {network.outputs} target(s) for each of the {rows:,} vector(s), as numbers")
    if network.classes and not np.isin(values, range(len(network.classes))).all():
        raise HwnnError(f"a target is the number of a class, from 0 to {len(network.classes) - 1}")
    return to_codes(values, network.output_formats)


def nearest_rate(learning: Learning, rate: float) -> float:
    stored = learning.rate_q
    if not stored.step / 2 < finite("the rate", rate) <= (most := stored.max_code * stored.step):
        raise HwnnError(
            f"the rate is {rate:g}, but this board takes {stored.step:.3g} to {most:.3g}; "
            "for another, build what `hwnn learn --start NET --epochs 0 --rate R` saves"
        )
    return round(rate / stored.step) * stored.step


Words = NDArray[np.int64]


class LearningHost(Host):
    """Damage can turn any bytes into a sample to learn, and the reset after it can cut an update short.

    So after any, the board is given the `model`'s weights and registers before it is sent more samples.
    """

    def __init__(self, port: Transport, manifest: Manifest, built: Network) -> None:
        super().__init__(port, manifest, built)
        assert manifest.weights
        self._map, self._registers = manifest.weights, dict(manifest.weights.registers)
        self.model, self._has_moved, self._in_step = Learner(built), False, False
        self._addresses = learned_words(self._map, built, self.model)[0]
        # A block is written whole, so the words beside the registers go with them.
        block_bits = self._link.block_bits
        self._near = self._addresses >> block_bits == self._registers["rate"] >> block_bits

    def restart(self) -> None:
        """A learning core has no sequence to begin."""

    def begin(self, network: Network) -> None:
        """Go on from a `network` in the built one's formats, with the registers as at power-up."""
        self.model = Learner(network)
        self.network, self._has_moved, self._in_step = network, False, False

    def take_over(self, other: "LearningHost") -> None:
        """Go on from where the host of another board is."""
        self.model, self.network, self._has_moved = other.model, other.network, other._has_moved

    def prepare(self, network: Network | None = None) -> None:
        if network is not None and (self._has_moved or network != self.network):
            self.begin(network)
        # It may have been programmed again since the last call.
        if not (self._in_step and self._asked_status() == Status.PASSED | Status.LOADED and self._in_step):
            self._restore()

    def keep(self) -> Network:
        """Make all that was learned the `network`. Otherwise, the next `prepare` undoes it."""
        self.network, self._has_moved = self.model.network, False
        return self.network

    def answers(self, codes: NDArray[Any]) -> NDArray[np.int64]:
        return np.concatenate([np.empty((0, self._built.outputs), np.int64), *self._sent(codes, False)])

    def feed_each(self, samples: NDArray[Any]) -> NDArray[np.int64]:
        """Send `samples` as `Learner.feed` takes them, and return the answers. Raises `Mismatch`."""
        self._has_moved, formats = True, self._built.output_formats
        answers = np.empty((len(samples), len(formats)), np.int64)
        with self._unless_interrupted():
            for row, answer in enumerate(each for frame in self._sent(samples, True) for each in frame):
                answers[row], wanted = answer, self.model.feed(samples[row])
                if (wrong := np.flatnonzero(answer != wanted)).size:
                    at = wrong[0]
                    raise self._differs(f"output {at}", answer[at], wanted[at], formats[at].step)
        return answers

    def set_rate(self, rate: float) -> None:
        if rate == self.model.rate:
            return
        with self._unless_interrupted():
            self.compare_registers()
            self.model.rate = rate
            if self._in_step:
                self._write(self._addresses[self._near], self._words(self.model)[self._near])

    def compare_registers(self) -> None:
        self._compared(self._near)

    def read_network(self) -> Network:
        """The network whose weights are read from the board. Raises `Mismatch` unless it is the model's."""
        words = self._compared(np.ones_like(self._near))
        by_address, codes = np.zeros(self._addresses.max() + 1, np.int64), []
        by_address[self._addresses] = words
        for table in self._map.tables:
            shape = getattr(self.model.layers[table.layer], table.kind).shape
            found = _code(by_address[table.addresses()], Format.parse(table.format))[: shape[0]]
            codes.append(found[:, : shape[1]] if table.kind == "weights" else found[:, 0])
        return with_codes(self.model.network, list(zip(codes[::2], codes[1::2], strict=True)))

    @contextmanager
    def _unless_interrupted(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._in_step = False
            raise

    def _sent(self, rows: NDArray[Any], learning: bool) -> Iterator[NDArray[np.int64]]:
        """Each frame's answers. The model must have learned them before the next are asked for."""
        step = min(self._vectors.most, len(rows) // (1 if learning else self.port.copies) + 1)

        def make(index: int) -> list[Frame]:
            if not self._in_step:  # Then no frame is on its way.
                self._restore()
            return [self._vectors.frame(rows[index * step : (index + 1) * step])]

        with self._unless_interrupted():
            self.prepare()
            replies = self._replies(-(-len(rows) // step), make, independent=not learning)
            for _, bits in replies if learning else reported(replies, step, len(rows)):
                self._on_time(bits)
                yield self._vectors.answers(bits)

    def _compared(self, chosen: NDArray[np.bool_]) -> Words:
        """The board's `chosen` words. A difference counts only if no damage could have caused it."""
        addresses, wanted = self._addresses[chosen], self._words(self.model)[chosen]
        with self._unless_interrupted():
            for _ in range(FAILURES):
                self.prepare()
                found = self._read(addresses)
                if not (wrong := np.flatnonzero(found != wanted)).size:
                    return found
                if self._in_step:
                    place, stored = self._named(addresses[at := wrong[0]])
                    got, right = _code(np.array([found[at], wanted[at]]), stored)
                    raise self._differs(place, got, right, stored.step)
        raise self._error(NOISY)

    def _restore(self) -> None:
        status = self._status()
        if status & (Status.PASSED | Status.LOADED) == Status.LOADED:
            self._put_at_rest(Learner(self._built))
            self._transfer(1, lambda _: [frames.self_test_frame(self._link, self._identity)])
            status = self._status()
        if Status.PASSED not in status:
            raise self._error(f"it failed its self-test; {FAULTY}")
        words = self._words(self.model)
        if Status.LOADED not in status and np.array_equal(words, self._words(Learner(self._built))):
            self._in_step = True
            return
        for _ in range(FAILURES):
            self._put_at_rest(self.model)
            self._in_step = True
            self._write(self._addresses[self._near], words[self._near])
            if self._in_step:
                return
        raise self._error(NOISY)

    def _put_at_rest(self, model: Learner) -> None:
        """Write the `model`'s words under a rate of zero, at which no damage can move a weight."""
        words = self._words(model) * (self._addresses != self._registers["rate"])
        for part in self._near, ~self._near:
            if part.any():
                self._write(self._addresses[part], words[part])

    def _words(self, model: Learner) -> Words:
        return learned_words(self._map, self._built, model)[1]

    def _named(self, address: int) -> tuple[str, Format]:
        for table in self._map.tables:
            for neuron, source in np.argwhere(table.addresses() == address):
                place = f"layers[{table.layer}].{table.kind}[{neuron}]"
                return place + f"[{source}]" * (table.kind == "weights"), Format.parse(table.format)
        name = next(name for name, each in self._registers.items() if each == address)
        return f"the register {name}", self.model.learning.rate_q if name == "rate" else Format(False, 32, 0)

    def _differs(self, place: str, got: float, wanted: float, step: float) -> Mismatch:
        return Mismatch.of_codes(self.model.updates, place, got, wanted, step)


def as_built(network: Network, built: Network) -> Network:
    """`network`, whose weights suit the core, in the formats and with the rule of the `built` one."""
    layers = [
        replace(old, weights=new.weights, bias=new.bias)
        if isinstance(old, Neurons) and isinstance(new, Neurons)
        else old
        for old, new in zip(built.layers, network.layers, strict=True)
    ]
    return replace(network, layers=tuple(layers), learning=built.learning)


def _code(words: Words, stored: Format) -> Words:
    """The port extends a code to 32 bits."""
    return words.astype(np.int32).astype(np.int64) if stored.signed else words
