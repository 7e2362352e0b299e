"""For each limit, a function that writes an input of a given size here, and gives the command to try on it.

Files are written without hwnn, which would refuse them.
"""

import json
import zipfile
from itertools import pairwise
from pathlib import Path

import nir
import numpy as np
import openpyxl

from tests.convert.graphs import Graph
from tests.convert.nir.graphs import chain, lif

_STEP = {"kind": "dense", "activation": "step"}
_LINEAR = {"kind": "dense", "weights": [[1]], "activation": "linear", "output_format": "Q4.4"}
_SPIKING = {"kind": "spiking", "weights": [[1]], "threshold": 2, "steps": 100}
_PREDICT, _VERIFY = "predict net.json data -o out.csv", "verify net.json --vectors 1000"
_TRAIN = "train data -o net.json"


def _random(*shape, below=3):
    return np.random.default_rng(0).integers(0, below, shape, np.int8 if below < 128 else int)


def _text(layers, inputs=1, input_format="Q4.4", name="n", **others):
    head = {"version": 1, "name": name, "inputs": inputs, "input_format": input_format, **others}
    return json.dumps(head | {"layers": layers})


def _network(*layers, **head):
    Path("net.json").write_text(_text(layers or [_LINEAR], **head))
    return _VERIFY


def _window_of_hop(hop):
    return {"kind": "window", "size": 1, "hop": hop}


def _neurons(count, inputs, input_format="Q4.4"):
    weights = (2 * _random(count, inputs, below=2) - 1).tolist()
    return _network(_STEP | {"weights": weights}, inputs=inputs, input_format=input_format)


def _nir(nodes=3, depth=0):
    graph = chain(1, lif(1), *(nir.Scale(np.ones(1)) for _ in range(nodes - 3)))
    for _ in range(depth):
        graph = chain(1, graph)
    nir.write("model.nir", graph, compression=None)
    return "import model.nir --dt 1e-3 -o net.json"


def _arrays(save=np.savez, **arrays):
    with open("data", "wb") as file:
        save(file, **arrays)


