"""Export each network file in this folder to rtl/, and its bench to sim/. `make rtl` runs this."""

import tempfile
from pathlib import Path

import hwnn

ROOT = Path(__file__).resolve().parents[1]


def fresh_files():
    files = {}
    for path in sorted(ROOT.glob("examples/*.json")):
        with tempfile.TemporaryDirectory() as folder:
            done = hwnn.export(hwnn.load(path), folder)
            files[ROOT / "rtl" / done.verilog.name] = done.verilog.read_bytes()
            files |= {ROOT / "sim" / each.name: each.read_bytes() for each in Path(folder, "tb").iterdir()}
    return files


if __name__ == "__main__":
    for path, content in fresh_files().items():
        path.write_bytes(content)
        print("Wrote", path.relative_to(ROOT))
