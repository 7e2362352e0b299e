import pytest

import hwnn


@pytest.fixture
def prove(tmp_path):
    """Prove some Verilog, and replay any counterexample."""

    def run(text, network, **options):
        (path := tmp_path / "design.v").write_text(text)
        proof = hwnn.prove(network, hdl=path, **options)
        if proof.counterexample:
            assert hwnn.check(network, hdl=path, inputs=proof.counterexample, vectors=1, **options).failure
        return proof

    return run


@pytest.fixture
def no_search(monkeypatch):
    """With no second, longer attempt, only the algebra can prove a wide sum."""
    monkeypatch.setattr("hwnn.proof.equivalence.CounterexampleSearch.try_rare_conditions", None)
