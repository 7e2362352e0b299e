"""Checking hardware against the model, by simulation.

Start at `checker.check`. In the order in which it works:

1. `dut`, `interface` and `ports` find how to drive the design under test (DUT), and `sizing` plans the run.
2. `testbench` wraps the DUT in the Verilog of `bench`, and one of the `simulators` runs that.
3. `stimulus` makes the vectors and the scripts of stalls and resets, and `batches` hands them to `driver`.
   `spiking_driver` extends that to spiking networks and to designs whose time follows their events.
   `weight_port` and `onchip` drive a weight port and a learning core, with `register_model` as the reference.
4. `scoreboard` compares each trace with the model, and `monitors` the spiking neurons in it. `diagnosis` and
   `waveform` explain a fault for `verdict`.

`cycles` uses the same parts to time a core on given rows.

Beneath those, `reader` and `vhdl` turn a design's `sources` into a `netlist`, which `native` simulates.
"""

from hwnn.verify.checker import check
from hwnn.verify.cycles import answer_cycles
from hwnn.verify.verdict import Failure, Verdict

__all__ = ["Failure", "Verdict", "answer_cycles", "check"]
