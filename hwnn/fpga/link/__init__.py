"""The host link: the gateware between a board's UART and a core, and the host that talks to it.

Read `protocol` first. On the board, `gateware` implements it, `selftest` chooses the power-up test, and
`shell` joins those to a core. On the computer, `host` (for a learning core, `onchip`) sends frames over one
of the `transports`. `events` extends these for a core that takes address-events, and `links` picks the kind.
`connection` is the user's interface, and opens a build by its `manifest`.
"""

from hwnn.fpga.link.connection import Connection, Run, run
from hwnn.fpga.link.shell import Shell, event_shell_resources, shell_resources

__all__ = ["Connection", "Run", "Shell", "event_shell_resources", "run", "shell_resources"]
