import numpy as np
import pytest

from hwnn.fpga.link.protocol import BitLayout, checksum
from hwnn.spec import Beats, Format, code_limits
from hwnn.verify.packing import pack

FORMATS = tuple(map(Format.parse, ("Q3.2", "UQ1.0", "Q16.16", "UQ20.12", "Q1.0")))


@pytest.mark.parametrize("elements", [None, 1, 2])
def test_the_link_orders_bits_as_the_checker_does(elements):
    beats = Beats.of(FORMATS, elements)
    low, high = code_limits(FORMATS)
    codes = np.vstack([low, high, np.random.default_rng(0).integers(low, high + 1, (20, len(FORMATS)))])
    layout = BitLayout(beats)
    bits = layout.bits(codes)
    packed = np.ascontiguousarray(pack(codes, beats), "<u4").view(np.uint8)
    assert np.array_equal(bits, np.unpackbits(packed, axis=1, count=bits.shape[1], bitorder="little"))
    assert np.array_equal(layout.codes(bits), codes)


def test_the_checksum_is_crc32():
    assert checksum(b"123456789", 0xFFFFFFFF) ^ 0xFFFFFFFF == 0xCBF43926
