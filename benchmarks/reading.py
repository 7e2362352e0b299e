"""The CPU time and the memory that it takes to read and encode large arrays.

python benchmarks/reading.py DATA.npz...
"""

import sys
import time
import tracemalloc

import numpy as np

import hwnn
from hwnn.data import read
from hwnn.model import encode_data, encode_fields


def measure(name, work):
    start = time.process_time()
    work()
    seconds = time.process_time() - start
    tracemalloc.start()
    work()
    print(f"  {name:32}{seconds:6.2f} s{tracemalloc.get_traced_memory()[1] / 2**20:6.0f} MiB")
    tracemalloc.stop()


def main(path):
    print(path)
    table = read(path)
    inputs = len(table.fields)
    layers = [hwnn.Dense(np.ones((1, inputs)), "step")]
    raw = hwnn.Network("raw", inputs, "Q16.0", layers)
    scaled = hwnn.Network("scaled", inputs, "Q1.7", layers, columns=[hwnn.Column(scale=1 / 255)] * inputs)
    measure("numpy.load alone", lambda: dict(np.load(path)))
    measure("read", lambda: read(path))
    measure("encode all rows, raw", lambda: encode_fields(raw, table.fields))
    measure("encode all rows, scaled", lambda: encode_fields(scaled, table.fields))
    measure("encode_data, with reading", lambda: encode_data(raw, path))
    measure("predict, with reading", lambda: hwnn.predict(raw, path))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(argument)
