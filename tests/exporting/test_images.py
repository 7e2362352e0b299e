import json
import re
import subprocess

import numpy as np
import pytest

import hwnn
from hwnn.cli import main
from tests.networks import XOR
from tests.verify.tiny import TINY


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    core = hwnn.build_core(TINY, multipliers=2, loadable=True, interface="axis")
    return core, hwnn.export(core, tmp_path_factory.mktemp("export")).folder


def text_of(folder, image, suffix):
    return (folder / "weights" / f"tiny_{image.name}.{suffix}").read_text()


def test_a_mif_has_quartuss_syntax(exported):
    core, folder = exported
    for image in core.images():
        found = re.fullmatch(
            r"--.*\nDEPTH = (\d+);\nWIDTH = (\d+);\nADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\n"
            r"CONTENT\nBEGIN\n((?:\w+ : \w+;\n)+)END;\n",
            text_of(folder, image, "mif"),
        )
        pairs = [(int(address, 16), int(row, 16)) for address, row in re.findall(r"(\w+) : (\w+)", found[3])]
        assert (int(found[1]), int(found[2]), pairs) == (len(pairs), image.width, list(enumerate(image.rows)))


def test_a_coe_has_vivados_syntax(exported):
    core, folder = exported
    for image in core.images():
        found = re.fullmatch(
            r";.*\nmemory_initialization_radix = 16;\nmemory_initialization_vector =([\w,\n]+);\n",
            text_of(folder, image, "coe"),
        )
        assert [int(row, 16) for row in found[1].split(",")] == image.rows


@pytest.mark.needs("iverilog")
@pytest.mark.parametrize("base", "hb")
def test_icarus_loads_the_readmem_files(exported, base):
    core, folder = exported
    image = core.images()[0]
    (folder / "load.v").write_text(
        f"module load; reg [{image.width - 1}:0] rows[0:{len(image.rows) - 1}]; integer k; initial begin "
        f'$readmem{base}("weights/tiny_{image.name}.mem{base}", rows); '
        f'for (k = 0; k < {len(image.rows)}; k = k + 1) $display("%0d", rows[k]); end endmodule'
    )
    printed = subprocess.check_output(
        "iverilog -o load load.v && vvp -n load", shell=True, cwd=folder, timeout=60
    )
    assert list(map(int, printed.split())) == image.rows


def test_the_readmes_formula_and_table_find_each_weight_among_the_writes(exported):
    core, folder = exported
    readme, bits = (folder / "README.md").read_text(), core.weight_map.data_bits
    lines = (folder / "weights" / "tiny_writes.txt").read_text().splitlines()[1:]
    words = dict(tuple(int(field, 16) for field in line.split()) for line in lines)
    formula = re.search(r"^    (4 \* \(base.*)", readme, re.MULTILINE)[1].replace("/", "//")
    rows = re.findall(r"^    (\d) +(weights|bias) +(\S+) +(.*)", readme, re.MULTILINE)
    assert len(rows) == 4
    for layer, kind, stored, numbers in rows:
        table = dict(
            zip(["base", "stride", "neurons", "inputs", "across"], map(int, numbers.split()), strict=True)
        )
        values = np.array(getattr(TINY.layers[int(layer)], kind)).reshape(2, -1)
        for (n, i), code in np.ndenumerate(values / hwnn.Format.parse(stored).step):
            assert words[eval(formula, table | {"n": n, "i": i})] == int(code) % (1 << bits)


def test_json_gives_the_multipliers_beats_and_blocks(tmp_path, capsys):
    hwnn.save(TINY, tmp_path / "tiny.json")
    options = ["--multipliers", "1", "--beat", "1", "--json"]
    assert main(["export", str(tmp_path / "tiny.json"), "-o", str(tmp_path / "out"), *options]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["multipliers"], facts["input_beats"], facts["busy"]) == (1, 3, 10 / facts["interval"])
    assert facts["rams"] >= 0 and facts["dsps"] <= 1


def test_images_of_an_earlier_plan_go_unless_they_were_edited(tmp_path):
    hwnn.export(XOR, tmp_path, multipliers=1)
    edited = tmp_path / "weights/layers0to1_biases.coe"
    edited.write_text("mine")
    again = hwnn.export(XOR, tmp_path, multipliers=6)
    assert set((tmp_path / "weights").iterdir()) - set(again.files) == {edited}
