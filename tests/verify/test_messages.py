"""Failures and refusals that should send a user to the right place."""

import pytest

import hwnn
from tests.verify.tiny import TINY, write

IGNORES_STALLS = {"first <= layer0_neuron0;": "", "if (rst) full": "first <= layer0_neuron0; if (rst) full"}
ADDS = {"first - second": "first + second", "layer1_neuron": "score"}


@pytest.mark.parametrize(("changes", "is_handshake"), [(IGNORES_STALLS, True), (ADDS, False)])
def test_a_wrong_value_that_comes_from_a_stall_says_so(changes, is_handshake, tmp_path):
    failure = hwnn.check(TINY, hdl=write(tmp_path, changes), vectors=2000).failure
    assert (failure.kind, "look at stalls" in str(failure)) == ("value", is_handshake)


def test_a_test_bench_among_the_files_gets_a_remedy(tmp_path):
    with pytest.raises(hwnn.HwnnError, match="no test bench"):
        hwnn.check(TINY, hdl=write(tmp_path, {"endmodule": "initial $finish; endmodule"}))
