"""The error for a model format whose optional package is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from hwnn.errors import HwnnError

_PACKAGES = {"sklearn": "skl2onnx", "keras": "Keras, TensorFlow and tf2onnx"}


@contextmanager
def extra(kind: str, package: str, verb: str = "reading") -> Iterator[None]:
    """Turn a failed import into the advice to install the extra named `package`."""
    try:
        yield
    except ImportError:  # Packages of versions that do not match fail so too.
        needed = _PACKAGES.get(package, f"the {package} package")
        raise HwnnError(
            f'{verb} {kind} needs {needed}; in a clone of hwnn, run: pip install ".[{package}]"'
        ) from None
