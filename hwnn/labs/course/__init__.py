"""The labs, in the order of the course."""

import os

from hwnn._util.files import StrPath
from hwnn.errors import HwnnError
from hwnn.labs.course.board import BOARD
from hwnn.labs.course.combinational import FIXED, GATE, PERCEPTRON, SIGMOID, XOR
from hwnn.labs.course.custom import lab_of
from hwnn.labs.course.perceptron_rule import LEARNING
from hwnn.labs.course.sequential import FOLDED, HOPFIELD, PIPELINE
from hwnn.labs.task import Lab
from hwnn.spec import Network, load

LABS = {
    lab.name: lab
    for lab in (GATE, FIXED, PERCEPTRON, XOR, PIPELINE, SIGMOID, FOLDED, LEARNING, HOPFIELD, BOARD)
}


def list_labs() -> list[Lab]:
    """The built-in labs, each of which builds on those before it."""
    return list(LABS.values())


def find_lab(lab: StrPath | Network) -> Lab:
    """The built-in lab of this name, or else a lab made from a network or its file."""
    if isinstance(lab, Network):
        return lab_of(lab)
    if isinstance(lab, str) and lab.lower() in LABS:
        return LABS[lab.lower()]
    if not isinstance(lab, str | os.PathLike) or not os.path.exists(lab):
        raise HwnnError(
            f"there is no lab or file {str(lab)!r:.80}; give a network file, or one of {', '.join(LABS)}"
        )
    return lab_of(load(lab))
