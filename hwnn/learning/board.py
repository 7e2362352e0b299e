"""Training a board, real or virtual, over its UART."""

import logging
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from hwnn.data import Data
from hwnn.errors import HwnnError, check_seed
from hwnn.fpga.link import Connection
from hwnn.learning.lesson import Wishes
from hwnn.learning.result import LearningResult
from hwnn.learning.training import checked_plot, planned, saved, train
from hwnn.outputs import StrPath, check_not_input
from hwnn.spec.base import whole
from hwnn.train.labels import LabelChoice
from hwnn.train.options import checked_output
from hwnn.verify.learning import Mismatch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoardResult(LearningResult):
    """`retries` counts the times that damaged frames were sent again."""

    simulated: bool = False
    retries: int = 0

    def _checked(self, codes: int) -> str:
        board = "virtual board" if self.simulated else "board"
        return (
            f"The {board} matched the model in all {self.updates:,} answers, "
            f"and then in all {codes:,} weights and biases."
        ) + f"\nDamaged frames were sent again {self.retries:,} time(s)." * bool(self.retries)


def learn_on_board(
    board: Connection,
    data: Data,
    *,
    rate: float | None = None,
    epochs: int | None = None,
    label: LabelChoice = None,
    group: str | int | None = None,
    seed: int = 0,
    output: StrPath | None = None,
    plot: StrPath | None = None,
    force: bool = False,
) -> BoardResult:
    """Train a `board` that was built with `learn`, as `learn` would from `start=board.network`.

    Each answer is compared with the model as it comes, and every weight at the end. The result's network,
    which is saved to `output`, has the weights that were read back. Only a result that `passed` is saved.
    """
    if not isinstance(board, Connection):
        raise HwnnError(f"expected a Connection to a board, not this {type(board).__name__}")
    learning = board.learning if rate is None else replace(board.learning, rate=board.nearest_rate(rate))
    epochs = None if epochs is None else whole("epochs", epochs, 0)
    check_seed(seed)
    name = checked_output(data, board.network.name if output is None else None, output, force)
    plot = checked_plot(data, output, plot, force)
    check_not_input(output, *board.files)
    start, rng = replace(board.network, learning=learning), np.random.default_rng(seed)
    wishes = Wishes(learning.rule, name, start, None, "relu", None, label, None, seed, group)
    lesson, epochs = planned(data, wishes, epochs, rng)
    log.info("Training the board: %s epoch(s) of %s rows.", f"{epochs:,}", f"{len(lesson.inputs):,}")
    try:
        with threadpool_limits(1), board.training(afresh=True) as host:
            retries = host.retries
            done = train(lesson, lambda: host, epochs, rng, board.multipliers, board.interval)
            if done.mismatch:  # So the board's network stays as it was.
                raise done.mismatch
    except Mismatch:
        pass
    result = BoardResult(**vars(done), simulated=board.simulated, retries=host.retries - retries)
    return saved(result, output, plot, force)
