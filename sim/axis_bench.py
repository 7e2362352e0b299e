"""Drives an AXI export with cocotbext-axi, under stalls, resets, bad packets and new weights.

`make cocotb` runs it on each AXI design in ../rtl. For another: python axis_bench.py DESIGN.v NETWORK.json
"""

import argparse
import itertools
import os
import random
import sys
from pathlib import Path

import cocotb
import msgspec
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp, AxiStreamBus, AxiStreamSink, AxiStreamSource

import hwnn
from hwnn.hdl.weights import WeightMap
from hwnn.verify.interface import InterfaceRecord

VECTORS = 24
test = cocotb.test(timeout_time=5, timeout_unit="ms")


def record():
    """The interface record in the design's header."""
    return InterfaceRecord.read(Path(os.environ["DESIGN"]).read_bytes())


def pauses(chance):
    return (random.random() < chance for _ in itertools.count())


class Bench:
    def __init__(self, dut):
        self.dut, self.network, self.drops = dut, hwnn.load(os.environ["NETWORK"]), 0
        self.rng = np.random.default_rng(random.getrandbits(32))
        stated = record()
        self.settle = 2 * (stated.latency + stated.interval) + 20
        # With no TKEEP, cocotbext-axi's "byte" can be a whole slot, and a frame a list of elements.
        self.beats = stated.input.beats
        bus = AxiStreamBus.from_prefix
        self.source = AxiStreamSource(bus(dut, "s_axis"), dut.clk, dut.rst, byte_lanes=stated.input.elements)
        self.sink = AxiStreamSink(bus(dut, "m_axis"), dut.clk, dut.rst, byte_lanes=stated.output.elements)
        self.weights = stated.weights and msgspec.convert(stated.weights, WeightMap)
        if self.weights:
            self.lite = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)

    @classmethod
    async def start(cls, dut, stalls=0.0):
        dut.rst.value = 1
        Clock(dut.clk, 10, "ns").start()
        await ClockCycles(dut.clk, 2)
        bench = cls(dut)
        channels = [bench.source, bench.sink]
        if bench.weights:
            writer, reader = bench.lite.write_if, bench.lite.read_if
            channels += [
                writer.aw_channel,
                writer.w_channel,
                writer.b_channel,
                reader.ar_channel,
                reader.r_channel,
            ]
        for channel in channels:
            channel.set_pause_generator(pauses(stalls))
        await bench.reset()
        cocotb.start_soon(bench.count_drops())
        if bench.weights and bench.weights.volatile:
            await bench.load(bench.network)
        return bench

    async def reset(self):
        self.dut.rst.value = 1
        await RisingEdge(self.dut.clk)
        self.source.clear()
        self.sink.clear()
        self.dut.rst.value = 0
        await RisingEdge(self.dut.clk)

    async def count_drops(self):
        while True:
            await RisingEdge(self.dut.clk)
            self.drops += int(self.dut.dropped.value)

    def send(self, count=VECTORS):
        """Queue random vectors, and return their real values."""
        formats = self.network.input_formats
        low, high = np.array([(each.min_code, each.max_code) for each in formats]).T
        codes = self.rng.integers(low, high + 1, (count, len(formats)))
        for row in codes % (1 << self.source.byte_size):
            self.source.send_nowait(row.tolist())
        return codes * [each.step for each in formats]

    async def expect(self, inputs, network=None):
        steps = [each.step for each in self.network.output_formats]
        for answer in hwnn.evaluate(network or self.network, inputs) / steps:
            codes = (answer.astype(int) % (1 << self.sink.byte_size)).tolist()
            assert list((await self.sink.recv()).tdata) == codes + [0] * (-len(codes) % self.sink.byte_lanes)

    async def expect_no_more(self, drops=0):
        await self.source.wait()
        await ClockCycles(self.dut.clk, self.settle)
        assert self.sink.empty() and self.sink.idle() and self.drops == drops

    def words(self, network):
        return zip(*(each.tolist() for each in self.weights.words(self.network, network)), strict=True)

    async def load(self, network):
        for address, word in self.words(network):
            assert (await self.lite.write(4 * address, word.to_bytes(4, "little"))).resp == AxiResp.OKAY

    async def expect_weights(self, network):
        for address, word in self.words(network):
            reply = await self.lite.read(4 * address, 4)
            assert (reply.resp, int.from_bytes(reply.data, "little")) == (AxiResp.OKAY, word)

    def shuffled(self):
        """The network, with each layer's neurons in another order."""
        layers = [
            msgspec.structs.replace(each, weights=np.roll(each.weights, 1, 0), bias=np.roll(each.bias, 1))
            if isinstance(each, hwnn.Dense)
            else each
            for each in self.network.layers
        ]
        return msgspec.structs.replace(self.network, layers=layers)


