"""The baud rates that a board's USB bridge can make."""

from hwnn.errors import HwnnError
from hwnn.fpga.boards.board import Board

# hwnn chooses only among these, as a system's driver need not offer every rate that the bridge has.
STANDARD_RATES = (
    9_600, 19_200, 38_400, 57_600, 115_200, 230_400, 460_800, 500_000, 921_600,
    1_000_000, 1_500_000, 2_000_000, 3_000_000,
)  # fmt: skip
# The link bears twice these differences between its ends: the larger, from so many cycles a bit.
_ERROR = 0.01
_OVERSAMPLED_ERROR = 0.02
_OVERSAMPLED_CYCLES = 13


def check_baud(board: Board, baud: int) -> None:
    """Raise if the board's bridge is known, and cannot make `baud`."""
    made = _made_by(board, baud)
    if abs(made / baud - 1) > _ERROR:
        raise HwnnError(
            f"the {board.title}'s USB bridge cannot make {baud:,} baud; the nearest rate is {made:,.0f}, "
            f"and the usual one {board.baud:,}"
        )


def standard_baud(board: Board, clock_hz: float, bit_cycles: float) -> int | None:
    """The standard rate, if any, at which the bridge can talk to a UART of so many cycles a bit."""
    exact = clock_hz / bit_cycles
    allowed = _OVERSAMPLED_ERROR if bit_cycles >= _OVERSAMPLED_CYCLES else _ERROR
    for baud in STANDARD_RATES:
        if all(abs(rate / exact - 1) <= allowed for rate in (baud, _made_by(board, baud))):
            return baud
    return None


def _made_by(board: Board, baud: int) -> float:
    """An FTDI divides its clock by 1, by 1.5, or by any number of eighths from 2 up."""
    if board.ftdi_mhz is None:
        return baud
    clock_hz = board.ftdi_mhz * 1e6
    divisors = 1, 1.5, max(round(8 * clock_hz / baud) / 8, 2)
    return min((clock_hz / divisor for divisor in divisors), key=lambda rate: abs(rate - baud))
