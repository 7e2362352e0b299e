"""A whole network."""

from functools import cached_property

from hwnn.errors import HwnnError, at
from hwnn.spec.base import Description
from hwnn.spec.encoding import Column
from hwnn.spec.formats import Format, name_formats, parse_formats
from hwnn.spec.layers import Layer
from hwnn.spec.names import check_name

MAX_LAYERS = 256
MAX_ELEMENTS = 65_536


class Network(Description, frozen=True):
    """Layers applied in order to `inputs` values. It says what is computed, and never how.

    `name` becomes the top module's. `input_format` is one format, or one an input. With
    `classes`, the one output is an index into them. `columns` say how raw data becomes inputs.
    """

    name: str
    inputs: int
    input_format: str | tuple[str, ...]
    layers: tuple[Layer, ...]
    classes: tuple[str, ...] | None = None
    columns: tuple[Column, ...] | None = None

    def __post_init__(self) -> None:
        with at("name"):
            check_name(self.name)
        if type(self.inputs) is not int or not 1 <= self.inputs <= MAX_ELEMENTS:
            raise HwnnError(f"inputs is {self.inputs!r:.40}; give a whole number from 1 to {MAX_ELEMENTS:,}")
        if not isinstance(self.layers, list | tuple) or not 1 <= len(self.layers) <= MAX_LAYERS:
            raise HwnnError(f"layers: give a list of 1 to {MAX_LAYERS} layers")
        self._settle(layers=tuple(self.layers), input_format=name_formats(self.formats[0]))

    @cached_property
    def formats(self) -> tuple[tuple[Format, ...], ...]:
        """`formats[k]` are the formats of layer k's inputs, and `formats[k + 1]` of its outputs."""
        with at("input_format"):
            formats = [parse_formats(self.input_format, self.inputs)]
        for index, layer in enumerate(self.layers):
            with at(f"layers[{index}]"):
                if not isinstance(layer, Layer):
                    raise HwnnError(f"{layer!r:.40} is not a layer; use Dense, threshold_layer or Winner")
                formats.append(layer.outputs_for(formats[-1]))
                if len(formats[-1]) > MAX_ELEMENTS:
                    raise HwnnError(
                        f"{len(formats[-1]):,} neurons are too many; use at most {MAX_ELEMENTS:,}"
                    )
        return tuple(formats)

    @property
    def input_formats(self) -> tuple[Format, ...]:
        return self.formats[0]

    @property
    def output_formats(self) -> tuple[Format, ...]:
        return self.formats[-1]

    @property
    def outputs(self) -> int:
        return len(self.output_formats)
