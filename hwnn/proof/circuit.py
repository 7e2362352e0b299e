"""A design's answer as gates, with the clues to its structure that make a proof quick.

Finding the modules of a design that add, however they are written inside.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

from hwnn.errors import HwnnError
from hwnn.proof.algebraic import nearest_zero
from hwnn.proof.bit_blasting import Addition, BitBlaster, State, Unrolling, flowing, from_state
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.gates import Deadline, GateGraph, Unprovable, value_of
from hwnn.proof.numbers import LinearForm, add_up
from hwnn.proof.sat import search
from hwnn.verify.native import Design
from hwnn.verify.native.graph import is_pending

_CONFLICTS = 4_000


def adding_blocks(hardware: WordLevelDesign, run: Unrolling, deadline: Deadline) -> Iterator[Addition]:
    """An addition for each instance that `run` has needed, if its module is proved to be one."""
    weights_of = cache(partial(_weights, hardware.design, deadline))
    for module, ports, output in hardware.blocks:
        cycle, defined = run.cycle_of(output), not any(map(is_pending, sum(ports, output)))
        if cycle is not None and defined and (found := weights_of(module)):
            fixed, weights = found[0], iter(found[1:])
            operands = [
                LinearForm.of((bit, next(weights)) for bit in run.bits(port, cycle)) for port in ports
            ]
            yield Addition((LinearForm.of([(1, fixed)]), *operands), run.bits(output, cycle))


def _weights(design: Design, deadline: Deadline, module: str) -> list[int]:
    """A constant and a weight for each input bit, if the output is always the low bits of their sum."""
    logic, ports = GateGraph(deadline), design.modules[module].ports
    try:
        run = Unrolling(WordLevelDesign(design, module), BitBlaster(logic), lambda cycle: {})
        inputs, output = (
            [bit for name, port in ports.items() if port.direction == way for bit in run.port(name, 0)]
            for way in ("input", "output")
        )
    except (HwnnError, Unprovable):
        return []
    # Trial 0 sets no input, and each other trial sets one.
    values = {node: 0 for node, gate in enumerate(logic.gates) if not gate.inputs}
    values.update((bit >> 1, 2 << place) for place, bit in enumerate(inputs))
    logic.simulate(logic.cone(output), values)
    fixed, *singles = (
        sum((value_of(bit, values) >> trial & 1) << place for place, bit in enumerate(output))
        for trial in range(len(inputs) + 1)
    )
    weights = [nearest_zero(each - fixed, 1 << len(output)) for each in singles]
    guess = add_up(logic, LinearForm.of([(1, fixed), *zip(inputs, weights, strict=True)]), len(output))
    proved = search(logic, logic.differ(guess, output), (), _CONFLICTS).never
    return [fixed, *weights] if proved else []


# A wire's literals, lowest first, with None for a bit that the answer does not depend on.
Wire = tuple[int | None, ...]


class GateCircuit:
    """`outputs` are what `o_data` shows `latency` cycles after `inputs` entered, if nothing stalls.

    The registers' first contents, and whatever enters in later cycles, are free variables. From a `start`,
    the registers have the bits that it knows, and nothing else enters.
    """

    def __init__(
        self,
        hardware: WordLevelDesign,
        latency: int,
        names: Sequence[str],
        deadline: Deadline,
        start: State | None = None,
    ) -> None:
        self.logic = GateGraph(deadline)
        self._hardware, blaster = hardware, BitBlaster(self.logic)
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
