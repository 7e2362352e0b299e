"""The event-driven core, whose work follows the number of spikes.

It is a chain of stages that pass address-events, with queues between them. `grouping` cuts a network into
those stages, and `planning` sizes them. A `population` is a layer of `synapses` and the neurons that they
feed: `fan_out` says which sums an event reaches, and `scanner` and `update` step the neurons, and its
`datapath` has their memories. `replay` has the encoders and delay lines, and `streams` the queues and
converters.
"""

from hwnn.hdl.event.core import EventCore
from hwnn.hdl.event.grouping import runs_on_events

__all__ = ["EventCore", "runs_on_events"]
