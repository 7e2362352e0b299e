import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_documented_names_work_after_a_bare_import():
    text = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    names = set(re.findall(r"(?<![\w/.-])(?<!from )(?<!import )hwnn(?:\.[A-Za-z]\w*)+", text)) - {"hwnn.NAME"}
    assert "hwnn.model.encode_data" in names
    # Dropping each subpackage from `hwnn` keeps one name's imports from serving the next.
    script = f"""
import hwnn, types
for name in {sorted(names)}:
    for key, value in list(vars(hwnn).items()):
        if isinstance(value, types.ModuleType) and value.__name__.startswith("hwnn."):
            delattr(hwnn, key)
    eval(name)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
