"""source.v in Python, for a testbench of Amaranth's simulator."""

from typing import Any

from hwnn.verify import bench
from hwnn.verify.interface import CoreInterface


class StreamSource:
    """Sends `beats`, of which each vector has the contract's count."""

    def __init__(self, interface: CoreInterface, beats: list[int]) -> None:
        self._beats, self._count = beats, interface.inputs.count
        self._has_packets = interface.protocol.drops_bad_packets
        self._start = self._beat = 0
        self._waiting = self._too_long = self._flip = self._bad_end = False

    def drive(self, context: Any, core: Any, step: int) -> int:
        """Set the core's inputs, and return the flags that they make."""
        begun = self._beat > 0 or self._too_long
        wanted = (step & bench.OFFER and self._start < len(self._beats)) or (step & bench.MORE and begun)
        self._flip = self._flip if self._waiting else bool(step & bench.SPOIL)
        self.valid = self._waiting or bool(wanted)
        self._ending = self._beat == self._count - 1
        self._last = self._ending != self._flip
        self._whole = self._ending and self._last and not self._too_long
        data = self._beats[(self._start + self._beat) % len(self._beats)]
        context.set(core.i.payload, data if self.valid else ~data)
        if core.clocked:
            context.set(core.i.valid, self.valid)
        if self._has_packets:
            context.set(core.i_last, self._last == self.valid)
        breach = self._has_packets and context.get(core.dropped) != self._bad_end
        return self.valid * (bench.I_VALID | bench.PARTIAL * (not self._whole)) | breach * bench.BREACH

    def tick(self, ready: bool, reset: bool) -> None:
        self._waiting = self.valid and not ready and not reset
        self._bad_end = bool(self.valid and ready and not reset and self._last and not self._whole)
        if reset:
            self._beat, self._too_long = 0, False
        elif self.valid and ready:
            self._beat = 0 if self._ending or self._last else self._beat + 1
            self._too_long = not self._last and (self._too_long or self._ending)
            self._start += self._whole * self._count
