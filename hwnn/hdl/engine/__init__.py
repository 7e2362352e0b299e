"""Convolution engines: folded cores whose neurons slide over feature maps.

An *engine* runs one layer from a line buffer, or several in turn with their feature maps in RAM.

1. `operations` lowers every layer to one form: sums or maxima under a kernel, then a scale and an activation.
2. `tiling` gives an engine's loop nests and memories, and `allocation` places its feature maps. A `design`
   adds the choice of multipliers and RAMs, and so has a time and a size.
3. `planning` divides the layers and the multipliers among engines, and `schedule` bounds their time.
4. `stage` is the hardware, with its `sequencer` and `line_buffer`. `core` joins the engines.
"""

from hwnn.hdl.engine.core import EngineCore, engine_runs
from hwnn.hdl.engine.operations import needs_engine

__all__ = ["EngineCore", "engine_runs", "needs_engine"]
