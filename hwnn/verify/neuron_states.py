"""The model's spiking neurons in every time step, for many sequences at once."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from hwnn.model import Model
from hwnn.model.feedback import StateMachine, SteppedModel
from hwnn.model.multirate import Part
from hwnn.model.rounding import Array
from hwnn.model.spiking import LifModel
from hwnn.spec import Lif


class NeuronStates(NamedTuple):
    """A layer's `spikes`, and the codes of its `potentials` before any reset, by sequence and step."""

    potentials: NDArray[np.signedinteger]
    spikes: NDArray[np.bool_]


class _Recorder(SteppedModel):
    """Stands in for the model of a `layer` of `neurons`, and keeps so many `steps` of `sequences`."""

    def __init__(self, model: LifModel, layer: Lif, neurons: int, sequences: int, steps: int) -> None:
        self._model = model
        self._fires = layer.fires
        self._step = 0
        self.state_size = model.state_size
        self.dtype = model.dtype
        shape = sequences, steps, neurons
        narrowest = np.min_scalar_type(-(1 << layer.potential_q.width))
        self.states = NeuronStates(np.empty(shape, narrowest), np.zeros(shape, bool))

    def step(self, codes: Array, state: Array) -> Array:
        potentials: list[Array] = []
        outputs = self._model.step(codes, state, potentials)
        self.states.potentials[:, self._step] = potentials[0].T
        if self._fires:
            self.states.spikes[:, self._step] = outputs.T
        self._step += 1
        return outputs


def neuron_states(model: Model, sequences: Array) -> dict[int, NeuronStates]:
    """Return the states of each `Lif` layer, for codes by sequence and frame. Each sequence is from reset."""
    network = model.network
    count = len(sequences)
    last = max((index for index, layer in enumerate(network.layers) if isinstance(layer, Lif)), default=-1)
    segments = {run.start: run for run in network.segments}
    vectors = sequences.reshape(-1, network.inputs)
    found = {}
    for index, layer in enumerate(network.layers[: last + 1]):
        steps = len(vectors) // count
        if layer.timing == "resampling":
            resampler = cast(Part, model.layers[index])
            rest = np.zeros((resampler.state_size, count), np.int64)
            vectors = resampler.sequences(vectors, np.arange(count) * steps, rest).outputs
        elif index in segments:
            run = segments[index]
            recordings = vectors.reshape(-1, network.periods[index] or steps, vectors.shape[1])
            vectors, recorders = _run_segment(model, run, recordings)
            for number, recorder in recorders.items():
                potentials, spikes = recorder.states
                shape = count, steps, -1
                found[number] = NeuronStates(potentials.reshape(shape), spikes.reshape(shape))
    return found


def _run_segment(model: Model, run: range, recordings: Array) -> tuple[Array, dict[int, _Recorder]]:
    """Run some layers of one rate on `recordings` from rest. Return a row of outputs per step."""
    network = model.network
    count, steps, _ = recordings.shape
    recorders = {}
    for index in run:
        layer = network.layers[index]
        neurons = model.layers[index]
        if isinstance(layer, Lif) and isinstance(neurons, LifModel):
            recorders[index] = _Recorder(neurons, layer, network.tensors[index].size, count, steps)
    machine = StateMachine(network.part(run), [recorders.get(index, model.layers[index]) for index in run])
    outputs = [blocks[-1].T for blocks in machine.from_rest(recordings.transpose(1, 2, 0))]
    return np.stack(outputs, axis=1).reshape(count * steps, -1), recorders
