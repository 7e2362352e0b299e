"""The host link: the gateware between a board's UART and a core, and the host that talks to it."""

from hwnn.fpga.link.connection import Connection, Run, run
from hwnn.fpga.link.shell import Shell, shell_resources

__all__ = ["Connection", "Run", "Shell", "run", "shell_resources"]