@test
@cocotb.parametrize(stalls=[0, 0.3, 0.9])
async def answers_equal_the_model(dut, stalls):
    bench = await Bench.start(dut, stalls)
    await bench.expect(bench.send())
    await bench.expect_no_more()


@test
async def valid_does_not_wait_for_ready(dut):
    bench = await Bench.start(dut)
    bench.sink.set_pause_generator(pauses(1))
    inputs = bench.send()
    await ClockCycles(dut.clk, 4 * bench.settle)
    assert dut.m_axis_tvalid.value and not dut.m_axis_tready.value
    bench.sink.set_pause_generator(pauses(0))
    await bench.expect(inputs)


@test
async def a_reset_drops_what_is_in_flight(dut):
    bench = await Bench.start(dut, 0.3)
    for cycles in 1, 2, 3, bench.settle // 3, bench.settle:
        bench.send()
        await ClockCycles(dut.clk, cycles)
        await bench.reset()
        await bench.expect(bench.send(3))
        await bench.expect_no_more()


@test
async def packets_of_the_wrong_length_get_no_answer(dut):
    bench = await Bench.start(dut, 0.3)
    lengths = sorted(
        {1, bench.beats - 1, bench.beats + 1, 2 * bench.beats, 3 * bench.beats} - {0, bench.beats}
    )
    inputs = []
    for beats in lengths:
        inputs += [*bench.send(2)]
        bench.source.send_nowait([1] * beats * bench.source.byte_lanes)
    await bench.expect([*inputs, *bench.send(2)])
    await bench.expect_no_more(drops=len(lengths))


if "DESIGN" in os.environ and record().weights:

    @test
    async def new_weights_read_back_and_outlast_a_reset(dut):
        bench = await Bench.start(dut, 0.3)
        inputs, other = bench.send(), bench.shuffled()
        await bench.expect_weights(bench.network)  # These reads meet vectors in flight.
        await bench.expect(inputs)
        await bench.load(other)
        await bench.reset()
        await bench.expect_weights(other)
        await bench.expect(bench.send(), other)
        await bench.load(bench.network)

    @test
    async def bad_addresses_and_partial_writes_are_refused(dut):
        bench = await Bench.start(dut, 0.3)
        mapped = dict(bench.words(bench.network))
        unmapped = sorted(set(range(1 << bench.weights.address_bits)) - mapped.keys())
        for address in random.sample(unmapped, min(len(unmapped), VECTORS)):
            assert (await bench.lite.write(4 * address, b"\xff" * 4)).resp == AxiResp.SLVERR
            assert (await bench.lite.read(4 * address, 4)).resp == AxiResp.SLVERR
        for address, size in zip(mapped, (1, 2, 3), strict=False):
            assert (await bench.lite.write(4 * address, b"\x55" * size)).resp == AxiResp.SLVERR
        await bench.expect_weights(bench.network)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("design", type=Path)
    parser.add_argument("network", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    top, runner = arguments.design.stem, get_runner("icarus")
    folder = arguments.build.resolve() / f"{top}_cocotb"
    runner.build(
        sources=[arguments.design], hdl_toplevel=top, build_dir=folder, timescale=("1ns", "1ps"), always=True
    )
    paths = {"DESIGN": str(arguments.design.resolve()), "NETWORK": str(arguments.network.resolve())}
    quiet = {"COCOTB_LOG_LEVEL": "WARNING", "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    results = runner.test(Path(__file__).stem, top, seed=0, extra_env=paths | quiet)
    # The runner itself exits with 0 when a test fails.
    tests, failures = get_results(results)
    if failures or not tests:
        sys.exit(f"FAIL: {top}, {failures} of {tests} cocotb tests")
    print(f"PASS: {top}, {tests} cocotb tests")


if __name__ == "__main__":
    main()
