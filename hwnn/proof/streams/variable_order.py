"""The order of the BDD variables, from the roles that cores mark their signals with (`hwnn.hdl.marks`).

It decides how large the diagrams grow, and never what they say.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hwnn.hdl.marks import Role

_SECTIONS = list(Role)[: list(Role).index(Role.WEIGHT_REQUEST) + 1]
# Within these sections, each stage's variables stay together, from the last stage to the first.
STAGE_SECTIONS = _SECTIONS[_SECTIONS.index(Role.ROUND) : _SECTIONS.index(Role.CONTENTS)]


class VariableInfo(NamedTuple):
    """The word that a variable is a bit of. `stage` counts a chain's stages from 0, if it is within one."""

    name: str
    roles: frozenset[Role]
    stage: int | None = None

    @classmethod
    def of(cls, name: str, *roles: Role) -> "VariableInfo":
        return cls(name, frozenset(roles))


def variable_order(variables: Sequence[tuple[VariableInfo, int]]) -> list[int]:
    """Return the indices of `variables`, each a word and a bit position, from the top of the order down."""
    top_bits = dict(sorted((word.name, bit) for word, bit in variables))
    keys = [_sort_key(word, bit, top_bits[word.name]) for word, bit in variables]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _sort_key(word: VariableInfo, bit: int, top_bit: int) -> tuple[int, int, int, int, str, int]:
    section = next((role for role in reversed(_SECTIONS) if role in word.roles), Role.CONTROL)
    index = _SECTIONS.index(section)
    # Related counters are interleaved bit by bit.
    interleaved = {Role.VECTOR_COUNT: (bit, ""), Role.BEAT: (top_bit - bit, word.name)}
    within = interleaved.get(section, (0, word.name))
    stages_start = _SECTIONS.index(STAGE_SECTIONS[0])
    stage_rank = 1 if word.stage is None else -word.stage
    if section in STAGE_SECTIONS:
        return stages_start, stage_rank, index, *within, -bit
    if word.stage and Role.INPUT_BUFFER in word.roles:
        return stages_start, stage_rank, index - len(_SECTIONS), *within, -bit
    return index, 0, 0, *within, -bit
