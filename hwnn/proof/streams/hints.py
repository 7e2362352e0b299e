"""What the stream prover assumes about the names of a core's signals.

All but `DELAY_LINES` and `LEARNED_STATE` are hints. A wrong or missing hint can make a proof slower, or leave
a rule unproved, but cannot make a proof unsound. Those two define what "nothing reordered" leaves out.
"""

import re
from collections.abc import Sequence

# Ports and memories that are datapath, though no sample need reach them.
LOOP_STATE_PORTS = {"state", "ring", "noise_source"}
WEIGHT_MEMORIES = r"\b(rows|last_rows|weights)$"
# The weight port only holds samples back, so their order should not depend on its state.
WEIGHT_PORT = r"^lite_|^s_axil|^w_|weight_port\."
# The registers that say which samples a buffer holds.
BUFFER_STATE = r"held|_set$|__addr$|has_vector|\.due$|^owed|sequencer\.(layer|turn|working)"
# The ends of the paths of modules that carry data from one sample to the next by design.
DELAY_LINES = ("_taps.",)
LEARNED_STATE = ("weights.", "biases.", "registers.")

# The sections of the BDD variable order, from the top down. A name goes in the last one that it matches.
# First comes the progress of the work, slow counters first; then what the core holds; and last what the
# source and the weight port do meanwhile.
_SECTIONS = {
    "choices": r"^$|^rst$|^restart|^spoilt|^(o_|m_axis_t)ready",
    "rounds": r"sequencer\.(layer|turn|working|rest)",
    "passes": r"passes_left",
    "others": r"(?!)",
    "results": r"hidden\.write_(part|row)",
    "flags": r"_delayed|drain|first|(last|layer)\d$|\.last$|stage_valid",
    "steps": r"steps_left",
    "reading": r"read_(part|row|start)|shown_part",
    "hidden row": r"hidden\.rows\.row",
    "contents": r"held|_set|has_vector|\.due|live|o_valid|stalled|owned",
    "source": r"^(i_|s_axis_t)(valid|last)",
    "counts": r"owed|ahead$|in_flight",
    "beats": r"beats_in|too_long|^position|(^|weight_port\.|aligner\.)(beat|begun)"
    r"|inputs\.(write_|rows\.)row",
    "parts": r"inputs\.write_part",
    "weight port": r"^lite_|^s_axil|^w_|weight_port\.(access|progress|w_)",
}
_SECTION_NAMES = list(_SECTIONS)
# Within these sections, each stage's variables stay together, from the last stage to the first.
_PER_STAGE = range(_SECTION_NAMES.index("rounds"), _SECTION_NAMES.index("contents"))
_STAGE = re.compile(r"(?:part|layers?)(\d+)\w*\.")


def variable_order(variables: Sequence[tuple[str, int]]) -> list[int]:
    """Return the indices of `variables`, each a name and a bit position, from the top of the order down."""
    top_bits = dict(sorted(variables))
    keys = [_sort_key(name, bit, top_bits[name]) for name, bit in variables]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _sort_key(name: str, bit: int, top_bit: int) -> tuple[int, int, int, int, str, int]:
    matching = (section for section in reversed(_SECTION_NAMES) if re.search(_SECTIONS[section], name))
    section = next(matching, "others")
    if name.endswith("rows.row") and bit == 0:  # It chooses a half of a double buffer.
        section = "contents"
    index = _SECTION_NAMES.index(section)
    # Related counters are interleaved bit by bit.
    within = {"counts": (bit, ""), "beats": (top_bit - bit, name)}.get(section, (0, name))
    found = _STAGE.search(name)
    if found and name.endswith("o_valid"):
        index = _SECTION_NAMES.index("passes")
    stage = -int(found[1]) if found else 1
    if index in _PER_STAGE:
        return _PER_STAGE.start, stage, index, *within, -bit
    if stage and re.search(r"_inputs\.|vectors_held", name):  # The stage before fills this buffer.
        return _PER_STAGE.start, stage, index - len(_SECTION_NAMES), *within, -bit
    return index, 0, 0, *within, -bit
