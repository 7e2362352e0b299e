"""A design's answer as a combinational circuit, with the hints about its structure that speed a proof up."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial

from hwnn.errors import HwnnError
from hwnn.proof.bit_blasting import Addition, BitBlaster, TernaryState, Unrolling, unstalled
from hwnn.proof.design import WordLevelDesign
from hwnn.proof.gates import Deadline, GateGraph, Unprovable, value_of
from hwnn.proof.numbers import LinearForm, build_sum, nearest_zero
from hwnn.proof.sat import solve
from hwnn.verify.native import Design
from hwnn.verify.native.graph import is_pending

# A wire's literals, least significant first, with None for a bit that the answer does not depend on.
Wire = tuple[int | None, ...]

# The solver's budget for proving that a module is an adder.
_ADDER_CONFLICTS = 4_000


class GateCircuit:
    """The gates from one vector on `i_data` to its answer on `o_data`, in a run with no stall.

    Parameters
    ----------
    hardware : WordLevelDesign
    latency : int
        The cycles from the vector to its answer.
    names : sequence of str
        Wires to look up, if the design has them.
    deadline : Deadline
    start : TernaryState, optional
        The registers' known bits when the vector enters. No other vector then follows it. Without `start`,
        all the registers' contents, and whatever enters in later cycles, are free variables.

    Attributes
    ----------
    logic : GateGraph
    inputs, outputs : tuple of int
        The literals of the vector and of the answer.
    named : dict
        The wires that were found, by name.
    additions : list of Addition
        The design's additions, in topological order.
    luts : dict
        The design's LUTs, by the node of their output.
    undefined : list of int
        The nodes that stand for an x.
    size : int
        The number of the design's nodes. Any later nodes of `logic` belong to the proof.
    """

    def __init__(
        self,
        hardware: WordLevelDesign,
        latency: int,
        names: Sequence[str],
        deadline: Deadline,
        start: TernaryState | None = None,
    ) -> None:
        self.logic = GateGraph(deadline)
        self._hardware = hardware
        blaster = BitBlaster(self.logic)
        if start is None:
            run = Unrolling(hardware, blaster, lambda cycle: unstalled(True if cycle == 0 else None))
        else:
            run = Unrolling.from_state(hardware, blaster, start, sends=True)
        self._run = run
        self.inputs = run.port("i_data", 0)
        self.outputs = run.port("o_data", latency)
        self.named: dict[str, Wire] = {
            name: tuple(map(run.nearest_literal, hardware.outputs[name]))
            for name in names
            if name in hardware.outputs
        }
        instances = list(_adder_instances(hardware, run, deadline))
        self.additions = sorted(blaster.additions + instances, key=lambda addition: max(addition.bits))
        self.luts = blaster.luts
        self.undefined = run.undefined
        self.size = len(self.logic.gates)

    @cached_property
    def wires(self) -> list[Wire]:
        """Every named wire of every module, and each adder's operands, which have no name within a loop."""
        words = [*self._hardware.named_wires(), *self._hardware.addends()]
        return list(dict.fromkeys(tuple(map(self._run.existing_literal, bits)) for bits in words))


def _adder_instances(hardware: WordLevelDesign, run: Unrolling, deadline: Deadline) -> Iterator[Addition]:
    """Yield an addition for each instance that `run` has built, if its module is proved to be an adder."""
    weights_of = cache(partial(_adder_weights, hardware.design, deadline))
    for module, ports, output in hardware.adder_candidates:
        cycle = run.cycle_of(output)
        if cycle is None or any(map(is_pending, sum(ports, output))) or not weights_of(module):
            continue
        weights = iter(weights_of(module))
        operands = [LinearForm.of([(1, next(weights))])]
        for port in ports:
            operands.append(LinearForm.of((bit, next(weights)) for bit in run.literals(port, cycle)))
        yield Addition(tuple(operands), run.literals(output, cycle))


def _adder_weights(design: Design, deadline: Deadline, module: str) -> list[int]:
    """Return a constant and a weight per input bit, if the output is always the low bits of their sum.

    They are guessed by simulation and then proved, however the module is written. Otherwise it returns [].
    """
    logic = GateGraph(deadline)
    ports = design.modules[module].ports
    try:
        run = Unrolling(WordLevelDesign(design, module), BitBlaster(logic), lambda cycle: {})
        inputs, output = (
            [bit for name, port in ports.items() if port.direction == direction for bit in run.port(name, 0)]
            for direction in ("input", "output")
        )
    except (HwnnError, Unprovable):
        return []
    # Pattern 0 sets no input, and each other pattern sets one.
    values = {node: 0 for node, gate in enumerate(logic.gates) if not gate.inputs}
    values.update((bit >> 1, 2 << index) for index, bit in enumerate(inputs))
    logic.simulate(logic.cone(output), values)

    def output_in(pattern: int) -> int:
        return sum((value_of(bit, values) >> pattern & 1) << position for position, bit in enumerate(output))

    offset = output_in(0)
    weights = [nearest_zero(output_in(index + 1) - offset, 1 << len(output)) for index in range(len(inputs))]
    guess = build_sum(logic, LinearForm.of([(1, offset), *zip(inputs, weights, strict=True)]), len(output))
    is_proved = solve(logic, logic.miter(guess, output), (), _ADDER_CONFLICTS).unsatisfiable
    return [offset, *weights] if is_proved else []
