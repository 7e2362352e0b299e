"""The model of spiking layers that a read-out returns to rest, so that many recordings run side by side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hwnn.model.feedback import Sequences, StateMachine
from hwnn.model.rounding import Array
from hwnn.model.sparse import event_driven
from hwnn.model.spiking import EncoderModel, ReadoutModel
from hwnn.spec import Network

# The values of the widest layer in one step of a batch: few enough to stay in the processor's cache.
_BATCH_VALUES = 2**16
# A batch is large enough to pay for each call, and with dense products for reading the weights.
_MIN_BATCH = 256
_MIN_EVENT_DRIVEN_BATCH = 8
# Event-driven synapses pay for a step with this many products, and for their compilation in a job with these.
_MIN_STEP_PRODUCTS = 2**15
_MIN_JOB_PRODUCTS = 2**27


class RestartingSegment:
    """The layers of `network`, which return to rest every so many `steps`, and so keep no state."""

    state_size = 0

    def __init__(self, network: Network, layers: Sequence[Callable[[Array], Array]], steps: int) -> None:
        self._network = network
        self._layers = layers
        self._machine = StateMachine(network, layers)
        self.steps = steps
        self._products = sum(
            layer.multiplications(*network.operands(index)) for index, layer in enumerate(network.layers)
        )

    @cached_property
    def _event_driven_machine(self) -> StateMachine:
        return StateMachine(self._network, [event_driven(layer) for layer in self._layers])

    def is_event_driven(self, recordings: int) -> bool:
        """Whether so many recordings are run sooner with `hwnn.model.sparse`."""
        job = self._products * self.steps * recordings
        return self._products >= _MIN_STEP_PRODUCTS and job >= _MIN_JOB_PRODUCTS

    def batches(self, recordings: int) -> Iterator[slice]:
        """Slices that divide so many recordings into those that run side by side."""
        least = _MIN_EVENT_DRIVEN_BATCH if self.is_event_driven(recordings) else _MIN_BATCH
        size = max(_BATCH_VALUES // max(map(len, self._network.formats)), least)
        return (slice(start, start + size) for start in range(0, recordings, size))

    def run(self, steps: Iterable[Array], is_event_driven: bool) -> Iterator[list[Array]]:
        """For each block of `steps` from rest, that block and each layer's."""
        if is_event_driven:
            return self._event_driven_machine.from_rest(steps, "F")
        return self._machine.from_rest(steps)

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        recordings = codes.reshape(-1, self.steps, codes.shape[1])
        ends = np.cumsum([tensor.size for tensor in self._network.tensors[-layers:]]).tolist()
        outputs = np.empty((len(recordings), self.steps, ends[-1]), np.int64)
        steps = self.run(recordings.transpose(1, 2, 0), self.is_event_driven(len(recordings)))
        for step, blocks in enumerate(steps):
            for end, block in zip(ends, blocks[-layers:], strict=True):
                outputs[:, step, end - len(block) : end] = block.T
        return Sequences(outputs.reshape(-1, ends[-1]), np.asarray(states))


class SpikingChain:
    """A restarting `segment` with its `readout` and any `encoder`. Each step passes through all of them."""

    state_size = 0

    def __init__(
        self, encoder: EncoderModel | None, segment: RestartingSegment, readout: ReadoutModel
    ) -> None:
        self._encoder = encoder
        self._segment = segment
        self._readout = readout

    def sequences(self, codes: Array, starts: ArrayLike, states: ArrayLike, layers: int = 1) -> Sequences:
        recordings = codes.reshape(-1, 1 if self._encoder else self._segment.steps, codes.shape[1])
        is_event_driven = self._segment.is_event_driven(len(recordings))
        answers = []
        for batch in self._segment.batches(len(recordings)):
            steps: Iterable[Array] = recordings[batch].transpose(1, 2, 0)
            if self._encoder:
                inputs = np.asarray(recordings[batch, 0].T, order="F" if is_event_driven else "C")
                steps = self._encoder.spike_trains(inputs)
            outputs = (blocks[-1] for blocks in self._segment.run(steps, is_event_driven))
            answers.append(self._readout.answers(outputs).T)
        return Sequences(np.concatenate(answers), np.asarray(states))
