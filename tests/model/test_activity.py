import numpy as np
import pytest

import hwnn
from hwnn import Conv, Dense, HwnnError, Lif, Network, RateEncoder, Readout
from hwnn.model import count_activity

NEURONS = [Dense([[0.75, 0], [0.5, 1]], "linear", None, "Q4.4"), Lif(1)]


def test_spikes_and_operations_are_counted_per_answer():
    network = Network("n", 2, "UQ1.2", [RateEncoder(4), *NEURONS, Readout(4)])
    activity = count_activity(network, np.array([[4, 0], [0, 2]]))
    assert activity.events.tolist() == [[1, 4, 8, 3, 2], [1, 2, 2, 1, 1]]
    assert activity.synaptic_operations.tolist() == [[0, 8, 0, 0], [0, 2, 0, 0]]


def test_an_event_at_the_edge_of_a_convolution_reaches_fewer_synapses():
    layers = [Conv(np.ones((2, 3, 3, 1)), "linear", None, "Q8.0", padding=1), Lif(1)]
    network = Network("n", 9, "UQ1.0", layers, input_shape=(3, 3, 1))
    activity = count_activity(network, np.eye(9, dtype=np.uint8), starts=range(9))
    assert activity.synaptic_operations[:, 0].tolist() == [8, 12, 8, 12, 18, 12, 8, 12, 8]
    assert not activity.events[:, 2].any()


def test_a_record_has_the_potentials_before_each_reset():
    recordings = np.array([[[0, 1]] * 4, [[1, 0]] * 4])
    for layers in NEURONS, [*NEURONS, Readout(4)]:
        record = hwnn.record_spikes(Network("n", 2, "UQ1.0", layers), recordings, sample=1)
        assert record.potentials[1].T.tolist() == [[0.75, 1.5, 0.75, 1.5], [0.5, 1, 1.5, 0.5]]
        assert record.outputs[1].T.tolist() == [[0, 1, 0, 1], [0, 0, 1, 0]]
    with pytest.raises(HwnnError, match="sample"):
        hwnn.record_spikes(record.network, recordings, sample=2)
