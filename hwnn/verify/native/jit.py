"""JIT compilation: joining a design's blocks into an LLVM module, and compiling that for this processor.

The module has two entry points, which keep all their data in one buffer, the *state*:

``settle(state)``
    Computes the outputs, and what each register and write port will take at the next edge.
``run(state, stimuli, records, cycles, seen)``
    In each cycle, copies the inputs from `stimuli`, settles, copies the outputs to `records`, and gives a
    clock edge. Unless `seen` is null, it also gathers there the bits that have been 1, and those that have
    been 0, in two halves that are each laid out as the state is.
"""

import ctypes
from collections.abc import Iterable
from typing import NamedTuple

import llvmlite.binding as llvm

from hwnn._util.jit import CompiledModule
from hwnn.verify.native.llvm import SIZES, BlockBuilder, Slot
from hwnn.verify.native.schedule import UNGUARDED
from hwnn.verify.native.state import Memory, Register
from hwnn.verify.native.toggles import Probes

# The state and its regions start at multiples of this many bytes, the size of the widest vector register.
ALIGNMENT = 64
# A mask this short is quick to test, and a register bank that no lane enables is then skipped.
_MAX_SCALAR_BYTES = 8

# Gathers the bits that have been 1 at `%seen`, and at `%gap` bytes after that those that have been 0.
_OBSERVE_FUNCTION = f"""
define void @observe(ptr %values, ptr %seen, i64 %gap, i64 %bytes) #0 {{
start:
    br label %test
test:
    %offset = phi i64 [0, %start], [%next, %loop]
    %more = icmp ult i64 %offset, %bytes
    br i1 %more, label %loop, label %done
loop:
    %value.at = getelementptr i8, ptr %values, i64 %offset
    %ones.at = getelementptr i8, ptr %seen, i64 %offset
    %zeros.at = getelementptr i8, ptr %ones.at, i64 %gap
    %value = load <8 x i64>, ptr %value.at, align {ALIGNMENT}
    %ones = load <8 x i64>, ptr %ones.at, align {ALIGNMENT}
    %zeros = load <8 x i64>, ptr %zeros.at, align {ALIGNMENT}
    %inverse = xor <8 x i64> %value, splat (i64 -1)
    %more.ones = or <8 x i64> %ones, %value
    %more.zeros = or <8 x i64> %zeros, %inverse
    store <8 x i64> %more.ones, ptr %ones.at, align {ALIGNMENT}
    store <8 x i64> %more.zeros, ptr %zeros.at, align {ALIGNMENT}
    %next = add i64 %offset, {ALIGNMENT}
    br label %test
done:
    ret void
}}"""


class RegisterBank(NamedTuple):
    """Registers of one size that share an enable. One short loop loads them all, in place of a select each.

    Attributes
    ----------
    register_bytes : int
        The bytes of one register in all the lanes.
    current : range
        The bytes of the state that hold their values.
    next_offset : int
        Where their next values start, in the same order.
    enable_offset : int
        Where the enable is, laid out as one register that is all ones or all zeros in each lane.
    """

    register_bytes: int
    current: range
    next_offset: int
    enable_offset: int


class StateLayout(NamedTuple):
    """Where everything lies in the state. Offsets and ranges are in bytes.

    Attributes
    ----------
    lanes, bytes : int
        The number of lanes, and the size of the state.
    input_region, output_region : range
        The ports, as arrays of limbs shaped (rows, lanes).
    inputs, outputs : dict of str to slice
        The rows of each port. Watched signals are among the outputs.
    registers : dict of Register to Slot
        The current value of each register.
    memories : dict of Memory to range
        Each memory, as an array of limbs shaped (lanes, words, limbs), with one lane if it is shared.
    banks : list of RegisterBank
        The registers again, in the groups that load together.
    probes : Probes
        The bits whose toggles can be counted.
    observing : int
        The offset of a word that is set while toggles are being counted.
    observed : list of range
        The regions in which they are counted, which are all but the memories.
    """

    lanes: int
    bytes: int
    inputs: dict[str, slice]
    input_region: range
    outputs: dict[str, slice]
    output_region: range
    registers: dict[Register, Slot]
    memories: dict[Memory, range]
    banks: list[RegisterBank]
    probes: Probes
    observing: int
    observed: list[range]


