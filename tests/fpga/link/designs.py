"""Small designs behind the link, each made once, and a line that damages bytes."""

import copy
import re
from functools import cache

import numpy as np

import hwnn
from hwnn import Dense, Network, Winner, threshold_layer
from hwnn.fpga.link import Shell
from hwnn.fpga.link.host import Host
from hwnn.fpga.link.transports import Transport, VirtualBoard, sources_of
from tests.machines import COUNTER

PAIRS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
BAUD = 3_000_000


def gate(bias):
    return Network("logic_gate", 2, "UQ1.0", [Dense([[1, 1]], "step", [bias], None, "Q3.0", "Q3.1")])


AND, OR = gate(-1.5), gate(-0.5)
ONE_PATTERN = Network("one_pattern", 24, "UQ1.0", [threshold_layer([[1, -1] * 12], [11.5])])


def classifier(seed, inputs=20, hidden=6):
    rng = np.random.default_rng(seed)
    layers = [
        Dense(rng.integers(-4, 4, (hidden, inputs)) / 4, "relu", np.zeros(hidden), "UQ3.2", "Q1.2", "Q2.2"),
        Dense(rng.integers(-4, 4, (4, hidden)) / 4, "linear", rng.integers(-2, 2, 4), "Q4.2", "Q1.2", "Q2.2"),
    ]
    return Network("classifier", inputs, "Q1.2", [*layers, Winner()], classes=list("abcd"))


@cache
def gate_shell():
    return Shell(hwnn.build_core(AND, loadable=True), 4 * BAUD, BAUD)


@cache
def classifier_shell():
    return Shell(hwnn.build_core(classifier(0), multipliers=3, loadable=True, beat=2), 13.9e6, BAUD)


@cache
def counter_shell():
    """It never forgets, so any vector that is lost or repeated shows in every later answer."""
    return Shell(hwnn.build_core(COUNTER, loadable=True), 4 * BAUD, BAUD)


@cache
def fixed_counter_shell():
    return Shell(hwnn.build_core(COUNTER), 4.6 * BAUD, BAUD)


def learning_shell(network):
    return Shell(hwnn.build_core(network, learn=True, multipliers=2), 4 * BAUD, BAUD)


def rows_of_data():
    inputs = np.random.default_rng(0).uniform(-1, 1, (60, 3))
    return inputs, (inputs @ [1, -1, 0.5] > 0).astype(int)


@cache
def learner_shell():
    """Its weights fill more than the registers' block."""
    return learning_shell(hwnn.learn(rows_of_data(), hidden=7, epochs=0).network)


def verilog_of(shell):
    return "".join(shell.verilog_files().values())


@cache
def _compiled(shell, verilog):
    return VirtualBoard(sources_of(verilog), shell.name, shell.link)


def board_of(shell, verilog=None, baud=None):
    """A new board from power-up. Those of one design share their machine code."""
    board = copy.copy(_compiled(shell, verilog or verilog_of(shell)))
    board._bit_cycles = shell.link.clock_hz / (baud or shell.link.baud)
    board._power_up()
    return board


def host_of(shell, port=None):
    return Host(port or board_of(shell), shell.manifest, shell.core.network)


def broken(shell, port, value):
    """The Verilog, with a constant in place of one of the core's outputs."""
    text, count = re.subn(
        rf"\.{port}\((\w+)\)(.*?\);\n)",
        rf".{port}()\2  assign \1 = {value};\n",
        verilog_of(shell),
        count=1,
        flags=re.S,
    )
    assert count
    return text


def write_folder(shell, folder):
    folder.mkdir(exist_ok=True)
    for name, text in (shell.verilog_files() | shell.manifest_files()).items():
        (folder / name).write_text(text)
    return folder


class Line(Transport):
    """`damage(direction, position, byte)` gives the bytes that arrive. `counts` are the positions reached."""

    def __init__(self, board, damage=lambda direction, position, byte: [byte]):
        super().__init__("the line", BAUD)
        self.board, self.damage, self.counts, self._arrived = board, damage, {"out": 0, "back": 0}, b""

    def _carry(self, direction, data):
        start, self.counts[direction] = self.counts[direction], self.counts[direction] + len(data)
        return b"".join(bytes(self.damage(direction, start + k, byte)) for k, byte in enumerate(data))

    def write(self, data):
        self.board.write(self._carry("out", data))

    def read(self, count, seconds):
        if len(self._arrived) < count:
            self._arrived += self._carry("back", self.board.read(2**30, seconds))
        data, self._arrived = self._arrived[:count], self._arrived[count:]
        return data

    def close(self):
        pass
