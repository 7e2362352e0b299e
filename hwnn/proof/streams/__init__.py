"""Proofs that a core's Verilog keeps the stream rules, from any power-up state and under any stalls."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from oxidd.util import DDMemoryError

from hwnn._util.progress import step
from hwnn.errors import HwnnError
from hwnn.hdl import Core
from hwnn.proof.streams.bdd import SymbolicMachine
from hwnn.proof.streams.graph import BitGraph
from hwnn.proof.streams.monitor import streams_of
from hwnn.proof.streams.rules import Prover, Rule, StreamProof, rule_names
from hwnn.verify.netlist.design import read_design
from hwnn.verify.netlist.flatten import Netlist
from hwnn.verify.sources import Sources

__all__ = ["Rule", "StreamProof", "prove_streams"]


@step("Proving the stream rules")
def prove_streams(core: Core, *, seconds: float) -> StreamProof:
    """Decide each rule for a clocked core. Once its Verilog is read, the proof may take `seconds`."""
    if not core.clocked:
        raise HwnnError(f"{core.network.name} is combinational, so it has no streams; give it stages")
    name = core.network.name
    netlist = Netlist(read_design(Sources.of_text(core.verilog() + core.simulation_models()), [name]), name)
    inputs, outputs = streams_of(core)
    graph = BitGraph(netlist, inputs.data, [inputs.ready, outputs.valid])
    deadline, has_left = time.monotonic() + seconds, threading.Event()
    decided, reason = dict[str, Rule](), "it was left open once another rule broke"

    def decide() -> None:
        bits = (2 * core.latency // core.interval + 6).bit_length()
        # A core that holds more samples than the monitor can count is tried again, with more bits.
        while not decided:
            machine = SymbolicMachine(lambda: has_left.is_set() or time.monotonic() >= deadline)
            for rule in Prover(graph, core, bits, machine).rules():
                decided[rule.name] = rule
            bits += 2

    # An operation on diagrams cannot be interrupted, so neither a timeout nor Ctrl-C may wait for one.
    background = ThreadPoolExecutor(1)
    try:
        background.submit(decide).result(min(seconds, threading.TIMEOUT_MAX))
    except TimeoutError:
        reason = f"it takes more than {seconds:g} s"
    except DDMemoryError:
        reason = "its states take too much memory"
    finally:
        has_left.set()
        background.shutdown(wait=False)
    return StreamProof(
        tuple(decided.get(name) or Rule(name, "undecided", reason) for name in rule_names(core))
    )
