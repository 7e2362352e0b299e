import os
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

import hwnn
from hwnn import Column, Dense, HwnnError, Label, Network, Winner
from hwnn.cli import main
from hwnn.exporting.folder import Origin
from hwnn.hdl import build_core
from tests.networks import XOR, random_network

SCALED = Network(
    "scaled",
    3,
    ["Q4.4", "UQ1.0", "UQ1.0"],
    [Dense([[1, 2, -1], [0.5, 0, 1]], "linear", None, "Q6.4")],
    columns=[Column("mass", 4200, 0.001), Column("id", ignore=True), Column("sex", categories=["f", "m"])],
    labels=[Label("age", -3, 0.25), Label("size")],
)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def readme_lines(network, folder, **options):
    hwnn.export(network, folder, **options)
    return [" ".join(line.split()) for line in (folder / "README.md").read_text("utf-8").splitlines()]


@pytest.mark.slow
def test_an_export_repeats_byte_for_byte_and_holds_no_path(tmp_path):
    hwnn.save(random_network(2), tmp_path / "net.json")
    done = hwnn.export(random_network(2), tmp_path / "first")
    command = [sys.executable, "-m", "hwnn", "export", "net.json", "-o", "second é"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONHASHSEED": "7"}, check=True)
    files = contents(done.folder)
    assert files == contents(tmp_path / "second é")
    assert set(files) == {"random2.v", "README.md", "tb/random2_tb.v", "tb/random2_vectors.hex"}
    for place in tmp_path, hwnn.__path__[0], "site-packages":
        assert not any(os.fsencode(place) in text for text in files.values())


def test_an_export_replaces_an_earlier_one_but_no_edited_file(tmp_path):
    hwnn.export(XOR, tmp_path, stages=0)
    done = hwnn.export(XOR, tmp_path, stages=1)
    done.verilog.write_text("// mine")
    before = contents(tmp_path)
    with pytest.raises(HwnnError, match=r"xor_net\.v: .*--force"):
        hwnn.export(XOR, tmp_path, stages=0)
    assert contents(tmp_path) == before
    assert hwnn.export(XOR, tmp_path, stages=0, force=True).verilog.read_text() != "// mine"


def test_a_second_network_leaves_the_first_ones_export_alone(tmp_path):
    first = hwnn.export(replace(SCALED, name="net_layer0"), tmp_path, loadable=True)
    before = contents(tmp_path)
    second = replace(SCALED, name="net")
    for options in {"loadable": True}, {"stages": 0, "force": True}:
        done = hwnn.export(second, tmp_path, **options)
        assert before.items() < contents(tmp_path).items()
        assert done.readme == tmp_path / "README-net.md" and "README-net.md" in str(done)
    assert set(tmp_path.rglob("*.*")) == {*first.files, *done.files}


def rescaled(network, weight):
    return replace(network, layers=[Dense([[weight, 2, -1], [0.5, 0, 1]], "linear", None, "Q6.4")])


UNNAMED = replace(SCALED, name="net", columns=None, labels=None)


@pytest.mark.parametrize(
    ("first", "second"),
    [(SCALED, replace(XOR, name="scaled")), (UNNAMED, rescaled(UNNAMED, 3))],
    ids=["another task", "no names"],
)
def test_another_network_of_the_same_name_takes_force(first, second, tmp_path):
    hwnn.export(first, tmp_path)
    hwnn.export(first, tmp_path, multipliers=2)
    before = contents(tmp_path)
    with pytest.raises(HwnnError, match=r"holds another network .*--force"):
        hwnn.export(second, tmp_path)
    assert contents(tmp_path) == before
    assert hwnn.export(second, tmp_path, force=True).verilog.read_text() == build_core(second).verilog()


@pytest.mark.parametrize("name", ["scaled", "net"])
def test_a_retrained_network_replaces_its_earlier_export(name, tmp_path):
    for weight in 1, 3:
        network = rescaled(replace(SCALED, name=name), weight)
        assert hwnn.export(network, tmp_path).verilog.read_text() == build_core(network).verilog()


@pytest.mark.parametrize("first_from", ["a file", "another script", "a notebook", "an earlier release"])
def test_a_script_replaces_only_its_own_export(first_from, tmp_path, monkeypatch):
    main_module = sys.modules["__main__"]
    monkeypatch.setattr(main_module, "__file__", __file__, raising=False)
    with monkeypatch.context() as patch:
        if first_from == "another script":
            patch.setattr(main_module, "__file__", hwnn.__file__)
        elif first_from == "a notebook":
            patch.delattr(main_module, "__file__")
        elif first_from == "an earlier release":
            patch.setattr(Origin, "record", lambda _: None)
        hwnn.export(rescaled(SCALED, 7), tmp_path, source="a.json" if first_from == "a file" else None)
    before = contents(tmp_path)
    with pytest.raises(HwnnError, match="holds another network"):
        hwnn.export(rescaled(SCALED, 4), tmp_path)
    assert contents(tmp_path) == before


def test_the_command_replaces_only_an_export_of_the_same_file(tmp_path, monkeypatch):
    def status(path, network):
        hwnn.save(network, path)
        return main(["export", path, "-o", "rtl"])

    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    assert status("a/model.json", rescaled(SCALED, 5)) == 0
    before = contents(project / "rtl")
    assert status("b/model.json", rescaled(SCALED, 6)) == 2
    assert contents(project / "rtl") == before
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))
    assert status("a/model.json", replace(XOR, name="scaled")) == 0


