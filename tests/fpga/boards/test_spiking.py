import json

import numpy as np
import pytest

import hwnn
from hwnn import Dense, HwnnError, Lif, Network, Readout, Spiking, Winner
from hwnn.cli import main
from hwnn.fpga.boards import core_for
from hwnn.fpga.boards.fitting import arch_name, footprint, room_on
from hwnn.fpga.link import Shell
from hwnn.fpga.link.transports import sources_of
from tests.fpga.link.designs import BAUD, verilog_of, write_folder


def neurons(inputs, count, *after, seed=0, scale=1):
    weights = np.random.default_rng(seed).integers(-3, 8, (count, inputs)) / 4 * scale
    synapses = Dense(weights, "linear", None, "Q12.2", "Q2.2")
    return Network("snn", inputs, "UQ1.0", [synapses, Lif(1, 0.25, potential_format="Q6.2"), *after])


def spikes(*shape):
    return (np.random.default_rng(0).random(shape) < 0.3).astype(np.uint8)


def test_a_spiking_network_is_parallel_if_that_fits_and_else_event_driven():
    assert arch_name(core_for(neurons(3, 2), "icebreaker")) == "parallel"
    assert arch_name(core_for(neurons(3, 2), "icebreaker", arch="event")) == "event"
    board = hwnn.find_board("icebreaker")
    network = neurons(600, 200, Readout(8), Winner())
    core = core_for(network, board)
    assert arch_name(core) == "event" and core.resources.big_rams
    assert footprint(core, board).rams > core.resources.rams  # The link's FIFO.
    assert not footprint(core, board).beyond(room_on(network, board, {}))


def test_a_large_spiking_layer_is_event_driven():
    layer = Spiking(np.random.default_rng(0).integers(-8, 8, (64, 300)) / 8, 1, 16)
    assert arch_name(core_for(Network("old", 300, "UQ0.4", [layer]), "icebreaker")) == "event"


def test_a_spiking_network_that_does_not_fit_names_a_board_that_holds_it(tmp_path):
    with pytest.raises(HwnnError, match=r"does not fit.*the board \S+ would hold it"):
        hwnn.build(neurons(600, 200), "icestick", tmp_path)


@pytest.mark.slow
def test_build_and_run_give_the_mean_time_and_start_each_recording_from_rest(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("hwnn.fpga.boards.design._CHECK_VECTORS", (256, 256))
    second = neurons(5, 9).layers
    network, folder, data = neurons(6, 5, *second), str(tmp_path / "built"), str(tmp_path / "spikes.npz")
    hwnn.save(network, tmp_path / "snn.json")
    np.savez(data, x=spikes(3, 20, 6))
    options = ["--board", "basys3", "--arch", "event", "--loadable", "--data", data, "-o", folder, "--json"]
    assert main(["build", str(tmp_path / "snn.json"), *options]) == 0
    built = json.loads(capsys.readouterr().out)
    assert built["arch"] == "event" and 5 < built["mean_cycles"] < built["interval"]
    assert built["mean_seconds"] == pytest.approx(built["mean_cycles"] / built["clock_mhz"] / 1e6)
    assert main(["run", folder, data, "--port", "sim", "--json"]) == 0
    ran = json.loads(capsys.readouterr().out)
    assert (ran["vectors"], ran["mean_cycles"]) == (60, built["mean_cycles"])

    silent = hwnn.run(folder, data, "sim", weights=neurons(6, 5, *second, scale=0))
    assert not silent.mismatches and not silent.prediction.codes.any()
    assert silent.mean_cycles < ran["mean_cycles"] and "simulated" in str(silent)


@pytest.mark.slow
def test_a_run_reports_a_wrong_core_and_does_not_time_it(tmp_path):
    def network(last):
        synapses = Dense([[1, last]], "linear", None, "Q5.0", "Q4.0")
        return Network("snn", 2, "UQ1.0", [synapses, Lif(2, 1, potential_format="Q5.0")])

    # The self-test never sends both inputs at once, which alone tells these two apart.
    core = hwnn.build_core(network(2), arch="event")
    assert core.verilog()
    core.network = network(1)
    done = hwnn.run(write_folder(Shell(core, 4 * BAUD, BAUD), tmp_path), [[1, 1], [0, 1]], "sim")
    assert done.wrong_rows.tolist() == [0] and done.mean_cycles is None


@pytest.mark.slow
def test_weights_in_spram_come_from_the_flash_or_else_from_the_host(tmp_path):
    network = neurons(64, 48, Readout(4), Winner())
    core = hwnn.build_core(network, arch="event", multipliers=4, room=hwnn.Resources(1500, 4, 0, 1))
    shell = Shell(core, 4 * BAUD, BAUD, flash=True)
    assert shell.loader and shell.self_test.different_answers > 1
    assert shell.fault(sources_of(verilog_of(shell))) is None
    (write_folder(shell, tmp_path) / "snn.bin").write_bytes(b"")
    done = hwnn.run(tmp_path, spikes(5, 4, 64), "sim")
    assert done.bad_flash and not done.mismatches
