import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest

from hwnn.verify.native import Program, Simulation, from_limbs, read_design, to_limbs
from hwnn.verify.sources import Sources
from tests.verify.native.designs import AdderHeaps, RandomDesign

CYCLES = 40


def run_icarus(design, stimuli, folder):
    """Each output in each cycle, as binary digits that may be x."""
    widths = {"clk": 1, "rst": 1, **design.inputs}
    lines = [f"reg [{width - 1}:0] {name};" for name, width in widths.items()]
    lines += [f"wire [{width - 1}:0] {name};" for name, width in design.outputs.items()]
    lines += [
        f"top top({', '.join(f'.{name}({name})' for name in widths | design.outputs)});",
        "initial begin",
    ]
    for cycle in range(CYCLES):
        lines += ["#1 clk = 0;", *(f"{name} = {widths[name]}'h{stimuli[name][cycle]:x};" for name in stimuli)]
        lines.append(f'#1 $display("{"%b " * len(design.outputs)}", {", ".join(design.outputs)}); clk = 1;')
    (folder / "bench.v").write_text("\n".join([design.verilog, "module bench;", *lines, "end endmodule"]))
    subprocess.run(["iverilog", "-g2005", "-gstrict-expr-width", "bench.v"], cwd=folder, check=True)
    printed = subprocess.run(["vvp", "a.out"], cwd=folder, check=True, capture_output=True, text=True).stdout
    return dict(zip(design.outputs, zip(*map(str.split, printed.splitlines()), strict=True), strict=True))


def without_avx512(monkeypatch):
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "x86-64-v3")


@pytest.mark.needs("iverilog")
@pytest.mark.parametrize(
    ("kind", "seed"),
    [*((RandomDesign, seed) for seed in range(12)), *((AdderHeaps, seed) for seed in range(4))],
)
def test_random_design_matches_icarus(kind, seed, tmp_path, monkeypatch):
    if seed % 2:
        without_avx512(monkeypatch)
    design = kind(seed)
    stimuli = {name: [design.value(width) for _ in range(CYCLES)] for name, width in design.inputs.items()}
    stimuli["rst"] = [int(cycle % 17 == 0) for cycle in range(CYCLES)]
    expected = run_icarus(design, stimuli, tmp_path)
    digits = "".join(text for texts in expected.values() for text in texts)
    assert digits.count("x") < len(digits) / 2
    parsed = read_design(Sources.of_text(design.verilog))
    for lanes in (1, 64):
        lane, inputs = seed % lanes, {}
        for name, values in stimuli.items():
            width = design.inputs.get(name, 1)
            # The other lanes run something else, which must not leak across.
            table = np.array([[design.value(width) for _ in range(lanes)] for _ in values], object)
            table[:, lane] = values
            inputs[name] = to_limbs(table, width)
        outputs = Simulation(Program(parsed, "top", lanes=lanes), seed).run(CYCLES, inputs)
        for cycle in range(CYCLES):
            for name, texts in expected.items():
                actual = f"{from_limbs(outputs[name][cycle, lane]):0{design.outputs[name]}b}"
                masked = "".join(
                    want if want in "xz" else got for want, got in zip(texts[cycle], actual, strict=True)
                )
                assert masked == texts[cycle], f"{name} in cycle {cycle} with {lanes} lanes"
