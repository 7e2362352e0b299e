"""The reference: a NIR graph's own equations, node by node, by the forward Euler method in 64-bit floats."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hwnn.convert.nir.graph import NirGraph
from hwnn.convert.nir.nodes import NirNode
from hwnn.train.arrays import Reals

# A potential within this share of its threshold equals it. Otherwise the rounding of dt / tau decides a tie.
_TIE = 1e-12


class _Population:
    """The state of a node of neurons, with the extremes that it has reached."""

    def __init__(self, node: NirNode, graph: NirGraph, recordings: int) -> None:
        self._dt = graph.dt
        self._subtracts = graph.subtracts
        self._subtracts_late = graph.subtracts_late and "r" in node.parameters
        self._is_refractory = graph.is_refractory(node)
        self._fires = node.fires
        self._fired = np.zeros((node.size, recordings), bool)
        # NumPy is several times as quick with a scalar.
        self._parameters: dict[str, Any] = {
            key: values.flat[0] if not np.ptp(values) else values.reshape(-1, 1)
            for key, values in node.parameters.items()
        }
        self._potential = np.zeros((node.size, recordings))
        self._current = np.zeros((node.size, recordings))
        self.peak = 0.0

    def step(self, drive: Reals) -> Reals:
        given = self._parameters
        potential = self._potential
        if "tau_syn" in given:
            self._current += self._dt / given["tau_syn"] * (given["w_in"] * drive - self._current)
            drive = self._current
            self._record(self._dt / given["tau"] * given["r"] * drive)
        if "tau" in given:
            change = given["v_leak"] - potential + given["r"] * drive
            if self._is_refractory:
                change = np.where(self._fired, -potential, change)
            potential += self._dt / given["tau"] * change
        elif "r" in given:
            potential += self._dt * given["r"] * drive
        else:
            potential[:] = drive
        if self._subtracts_late and self._fires:
            potential -= np.where(self._fired, given["v_threshold"], 0)
        self._record(potential)
        if not self._fires:
            return potential.copy()
        threshold = given["v_threshold"]
        fired = potential > threshold + _TIE * abs(threshold)
        if self._is_refractory:
            fired &= ~self._fired
        if not self._subtracts_late:
            after_firing = potential - threshold if self._subtracts else given.get("v_reset", 0)
            np.copyto(potential, after_firing, where=fired)
        self._fired = fired
        return np.asarray(fired, float)

    def _record(self, values: Reals) -> None:
        self.peak = max(self.peak, values.max(), -values.min())


class _DelayLine:
    def __init__(self, node: NirNode, recordings: int) -> None:
        self._steps = node.parameters["delay"].ravel().astype(int)
        length = int(self._steps.max()) + 1
        self._past = deque([np.zeros((node.size, recordings))] * length, length)

    def step(self, drive: Reals) -> Reals:
        self._past.appendleft(drive)
        delayed = np.empty_like(drive)
        for steps in np.unique(self._steps):
            delayed[self._steps == steps] = self._past[steps][self._steps == steps]
        return delayed


class Reference:
    """Runs recordings from rest.

    Attributes
    ----------
    peaks : dict
        For each population, the largest magnitude so far of a potential, or of what a current adds to one.
    """

    def __init__(self, graph: NirGraph) -> None:
        self._graph = graph
        self.peaks = {node.name: 0.0 for node in graph.populations}
        self._biases = {name: node.bias for name, node in graph.nodes.items() if node.bias.any()}

    def run(self, inputs: Reals) -> Iterator[Mapping[str, Reals]]:
        """Each step's value of every node, as (elements, recordings), for (recordings, steps, elements)."""
        graph = self._graph
        recordings = len(inputs)
        populations = {node.name: _Population(node, graph, recordings) for node in graph.populations}
        delays = {
            name: _DelayLine(node, recordings) for name, node in graph.nodes.items() if node.kind == "Delay"
        }
        stateful: dict[str, _Population | _DelayLine] = {**populations, **delays}
        ends = np.cumsum([graph.nodes[name].size for name in graph.inputs])

        # At rest, inputs, neurons and delays give 0, and a recurrent edge carries the biases after them.
        values = {name: np.zeros((node.size, recordings)) for name, node in graph.nodes.items()}
        for _ in range(sum(len(node.recurrent_inputs) for node in graph.nodes.values())):
            for name, node in graph.nodes.items():
                if name in delays:
                    is_instant = node.parameters["delay"].reshape(-1, 1) == 0
                    values[name] = np.where(is_instant, _drive(node, values), 0)
                elif node.inputs and name not in populations:
                    values[name] = self._linear(node, _drive(node, values))

        for step in range(inputs.shape[1]):
            vector = np.ascontiguousarray(inputs[:, step].T, float)
            values = values | dict(zip(graph.inputs, np.split(vector, ends[:-1]), strict=True))
            for name, node in graph.nodes.items():
                if name in stateful:
                    values[name] = stateful[name].step(_drive(node, values))
                elif node.inputs:
                    values[name] = self._linear(node, _drive(node, values))
            yield values
        for name, population in populations.items():
            self.peaks[name] = max(self.peaks[name], population.peak)

    def _linear(self, node: NirNode, drive: Reals) -> Reals:
        value = node.multiply(drive)
        if node.name in self._biases:
            value = value + self._biases[node.name]
        return value.reshape(node.size, -1)


def _drive(node: NirNode, values: Mapping[str, Reals]) -> Reals:
    """The sum of a node's edges. A recurrent one's source comes later, so its value is the last step's."""
    first, *others = [values[source] for source in node.predecessors] or [np.zeros((node.size, 1))]
    return sum(others, first)
