"""What depends on the kind of a link: one for vectors, for events, or for a core that learns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnn.fpga.link.events.host import EventHost
from hwnn.fpga.link.events.protocol import answers_a_second
from hwnn.fpga.link.host import Host
from hwnn.fpga.link.manifest import Manifest
from hwnn.fpga.link.onchip import LearningHost
from hwnn.fpga.link.protocol import Link, vectors_a_second
from hwnn.fpga.link.transports import Transport
from hwnn.spec import Network


def host_for(port: Transport, manifest: Manifest, built: Network) -> Host:
    """Return the host for the design of this `manifest`."""
    if manifest.link.learns:
        return LearningHost(port, manifest, built)
    return (EventHost if manifest.link.fifo_beats else Host)(port, manifest, built)


def uart_rate(
    link: Link, network: Network, codes: NDArray[Any] | None = None, answers: NDArray[Any] | None = None
) -> float:
    """Return the answers per second that the UART can carry, for these rows or else for the slowest."""
    if not link.fifo_beats:
        return vectors_a_second(link, network, codes)
    inputs = len(network.frame_formats) if codes is None else np.count_nonzero(codes) / len(codes)
    outputs = network.outputs if answers is None else np.count_nonzero(answers) / len(answers)
    return answers_a_second(link, network, float(inputs), float(outputs))