def _rows(rows, columns, classes=2):
    """Each row's class shows in its first column."""
    x, y = _random(rows, columns), np.arange(rows) % classes
    x[:, 0] = y % 100 * (100 // min(classes, 100))
    _arrays(x=x, y=y)
    return _TRAIN


def _table(cell, columns, size):
    """`size` bytes of rows, for a network of one neuron."""
    _neurons(1, columns)
    line = (",".join([cell] * columns) + "\n").encode()
    Path("data").write_bytes((line * (size // len(line))).ljust(size, b"\n"))
    return _PREDICT


def _full_network_file(size):
    row = json.dumps(np.round(_random(4096) / 2 - 0.25, 2).tolist())
    text = _text([_STEP | {"weights": "rows"}], 4096)
    rows = ",".join([row] * ((size - len(text)) // (len(row) + 1)))
    Path("net.json").write_text(text.replace('"rows"', f"[{rows}]").ljust(size))
    _arrays(x=_random(10, 4096))
    return _PREDICT


def _wide_network(inputs):
    _neurons(4, inputs)
    _arrays(x=_random(100, min(inputs, 2**16)))
    return _PREDICT


def _full_archive(size):
    _neurons(1, 1024)
    _arrays(np.savez_compressed, x=np.zeros((size // 8192 - 1 + size % 2, 1024)))
    return _PREDICT


def _long_lines(size):
    _neurons(1, 1024)
    line = ",".join(["1.".ljust(size // 1024 - 2, "0")] * 1024)
    Path("data").write_text((line.ljust(size - 1) + "\n") * 4)
    return _PREDICT


def _sheet(rows, columns):
    """A workbook whose first and last rows are filled."""
    book = openpyxl.Workbook()
    for row in 1, rows:
        for column in range(columns):
            book.active.cell(row, column + 1, 1)
    book.save("data")
    _neurons(1, columns)
    return "verify net.json --vectors 1000 --data data"


def _full_workbook(size):
    command = _sheet(2, 2)
    with zipfile.ZipFile("data", "a", zipfile.ZIP_DEFLATED) as archive:
        room = size - sum(member.file_size for member in archive.infolist())
        archive.writestr("xl/media/image1.bmp", bytes(room))
    return command


def _patterns(neurons):
    _arrays(x=2 * _random(20, neurons, below=2) - 1)
    return f"{_TRAIN} --rule hebb"


def _model(sizes, batch="N", nodes=0, file_size=0):
    graph, x = Graph((batch, sizes[0])), "x"
    for inputs, outputs in pairwise(sizes):
        weights = np.eye(inputs, outputs) + graph.random(inputs, outputs) / 100 / inputs**0.5
        x = graph.Gemm(graph.Relu(x) if graph.nodes else x, weights)
    while len(graph.nodes) < nodes:
        x = graph.Identity(x)
    model = graph.model()
    if file_size:
        model.doc_string = " " * (file_size - 2**12)
        model.doc_string += " " * (file_size - model.ByteSize())
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "import model.onnx --input-range 0:1 -o net.json --max-loss 5%"


def _verilog(body, modules="", size=0):
    """The design should pass its input on."""
    _network()
    top = f"module n (input [7:0] i_data, output [7:0] o_data);\n{body}\nendmodule\n"
    padding = ("//".ljust(99) + "\n") * ((size - len(top)) // 100)
    Path("n.v").write_text((top + modules + padding).ljust(size))
    return f"{_VERIFY} --hdl n.v"


def _includes(depth):
    for level in range(1, depth):
        Path(f"{level}.vh").write_text(f'`include "{level + 1}.vh"\n')
    Path(f"{depth}.vh").write_text("assign o_data = i_data;\n")
    return _verilog('`include "1.vh"')


def _calls(depth):
    function = "function automatic [7:0] f(input [7:0] x, input integer n); f = n > 1 ? f(x, n - 1) : x;"
    return _verilog(f"{function} endfunction assign o_data = f(i_data, {depth});")


def _loop(block, count):
    return _verilog(f"reg unused; {block} repeat ({count}) unused = 0; assign o_data = i_data;")


def _hierarchy(widths):
    """Level k holds `widths[k]` instances of the next, end to end."""

    def inside(level):
        if level == len(widths):
            return "assign o_data = i_data;"
        names = ["i_data", *(f"w{each}" for each in range(1, widths[level])), "o_data"]
        wires = "".join(f"wire [7:0] {each};" for each in names[1:-1])
        return wires + "".join(f"m{level} u{a} ({a}, {b});" for a, b in pairwise(names))

    module = "module m{} (input [7:0] i_data, output [7:0] o_data);\n{}\nendmodule\n".format
    return _verilog(inside(0), "".join(module(level, inside(level + 1)) for level in range(len(widths))))


def _memory(bits):
    read = "wire [31:0] word = words[i_data]; assign o_data = i_data == 0 ? word[7:0] : i_data;"
    return _verilog(f"reg [31:0] words [0:{-(-bits // 32) - 1}]; initial words[0] = 0; {read}")


def _slow_core(interval):
    _network()
    beats = {"beats": 1, "elements": 1, "slot": None}
    record = {"version": 1, "interface": "stream", "parallel": False, "input": beats, "output": beats}
    record |= {"latency": 1, "interval": interval, "exact_timing": False, "learns": False, "weights": None}
    Path("n.v").write_text(f"""// hwnn-interface: {json.dumps(record)}
module n (input clk, rst, input [7:0] i_data, input i_valid, output i_ready,
          output reg [7:0] o_data, output reg o_valid, input o_ready);
  reg [31:0] rest;
  assign i_ready = !o_valid && !rest;
  always @(posedge clk)
    if (rst) {{o_valid, rest}} <= 0;
    else if (i_valid && i_ready) {{o_valid, o_data, rest}} <= {{1'b1, i_data, 32'd{interval - 4}}};
    else {{o_valid, rest}} <= {{o_valid && !o_ready, rest - (rest != 0)}};
endmodule
""")
    return "verify net.json --vectors 4 --hdl n.v"


def _class(students):
    for number in range(students):
        Path("class", f"s{number}").mkdir(parents=True)
    return "lab grade xor class -o marks"


def _then(_written, command):
    return command


# Where a size cannot be met exactly, a limit is passed by the least that can be, and met from just below.
TRIALS = {
    "MAX_NETWORK_FILE_BYTES": _full_network_file,
    "MAX_ELEMENTS": _wide_network,
    "MAX_LAYERS": lambda n: _network(*[_LINEAR | {"weights": [[-1]], "bias": [0.5]}] * n),
    "MAX_AXES": lambda n: _network({"kind": "maxpool"}, inputs=2**n, input_shape=[2] * n),
    "MAX_FORMAT_BITS": lambda n: _network(input_format=f"Q{n}.0"),
    "MAX_FORMAT_EXPONENT": lambda n: _network(input_format=f"Q{n}.-60"),
    "MAX_NAME_LENGTH": lambda n: _network(name="n" * n),
    "MAX_TABLE_POINTS": lambda n: _network(
        _LINEAR | {"activation": {"kind": "table", "sums": [*range(n)], "values": _random(n).tolist()}},
        input_format="UQ12.2",
    ),
    "MAX_SMOOTH_FRACTION_BITS": lambda n: _network(
        _LINEAR | {"activation": "sigmoid", "output_format": f"UQ0.{n}"}, input_format="Q5.15"
    ),
    "MAX_PAST": lambda n: _network(
        {"kind": "feedback", "past_outputs": n}, _LINEAR | {"weights": [[1] + [0] * (n - 1) + [0.5]]}
    ),
    "MAX_REPEATS": lambda n: _network({"kind": "repeat", "times": n}, _window_of_hop(n)),
    "MAX_FRAME_VECTORS": lambda n: _network(
        {"kind": "repeat", "times": 64}, _window_of_hop(64), _window_of_hop(-(-n // 64))
    ),
    "MAX_RECURRENT_STEPS": lambda n: _network(
        _STEP | {"kind": "recurrent", "weights": [[0, 1], [-1, 0]], "bias": [-0.5, 0.5], "steps": n}, inputs=2
    ),
    "MAX_SPIKING_STEPS": lambda n: _network(_SPIKING | {"steps": n}),
    "MAX_SPIKE_DELAY": lambda n: _network(_SPIKING | {"delays": [[n]]}),
    "MAX_POTENTIAL_BITS": lambda n: _network(
        {"kind": "lif", "threshold": 1, "potential_format": f"Q{n - 8}.8"}
    ),
    "MAX_DECAY_BITS": lambda n: _network({"kind": "lif", "threshold": 1, "leak": 2**-n}),
    "MAX_RECORDING_VALUES": lambda n: _network(
        {"kind": "lif", "threshold": 1}, {"kind": "readout", "steps": 4096}, inputs=-(-n // 4096)
    ),
    "MAX_DATA_FILE_BYTES": lambda n: _table("0.1234567", 1024, n),
    "MAX_ARRAY_BYTES": _full_archive,
    "MAX_COLUMNS": lambda n: _then(_table("1", n, 200 * n), _then(_neurons(1, 2**16), _PREDICT)),
    "MAX_TABLE_CELLS": lambda n: _table("1", 1024, 2048 * -(-n // 1024)),
    "MAX_LINE_BYTES": _long_lines,
    "MAX_WORKBOOK_BYTES": _full_workbook,
    "MAX_SHEET_CELLS": lambda n: _sheet(2**16, -(-n // 2**16)),
    "MAX_TRAINING_INPUTS": lambda n: _rows(100, n) + " --hidden 0",
    "MAX_TRAINING_VALUES": lambda n: _rows(-(-n // 1024), 1024) + " --hidden 0",
    "MAX_CLASSES": lambda n: _rows(4 * n, 4, n) + " --task classes --hidden 0",
    "MAX_HIDDEN_LAYERS": lambda n: _rows(100, 4) + " --hidden " + ",".join("8" * n),
    "MAX_HIDDEN_NEURONS": lambda n: _rows(100, 4) + f" --hidden {n}",
    "MAX_TRAINED_WEIGHTS": lambda n: _rows(100, 998) + f" --hidden {-(-n // 1000)}",
    "MAX_HOPFIELD_NEURONS": _patterns,
    "MAX_CELL_BUDGET": lambda n: _rows(100, 4) + f" --max-cells {n}",
    "MAX_LEARNING_SAMPLES": lambda n: _then(
        _arrays(x=[[0, 0, 1], [0, 1, 0], [1, 0, 0]]),
        f"learn data -o net.json --rule competitive --hidden 2 --epochs {-(-n // 3)}",
    ),
    "MAX_MODEL_BYTES": lambda n: _model([4, 4], file_size=n),
    "MAX_IMPORTED_WEIGHTS": lambda n: _model([-(-n // 1024), 1024]),
    "MAX_ONNX_NODES": lambda n: _model([4, 4], nodes=n),
    "MAX_IMPORTED_LAYERS": lambda n: _model([4] * (n + 2)),
    "MAX_ONNX_BATCH": lambda n: _model([4, 4], batch=-(-n // 4)),
    "MAX_NIR_NODES": lambda n: _nir(nodes=n),
    "MAX_NIR_NESTING": lambda n: _nir(depth=n),
    "MAX_PARALLEL_WEIGHTS": lambda n: _then(_neurons(-(-n // 500), 500), "export net.json -o out"),
    "MAX_PORT_BITS": lambda n: _then(_neurons(1, -(-n // 32), "Q32.0"), "export net.json -o out"),
    "MAX_PIPELINE_STAGES": lambda n: _neurons(4, 4) + f" --stages {n}",
    "MAX_VECTORS": lambda n: _then(_neurons(4, 4), f"verify net.json --vectors {n}"),
    "MAX_HDL_FILE_BYTES": lambda n: _verilog("assign o_data = i_data;", size=n),
    "MAX_INCLUDE_DEPTH": _includes,
    "MAX_OPERATORS": lambda n: _verilog(f"assign o_data = i_data{' | 0' * n};"),
    "MAX_CALL_DEPTH": _calls,
    "MAX_UNROLLED_ITERATIONS": lambda n: _loop("always @*", n),
    "MAX_ITERATIONS": lambda n: _loop("initial", n),
    "MAX_MODULE_NESTING": lambda n: _hierarchy([1] * (n - 1)),
    "MAX_INSTANCES": lambda n: _hierarchy([-(-n // 1000) - 1 + n % 2, 999]),
    "MAX_MEMORY_BITS": _memory,
    "MAX_INTERVAL": _slow_core,
    "MAX_STUDENTS": _class,
    "MAX_STUDENT_ID_LENGTH": lambda n: f"lab new xor -o out --student {'s' * n}",
}
