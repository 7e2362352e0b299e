"""A design's answer as gates, with the clues to its structure that make a proof quick."""

from collections.abc import Sequence
from functools import cached_property

from hwnn.proof.blasting import Blaster
from hwnn.proof.blocks import adding_blocks
from hwnn.proof.hardware import Hardware
from hwnn.proof.limits import Deadline
from hwnn.proof.logic import Logic
from hwnn.proof.unrolling import State, Unrolling, flowing, from_state

# A wire's literals, lowest first, with None for a bit that the answer does not depend on.
Wire = tuple[int | None, ...]


class Circuit:
    """`outputs` are what `o_data` shows `latency` cycles after `inputs` entered, if nothing stalls.

    The registers' first contents, and whatever enters in later cycles, are free variables. From a `start`,
    the registers have the bits that it knows, and nothing else enters.
    """

    def __init__(
        self,
        hardware: Hardware,
        latency: int,
        names: Sequence[str],
        deadline: Deadline,
        start: State | None = None,
    ) -> None:
        self.logic = Logic(deadline)
        self._hardware, blaster = hardware, Blaster(self.logic)
        if start is None:
            run = Unrolling(hardware, blaster, lambda cycle: flowing(cycle == 0 or None))
        else:
            run = from_state(hardware, blaster, start, sends=True)
        self._run = run
        self.inputs, self.outputs = run.port("i_data", 0), run.port("o_data", latency)
        self.named: dict[str, Wire] = {
            name: tuple(map(run.make, hardware.outputs[name])) for name in names if name in hardware.outputs
        }
        blocks = list(adding_blocks(hardware, run, deadline))
        self.additions = sorted(blaster.additions + blocks, key=lambda addition: max(addition.bits))
        self.luts, self.undefined = blaster.luts, run.undefined
        # Nodes from here on belong to the reference.
        self.size = len(self.logic.gates)

    @cached_property
    def wires(self) -> list[Wire]:
        """Every named wire of every module, and each adder's operands, which have no name within a loop."""
        words = [*self._hardware.named_wires(), *self._hardware.addends()]
        return list(dict.fromkeys(tuple(map(self._run.made, bits)) for bits in words))
