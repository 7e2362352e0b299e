"""What a board answered, beside the model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Prediction
from hwnn.notebook import Displayed


@dataclass(frozen=True, eq=False)
class Run(Displayed):
    """What a board answered, in `prediction`, and the `wrong_rows` (from 0) where the model differs.

    `uart_rate` and `core_rate` are the vectors a second that each could carry on the real board. `rate` is
    what was measured on it, so it is None if the board was `simulated`. `seconds` is the time that the
    vectors took on this computer, and `retries` counts the times that damaged frames were sent again.
    """

    prediction: Prediction
    wrong_rows: NDArray[np.intp]
    simulated: bool
    seconds: float
    uart_rate: float
    core_rate: float
    retries: int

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
            took = f"That took {self.seconds:.2f} s: {self.rate:,.0f} vectors a second. At best"
        lines = [
            *self.notes,
            verdict,
            *self.prediction.score_lines(),
            f"{took} the UART carries {self.uart_rate:,.0f} of these a second, "
            f"and the core alone takes {self.core_rate:,.0f}.",
        ]
        return "\n".join(
            lines + [f"Damaged frames were sent again {self.retries:,} time(s)."] * bool(self.retries)
        )
