"""Lists of requests for a weight port, with the replies that they must get."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnn.verify import bench
from hwnn.verify.bench import CHAINED, PRESENT, REFUSED, REPLIED, WRITE, Requests, Trace
from hwnn.verify.contract import Contract
from hwnn.verify.judge import Fault
from hwnn.verify.words import Codes, Words

_ANY_WORD = -1


@dataclass
class Ledger:
    """Requests in order, for a core that holds `codes` before them. It follows the writes that it adds."""

    contract: Contract
    words: Words
    codes: Codes
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self._start, self.codes = self.codes, self.codes.copy()
        # A column a request: its marks, address, word, reply, and the place that it changes, or -1.
        self._table = np.empty((5, 0), np.int64)

    def __len__(self) -> int:
        return int(self._table.shape[1])

    def read(self, places: NDArray[np.intp], *, chained: bool = True) -> None:
        noise = self.rng.integers(0, 2**32, len(places))
        self._add(0, self.words.addresses[places], noise, self._word(self.codes[places]), -1, chained)

    def write(
        self, places: NDArray[np.intp], codes: Codes, *, chained: bool = True, known: bool = True
    ) -> None:
        """Only the plain port replies with the old word, and that is not `known` in a volatile core."""
        old = (
            self._word(self.codes[places]) if known and not self.contract.protocol.bus.responds else _ANY_WORD
        )
        self._add(WRITE, self.words.addresses[places], codes, old, places, chained)
        self.codes[places] = codes

    def misuse(self, count: int) -> None:
        """What AXI4-Lite must refuse: addresses in no table, and writes of only some bytes."""
        addresses, size = self.words.addresses, 1 << self.contract.address_bits - 2
        beside = np.concatenate([addresses - 1, addresses + 1, self.rng.integers(size, size=count)])
        if len(unmapped := np.setdiff1d(beside % size, addresses)):
            for marks in WRITE, 0:
                self._add(marks, self.rng.choice(unmapped, count), -1, REFUSED, -1, True)
        places = self.rng.integers(len(addresses), size=count)
        self._add(WRITE | bench.SOME_BYTES, addresses[places], ~self.codes[places], REFUSED, -1, True)

    def _word(self, codes: Codes) -> Codes:
        return codes % (1 << self.contract.weights.data_bits) if self.contract.weights else codes

    def _add(
        self,
        marks: int,
        addresses: Codes,
        codes: ArrayLike,
        replies: ArrayLike,
        places: ArrayLike,
        chained: bool,
    ) -> None:
        late = self.rng.choice([0, 0, bench.LATE_ADDRESS, bench.LATE_WORD], len(addresses))
        columns = np.array(
            np.broadcast_arrays(marks | PRESENT | CHAINED | late, addresses, codes, replies, places)
        )
        columns[0, :1] ^= CHAINED * (not chained)
        self._table = np.hstack([self._table, columns])

    @property
    def requests(self) -> Requests:
        marks, addresses, codes, *_ = self._table
        shift = self.contract.protocol.bus.address_shift  # The address bits below a word are to be ignored.
        addresses = addresses << shift | np.arange(len(self)) // 3 % (1 << shift)
        return bench.requests(marks, addresses, codes % 2**32)

    def writes_among(self, counts: NDArray[np.intp]) -> NDArray[np.intp]:
        """How many of the first so many requests change a word."""
        return np.asarray(np.searchsorted(np.flatnonzero(self._table[4] >= 0), counts))

    def after(self, writes: int) -> Codes:
        """The contents after so many of its writes."""
        codes, done = self._start.copy(), self._table[:, self._table[4] >= 0][:, :writes]
        codes[done[4]] = done[2]
        return codes

    def fault(
        self, lane: int, cycles: NDArray[np.intp], replies: NDArray[np.uint64], end: int
    ) -> Fault | None:
        """The first of a lane's `replies` that is wrong or missing. They came in these `cycles`."""
        marks, addresses, _, wanted, _ = self._table
        seen, due = replies.astype(np.int64), wanted[: len(replies)]
        wrong = np.where(due == _ANY_WORD, seen & REFUSED != 0, seen != due)
        index = int(wrong.argmax()) if wrong.any() else len(replies)
        if index == len(self):
            return None
        address = int(addresses[index])
        what = "partial " * bool(marks[index] & bench.SOME_BYTES) + (
            "write" if marks[index] & WRITE else "read"
        )
        shift = self.contract.protocol.bus.address_shift
        request = f"a {what} of address {address << shift:#x} ({self.words.describe(address)})"
        if index == len(replies):
            return Fault("request", lane, end, None, detail=request)
        detail = f"{request} got {_reply(int(seen[index]))}, expected {_reply(int(wanted[index]))}"
        return Fault("weight", lane, int(cycles[index]), None, detail=detail)


def replies_by_lane(trace: Trace) -> list[tuple[NDArray[np.intp], NDArray[np.uint64]]]:
    """The cycles and words of each lane's replies."""
    cycles = [np.flatnonzero(flags & REPLIED != 0) for flags in trace.flags]
    words = np.empty(0, np.uint64) if trace.replies is None else trace.replies
    return list(
        zip(cycles, np.split(words, np.cumsum([len(each) for each in cycles[:-1]], dtype=int)), strict=True)
    )


def _reply(reply: int) -> str:
    if reply == _ANY_WORD:
        return "OKAY"
    if reply >= bench.UNKNOWN_REPLY:
        return "X or Z"
    if reply > REFUSED:
        return f"an error with the word {reply - REFUSED:#x}"
    return "an error" if reply == REFUSED else f"the word {reply:#x}"
