import gc
import os
import shlex
import shutil
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, settings

from hwnn._util.garbage_collection import collect_seldom

# Tests already run on every core, and a BLAS's idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): skip unless these programs are on PATH")
    config.addinivalue_line(
        "markers", "slow: its cases take about half a second or more, so `make quick` omits it"
    )
    collect_seldom()


def pytest_collection_finish():
    gc.freeze()  # All that has been imported stays, so it need not be scanned again.


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for program in marker.args:
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")


def _fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("HWNN_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[-1]}, and HWNN_NO_SKIPS=1 allows no skip"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep hwnn's cache out of the home folder, but not Yosys's, which takes half a minute to fill."""
    tools = os.environ.get("YOWASP_CACHE_DIR") or platformdirs.user_cache_dir("YoWASP", appauthor=False)
    cache = str(tmp_path_factory.mktemp("cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOWASP_CACHE_DIR", tools)
        patch.setenv("XDG_CACHE_HOME", cache)
        patch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", cache)
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_verilator(tmp_path_factory):
    """The tests' models take far longer to build than to run."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0")
        patch.setenv(
            "OBJCACHE", shlex.join(["sh", str(Path(__file__).with_name("objcache.sh")), str(shared)])
        )
        yield
