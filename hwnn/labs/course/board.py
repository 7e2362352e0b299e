"""Onto a board: buttons, a filter for each, a classifier, and LEDs.

The top level and the pins that put a student's `debounce` and `panel` on an iCEBreaker.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from amaranth import ClockSignal, Elaboratable, Instance, Module, ResetSignal, Signal, Value
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer

from hwnn.fpga.boards import Board, find_board
from hwnn.fpga.boards.project import make_project
from hwnn.labs.course.variants import BIT, dense, figure, network, pick, signed
from hwnn.labs.task import Dice, Lab, Task
from hwnn.spec import Dense, Feedback, Linear, Step, Winner

# At 12 MHz, a button is sampled every 2.7 ms.
_TICK_BITS = 15


@dataclass(eq=False)
class _Top(Elaboratable):
    board: Board
    buttons: int
    leds: int

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        timer, steady, lit = Signal(_TICK_BITS), Signal(self.buttons), Signal(self.leds)
        m.d.sync += timer.eq(timer + 1)
        for index, place in enumerate(self.board.switches[: self.buttons]):
            m.submodules[f"button{index}"] = pin = io.Buffer("i", platform.request(*place, dir="-"))
            _debounce(m, index, pin.i, timer.all(), steady[index])
        m.submodules.panel = Instance("panel", i_i_data=steady, o_o_data=lit)
        for index, place in enumerate(self.board.lamps[: self.leds]):
            m.submodules[f"led{index}"] = pin = io.Buffer("o", platform.request(*place, dir="-"))
            m.d.comb += pin.o.eq(lit[index])
        return m


def _debounce(m: Module, index: int, button: Value, tick: Value, steady: Value) -> None:
    names = "level", "sample", "offered", "taken", "answer", "answered"
    level, sample, offered, taken, answer, answered = (Signal(name=f"{name}{index}") for name in names)
    m.submodules[f"synchroniser{index}"] = FFSynchronizer(button, level)
    m.submodules[f"debounce{index}"] = Instance(
        "debounce",
        i_clk=ClockSignal(), i_rst=ResetSignal(),
        i_i_data=sample, i_i_valid=offered, o_i_ready=taken,
        o_o_data=answer, o_o_valid=answered, i_o_ready=1,
    )  # fmt: skip
    with m.If(offered):
        m.d.sync += offered.eq(~taken)
    with m.Elif(tick):
        m.d.sync += [offered.eq(1), sample.eq(level)]
    with m.If(answered):
        m.d.sync += steady.eq(answer)


def board_files(buttons: int, leds: int) -> dict[str, str]:
    board = find_board("icebreaker")
    project = make_project(board, _Top(board, buttons, leds), "top", {})
    return {f"board/{name}": text for name, text in project.files.items()}


# The iCEBreaker's, with its break-off section.
_BUTTONS, _LEDS = 4, 5


def _scores(dice: Dice) -> Dense:
    """Most LEDs can light, and some buttons make a tie for first place."""
    presses = np.array(list(product((0, 1), repeat=_BUTTONS)))
    while True:
        layer = dense(dice, signed(4, 0), _LEDS, _BUTTONS, Linear(), output_format="Q7.0")
        scores = presses @ np.array(layer.weights).T + layer.bias
        ranked = np.sort(scores)
        if len(set(scores.argmax(axis=1))) >= _LEDS - 1 and (ranked[:, -1] == ranked[:, -2]).any():
            return layer


def _board(dice: Dice) -> tuple[Task, ...]:
    votes = np.sort(dice.randint(3, 12, pick(dice, 6, 7)))[::-1]
    # It turns on once all but two samples agree, and off once about as many disagree.
    threshold = votes.sum() - dice.choice(votes[1:], 2, replace=False).sum()
    weights: Any = [np.append(votes, 2 * threshold - votes.sum())]
    vote = Dense(
        weights, Step(pick(dice, False, True)), (-threshold,), weight_format="Q7.0", bias_format="Q8.0"
    )
    return (
        Task(
            network("debounce", [BIT], Feedback(1, len(votes) - 1), vote),
            "A neuron that steadies a button: each beat is a sample, and the latest few vote with its own "
            "last answer.",
            5,
            clocked=True,
            reference={},
        ),
        Task(
            network("panel", [BIT] * _BUTTONS, _scores(dice), Winner(one_hot=True)),
            "A classifier from four buttons to five LEDs, which lights the LED of the highest score.",
            5,
        ),
    )


def _files(_: tuple[Task, ...]) -> dict[str, str]:

    return board_files(_BUTTONS, _LEDS)


BOARD = Lab("board", "Onto a board", _board, figure("board"), _files)