def assemble(layout: StateLayout, logic: list[BlockBuilder], writes: list[BlockBuilder]) -> str:
    """Return the text of the LLVM module, given the blocks that settle and those that write to memories."""
    parameters = ", ".join(["ptr %state, i64 %lane", *(f"ptr noalias %size{size}" for size in SIZES)])
    first_lanes = range(0, layout.lanes, logic[0].lanes)
    parts = []
    for caller, stem, blocks in ("settle", "logic", logic), ("write_memories", "write", writes):
        names = [f"{stem}{index}" for index in range(len(blocks))]
        for name, block in zip(names, blocks, strict=True):
            parts.append(_function(f"@{name}({parameters})", *_guard_test(layout, block.guard), *block.lines))
        parts.append(_caller_function(caller, names, first_lanes))
    parts += map(_load_function, {bank.register_bytes for bank in layout.banks})
    parts.append(_OBSERVE_FUNCTION)
    parts.append(_run_function(layout))
    parts.append('attributes #0 = { nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }')
    return "\n".join(parts)


def _function(header: str, *lines: str) -> str:
    return "\n".join([f"define void {header} #0 {{", *lines, "ret void", "}"])


def _guard_test(layout: StateLayout, guard: int) -> list[str]:
    """Return lines that leave a block at once if the word at `guard` is zero, and nothing is observed."""
    if guard == UNGUARDED:
        return []
    return [
        f"%guard.at = getelementptr i8, ptr %size32, i64 {guard}",
        f"%flag.at = getelementptr i8, ptr %size32, i64 {layout.observing}",
        "%guard = load i32, ptr %guard.at",
        "%flag = load i32, ptr %flag.at",
        "%either = or i32 %guard, %flag",
        "%idle = icmp eq i32 %either, 0",
        "br i1 %idle, label %skip, label %work",
        "skip: ret void",
        "work:",
    ]


def _caller_function(caller: str, names: Iterable[str], first_lanes: range) -> str:
    """Return a function that calls each of the blocks `names` in turn, on every group of lanes."""
    lines = []
    arguments = []
    for lane in first_lanes:
        lines += [
            f"%at{lane}.{size} = getelementptr i8, ptr %state, i64 {lane * size // 8}" for size in SIZES
        ]
        pointers = ", ".join(f"ptr %at{lane}.{size}" for size in SIZES)
        arguments.append(f"ptr %state, i64 {lane}, {pointers}")
    lines += [f"call void @{name}({group})" for name in names for group in arguments]
    return _function(f"@{caller}(ptr %state)", *lines)


