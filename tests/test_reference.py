"""The reference pages name everything that the code offers."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest

import hwnn
from hwnn.cli import main
from hwnn.spec import Column, Label, Learning, Network
from hwnn.spec.activations import ACTIVATIONS
from hwnn.spec.kinds import Layer

ROOT = Path(__file__).parents[1]


def missing_from(page, names):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return [name for name in names if not re.search(rf"`{name}[`(]", text)]


def test_the_reference_has_every_public_name():
    names = re.findall(r" as (\w+)", (ROOT / "hwnn" / "__init__.pyi").read_text("utf-8"))
    names = [name for name in names if not inspect.ismodule(getattr(hwnn, name))]
    assert missing_from("reference.md", [*names, "unwritten"]) == ["unwritten"]


@pytest.mark.parametrize("command", ["hwnn", "hwnn lab"])
def test_the_api_page_has_every_command(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split()[1:], "--help"])
    listed = re.findall(r"^ {4}(\w+)", capsys.readouterr().out, re.MULTILINE)
    assert listed
    assert missing_from("api.md", [f"{command} {each}" for each in listed if each != "lab"]) == []


def test_the_file_format_page_has_every_kind_and_key():
    kinds = [*get_args(Layer), *ACTIVATIONS.values()]
    keys = {key for each in (*kinds, Network, Column, Label, Learning) for key in each.__struct_fields__}
    assert missing_from("file-format.md", keys | {kind.__name__.lower() for kind in kinds}) == []