def test_a_copy_of_a_weight_image_outlives_the_image(tmp_path):
    image = hwnn.export(SCALED, tmp_path, multipliers=2).files[-1]
    copy = shutil.copy(image, image.with_stem(f"{image.stem}_old"))
    hwnn.export(SCALED, tmp_path, stages=0)
    assert list(image.parent.iterdir()) == [copy]


def test_names_that_windows_would_confuse_do_not_share_a_folder(tmp_path):
    hwnn.export(XOR, tmp_path)
    with pytest.raises(HwnnError, match="only in case"):
        hwnn.export(replace(XOR, name="XOR_net"), tmp_path)


def test_a_core_takes_no_second_architecture(tmp_path):
    core = build_core(XOR, stages=1)
    assert hwnn.export(core, tmp_path).latency == 1
    with pytest.raises(HwnnError, match="leave out stages"):
        hwnn.export(core, tmp_path, stages=0)


def test_the_bench_holds_the_users_rows_and_the_models_answers(tmp_path):
    network = Network(
        "pair", 2, ["Q12.4", "UQ5.0"], [Dense([[1, 1], [1, 0]], "linear", None, ["Q13.4", "Q3.0"])]
    )
    (tmp_path / "rows.csv").write_text("-1.5,17\n")
    hwnn.export(network, tmp_path, data=tmp_path / "rows.csv")
    # 17 and -24 sixteenths in; -1 and 248 sixteenths out.
    assert (tmp_path / "tb" / "pair_vectors.hex").read_text().splitlines()[1] == "1_11ffe8_e00f8"


def test_the_readme_gives_ports_timing_formats_and_scaling(tmp_path):
    lines = readme_lines(SCALED, tmp_path, stages=3)
    assert {
        "i_data in 10 the network's inputs",
        "o_ready in 1 the receiver can take it",
        "0 [7:0] Q4.4 -8 to 7.9375 ('mass' - 4200) * 0.001",
        "2 [9:9] UQ1.0 0 to 1 1 if 'sex' is 'm', else 0",
        "0 [9:0] Q6.4 -32 to 31.9375 'age' = y / 0.25 - 3",
    } <= set(lines)
    assert "valid 3 cycles later" in " ".join(lines) and len(lines) < 60


def test_users_text_stays_text(tmp_path):
    hostile = "a|b`\n\n# <script>alert(1)</script> */ \r\u2028\u202e{{ 1 }}"
    network = replace(
        SCALED, layers=[*SCALED.layers, Winner()], classes=[hostile, "é"], labels=[Label(hostile)]
    )
    hwnn.export(network, tmp_path, stages=0)
    lines = (tmp_path / "README.md").read_text("utf-8").splitlines()
    assert [line[:4] for line in lines if "script" in line] == ["    "] * 2
    assert all(line.isprintable() for line in lines) and any("'é'" in line for line in lines)
    assert b"script" not in contents(tmp_path)["tb/scaled_tb.v"]
