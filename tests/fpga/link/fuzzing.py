"""Seeded abuse of the gateware, the host and a built folder. benchmarks/protocol.py runs many more trials.

Each trial returns a few words for how it ended, and fails an assertion if that was not allowed.
"""

import json
import random
import re
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from hwnn import HwnnError, Learner
from hwnn.fpga.link import protocol as frames
from hwnn.fpga.link.host import Host
from hwnn.fpga.link.manifest import MANIFEST, read_built
from hwnn.fpga.link.onchip import LearningHost
from hwnn.fpga.link.protocol import Status
from hwnn.fpga.link.transports import Transport, _decode
from hwnn.model import Model
from tests.fpga.link import designs
from tests.networks import random_codes

SHELLS = {
    "gate": designs.gate_shell,
    "classifier": designs.classifier_shell,
    "counter": designs.counter_shell,
    "fixed counter": designs.fixed_counter_shell,
    "learner": designs.learner_shell,
}
_OTHER_WEIGHTS = {"gate": designs.OR, "classifier": designs.classifier(1)}
# A host that makes more writes than this in one trial is taken to hang.
_MOST_WRITES = 20_000
# A bad line may stop a host, but must never make it blame the hardware.
_LINE_ERRORS = "it is silent|its replies make no sense|too many bytes are damaged"


def damaged(data, rng):
    """`data` cut short, dropped, repeated, with a bit flipped, or with a part lost, repeated or made up."""
    start, stop = sorted(rng.randint(0, len(data)) for _ in range(2))
    head, part, tail = data[:start], data[start:stop], data[stop:]
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[start : start + 1])
    filler = rng.choice([rng.randbytes, bytes, b"\xff".__mul__])(rng.choice([1, 2, 4, 9, 200]))
    return rng.choice(
        [
            *(head, b"", data * 2, head + flipped + data[start + 1 :], head + tail, head + part * 2 + tail),
            *(head + filler + part + tail, head + rng.randbytes(len(part)) + tail),
        ]
    )


def disturb(board, rng):
    """A break of any length, or pulses that keep to no baud rate. The host hears what the board replies."""
    board._catch_up()
    bit = board._bit_cycles
    pulses = [rng.randint(1, int(bit * rng.choice([1, 3, 12, 300]))) for _ in range(rng.choice([1, 1, 41]))]
    levels = np.repeat(np.arange(len(pulses) + 1) % 2, [*pulses, int(12 * bit)])
    tx = board._simulations[0].run(len(levels), {"rx": levels[:, None, None]})["tx"][..., 0]
    board._received += _decode(tx, bit)[0]


class BadLine(Transport):
    """It spoils a share of the requests, and damages or holds back a share of the replies."""

    def __init__(self, board, rng, share):
        super().__init__("the line", designs.BAUD)
        self.board, self.rng, self.share, self.writes = board, rng, share, 0
        self._arrived, self._on_its_way, self._late_reads = b"", b"", 0

    def write(self, data):
        self.writes += 1
        assert self.writes < _MOST_WRITES, "the host does not give up"
        if self._happens(0.3):
            cut = self.rng.randint(0, len(data))
            self.board.write(data[:cut])
            disturb(self.board, self.rng)
            data = data[cut:]
        self.board.write(damaged(data, self.rng) if self._happens() else data)
        reply = self.board.read(2**30, 0)
        self._on_its_way += damaged(reply, self.rng) if self._happens() else reply
        if self._happens(0.3):
            self._late_reads = self.rng.randint(1, 3)

    def read(self, count, seconds):
        if len(self._arrived) < count:
            if self._late_reads:
                self._late_reads -= 1
            else:
                self._arrived, self._on_its_way = self._arrived + self._on_its_way, b""
        data, self._arrived = self._arrived[:count], self._arrived[count:]
        return data

    def close(self):
        pass

    def _happens(self, weight=1):
        return self.rng.random() < self.share * weight


class Stranger:
    """Another device in the board's place."""

    def __init__(self, rng):
        self._answer = rng.choice(
            [bytes, lambda data: bytes(len(data)), lambda data: rng.randbytes(len(data))]
        )
        self._heard = b""

    def write(self, data):
        self._heard += data

    def read(self, count, seconds):
        data, self._heard = self._answer(self._heard), b""
        return data


def _host(shell, port, rng):
    host = (LearningHost if shell.link.learns else Host)(port, shell.manifest, shell.core.network)
    host._nonces = random.Random(rng.random())
    return host


def _samples(shell, rng):
    """Often all alike, as then only a frame's number tells its reply from another's."""
    formats = shell.core.input_beats.formats
    rows = np.array(random_codes(np.random.default_rng(rng.getrandbits(32)), formats, 12), np.int64)
    return rows[[rng.randrange(12)] * 12] if rng.random() < 0.5 else rows


def _answers(shell, network, rows):
    if not shell.link.learns:
        return Model(network)(rows)
    model = Learner(network)
    return np.array([model.feed(row) for row in rows])


