"""An open board, real or virtual: sending it data, and comparing its answers with the model's."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn._util.files import StrPath, check_not_input
from hwnn._util.notebook import Displayed
from hwnn.data import Data
from hwnn.errors import HwnnError
from hwnn.fpga.link.host import Host
from hwnn.fpga.link.links import host_for, uart_rate
from hwnn.fpga.link.manifest import MANIFEST, read_built
from hwnn.fpga.link.onchip import LearningHost, as_built, nearest_rate, target_codes
from hwnn.fpga.link.selftest import self_test_rounds
from hwnn.fpga.link.transports import LANES, SerialPort, Transport, VirtualBoard, sources_of
from hwnn.model import Model, Prediction, to_values
from hwnn.model.learnable import learnable
from hwnn.model.network import as_frames, input_codes
from hwnn.model.prediction import predict_rows
from hwnn.spec import Learning, Network, check_network
from hwnn.spec.network import learning_of
from hwnn.verify.cycles import verilog_cycles

log = logging.getLogger(__name__)

VIRTUAL = "sim"
# Many copies of the virtual board take about this many times as long to start and to load as one does.
_COPIES_SLOWNESS = 4


@dataclass(frozen=True, eq=False)
class Run(Displayed):
    """The result of sending data through a board. `str()` gives a report.

    Attributes
    ----------
    prediction : Prediction
        The board's answers, with their scores if the data has labels.
    wrong_rows : ndarray
        The rows, counted from 0, in which the board and the model differ.
    simulated : bool
        Whether it was the virtual board.
    seconds : float
        The time that the vectors took on this computer.
    uart_rate, core_rate : float
        The vectors per second that each could carry on the real board.
    retries : int
        How often frames were sent again because of damage.
    bad_flash : bool
        Whether the board could not load its weights from its flash, so that they had to be sent.
    mean_cycles, mean_seconds : float or None
        If all answers match, and their time depends on the data: its mean over these rows, from a simulation
        of the core alone, and that time at the built clock. `core_rate` then follows from it.
    """

    prediction: Prediction
    wrong_rows: NDArray[np.intp]
    simulated: bool
    seconds: float
    uart_rate: float
    core_rate: float
    retries: int
    bad_flash: bool = False
    mean_cycles: float | None = None
    mean_seconds: float | None = None

    @property
    def vectors(self) -> int:
        return len(self.prediction)

    @property
    def mismatches(self) -> int:
        return len(self.wrong_rows)

    @property
    def accuracy(self) -> float | None:
        return self.prediction.accuracy

    @property
    def notes(self) -> tuple[str, ...]:
        return self.prediction.notes

    @property
    def rate(self) -> float | None:
        """The measured vectors per second, or None for the virtual board."""
        return None if self.simulated else self.vectors / self.seconds

    def __str__(self) -> str:
        board = "virtual board" if self.simulated else "board"
        verdict = f"PASS: all {self.vectors:,} of the {board}'s answers match the model."
        if self.mismatches:
            verdict = (
                f"FAIL: {self.mismatches:,} of the {board}'s {self.vectors:,} answers differ from the model; "
                f"the first is for sample {self.wrong_rows[0] + 1:,}."
            )
        took = f"Simulating took {self.seconds:.2f} s. On a real board"
        if self.rate is not None:
            took = f"That took {self.seconds:.2f} s: {self.rate:,.0f} answers a second. At best"
        lines = [
            *self.notes,
            verdict,
            *self.prediction.score_lines(),
            f"{took} the UART carries {self.uart_rate:,.0f} of these a second, "
            f"and the core alone takes {self.core_rate:,.0f}.",
        ]
        if self.mean_cycles and self.mean_seconds:
            lines.append(f"An answer takes {describe_mean(self.mean_cycles, self.mean_seconds)}.")
        if self.retries:
            lines.append(f"Damaged frames were sent again {self.retries:,} time(s).")
        if self.bad_flash:
            lines.append(f"The {board}'s flash does not hold this build's weights; program it again.")
        return "\n".join(lines)


def describe_mean(cycles: float, seconds: float) -> str:
    """Return the mean time of an answer as a phrase."""
    time = f"{seconds * 1e6:,.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"
    return f"a mean of {cycles:,.0f} cycles ({time}) in the core alone, simulated on the data"


class Connection:
    """An open board. Use it in a `with` block, or `close` it.

    Nothing is sent until the board is asked for something.

    Parameters
    ----------
    folder : path
        The build that the board was programmed from.
    port : path
        A serial port's name, or "sim" for the virtual board.
    weights : Network, optional
        Another network to give the board first, as by `load`.

    Attributes
    ----------
    network : Network
        What the board computes.
    simulated : bool
        Whether it is the virtual board.
    files : list of Path
        The files of the build that it depends on.
    interval : int
        The core's cycles per answer.
    """

    def __init__(self, folder: StrPath, port: StrPath, weights: Network | None = None) -> None:
        if not isinstance(port, str | os.PathLike):
            raise HwnnError(f"the port is {port!r:.40}; give a name such as /dev/ttyUSB1, COM4 or {VIRTUAL}")
        self._built = read_built(folder)
        self.simulated = str(port).lower() == VIRTUAL
        self.network = self._built.network
        self._closed = False
        # The vectors since the last answer, which are sent once they make a frame.
        self._unanswered: list[NDArray[np.int64]] = []
        manifest = self._built.manifest
        self.files = [Path(folder, name) for name in (MANIFEST, *manifest.digests)]
        self.interval = manifest.interval
        self._host: Host | None = None
        if weights is not None:
            self._choose(weights)
        if not self.simulated:
            self._start(SerialPort(os.fspath(port), self._built.manifest.link.baud))

    def load(self, network: Network) -> None:
        """Give the board the weights and biases of `network`, and read them back. It also does a `reset`."""
        self._choose(network)
        self._ready_host(1)
        self.reset()

    def reset(self) -> None:
        """Begin a new sequence, if the network has state."""
        self._unanswered = []
        if self._host:
            self._host.restart()

    def evaluate(self, inputs: ArrayLike) -> NDArray[np.float64]:
        """Return the board's outputs for one vector of real `inputs`, or one per row, like `hwnn.evaluate`.

        If the network has state, they go on from the vectors before, so samples can be sent as they come.
        With a hop, there is a row for each answer that they complete.
        """
        codes = input_codes(self.network, inputs)
        vectors = np.vstack([*self._unanswered, codes])
        rows = as_frames(self.network, vectors)
        values = to_values(self._ready_host(len(rows)).answers(rows), self.network.output_formats)
        self._unanswered = list(vectors[len(rows) * self.network.hop :])
        return np.asarray(values[0] if codes.ndim == self.network.hop == 1 else values)

    def learn(
        self, inputs: ArrayLike, targets: ArrayLike | None = None, *, rate: float | None = None
    ) -> NDArray[np.float64]:
        """Like `evaluate`, but a learning core also learns each vector, and `network` follows it.

        `targets` are the outputs that it should give. A `rate` stays until another is given. An answer that
        is not the model's raises `Mismatch`. A call that fails learns nothing.
        """
        learning = self.learning
        network = self.network
        codes = input_codes(network, inputs)
        rows = np.atleast_2d(codes)
        wanted = target_codes(network, targets, len(rows), learning.is_supervised)
        rounded = None if rate is None else self.nearest_rate(rate)
        with self.training() as host:
            if rounded is not None:
                host.set_rate(rounded)
            answers = host.feed_each(np.column_stack([np.ones(len(rows), np.int64), wanted, rows]))
        values = to_values(answers, network.output_formats)
        return np.asarray(values[0] if codes.ndim == 1 else values)

    def read_network(self) -> Network:
        """Read a learning core's weights from the board. Raises `Mismatch` unless they are the model's."""
        with self.training() as host:
            return host.read_network()

    @property
    def learning(self) -> Learning:
        """The rule and the formats that the board was built with."""
        self._check_learns()
        return learning_of(self._built.network)

    @property
    def multipliers(self) -> int:
        """A learning core's multipliers: one for each weight in a row of its memory."""
        self._check_learns()
        weights = self._built.manifest.weights
        assert weights
        return weights.tables[0].inputs * weights.tables[0].neurons

    def nearest_rate(self, rate: float) -> float:
        """Round a learning rate to the core's format, or raise `HwnnError` if it is out of range."""
        return nearest_rate(self.learning, rate)

    @contextmanager
    def training(self, *, afresh: bool = False) -> Iterator[LearningHost]:
        """The host of a learning core. What it learns in the block is kept, unless that raises.

        `afresh` first sets the rate, the noise and the counts as they are at power-up.
        """
        self._check_learns()
        host = self._started_host(1, exactly=True)
        assert isinstance(host, LearningHost)
        if afresh:
            host.begin(self.network)
        host.prepare(self.network)
        yield host
        self.network = host.keep()

    def run(self, data: Data, *, label: str | int | None = None, bin: float | None = None) -> Run:
        """Send raw `data` through the board, compare each answer with the model's, and score any labels.

        If the network has state, the rows are a new sequence, and so is each recording of spikes.
        """
        network = self.network
        link = self._built.manifest.link
        found, codes, labels = predict_rows(network, data, label, bin=bin)
        host = self._ready_host(len(codes))
        sequences = np.split(codes, found.starts[1:]) if Model(network).state_size else [codes]
        retries = host.retries
        start = time.perf_counter()
        parts = []
        for sequence in sequences:
            self.reset()
            parts.append(host.answers(sequence))
        answers = np.concatenate(parts)
        seconds = time.perf_counter() - start
        wrong = np.flatnonzero((answers != found.codes).any(axis=1))
        if len(wrong):
            found = replace(found, codes=answers).scored(labels)
        link_rate = uart_rate(link, network, codes, answers)
        mean_cycles = None if len(wrong) else self._mean_cycles(codes)  # A wrong core cannot be timed.
        core_rate = link.clock_hz / (mean_cycles or self.interval)
        retries = host.retries - retries
        done = Run(found, wrong, self.simulated, seconds, link_rate, core_rate, retries, host.has_bad_flash)
        return replace(done, mean_cycles=mean_cycles, mean_seconds=1 / core_rate) if mean_cycles else done

    def _mean_cycles(self, codes: NDArray[Any]) -> float | None:
        """Simulate the core alone on these rows, if its time depends on them."""
        built = self._built
        if built.manifest.exact_timing or built.manifest.link.learns:
            return None
        sources = sources_of(built.verilog_files()[f"{built.network.name}.v"])
        return float(verilog_cycles(self.network, sources, codes).mean())

    def close(self) -> None:
        """Release the port."""
        self._closed = True
        if self._host:
            self._host.port.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _check_learns(self) -> None:
        if not self._built.manifest.link.learns:
            raise HwnnError(f"{self._built.folder}: its core does not learn; build it with --learn")

    def _choose(self, network: Network) -> None:
        """Raise unless the board can take `network`, and compare with that from now on."""
        check_network(network)
        learns = self._built.manifest.link.learns
        if learns and not network.learning:
            network = learnable(network, self.learning.rule)
        if network != self._built.network:
            weights = self._built.manifest.weights
            if weights is None:
                raise HwnnError(f"{self._built.folder}: its weights are fixed; build it with --loadable")
            weights.words(self._built.network, network)  # It raises if the shapes or formats do not suit.
        self.network = as_built(network, self._built.network) if learns else network

    def _start(self, port: Transport) -> Host:
        self._host = host_for(port, self._built.manifest, self._built.network)
        return self._host

    def _ready_host(self, vectors: int) -> Host:
        """Return a prepared host. A virtual board gets many copies if so many `vectors` repay that."""
        link = self._built.manifest.link
        weights = self._built.manifest.weights
        loads = 0
        if weights and weights.volatile:  # The built weights, for the self-test.
            loads += 1
        if self.network != self._built.network:
            loads += 1
        self_test_bits = self_test_rounds(self.network) * link.vector_bits
        load_bits = (loads * link.word_bits) << link.address_bits
        is_long = vectors * link.vector_bits > _COPIES_SLOWNESS * (self_test_bits + load_bits)
        # Copies cannot share a sequence, or a FIFO.
        shared = is_long and not self.network.has_state and not link.fifo_beats
        host = self._started_host(LANES if shared else 1)
        host.prepare(self.network)
        return host

    def _started_host(self, lanes: int, *, exactly: bool = False) -> Host:
        """Return the host. A virtual board is started again if it lacks so many copies."""
        if self._closed:
            raise HwnnError("this connection is closed; open another")
        old = self._host
        if old is not None:
            has_enough = old.port.copies == lanes if exactly else old.port.copies >= lanes
            if has_enough or not self.simulated:
                return old
        log.info("Starting the virtual board.")
        manifest = self._built.manifest
        sources = sources_of(*self._built.verilog_files().values())
        host = self._start(VirtualBoard(sources, manifest.top, manifest.link, lanes, self._built.flash()))
        if isinstance(old, LearningHost) and isinstance(host, LearningHost):
            host.take_over(old)
        return host


def run(
    folder: StrPath,
    data: Data,
    port: StrPath,
    *,
    weights: Network | None = None,
    label: str | int | None = None,
    bin: float | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> Run:
    """Send raw data through a board, and compare each answer with the model's.

    Parameters
    ----------
    folder, port, weights
        As for `Connection`.
    data
        Raw data, as `predict` takes it.
    label : str or int, optional
        The column of true answers, if it is not the one from training.
    bin : float, optional
        The length of a time step, if `data` is events. By default it is the network's.
    output : path, optional
        A CSV file for the answers. It is written only if all of them match the model's.
    force : bool
        Replace that file even if hwnn did not write it.

    Returns
    -------
    Run
    """
    if output is not None:
        Prediction.check_output(output, force=force)
    with Connection(folder, port, weights) as board:
        check_not_input(output, data, *board.files)
        done = board.run(data, label=label, bin=bin)
    if output is not None and not done.mismatches:
        done.prediction.save(output, force=force)
    return done
