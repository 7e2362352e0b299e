"""The options of `fit` that describe a spiking network."""

from dataclasses import dataclass
from typing import Any

from hwnn.data.recordings import checked_bin
from hwnn.errors import HwnnError
from hwnn.limits import MAX_SPIKING_STEPS
from hwnn.spec.base import finite, flag, whole
from hwnn.train.options import choice
from hwnn.train.spiking.snn import NEURONS

_ENCODERS = "latency", "rate", "direct", "delta"
_MAX_SPIKE_PENALTY = 1000


@dataclass(frozen=True)
class SpikingOptions:
    """The keywords of `fit` of the same names. What is None is chosen from the data."""

    neuron: str
    steps: int | None = None
    bin: float | None = None
    encoder: str | None = None
    recurrent: bool = False
    spike_penalty: float = 1

    @classmethod
    def checked(cls, neuron: str | None, **options: Any) -> "SpikingOptions | None":
        """Return the options in canonical form, or None with no `neuron`. Raises `HwnnError` for bad ones."""
        given = {key: value for key, value in options.items() if value is not None}
        if not flag("recurrent", given.get("recurrent", False)):
            given.pop("recurrent", None)
        if neuron is None:
            for key in given:
                raise HwnnError(f"--{key.replace('_', '-')} is for spiking networks; give --neuron lif too")
            return None
        if "steps" in given:
            given["steps"] = whole("steps", given["steps"], 1, MAX_SPIKING_STEPS)
        if "bin" in given:
            given["bin"] = checked_bin(given["bin"])
        if "encoder" in given:
            given["encoder"] = choice("encoder", given["encoder"], _ENCODERS)
        penalty = finite("the spike penalty", given.setdefault("spike_penalty", 1))
        if not 0 <= penalty <= _MAX_SPIKE_PENALTY:
            raise HwnnError(f"the spike penalty is {penalty:g}; give 0 to {_MAX_SPIKE_PENALTY:,}")
        return cls(choice("neuron", neuron, NEURONS), **given)
