"""The host of a core that learns on the chip, which it checks against the model and restores after damage."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from hwnn.errors import HwnnError
from hwnn.exporting.memory_images import learned_words
from hwnn.fpga.link.host import FAULTY, MAX_FAILURES, NOISY, Host, ReplayLog, with_progress
from hwnn.fpga.link.manifest import Manifest
from hwnn.fpga.link.protocol import Frame, Status, reset_frame
from hwnn.fpga.link.transports import Transport
from hwnn.model import to_codes
from hwnn.model.onchip import Learner, with_codes
from hwnn.spec import Format, Learning, Network, Neurons
from hwnn.spec.base import finite
from hwnn.verify.onchip import Mismatch

Words = NDArray[np.int64]


def target_codes(network: Network, targets: ArrayLike | None, rows: int, needed: bool) -> NDArray[np.int64]:
    """Check a user's `targets`, and return their codes, with a row per vector.

    Targets are real values, or for a classifier the indices of classes. If none is `needed`, the rows are
    empty.
    """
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
    """Round a learning rate to the core's format, or raise if it is out of range."""
    stored = learning.rate_q
    highest = stored.max_code * stored.step
    if not stored.step / 2 < finite("the rate", rate) <= highest:
        raise HwnnError(
            f"the rate is {rate:g}, but this board takes {stored.step:.3g} to {highest:.3g}; "
            "for another, build what `hwnn learn --start NET --epochs 0 --rate R` saves"
        )
    return round(rate / stored.step) * stored.step


