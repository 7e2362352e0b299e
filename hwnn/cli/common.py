"""What several commands share."""

import argparse
from dataclasses import dataclass
from typing import Any

import hwnn
from hwnn._util.files import check_not_input


@dataclass(frozen=True)
class Outcome:
    """What a command found: `facts` under --json, else `text`. A failed check gives 1, an open one 3."""

    facts: dict[str, Any]
    text: str
    failed: bool = False
    undecided: bool = False

    @property
    def summary(self) -> str:
        """The text without the notes that it begins with, which were printed as they arose."""
        return self.text.removeprefix("".join(f"{each}\n" for each in self.facts.get("notes", ())))


def add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("network", metavar="NET", help="a network file")


def load_network(arguments: argparse.Namespace, output: str | None) -> "hwnn.Network":
    """The command's network, whose file must not be the one that it writes."""
    check_not_input(output, arguments.network)
    return hwnn.load(arguments.network)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a delimited text table, or an .npz file")


def add_output(parser: argparse.ArgumentParser, kind: str) -> None:
    what = {"DIR": "folder", "NET": "network file", "HTML": "page"}[kind]
    parser.add_argument("-o", "--output", metavar=kind, required=True, help=f"the {what} to write")


def add_samples(parser: argparse.ArgumentParser, use: str) -> None:
    """Data that a command can do without."""
    parser.add_argument("--data", metavar="DATA", help=f"raw data, {use}")
    add_label(parser)


def add_label(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label",
        metavar="COLUMN",
        help="the true answers: a name, or a position from 1 (default: as trained)",
    )


def add_vectors(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vectors", type=int, metavar="N", help="how many to compare (default: a million; fewer if slow)"
    )


def add_hdl(parser: argparse._ActionsContainer, use: str) -> None:
    parser.add_argument("--hdl", nargs="+", action="extend", metavar="FILE", help=use)


def add_design(parser: argparse.ArgumentParser, use: str) -> None:
    """A user's own design: its files, how to read them, and how to drive its ports."""
    group = parser.add_argument_group("your own design")
    add_hdl(group, use)
    group.add_argument("--top", metavar="MODULE", help="the module to check, if that is in doubt")
    group.add_argument("-D", dest="defines", action="append", metavar="NAME[=TEXT]", help="define a macro")
    group.add_argument(
        "-I", dest="includes", action="append", metavar="DIR", help="look here too for included files"
    )
    group.add_argument(
        "-G",
        dest="parameters",
        action="append",
        metavar="NAME=VALUE",
        help="set a parameter of the top module",
    )
    group.add_argument(
        "--map",
        nargs="+",
        action="extend",
        metavar="OURS=THEIRS",
        help="connect ports of other names, as in i_data=a,b or rst=~rst_n",
    )
    group.add_argument(
        "--tie", nargs="+", action="extend", metavar="PORT=VALUE", help="hold an input constant"
    )
    group.add_argument(
        "--handshake", metavar="H", help="stream (the default), valid, start-done, or fixed with --stages"
    )
    group.add_argument(
        "--burst", action="store_true", default=None, help="send a vector's beats with no gap between them"
    )
    group.add_argument("--reset-cycles", type=int, metavar="N", help="how long a reset lasts (default: 1)")
    group.add_argument("--reset-wait", type=int, metavar="N", help="idle cycles after a reset (default: 0)")
    group.add_argument(
        "--reset-quiet", action="store_true", default=None, help="offer no beat after a reset's first cycle"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object instead of text"
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="for all random choices (default: 0)")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace files that you wrote or edited")


def add_architecture(parser: argparse.ArgumentParser) -> None:
    """The options that say how a network becomes hardware."""
    group = parser.add_argument_group("architecture")
    group.add_argument("--arch", metavar="A", help="parallel (the default), or folded to share multipliers")
    group.add_argument(
        "--multipliers", type=int, metavar="N", help="fold onto at most this many (default: 16 if folded)"
    )
    group.add_argument("--loadable", action="store_true", default=None, help="add a port for the weights")
    group.add_argument("--learn", action="store_true", default=None, help="a core that trains itself")
    group.add_argument("--interface", metavar="I", help="stream (the default), or axis for AXI4-Stream")
    group.add_argument(
        "--beat", type=int, metavar="N", help="elements in a beat, if folded, axis or your own design"
    )
    group.add_argument(
        "--stages", type=int, metavar="N", help="register stages, and so the latency; 0 is combinational"
    )
    group.add_argument("--mhz", type=float, help="use as few stages as reach this clock (default: 50)")
    group.add_argument(
        "--family",
        metavar="F",
        help="optimise for ice40, ecp5, gowin or xilinx (default: ice40, in portable Verilog)",
    )
    group.add_argument(
        "--plain",
        action="store_true",
        default=None,
        help="a module a neuron: easier to read, but larger",
    )


def add_hardware(parser: argparse.ArgumentParser) -> None:
    """The options of every command that makes hardware."""
    add_architecture(parser)
    add_seed(parser)
    add_force(parser)


def keywords(arguments: argparse.Namespace, *others: str) -> dict[str, Any]:
    """The options that were given, but for `others`. Each is the Python keyword of the same name."""
    left_out = {"run", "act", "json", *others}
    return {key: value for key, value in vars(arguments).items() if key not in left_out and value is not None}
