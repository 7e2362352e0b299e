from importlib.util import find_spec

import pytest

from hwnn.fpga.devices import TOOLCHAINS


def needs_extra(family):
    package = "yowasp_" + TOOLCHAINS[family].nextpnr.tool.replace("-", "_")
    return pytest.mark.skipif(find_spec(package) is None, reason=f"the extra {family} is not installed")
