import pytest

from hwnn.verify.netlist.design import cell_models
from tests.verify.native.cells import Cells, yosys_cell_types
from tests.verify.native.differential import Batch, SystemVerilogBatch, refusals
from tests.verify.native.peers import icarus, verilator


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_random_designs_match_icarus(tmp_path):
    batch = Batch(range(42), [icarus], tmp_path)
    for index in range(len(batch.designs)):
        assert batch.known(index).mean() > 0.4
        assert batch.differences(index) == {}


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_random_designs_match_icarus_when_read_as_users_files(tmp_path):
    batch = Batch(range(14), [icarus], tmp_path)
    for index, design in enumerate(batch.designs):
        if not isinstance(design, Cells):
            outcome, details = batch.outcome_as_users(index)
            assert outcome in ("Equal", "Rightly refused"), details


@pytest.mark.slow
@pytest.mark.needs("iverilog")
def test_four_states_match_icarus_in_every_bit(tmp_path):
    batch = Batch([0, 1, 4, 7, 8, 11, 18, 31], [icarus], tmp_path)
    assert sum((~batch.known(index)).sum() for index in range(8)) > 1000
    assert not any(batch.four_state_differences(index).any() for index in range(8))


@pytest.mark.slow
@pytest.mark.needs("verilator", "make")
def test_random_systemverilog_matches_verilator(tmp_path):
    seeds = [7, 8, 9, 11, 18, 22, 30, 33]  # Verilator 5.006 can build these, unlike half of the others.
    batch = SystemVerilogBatch(seeds, tmp_path)
    assert batch.dropped == {}
    outcomes = [batch.outcome_as_users(index)[0] for index in range(len(seeds))]
    assert outcomes == ["Equal"] * 8
    assert {"interface", "generate", "memory", "enum", "unpacked array", "union"} <= set().union(
        *(design.features for design in batch.designs)
    )
    assert batch.catches("`<` ignores signs")


@pytest.mark.needs("verilator")
def test_a_design_past_verilators_limit_of_memory_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.verify.native.peers._MEMORY_BYTES", 2**23)
    batch = SystemVerilogBatch([7, 8], tmp_path)
    assert batch.designs == []
    assert batch.dropped.keys() == {"design7", "design8"}


@pytest.mark.slow
@pytest.mark.needs("iverilog", "verilator", "make")
def test_random_designs_match_verilator_until_a_fault_is_planted(tmp_path):
    batch = Batch(range(100, 104), [icarus, verilator], tmp_path)
    assert [batch.differences(index) for index in range(4)] == [{}] * 4
    assert batch.catches("asynchronous inputs are ignored")


@pytest.mark.needs("iverilog")
def test_a_parity_that_feeds_both_gates_and_words_is_right_in_eight_lanes(tmp_path):
    assert Batch([902], [icarus], tmp_path).differences(0, [8]) == {}


def test_each_type_of_cell_has_a_model_or_is_refused_by_name(tmp_path):
    types = set(yosys_cell_types(tmp_path))
    assert {"$add", "$lut", "$_AND_", "$_SDFFE_PP0P_"} <= cell_models().keys() <= types
    for kind, message in refusals(sorted(types - cell_models().keys())).items():
        assert f"the native simulator does not implement the {kind} cell" in message
