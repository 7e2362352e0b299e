"""Cutting a circuit into stages."""

from hwnn.hdl.compiler.circuit import Circuit


def schedule(circuit: Circuit, stages: int | None, mhz: float) -> int:
    """Give each cell its stage, and return how many there are: `stages`, or else as few as reach `mhz`."""
    if stages is None:
        return _earliest(circuit, 1000 / mhz - circuit.family.register_delay)
    if stages > 1:
        short, long = 0.0, 1.0
        while _earliest(circuit, long) > stages:
            short, long = long, 2 * long
        while long - short > 0.05:
            middle = (short + long) / 2
            short, long = (middle, long) if _earliest(circuit, middle) > stages else (short, middle)
        _earliest(circuit, long)
    return stages


def _earliest(circuit: Circuit, period: float) -> int:
    stages, times = [0] * len(circuit.drivers), [0.0] * len(circuit.drivers)
    for cell in circuit.cells:
        stage = cell.stage = max(stages[bit >> 1] for bit in cell.inputs)
        settled = cell.arrivals(
            lambda bit, stage=stage: times[bit >> 1] if stages[bit >> 1] == stage else 0.0, circuit.family
        )
        if max(settled) > period:
            cell.stage += 1
            settled = cell.arrivals(lambda bit: 0.0, circuit.family)
        for bit, time in zip(cell.outputs, settled, strict=True):
            stages[bit >> 1], times[bit >> 1] = cell.stage, time
    return max(stages) + 1
