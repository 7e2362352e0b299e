"""An argument that is either a network or a ready core."""

from collections.abc import Mapping
from typing import Any

from hwnn.errors import HwnnError
from hwnn.hdl import Core
from hwnn.spec import Network, check_network


def network_of(given: Network | Core, architecture: Mapping[str, Any]) -> Network:
    """The network of either. Only a network can be given an `architecture`."""
    if not isinstance(given, Core):
        check_network(given)
        return given
    if architecture:
        raise HwnnError(f"a core already has its architecture; leave out {', '.join(architecture)}")
    return given.network
