import subprocess
import sys
import threading

import psutil
import pytest

from hwnn.labs.grading.resource_limits import ResourceLimits, run_capped

# A child that says who it is, and then does its work for ever.
PARENT = """import subprocess, sys
subprocess.run([sys.executable, "-c", "import os, time; print(os.getpid(), flush=True)\\nwhile True: {}"])
"""


def has_ended(pid):
    try:
        return (
            not psutil.wait_procs([psutil.Process(pid)], 0.5)[1] or psutil.Process(pid).status() == "zombie"
        )
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "caps", "exceeded"),
    [
        ("pass", ResourceLimits(0.5, 1000), "0.5 s of processor time"),
        ("big = b'x' * 2**27; time.sleep(9)", ResourceLimits(9, 100), "100 MB of memory"),
        ("time.sleep(9)", ResourceLimits(0.15, 1000), "3 s by the clock"),
    ],
)
def test_a_cap_ends_the_children_too(tmp_path, work, caps, exceeded):
    ending = run_capped([sys.executable, "-c", PARENT.format(work)], tmp_path, caps, threading.Event())
    assert ending.exceeded == exceeded and has_ended(int(ending.lines[0]))


@pytest.mark.slow
def test_a_process_ends_when_its_watcher_is_gone():
    start = "from hwnn.labs.grading.resource_limits import end_with_parent; end_with_parent()\n"
    command = [sys.executable, "-c", start + PARENT.format("time.sleep(9)")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        child = int(process.stdout.readline())
        process.stdin.close()
        assert process.wait(30) == 1 and has_ended(child)