def gateware_trial(design, seed):
    """After any bytes and breaks, only a block that was rightly opened may differ, and a host recovers."""
    shell, rng = SHELLS[design](), random.Random(seed)
    link, network, board = shell.link, shell.core.network, designs.board_of(shell)
    (host := _host(shell, board, rng)).prepare()
    rows, opened = _samples(shell, rng), None
    requests = [frames.VectorFrames(link, network).frame(rows[:3]).request, frames.status_frame().request]
    guarded = bool(link.word_bits and not link.learns)
    if guarded:
        addresses, words = shell.core.weight_map.words(network, network)
        block = int(rng.choice(addresses)) >> link.block_bits
        others = np.array([rng.getrandbits(link.word_bits) for _ in range(2**link.block_bits)])
        key, write = (
            each.request for each in frames.write_frames(link, shell.manifest.identity, block, others)
        )
        first, second = rng.choice([(damaged(key, rng), write)] * 3 + [(key, damaged(write, rng))])
        opened = block if key in first + second else None
        board.write(first + second)
        requests += [write, frames.read_frame(link, block).request]
    for _ in range(rng.randint(1, 8)):
        board.write(damaged(rng.choice([*requests, rng.randbytes(300)]), rng))
        if rng.random() < 0.3:
            disturb(board, rng)

    outcome, status = "recovered", host._synchronised_status()
    assert Status.PASSED in status
    if guarded:
        changed = set(addresses[host._read(addresses) != words] >> link.block_bits)
        assert changed <= {opened}, "a block was written without its key"
        assert not changed or Status.LOADED in status, "the board hides that it was written"
        assert opened is not None or Status.LOADED not in status
        outcome = "the opened block was written, and loaded again" if changed else outcome
    host = _host(shell, board, rng)
    found = host.feed_each(rows) if link.learns else host.answers(rows)
    assert np.array_equal(found, _answers(shell, network, rows)) and not host.retries
    return outcome


def host_trial(design, seed):
    """Each call gives the model's answers or one error, and then a clean line gives them too."""
    shell, rng = SHELLS[design](), random.Random(seed)
    line = BadLine(designs.board_of(shell), rng, rng.choice([0.02, 0.06, 0.15, 0.5]))
    host, rows, errors = _host(shell, line, rng), _samples(shell, rng), 0
    network = rng.choice([shell.core.network, _OTHER_WEIGHTS.get(design, shell.core.network)])
    wanted, step = _answers(shell, network, rows), rng.choice([1, 2, 4])
    host._vectors.max_vectors = rng.choice([1, 100])

    def send(part):
        host.prepare(network if not shell.link.learns else host.network)
        found = host.feed_each(rows[part]) if shell.link.learns else host.answers(rows[part])
        assert np.array_equal(found, wanted[part]), "a wrong answer"
        if shell.link.learns:
            host.keep()

    for start in range(0, len(rows), step):
        try:
            send(part := slice(start, start + step))
        except HwnnError as error:
            assert re.match(f"the line: ({_LINE_ERRORS})[^\n]*$", str(error)), error
            errors, line.share = errors + 1, 0
            send(part)
    if shell.link.learns:
        line.share = 0
        host.read_network()
    return "one clear error, then right" if errors else "right"


def stranger_trial(design, seed):
    shell, rng = SHELLS[design](), random.Random(seed)
    line = BadLine(Stranger(rng), rng, 0)
    try:
        _host(shell, line, rng).prepare()
    except HwnnError as error:
        assert "\n" not in str(error)
        return "one clear error"
    raise AssertionError("a stranger was taken for the board")


@cache
def _files(shell):
    return {name: text.encode() for name, text in (shell.verilog_files() | shell.manifest_files()).items()}


def _with_another_value(text, rng):
    tree, places = json.loads(text), []
    unseen = [tree]
    while unseen:
        node = unseen.pop()
        keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
        places += [(node, key) for key in keys]
        unseen += [node[key] for key in keys]
    node, key = rng.choice(places)
    node[key] = rng.choice(
        [0, -1, 2, 2**70, 10**400, 0.5, 1e308, float("nan"), "", "a\nb", "\ud800", None, [], {}]
    )
    if rng.random() < 0.2:
        del node[key]
    return json.dumps(tree).encode()


def folder_trial(design, seed):
    """A damaged file is refused, unless all that it says is the same."""
    shell, rng = SHELLS[design](), random.Random(seed)
    files = dict(_files(shell))
    name = rng.choice([MANIFEST] * 6 + list(files))
    files[name] = (_with_another_value if name == MANIFEST and seed % 2 else damaged)(files[name], rng)
    with tempfile.TemporaryDirectory() as folder:
        for each, content in files.items():
            Path(folder, each).write_bytes(content)
        try:
            built = read_built(folder)
            verilog = built.verilog_files()
        except HwnnError as error:
            assert name in str(error) and "\n" not in str(error), error
            return "one clear error"
    assert (built.manifest, built.network, verilog) == (
        shell.manifest,
        shell.core.network,
        shell.verilog_files(),
    )
    return "unchanged"


TRIALS = {"gateware": gateware_trial, "host": host_trial, "stranger": stranger_trial, "folder": folder_trial}
