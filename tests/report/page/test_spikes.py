import numpy as np
import pytest

import hwnn
from hwnn import Dense, Lif, Network, Readout, Spiking
from hwnn.report import panels, raster
from hwnn.report.page.spikes import SpikingRun, activity_section, spikes_section

NEURONS = [Dense([[0.75, 0], [0.5, 1]], "linear", None, "Q4.4"), Lif(1)]
COUNTING = Network("net", 2, "UQ1.0", [*NEURONS, Readout(4)])
# The neurons fire 3 times and twice, after 8 and 4 synaptic operations.
RECORDINGS = np.array([[[1, 0]] * 4, [[0, 1]] * 4])


def test_a_raster_marks_each_spike_by_step_and_neuron():
    _, (axes,) = panels("")
    raster(axes, np.array([[0, 0, 1], [-1, 0, 0]]))
    assert [marks.get_offsets().tolist() for marks in axes.collections] == [[[0, 2]], [[1, 0]]]


def test_the_activity_table_has_means_per_answer():
    run = SpikingRun(COUNTING, range(3), RECORDINGS.reshape(2, -1), np.arange(2), "the data")
    section = activity_section(run, np.array([10, 10]))
    assert section.grids[0].rows == [
        ["inputs", "4", "", "50.00%"],
        ["0: dense", "", "6", "37.50%"],
        ["1: lif", "2.5", "", "31.25%"],
        ["Total", "6.5", "6", ""],
    ]
    assert section.text.endswith("an answer takes 10 cycles.")


def test_a_spiking_layer_is_drawn_as_its_parts_under_its_own_number():
    network = Network("net", 2, "UQ0.4", [Spiking([[1, 1]], threshold=1, steps=8)])
    titles = [picture.title for picture in spikes_section(SpikingRun.of(network, None, 0)).pictures]
    assert titles == [
        "Layer 0: rateencoder, spikes",
        "Layer 0: lif, spikes",
        "Layer 0: lif, membrane potentials",
    ]


@pytest.mark.slow
def test_a_report_of_an_event_core_on_events():
    events = np.rec.fromarrays([[0, 0, 1, 1, 1], [0, 5, 0, 2, 7], [0, 0, 1, 1, 1]], names="sample,t,x")
    report = hwnn.make_report(COUNTING, data=events, bin=2, arch="event", vectors=20)
    assert report.verdict.passed
    assert {"Spikes", "Activity", "Timing"} <= set(report.sections)
    assert "2 events" in report.html
    assert "3 events" in report.html
    assert report.html.count("the same<") == 3
