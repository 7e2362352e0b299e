"""The words that a reference asks a proof to settle."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from hwnn.proof.logic import Bits, Logic
from hwnn.proof.numbers import Number, Sum
from hwnn.spec import Format


class Job(NamedTuple):
    """A word to work out: `finish` of the sum `total`, over `inputs`. A design may call its wire `name`."""

    name: str
    inputs: Sequence[Number]
    total: Sum
    finish: Callable[[Logic, Number], Bits]


class Settle(Protocol):
    def __call__(self, jobs: Sequence[Job]) -> list[Bits]:
        """The bits of jobs that have the same inputs."""


def stored_number(bits: Bits, stored: Format, codes: tuple[int, int] | None = None) -> Number:
    low, high = codes or (stored.min_code, stored.max_code)
    least, most = Number(bits, stored.min_code < 0, low, high).form.bounds
    return Number(bits, stored.min_code < 0, max(low, least), min(high, most))
