"""Small neural networks as FPGA hardware, checked bit for bit.

A `Network` describes a fixed-point network. Write one by hand, train one with `fit`, or convert one with
`import_model`. Then `predict` runs its exact model, `export` writes its Verilog, `check` and `prove` compare
the two, and `build` makes a bitstream for a board.
"""

import importlib
import importlib.util
from typing import Any

import lazy_loader

from hwnn._util.notebook import Illustrated

# The public names are in __init__.pyi. Each loads on first use, which keeps start-up quick.
_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """A public name, or a subpackage such as `model`."""
    module = f"{__name__}.{name}"
    if name not in __all__ and name.isidentifier() and name[0] != "_" and importlib.util.find_spec(module):
        return importlib.import_module(module)
    return _public_name(name)


def _illustrate(shown: object) -> str:
    """The pictures that Jupyter shows after `shown`. Matplotlib loads only when they are first needed."""
    from hwnn.report.page.notebook import illustrate

    return illustrate(shown)


Illustrated.illustrator = _illustrate