def _load_function(register_bytes: int) -> str:
    """Return the function that loads a bank of registers of this size, a whole vector at a time."""
    step = max(register_bytes, ALIGNMENT)
    register = f"<{register_bytes // 2} x i16>"
    vector = f"<{step // 2} x i16>"
    repeats = ", ".join(f"i32 {index % (register_bytes // 2)}" for index in range(step // 2))
    enter_loop = "br label %loop"
    if register_bytes <= _MAX_SCALAR_BYTES:
        enter_loop = f"""%bits = bitcast {register} %once to i{8 * register_bytes}
    %idle = icmp eq i{8 * register_bytes} %bits, 0
    br i1 %idle, label %done, label %loop"""
    return f"""
define void @load{register_bytes}(ptr %state, i64 %held, i64 %taken, i64 %mask, i64 %bytes) #0 {{
start:
    %mask.at = getelementptr i8, ptr %state, i64 %mask
    %once = load {register}, ptr %mask.at, align 2
    %enabled = shufflevector {register} %once, {register} poison, <{step // 2} x i32> <{repeats}>
    {enter_loop}
loop:
    %offset = phi i64 [0, %start], [%next, %loop]
    %base = getelementptr i8, ptr %state, i64 %offset
    %old.at = getelementptr i8, ptr %base, i64 %held
    %new.at = getelementptr i8, ptr %base, i64 %taken
    %old = load {vector}, ptr %old.at, align {ALIGNMENT}
    %new = load {vector}, ptr %new.at, align {ALIGNMENT}
    %differences = xor {vector} %old, %new
    %changes = and {vector} %differences, %enabled
    %result = xor {vector} %old, %changes
    store {vector} %result, ptr %old.at, align {ALIGNMENT}
    %next = add i64 %offset, {step}
    %more = icmp ult i64 %next, %bytes
    br i1 %more, label %loop, label %done
done:
    ret void
}}"""


def _run_function(layout: StateLayout) -> str:
    inputs = layout.input_region
    outputs = layout.output_region

    def copy(target: str, source: str, region: range) -> str:
        return f"call void @llvm.memmove.p0.p0.i64(ptr {target}, ptr {source}, i64 {len(region)}, i1 0)"

    def observe(index: int, region: range) -> str:
        return f"""%values{index} = getelementptr i8, ptr %state, i64 {region.start}
        %seen{index} = getelementptr i8, ptr %seen, i64 {region.start}
        call void @observe(ptr %values{index}, ptr %seen{index}, i64 {layout.bytes}, i64 {len(region)})"""

    def load(bank: RegisterBank) -> str:
        offsets = f"i64 {bank.current.start}, i64 {bank.next_offset}, i64 {bank.enable_offset}"
        return f"call void @load{bank.register_bytes}(ptr %state, {offsets}, i64 {len(bank.current)})"

    return _function(
        "@run(ptr %state, ptr %stimuli, ptr %records, i64 %cycles, ptr %seen)",
        f"start: %inputs = getelementptr i8, ptr %state, i64 {inputs.start}",
        f"%outputs = getelementptr i8, ptr %state, i64 {outputs.start}",
        "%observing = icmp ne ptr %seen, null",
        "%flag = zext i1 %observing to i32",
        f"%flag.at = getelementptr i8, ptr %state, i64 {layout.observing}",
        "store i32 %flag, ptr %flag.at",
        "br label %test",
        "test: %cycle = phi i64 [0, %start], [%next, %edge]",
        "%more = icmp slt i64 %cycle, %cycles",
        "br i1 %more, label %tick, label %done",
        f"tick: %stimulus = getelementptr [{len(inputs)} x i8], ptr %stimuli, i64 %cycle",
        f"%record = getelementptr [{len(outputs)} x i8], ptr %records, i64 %cycle",
        copy("%inputs", "%stimulus", inputs),
        "call void @settle(ptr %state)",
        copy("%record", "%outputs", outputs),
        "br i1 %observing, label %observe, label %edge",
        "observe:",
        *(observe(index, region) for index, region in enumerate(layout.observed)),
        "br label %edge",
        "edge:",
        *map(load, layout.banks),
        "call void @write_memories(ptr %state)",
        "%next = add i64 %cycle, 1",
        "br label %test",
        "done:",
    )


def vector_bits() -> int:
    """Return the width of vector to generate code for on this processor."""
    return 512 if llvm.get_host_cpu_features().get("avx512bw") else 256


class MachineCode(CompiledModule):
    """The entry points `settle` and `run`, compiled from an LLVM module's text. Calls release the GIL."""

    def __init__(self, text: str, optimise: bool = True) -> None:
        super().__init__(text, optimise)
        pointer = ctypes.c_void_p
        settle_type = ctypes.CFUNCTYPE(None, pointer)
        run_type = ctypes.CFUNCTYPE(None, pointer, pointer, pointer, ctypes.c_int64, pointer)
        self.settle = settle_type(self.address("settle"))
        self.run = run_type(self.address("run"))
