"""Built-in examples, each from data to checked Verilog."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from hwnn.data import Data, digits
from hwnn.errors import HwnnError
from hwnn.fpga import Export, export
from hwnn.hdl import Architecture, build_core
from hwnn.model import evaluate
from hwnn.outputs import StrPath
from hwnn.spec import Network, dumps, threshold_layer
from hwnn.train import fit
from hwnn.verify import Verdict, check

log = logging.getLogger(__name__)


class _Example(NamedTuple):
    network: Network
    report: str
    data: Data | None = None
    accuracy: float | None = None


def _digits(seed: int) -> _Example:
    data = digits()
    trained = fit(data, name="digits", seed=seed)
    report = f"Handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak, UCI repository).\n\n{trained}"
    return _Example(trained.network, report, data, trained.accuracy)


def _xor(seed: int) -> _Example:
    layers = threshold_layer([[1, -1], [-1, 1]], [0.5, 0.5]), threshold_layer([[1, 1]], [0.5])
    network = Network("xor_net", 2, "UQ1.0", layers)
    rows = [f"  {a} xor {b} = {evaluate(network, [a, b])[0]:g}" for a in (0, 1) for b in (0, 1)]
    return _Example(network, "\n".join(["Three McCulloch-Pitts neurons, with weights set by hand:", *rows]))


DEMOS: dict[str, Callable[[int], _Example]] = {"digits": _digits, "xor": _xor}


@dataclass(frozen=True)
class Demo:
    """What a demo made and found. `accuracy` is on held-out rows, for a network that was trained."""

    network: Network
    report: str
    accuracy: float | None
    verdict: Verdict
    export: Export | None

    def __str__(self) -> str:
        return "\n\n".join(str(part) for part in (self.report, self.verdict, self.export) if part is not None)


def run_demo(
    name: str = "digits",
    folder: StrPath | None = None,
    *,
    seed: int = 0,
    force: bool = False,
    **architecture: Any,
) -> Demo:
    """Make an example network and check its Verilog. If that passes, write both to `folder`."""
    if (make := DEMOS.get(str(name).lower())) is None:
        raise HwnnError(f"there is no demo {name!r:.40}; choose from {', '.join(DEMOS)}")
    Architecture(**architecture)  # A bad choice is refused before training.
    network, report, data, accuracy = make(seed)
    core = build_core(network, **architecture)
    log.info("Checking %d lines of Verilog against the model.", core.verilog().count("\n"))
    verdict, exported = check(core, data=data, seed=seed), None
    if folder is not None and verdict.passed:
        beside = {f"{network.name}.json": dumps(network)}
        exported = export(core, folder, data=data, seed=seed, force=force, beside=beside)
    return Demo(network, report, accuracy, verdict, exported)
