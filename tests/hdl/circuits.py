"""Evaluates a compiled circuit directly, which is quick enough for hundreds of networks."""

from itertools import islice

import numpy as np

from hwnn.hdl.compiler.cells import CarryChain, Lut, Rom, Select
from hwnn.hdl.compiler.readable import ArrayCell, OperatorCell
from hwnn.model import Model
from tests.networks import random_codes

# Sums of wider words are made of Python's integers, which are slow but never overflow.
MOST_MACHINE_BITS = 60


def run_circuit(circuit, codes):
    """Each probe's bits as an unsigned number, for one row of input `codes` a vector."""
    nets = {0: np.zeros(len(codes), np.int64)}

    def unsigned(bits):
        kind = np.int64 if len(bits) <= MOST_MACHINE_BITS else object
        rows = (
            (nets[bit >> 1] ^ bit & 1).astype(kind, copy=False) << place for place, bit in enumerate(bits)
        )
        return sum(rows, nets[0])

    def number(word):
        return unsigned(word.bits) - unsigned([0] * len(word.bits) + [word.negative])

    def store(bits, values):
        for place, bit in enumerate(bits):
            nets[bit >> 1] = (values >> place & 1 ^ bit & 1).astype(np.int64, copy=False)

    for bits, column in zip(circuit.inputs, codes.T, strict=True):
        store(bits, column)
    for cell in circuit.cells:
        match cell:
            case Lut():
                values = cell.table >> unsigned(cell.address).astype(object)
            case Rom():
                values = np.array(cell.entries, object)[unsigned(cell.address).astype(int)]
            case Select():
                values = unsigned(cell.otherwise)
                for condition, bits in reversed(cell.cases):
                    values = np.where(unsigned([condition]), unsigned(bits), values)
            case OperatorCell():
                values = 0 + cell.operator(number(cell.left), number(cell.right))
            case ArrayCell():
                inputs, outputs = [number(word).astype(object) for word in cell.words], iter(cell.outputs)
                for row, bias, width in zip(cell.weights, cell.biases, cell.widths, strict=True):
                    total = bias + sum(weight * x for weight, x in zip(row, inputs, strict=True))
                    values = total if cell.threshold is None else 0 + (total >= cell.threshold)
                    store(list(islice(outputs, width)), values)
                continue
            case CarryChain():
                values = unsigned(cell.left) + unsigned(cell.right) + unsigned([cell.carry])
        store(cell.outputs, values)
    return {key: unsigned(bits) for key, bits in circuit.probes.items()}


def assert_neurons_match(core, codes=None):
    """Every live neuron gives the model's code, and not only the outputs."""
    network = core.network
    if codes is None:
        rng = np.random.default_rng(0)
        codes = random_codes(rng, network.input_formats, 200)
        codes[100:] >>= rng.integers(0, [each.width for each in network.input_formats], codes[100:].shape)
    expected = Model(network).trace(codes)
    for (layer, neuron), actual in run_circuit(core.circuit, codes).items():
        width = network.formats[layer + 1][neuron].width
        assert actual.tolist() == (expected[layer][:, neuron] % (1 << width)).tolist(), (layer, neuron)


def every_code(network):
    ranges = [np.arange(each.min_code, each.max_code + 1) for each in network.input_formats]
    return np.stack(np.meshgrid(*ranges), axis=-1).reshape(-1, network.inputs)


def names(core):
    return {cell.name for cell in core.circuit.cells}
