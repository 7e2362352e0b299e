"""The `hwnn` command: argument parsing and printing only.

`COMMANDS` lists the commands, which are in `networks`, `hardware`, `boards` and `lab`. Each makes one call
through `import hwnn`, which loads nothing until it is used, and returns an `Outcome` for `main` to print.
`common` has the options that they share, and `process` the status line and the handling of signals.
"""

import argparse
import errno
import glob
import io
import json
import logging
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

from hwnn._util.garbage_collection import collect_seldom
from hwnn._util.text import shell_quote
from hwnn.cli import boards, hardware, lab, networks
from hwnn.cli.common import add_json
from hwnn.cli.process import StatusLine, discard, stoppable
from hwnn.errors import NO_ROOM, HwnnError, explain

# For each command, what declares its arguments and what runs it. The latter's docstring is its help.
COMMANDS = {
    "demo": (networks.add_demo_arguments, networks.run_demo),
    "train": (networks.add_train_arguments, networks.run_train),
    "import": (networks.add_import_arguments, networks.run_import),
    "learn": (networks.add_learn_arguments, networks.run_learn),
    "predict": (networks.add_predict_arguments, networks.run_predict),
    "export": (hardware.add_export_arguments, hardware.run_export),
    "verify": (hardware.add_verify_arguments, hardware.run_verify),
    "prove": (hardware.add_prove_arguments, hardware.run_prove),
    "synth": (hardware.add_synth_arguments, hardware.run_synth),
    "boards": (boards.add_boards_arguments, boards.run_boards),
    "build": (boards.add_build_arguments, boards.run_build),
    "run": (boards.add_run_arguments, boards.run_on_board),
    "report": (hardware.add_report_arguments, hardware.run_report),
    "lab": (lab.add_lab_arguments, lab.run_lab),
}

# Exit statuses, besides 0 for success and 1 for a failed check.
BAD_INPUT = 2
UNDECIDED = 3
INTERNAL_FAULT = 70
INTERRUPTED = 130
# These come from the user's machine and are no fault in hwnn, wherever they are raised.
_ENVIRONMENT_ERRORS = (*NO_ROOM, errno.EACCES, errno.EROFS, errno.ENOMEM, errno.EMFILE)
# What the loader of libraries, Python's threads and C++ say when the address space is full.
_OUT_OF_MEMORY_MESSAGES = (
    "failed to map segment",
    "cannot map zero-fill",
    "can't start new thread",
    "std::bad_alloc",
)
# The packages, by module, that pip leaves out on systems for which they have no wheel.
_OPTIONAL_PACKAGES = {"pysat": "python-sat", "pyslang": "pyslang"}


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that raises `HwnnError` instead of printing its usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise HwnnError(f"{message}; see `{self.prog} --help`")

    def parse_known_args(self, *given: Any, **named: Any) -> Any:
        """A command refuses its own unknown arguments, so that the error points to its own help."""
        arguments, unknown = super().parse_known_args(*given, **named)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(map(shell_quote, unknown))}")
        return arguments, unknown


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version  # Too slow to import for every command.

        print(f"hwnn {version('hwnn')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status.

    Without `argv`, the arguments are the process's own, and so is the process: signals are handled, a status
    line is shown, and the garbage collector is tuned.
    """
    status = StatusLine(sys.stderr)
    log = logging.getLogger("hwnn")
    log.setLevel(logging.INFO)
    log.addHandler(status)
    try:
        arguments = _parser().parse_args(_command_line() if argv is None else argv)
        if argv is None:
            collect_seldom()
            status.start()
        # An interrupt can turn into any error on its way out, so it is dealt with before they are.
        with stoppable(status.end) if argv is None else nullcontext():
            outcome = arguments.run(arguments)
        status.end()
        _show(json.dumps(outcome.facts, allow_nan=False) if arguments.json else outcome.summary)
        return UNDECIDED if outcome.undecided else int(outcome.failed)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        code, line = _failure(error)
        status.end(line)
        return code
    finally:
        log.removeHandler(status)


def _command_line() -> list[str]:
    """The process's arguments. The shells of Windows leave a pattern such as `rtl\\*.v` to the program."""
    if sys.platform != "win32":
        return sys.argv[1:]
    words = []
    for word in sys.argv[1:]:
        matches = sorted(glob.glob(word)) if "*" in word else []
        words += matches or [word]
    return words


def _failure(error: Exception) -> tuple[int, str]:
    """The exit status and the message for an exception."""
    if isinstance(error, HwnnError):
        cause = " ".join(str(error).splitlines())
    elif _is_out_of_memory(error):
        cause = "there is not enough memory; free some, raise any `ulimit -v`, or try a smaller job"
    elif isinstance(error, ModuleNotFoundError) and error.name in _OPTIONAL_PACKAGES:
        package = _OPTIONAL_PACKAGES[error.name]
        cause = f"this needs {package}; run `pip install {package}`, on Windows for ARM in an x86-64 Python"
    elif isinstance(error, OSError) and error.errno in _ENVIRONMENT_ERRORS:
        cause = f"{error.filename or 'a temporary file'}: {explain(error)}"
    else:
        trace = "".join(traceback.format_exception(error))
        return INTERNAL_FAULT, f"{trace}hwnn: this is a fault in hwnn, and says nothing about your design"
    return BAD_INPUT, f"hwnn: error: {cause}"


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Libraries wrap this failure in errors of their own, so its causes are searched too."""
    while error is not None:
        if isinstance(error, MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES):
            return True
        error = error.__cause__ or error.__context__
    return False


def _show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, flush=True)
    except OSError as error:
        discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` may leave early.
            raise HwnnError(f"standard output: {explain(error)}") from None


def _parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="hwnn", description="Small neural networks as FPGA hardware, checked bit for bit."
    )
    parser.add_argument(
        "--version",
        action=_VersionAction,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    parser.set_defaults(json=False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (add_arguments, run) in COMMANDS.items():
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(command)
        add_json(command)
        command.set_defaults(run=run)
    return parser
