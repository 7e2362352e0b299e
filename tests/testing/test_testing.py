import re
import sys
from pathlib import Path

import pytest
from amaranth import Module, Signal, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import Component, In, Out

import hwnn
from hwnn.testing import assert_matches, vectors
from tests.networks import XOR
from tests.test_examples import run_outside_pytest
from tests.verify.tiny import TINY, write

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_core"
DIFFERENCE = hwnn.Network("difference", 2, "Q4.0", [hwnn.Dense([[1, -1]], hwnn.Linear(), [0], "Q5.0")])


class Difference(Component):
    i: In(stream.Signature(data.ArrayLayout(signed(4), 2)))
    o: Out(stream.Signature(signed(5)))

    def __init__(self, swapped=False, registered=True):
        self.swapped, self.registered = swapped, registered
        super().__init__()

    def elaborate(self, platform):
        m, layer0_neuron0 = Module(), Signal(signed(5), name="layer0_neuron0")
        m.d.comb += layer0_neuron0.eq(self.i.payload[self.swapped] - self.i.payload[1 - self.swapped])
        moves = [self.o.payload.eq(layer0_neuron0), self.o.valid.eq(self.i.valid)]
        if self.registered:
            m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
            with m.If(self.i.ready):
                m.d.sync += moves
        else:
            m.d.comb += [self.i.ready.eq(self.o.ready), *moves]
        return m


@pytest.mark.slow
def test_a_wrong_neuron_is_worked_through_and_its_vector_is_listed(tmp_path):
    rare = write(tmp_path, {"- 8;": "- 8 + (a == 77 ? 16 : 0);"})
    with pytest.raises(AssertionError, match=r"The model's layer 0, neuron 1:\n.*weight +input") as raised:
        assert_matches(TINY, rare, vectors=30_000, seed=5)
    number, inputs = re.search(r"At vector (\d+) \(random\).*\nIts inputs: (.*)", str(raised.value)).groups()
    listed = vectors(TINY, 30_000, seed=5)[int(number)]
    assert listed.inputs == tuple(map(float, inputs.split(","))) and listed.i_data & 255 == 77


@pytest.mark.parametrize("registered", [True, False])
def test_a_component_with_streams_passes(registered):
    assert assert_matches(DIFFERENCE, Difference(registered=registered)).latency == registered


def test_a_component_that_swaps_its_inputs_fails_at_its_neuron():
    with pytest.raises(AssertionError, match="First wrong: layer 0, neuron 0"):
        assert_matches(DIFFERENCE, Difference(swapped=True))


def test_a_core_is_held_to_the_given_network_and_not_its_own():
    other = hwnn.Network("difference", 2, "Q4.0", [hwnn.Dense([[-1, 1]], hwnn.Linear(), [0], "Q5.0")])
    with pytest.raises(AssertionError, match="expected"):
        assert_matches(DIFFERENCE, hwnn.build_core(other))


@pytest.mark.parametrize("design", [[], "", None, Path().glob("*.v"), Difference], ids=type)
def test_no_design_is_no_pass(design):
    with pytest.raises(hwnn.HwnnError, match="is no design"):
        assert_matches(XOR, design)


def test_vectors_are_packed_in_twos_complement():
    listed = {each.inputs: each for each in vectors(DIFFERENCE, 256)}
    assert len(listed) == 256
    assert (listed[-8, 7].i_data, listed[-8, 7].o_data, listed[-8, 7].outputs) == (0x78, 0b10001, (-15,))


@pytest.mark.slow
@pytest.mark.needs("iverilog")
@pytest.mark.parametrize(("gate", "verdict"), [("|", "PASS"), ("&", "FAIL")])
def test_the_cocotb_example(tmp_path, gate, verdict):
    text = (EXAMPLE / "xor_core.v").read_text().replace("neuron0 | layer0", f"neuron0 {gate} layer0")
    (tmp_path / "xor_core.v").write_text(text)
    files = EXAMPLE / "bench.py", EXAMPLE.parent / "xor_net.json", tmp_path / "xor_core.v"
    done = run_outside_pytest([sys.executable, "-B", *files])
    assert f"{verdict}: xor_core" in done.stdout + done.stderr and done.returncode == (verdict == "FAIL")
    assert ("o_data is 0 for Vector(" in done.stdout) == (verdict == "FAIL")
