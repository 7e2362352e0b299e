"""Damaged network files, and what the reader owes each. benchmarks/network_files.py tries many more."""

import copy
import json
import math
import random
from functools import cache
from pathlib import Path

import numpy as np
from msgspec import inspect
from msgspec.structs import replace

import hwnn
from hwnn import Column, HwnnError, Label
from hwnn.model import Model
from hwnn.spec import dumps, loads
from tests.convolutional import random_convolutional
from tests.hdl.iterative.networks import random_loops
from tests.machines import MACHINES, dense
from tests.multirate import MULTIRATE
from tests.networks import XOR, random_codes, random_graph, random_stack, with_random_activations
from tests.spiking import random_spiking_network

_NUMBERS = (
    *(0, 1, -1, 2, 3, 17, 64, 255, 1024, 4000, 4096, 65_536, 2**31, 2**63, -(2**64), 10**400),
    *(0.5, -0.0, 0.1, 2.0**-32, 2.0**-64, 2.0**32, 2.0**63, 5e-324, 1e-300, 1e308, math.inf, math.nan),
)
_WORDS = (
    *("", " ", "a\nb", "\ud800", "é", "x" * 5000, "Q32.0", "UQ0.32", "Q64.-63", "Q-63.64", "Q64.-32"),
    *("UQ-32.64", "Q1.0", "UQ1.0", "Q16.16", "Q0.0", "Q4.4", "clamp", "wrap", "convergent", "zero"),
    *("asynchronous", "hebb", "delta", "backprop", "competitive", "perceptron"),
)
_OTHERS = (None, True, False, [], [[]], {}, [None], [1], [[0, 1]], {"kind": None})


def _descriptions(kind):
    """Every kind of object that a file can hold, so that a new one is fuzzed without being listed."""
    if isinstance(kind, inspect.StructType):
        yield kind
    inner = [each.type for each in getattr(kind, "fields", ())] + list(getattr(kind, "types", ()))
    for each in [*inner, kind.item_type] if hasattr(kind, "item_type") else inner:
        yield from _descriptions(each)


_KINDS = list(_descriptions(inspect.type_info(hwnn.Network)))
TAGS = sorted({each.tag for each in _KINDS if each.tag})
_KEYS = {each.tag: [field.name for field in each.fields] for each in _KINDS if each.tag}
_ANY_KEY = sorted({field.name for each in _KINDS for field in each.fields})


@cache
def originals():
    """The text of sound files that have every kind of layer, activation, column and learning rule."""
    rng = np.random.default_rng(0)
    plain = hwnn.Network("plain", 3, "Q2.2", [dense(3, 2, "tanh"), dense(2, 2), hwnn.Winner()])
    nearest = hwnn.Network("nearest", 2, "Q2.2", hwnn.competitive_layers([[0, 1], [1, 0]], "Q2.2"))
    columns = [Column("a", 1, 0.5, 2), Column("b", categories=["x", "y"]), Column("id", ignore=True)]
    networks = [
        *(with_random_activations(random_stack(seed, 32 if seed % 4 == 0 else 8), rng) for seed in range(40)),
        *(random_loops(seed, 4) for seed in range(20)),
        *(random_graph(seed, 4, 3) for seed in range(8)),
        *(replace(plain, layers=[dense(3, 2, kind)]) for kind in ("abs", "log", "symmetricsigmoid")),
        *(random_spiking_network(seed, 3) for seed in range(12)),
        *MACHINES,
        *MULTIRATE,
        *(random_convolutional(seed, 4, 4) for seed in range(12)),
        *map(hwnn.learnable, [XOR, plain, nearest, hwnn.store_patterns([[1, -1, 1]])]),
        hwnn.learnable(plain, "delta"),
        replace(plain, columns=columns, classes=["no", "yes"], labels=[Label("c", position=1)]),
        replace(plain, layers=plain.layers[:1], labels=[Label("c", 2, 4), Label("d")]),
    ]
    return [*map(dumps, networks), Path(__file__).with_name("version1.json").read_text()]


