"""The event-driven core beside Spiker+ on one LIF network: logic cells, RAMs and cycles per image.

    python benchmarks/peer_spikerplus.py NET.json mnist.npz

NET is from `hwnn train mnist.npz --neuron lif --hidden 96 --encoder rate --steps 4`. Spiker+ has no biases,
encoder or read-out, so both get just its two weight matrices, with firing neurons after each, and the spikes
of its encoder. hwnn's core also counts the output spikes.
It needs GHDL, and `pip install spikerplus tabulate`.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from measuring import print_heading, print_row
from spikerplus import NetBuilder, VhdlGenerator
from spikerplus.vhdl import write_vhdl

import hwnn
from hwnn.fpga.synthesis import measure
from hwnn.model import Model, encode_data
from hwnn.verify import answer_cycles
from hwnn.verify.vhdl.ghdl import with_defaults

WEIGHT_FORMAT = hwnn.Format.parse("Q0.4")
POTENTIAL_FORMAT = hwnn.Format.parse("Q4.4")
LEAK = 0.125
BENCH = """
library ieee; use ieee.std_logic_1164.all; use std.textio.all;
entity bench is end;
architecture run of bench is
  signal clk, rst_n, start, ready, sample : std_logic := '0';
  signal spikes : std_logic_vector({inputs} - 1 downto 0) := (others => '0');
begin
  clk <= not clk after 1 ns;
  core : entity work.network port map (clk => clk, rst_n => rst_n, start => start, sample_ready => '1',
    ready => ready, sample => sample, in_spikes => spikes, out_spikes => open);
  process
    file steps : text open read_mode is "spikes.txt";
    variable row : line;
    variable step : std_logic_vector(spikes'range);
    variable cycles : natural;
  begin
    wait until falling_edge(clk);
    rst_n <= '1';
    wait until falling_edge(clk) and ready = '1';
    while not endfile(steps) loop
      start <= '1';
      cycles := 0;
      loop
        wait until falling_edge(clk);
        start <= '0';
        cycles := cycles + 1;
        exit when ready = '1';
        if sample = '1' then
          readline(steps, row);
          read(row, step);
          spikes <= step;
        end if;
      end loop;
      report "cycles " & integer'image(cycles);
    end loop;
    std.env.finish;
  end process;
end;
"""


def shared_network(trained):
    """The part of a trained network that both tools can make."""
    layers = []
    for dense in (layer for layer in trained.layers if isinstance(layer, hwnn.Dense)):
        weights = dense.weight_codes * WEIGHT_FORMAT.step
        layers.append(hwnn.Dense(weights, "linear", None, "Q12.4", WEIGHT_FORMAT))
        layers.append(hwnn.Lif(1, LEAK, reset="subtract", potential_format=POTENTIAL_FORMAT))
    return hwnn.Network("shared", trained.inputs, "UQ1.0", [*layers, hwnn.Readout(trained.layers[0].steps)])


def run_spikerplus(network, steps, folder):
    """Its Verilog, through GHDL's synthesis, and its cycles for each image."""
    matrices = [layer.weights for layer in network.layers if isinstance(layer, hwnn.Dense)]
    neurons = {"neuron_model": "lif", "beta": 1 - LEAK, "threshold": 1.0, "reset_mechanism": "subtract"}
    neurons |= {"learn_beta": False, "learn_threshold": False}
    layers = {f"layer_{index}": neurons | {"n_neurons": len(rows)} for index, rows in enumerate(matrices)}
    model = NetBuilder({"n_cycles": network.hop, "n_inputs": network.inputs, **layers}).build()
    for index, rows in enumerate(matrices):
        model.layers[f"fc{index + 1}"].weight.data = torch.tensor(rows)
    widths = {"weights_bw": WEIGHT_FORMAT.width, "neurons_bw": POTENTIAL_FORMAT.width}
    generator = VhdlGenerator(model, widths | {"fp_dec": POTENTIAL_FORMAT.fraction_bits})
    write_vhdl(generator.generate(functional=True), output_dir=str(folder))
    (folder / "bench.vhd").write_text(BENCH.format(inputs=network.inputs))
    # It takes one more step than it is given, for its second layer. An empty one is the quickest.
    padded = np.pad(steps.reshape(-1, network.hop, network.inputs), ((0, 0), (0, 1), (0, 0)))
    np.savetxt(folder / "spikes.txt", padded.reshape(-1, network.inputs)[:, ::-1], "%d", "")

    def ghdl(command, *words):
        return subprocess.check_output(["ghdl", command, "--std=08", *words], cwd=folder, text=True)

    ghdl("-i", *folder.glob("*.vhd"))
    ghdl("-m", "bench")
    cycles = re.findall(r"cycles (\d+)", ghdl("-r", "bench", "--ieee-asserts=disable"))
    assert len(cycles) * network.hop == len(steps)
    # Without their defaults, GHDL's case statements would add latches.
    verilog = with_defaults(*(ghdl("--synth", f"--out={form}", "network") for form in ("verilog", "vhdl")))
    return verilog, list(map(int, cycles))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("network")
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--family", nargs="+", default=["xilinx"])
    arguments = parser.parse_args()
    trained = hwnn.load(arguments.network)
    network = shared_network(trained)
    steps = Model(trained).trace_vectors(encode_data(trained, arguments.data)[-arguments.images :])[0]
    frames = steps.reshape(arguments.images, -1)
    with tempfile.TemporaryDirectory() as folder:
        peer_verilog, peer_cycles = run_spikerplus(network, steps, Path(folder))
    print(f"{network.shape}, {network.hop} steps, {frames.sum(axis=1).mean():.0f} input spikes an image\n")
    print_heading("Family", "Core", "Cells", "Flip-flops", "RAMs", "Cycles", "Cells x cycles, of Spiker+'s")
    for family in arguments.family:
        designs = {"Spiker+": (peer_verilog, "network", peer_cycles)}
        for options in {}, {"multipliers": 32}:
            core = hwnn.build_core(network, arch="event", family=family, **options)
            name = f"hwnn, {options.get('multipliers', 'default')} lanes"
            designs[name] = core.verilog(), network.name, answer_cycles(core, frames)
        peer_cost = None
        for name, (verilog, top, cycles) in designs.items():
            size = measure(verilog, top, family, route=False, blocks=True, dsp=False)
            cost = size.logic_cells * np.mean(cycles)
            peer_cost = peer_cost or cost
            counts = size.logic_cells, size.flip_flops, size.ram, round(np.mean(cycles))
            print_row(family, name, *(f"{count:,}" for count in counts), f"{cost / peer_cost:.2f}")


if __name__ == "__main__":
    main()
