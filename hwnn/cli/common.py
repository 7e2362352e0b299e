"""What the commands share: their result type, and their common options."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import hwnn
from hwnn._util.files import check_not_input

if TYPE_CHECKING:
    from hwnn.train.evaluation import Evaluation


@dataclass(frozen=True)
class Outcome:
    """The result of a command.

    Attributes
    ----------
    facts : dict
        What is printed under --json.
    text : str
        What is printed otherwise.
    failed : bool
        Whether a check failed, which gives the exit status 1.
    undecided : bool
        Whether a check was left undecided, which gives the exit status 3 instead.
    """

    facts: dict[str, Any]
    text: str
    failed: bool = False
    undecided: bool = False

    @property
    def summary(self) -> str:
        """The text without the notes that it begins with, which were printed as they arose."""
        return self.text.removeprefix("".join(f"{note}\n" for note in self.facts.get("notes", ())))


def add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("network", metavar="NET", help="a network file")


def load_network(arguments: argparse.Namespace, output: str | None) -> "hwnn.Network":
    """The command's network, whose file must not be the one that it writes."""
    check_not_input(output, arguments.network)
    return hwnn.load(arguments.network)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a table, such as CSV or .xlsx, a NumPy file, or WAV files"
    )


def add_bin(parser: argparse._ActionsContainer) -> None:
    """Add --bin, for data that is events."""
    parser.add_argument(
        "--bin", type=float, metavar="T", help="the length of a time step for events, in their own unit"
    )


def add_output(parser: argparse.ArgumentParser, kind: str) -> None:
    """Add a required -o, whose `kind` is DIR, NET or HTML."""
    what = {"DIR": "folder", "NET": "network file", "HTML": "page"}[kind]
    parser.add_argument("-o", "--output", metavar=kind, required=True, help=f"the {what} to write")


def add_samples(parser: argparse.ArgumentParser, use: str) -> None:
    """Add an optional --data, with `use` as its help, and its --label and --bin."""
    parser.add_argument("--data", metavar="DATA", help=f"raw data, {use}")
    add_label(parser)
    add_bin(parser)


def add_label(parser: argparse.ArgumentParser) -> None:
    """Add --label, for a network that is already trained."""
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
    """Add the options for a user's own design: its files, how to read them, and how to drive its ports."""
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
    """Add --json. It sets no default, which in a subcommand would override its parent's --json."""
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object instead of text"
    )


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="for all random choices (default: 0)")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace files that you wrote or edited")


def add_architecture(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how a network becomes hardware."""
    group = parser.add_argument_group("architecture")
    group.add_argument(
        "--arch",
        metavar="A",
        help="parallel, folded to share multipliers, or event for spikes (default: parallel if small)",
    )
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
        help="a module per neuron: easier to read, but larger",
    )


def add_hardware(parser: argparse.ArgumentParser) -> None:
    """Add the options of every command that makes hardware."""
    add_architecture(parser)
    add_seed(parser)
    add_force(parser)


def keywords(arguments: argparse.Namespace, *others: str) -> dict[str, Any]:
    """The options that were given, except `others`. Each is the Python keyword of the same name."""
    left_out = {"run", "act", "json", *others}
    return {key: value for key, value in vars(arguments).items() if key not in left_out and value is not None}


def add_table(parser: argparse.ArgumentParser) -> None:
    """Add the data to learn from, the choice of its labels and groups, and the network file to write."""
    add_data(parser)
    add_output(parser, "NET")
    add_labels(parser)
    add_group(parser)


def add_group(parser: argparse._ActionsContainer) -> None:
    """Add --group, for a split by subject or recording."""
    parser.add_argument(
        "--group", metavar="COLUMN", help="rows of one subject or recording stay on one side of the split"
    )


def add_labels(parser: argparse.ArgumentParser) -> None:
    """Add --label, --no-label and --task, for a network that is yet to be made."""
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument(
        "--label",
        metavar="COLUMN",
        help="a name or a position from 1, or several as a,b or 5-8 "
        "(default: the one named label or target, else the last)",
    )
    labels.add_argument(
        "--no-label", dest="label", action="store_const", const=False, help="every column is an input"
    )
    parser.add_argument("--task", metavar="classes|values", help="(default: judged from the labels)")


def add_hidden(parser: argparse.ArgumentParser) -> None:
    """Add the sizes and the activation of the hidden layers."""
    parser.add_argument(
        "--hidden",
        type=_sizes,
        metavar="N,N",
        help="hidden layers' sizes, 0 for none, or a rule's units (default: chosen)",
    )
    parser.add_argument("--activation", metavar="relu|sigmoid|tanh", help="of hidden layers (default: relu)")


def add_saving(parser: argparse.ArgumentParser) -> None:
    """Add --name, --seed and --force, for a command that makes a network."""
    parser.add_argument("--name", help="the Verilog module's name (default: from NET)")
    add_seed(parser)
    add_force(parser)


def evaluation_facts(result: "Evaluation") -> dict[str, Any]:
    """What --json says of any trained network."""
    from hwnn.model.metrics import score_facts  # It loads NumPy, which --help does not need.

    facts = attributes(result, ["passed", "split", "unlearned", "trials", "notes"])
    facts["scored_on"] = "held-out rows" if result.split else "training rows"
    return facts | score_facts(result.per_class, result.per_label)


def attributes(source: object, names: Iterable[str], *, skip_none: bool = False) -> dict[str, Any]:
    """The named attributes of `source`, as a dictionary."""
    values = {name: getattr(source, name) for name in names}
    return {name: value for name, value in values.items() if value is not None or not skip_none}


def _sizes(text: str) -> list[int]:
    try:
        return [int(size) for size in text.replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r:.40} is not a list of sizes such as 32,16") from None