def _places(parent):
    """Each member as (its parent, its key). Only one of a list of numbers, or they would swamp the rest."""
    keys = list(parent) if isinstance(parent, dict) else range(len(parent))
    for key in keys if not all(isinstance(parent[each], int | float) for each in keys) else keys[-1:]:
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


def _scaled(value, factor):
    if isinstance(value, list):
        return [_scaled(each, factor) for each in value]
    return value * factor if isinstance(value, int | float) and abs(value) < 1e200 else value


def _like(value, dice):
    """Mostly another value of its type, as that gets furthest into the reader."""
    if isinstance(value, str) and dice.random() < 0.9:
        return dice.choice(TAGS if value in TAGS else _WORDS)
    if isinstance(value, int | float) and dice.random() < 0.9:
        return not value if isinstance(value, bool) else dice.choice(_NUMBERS)
    return copy.deepcopy(dice.choice(dice.choice([_NUMBERS, _WORDS, _OTHERS])))


def with_changed_structure(dice):
    document = json.loads(dice.choice(originals()))
    for _ in range(dice.choice([1, 1, 1, 1, 2, 2, 3])):
        # Damage outside the layers is mostly refused at once, so it gets fewer turns.
        within = document.get("layers") if dice.random() < 0.7 else None
        parent, key = dice.choice(list(_places(within if isinstance(within, list) and within else document)))
        value, change = parent[key], dice.randrange(8)
        if change == 0:
            del parent[key]
        elif change == 1 and isinstance(value, dict):
            keys = _KEYS.get(str(value.get("kind"))) or _ANY_KEY
            value[dice.choice(keys)] = _like(dice.choice([1, 1, 1, False, "Q4.4", None]), dice)
        elif change == 2 and isinstance(parent, list):
            parent.insert(dice.randrange(len(parent)), copy.deepcopy(value))
        elif change == 3:  # Something from another file, under the same key if it has one.
            donors = list(_places(json.loads(dice.choice(originals()))))
            other, name = dice.choice([each for each in donors if each[1] == key] or donors)
            parent[key] = other[name]
        elif change == 4:
            parent[key] = _scaled(value, dice.choice([-1, 0, 2, 2.0**20, 2.0**-20, 2.0**60, 2.0**-60]))
        else:
            parent[key] = _like(value, dice)
    return json.dumps(document)


def with_changed_bytes(dice):
    text = bytearray(dice.choice(originals()).encode(dice.choice(["utf-8"] * 8 + ["utf-16", "utf-32"])))
    for _ in range(dice.choice([1, 1, 2, 4])):
        start, length = dice.randrange(len(text) + 1), dice.choice([0, 1, 1, 1, 2, 8, len(text)])
        copied = dice.randrange(len(text) + 1)
        letter = bytes([dice.choice(b'0123456789e-.,:"[]{}\\')])
        pieces = b"", dice.randbytes(min(length, 64)), letter, letter, letter * 5000, text[copied:][:length]
        text[start : start + length] = dice.choice(pieces)
    return bytes(text)


DAMAGE = {"structure": with_changed_structure, "bytes": with_changed_bytes}


def is_accepted(damage, seed):
    """Fails unless the file is refused in one line, or is a network that saves, reloads and runs."""
    try:
        network = loads(DAMAGE[damage](random.Random(seed)))
    except HwnnError as error:
        assert str(error).isprintable() and len(str(error)) < 400, error
        return False
    text = dumps(network)
    again = loads(text.encode())
    assert again == network and dumps(again) == text
    answers = Model(network)(random_codes(np.random.default_rng(seed), network.frame_formats, 4))
    low, high = np.array([(each.min_code, each.max_code) for each in network.output_formats]).T
    assert answers.shape == (4, network.outputs) and ((low <= answers) & (answers <= high)).all()
    return True