class LearningHost(Host):
    """The host of a learning core. Its `model` is the latest state that is known to be right.

    Damage can turn any bytes into a sample to learn, and the reset after it can cut an update short. So after
    any damage, the board is given the model's weights and registers before it is sent more samples.

    The reset also clears any potentials and traces. They are rebuilt by replaying the steps that were only
    answered, but those that were learned cannot be sent again. So the model, too, goes on from rest.
    """

    def __init__(self, port: Transport, manifest: Manifest, built: Network) -> None:
        super().__init__(port, manifest, built)
        assert manifest.weights
        self._map = manifest.weights
        self._registers = dict(manifest.weights.registers)
        self.model = Learner(built)
        # Whether the model has learned anything since `network` was set.
        self._has_learned = False
        self._in_sync = False
        self._addresses = learned_words(self._map, built, self.model)[0]
        # A block is written whole, so the words beside the registers go with them.
        block_bits = self._link.block_bits
        self._in_register_block = self._addresses >> block_bits == self._registers["rate"] >> block_bits

    def restart(self) -> None:
        """Begin a new sequence, if the network has potentials and traces."""
        # The steps that were answered since the last that was learned.
        self._replay = None
        self._must_replay = self._built.has_state

    reset = restart

    def begin(self, network: Network) -> None:
        """Go on from a `network` in the built one's formats, with the registers as at power-up."""
        self.model = Learner(network)
        self.network = network
        self._has_learned = False
        self._in_sync = False
        self.restart()

    def take_over(self, other: "LearningHost") -> None:
        """Go on from where the host of another board is."""
        self.model = other.model
        self.network = other.network
        self._has_learned = other._has_learned

    def prepare(self, network: Network | None = None) -> None:
        if network is not None and (self._has_learned or network != self.network):
            self.begin(network)
        # It may have been programmed again since the last call.
        is_loaded = self._in_sync and self._read_status() == Status.PASSED | Status.LOADED
        if not (is_loaded and self._in_sync):  # Damage while asking clears `_in_sync`.
            self._restore()

    def keep(self) -> Network:
        """Make all that was learned the `network`. Otherwise, the next `prepare` undoes it."""
        self.network = self.model.network
        self._has_learned = False
        return self.network

    def answers(self, codes: NDArray[Any]) -> NDArray[np.int64]:
        if self._built.has_state and not self._replay:
            self._replay = ReplayLog(self.model.network, self._vectors)
        parts = [np.empty((0, self._built.outputs), np.int64)]
        done = 0
        for answers in self._send(codes, learning=False):
            parts.append(answers)
            if self._replay:
                steps = codes[done : done + len(answers)]
                self.model.answer(steps)
                self._replay.add(steps)
            done += len(answers)
        return np.concatenate(parts)

    def feed_each(self, samples: NDArray[Any]) -> NDArray[np.int64]:
        """Send `samples` as `Learner.feed` takes them, and return the answers. Raises `Mismatch`."""
        self._has_learned = True
        formats = self._built.output_formats
        answers = np.empty((len(samples), len(formats)), np.int64)
        with self._out_of_sync_on_error():
            for row, answer in enumerate(chain.from_iterable(self._send(samples, learning=True))):
                answers[row] = answer
                self._replay = None
                wanted = self.model.feed(samples[row])
                wrong = np.flatnonzero(answer != wanted)
                if wrong.size:
                    index = wrong[0]
                    raise self._mismatch(f"output {index}", answer[index], wanted[index], formats[index].step)
        return answers

    def set_rate(self, rate: float) -> None:
        """Give the board and the model a learning rate that the core's format holds."""
        if rate == self.model.rate:
            return
        with self._out_of_sync_on_error():
            self.compare_registers()
            self.model.rate = rate
            if self._in_sync:
                self._write(
                    self._addresses[self._in_register_block], self._words(self.model)[self._in_register_block]
                )

    def compare_registers(self) -> None:
        """Raise `Mismatch` unless the board's registers are the model's."""
        self._read_and_compare(self._in_register_block)

    def read_network(self) -> Network:
        """Return the network with the board's weights. Raises `Mismatch` unless it is the model's."""
        words = self._read_and_compare(np.ones_like(self._in_register_block))
        by_address = np.zeros(self._addresses.max() + 1, np.int64)
        by_address[self._addresses] = words
        codes = []
        for table in self._map.tables:
            shape = self.model.stored(table.layer, table.kind).shape
            found = _to_codes(by_address[table.addresses()], Format.parse(table.format))[: shape[0]]
            codes.append(found[:, : shape[1]] if table.kind == "weights" else found[:, 0])
        return with_codes(self.model.network, list(zip(codes[::2], codes[1::2], strict=True)))

    @contextmanager
    def _out_of_sync_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._in_sync = False
            raise

    def _send(self, rows: NDArray[Any], learning: bool) -> Iterator[NDArray[np.int64]]:
        """Yield each frame's answers. The model must have learned them before the next are asked for."""
        copies = 1 if learning else self.port.copies
        step = min(self._vectors.max_vectors, len(rows) // copies + 1)

        def make(index: int) -> list[Frame]:
            if not self._in_sync:  # Then no frame is on its way.
                self._restore()
            return [*self._restoring_frames(), self._vectors.frame(rows[index * step : (index + 1) * step])]

        with self._out_of_sync_on_error():
            self.prepare()
            replies = self._replies(-(-len(rows) // step), make, independent=not learning)
            for _, bits in replies if learning else with_progress(replies, step, len(rows)):
                self._check_on_time(bits)
                yield self._vectors.answers(bits)

    def _restoring_frames(self) -> Iterator[Frame]:
        """If a core's potentials and traces are not known to be the model's, make them so."""
        if not self._must_replay:
            return
        self._must_replay = False
        self.model.reset()
        if self._replay:
            for step in self._replay.needed():
                self.model.answer(step)
        yield from self._replay.restoring_frames() if self._replay else [reset_frame()]

    def _read_and_compare(self, chosen: NDArray[np.bool_]) -> Words:
        """Return the board's `chosen` words. A difference counts only if no damage can have caused it."""
        addresses = self._addresses[chosen]
        wanted = self._words(self.model)[chosen]
        with self._out_of_sync_on_error():
            for _ in range(MAX_FAILURES):
                self.prepare()
                found = self._read(addresses)
                wrong = np.flatnonzero(found != wanted)
                if not wrong.size:
                    return found
                if self._in_sync:
                    index = wrong[0]
                    where, stored = self._describe(addresses[index])
                    got, right = _to_codes(np.array([found[index], wanted[index]]), stored)
                    raise self._mismatch(where, got, right, stored.step)
        raise self._error(NOISY)

    def _restore(self) -> None:
        """Give the board the model's state, and repeat its self-test first if that is needed."""
        self._must_replay = self._built.has_state
        status = self._synchronised_status()
        if status & (Status.PASSED | Status.LOADED) == Status.LOADED:
            self._write_frozen(Learner(self._built))
            status = self._repeat_self_test()
        if Status.PASSED not in status:
            raise self._error(f"it failed its self-test; {FAULTY}")
        words = self._words(self.model)
        if Status.LOADED not in status and np.array_equal(words, self._words(Learner(self._built))):
            self._in_sync = True
            return
        for _ in range(MAX_FAILURES):
            self._write_frozen(self.model)
            self._in_sync = True
            self._write(self._addresses[self._in_register_block], words[self._in_register_block])
            if self._in_sync:
                return
        raise self._error(NOISY)

    def _write_frozen(self, model: Learner) -> None:
        """Write the `model`'s words with a rate of zero, at which no damage can move a weight."""
        words = np.where(self._addresses == self._registers["rate"], 0, self._words(model))
        for part in self._in_register_block, ~self._in_register_block:
            if part.any():
                self._write(self._addresses[part], words[part])

    def _words(self, model: Learner) -> Words:
        return learned_words(self._map, self._built, model)[1]

    def _describe(self, address: int) -> tuple[str, Format]:
        for table in self._map.tables:
            for neuron, source in np.argwhere(table.addresses() == address):
                where = f"layers[{table.layer}].{table.kind}[{neuron}]"
                if table.kind == "weights":
                    where += f"[{source}]"
                return where, Format.parse(table.format)
        name = next(name for name, register in self._registers.items() if register == address)
        return f"the register {name}", self.model.learning.rate_q if name == "rate" else Format(False, 32, 0)

    def _mismatch(self, where: str, got: float, wanted: float, step: float) -> Mismatch:
        return Mismatch.of_codes(self.model.updates, where, got, wanted, step)


def as_built(network: Network, built: Network) -> Network:
    """Return `network`, whose weights suit the core, in the formats and with the rule of the `built` one."""
    layers = [
        replace(old, weights=new.weights, bias=new.bias)
        if isinstance(old, Neurons) and isinstance(new, Neurons)
        else old
        for old, new in zip(built.layers, network.layers, strict=True)
    ]
    return replace(network, layers=tuple(layers), learning=built.learning)


def _to_codes(words: Words, stored: Format) -> Words:
    """Return the codes in some words from the weight port, which extends each to 32 bits."""
    return words.astype(np.int32).astype(np.int64) if stored.signed else words
