"""Simulation-synthesis mismatches in VHDL, found in GHDL's syntax tree.

They are logic under `translate_off`, a clock that is delayed by a delta cycle, a comparison with a
metavalue such as 'X', and an incomplete sensitivity list.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from hwnn.errors import HwnnError

_SIGNALS = "signal_declaration", "interface_signal_declaration"
_PARTS = "indexed_name", "slice_name", "selected_element"
_CHECKS = "assertion_statement", "report_statement", "concurrent_assertion_statement"
_BRANCHING = "if_statement", "case_statement", "for_loop_statement", "while_loop_statement"
_STATIC_ATTRIBUTE = re.compile(r"(length|range|reverse_range|left|right|high|low|ascending)_\w+_attribute")
_METAVALUES = {f"'{each}'" for each in "UXZW-"}
_HIDDEN = re.compile(
    r"--\s*(?:synthesis|synopsys|pragma|rtl_synthesis)\s+(?:translate_|synthesis_)?off\b.*?"
    r"(?:--\s*\w+\s+(?:translate_|synthesis_)?on\b|\Z)",
    re.IGNORECASE | re.DOTALL,
)
# A signal's declaration, followed by a description of each index, slice or field that is taken of it.
_Name = tuple[object, ...]


def check_mismatches(root: Element, files: Mapping[str, tuple[Path, str]]) -> None:
    """Raise `HwnnError` at the first mismatch.

    `root` is from `ghdl --file-to-xml`. `files` has each file's path and text, by GHDL's name for it.
    """
    tree = _VhdlTree(root, files)
    tree.check_hidden_logic()
    tree.check_clock_copies()
    for process in tree.nodes:
        if process.get("kind") == "sensitized_process_statement":
            tree.check_process(process)


def _kind(node: Element) -> str:
    return node.get("kind", "")


def _is_edge(condition: Element) -> bool:
    return any(_clock_of(each) is not None for each in condition.iter())


def _clock_of(node: Element) -> Element | None:
    """The name whose edge `node` tests, if it tests one."""
    if _kind(node) in ("event_attribute", "stable_attribute"):
        return node.find("prefix")
    prefix = node.find("prefix")
    if prefix is not None and prefix.get("identifier") in ("rising_edge", "falling_edge"):
        return node.find("parameter_association_chain/el/actual")
    return None


def _has_effect(statement: Element) -> bool:
    """Whether a statement does more than check and report."""
    effects = "assignment", "procedure_call", "return", "exit", "next"
    return any(effect in _kind(each) for each in statement.iter() for effect in effects)


def _evaluated(node: Element, before_edge: bool = False) -> Iterator[Element]:
    """The nodes within `node` that bear on logic; with `before_edge`, not those that need a clock edge."""
    kind = _kind(node)
    is_static = _STATIC_ATTRIBUTE.fullmatch(kind) or node.tag in ("literal_origin", "sensitivity_list")
    if kind in _CHECKS or is_static:
        return
    if kind in _BRANCHING and not _has_effect(node):
        return
    yield node
    condition = node.find("condition")
    for child in node:
        if before_edge and condition is not None and _is_edge(condition) and child.tag != "else_clause":
            clocks = (_clock_of(each) for each in child.iter()) if child is condition else ()
            yield from (each for clock in clocks if clock is not None for each in _evaluated(clock))
        else:
            yield from _evaluated(child, before_edge)


class _VhdlTree:
    """The `nodes` of GHDL's syntax tree that come from the user's files, and the checks on them."""

    def __init__(self, root: Element, files: Mapping[str, tuple[Path, str]]) -> None:
        self._files = files
        self.nodes = [node for node in root.iter() if node.get("file") in files]
        self._by_id = {node.get("id"): node for node in self.nodes}
        self._bodies = {
            specification.get("ref"): node
            for node in self.nodes
            for specification in node.findall("subprogram_specification")
        }
        ends = (each for node in self.nodes for each in node if each.tag in ("target", "actual"))
        self._driven = {self._declaration(name) for end in ends for name in end.iter()}

    def _error(self, node: Element, message: str) -> HwnnError:
        return HwnnError(f"{self._files[node.get('file', '')][0]}:{node.get('line')}: {message}")

    def _declaration(self, name: Element) -> Element | None:
        """What a name, or a part of it, refers to, if that is in the user's files."""
        while _kind(name) in _PARTS:
            name = name.findall("prefix")[0]
        entity = name.find("named_entity")
        found = self._by_id.get(name.get("ref") if entity is None else entity.get("ref"))
        if found is not None and _kind(found) == "object_alias_declaration":
            return self._declaration(found.findall("name")[0])
        return found

    def _name(self, name: Element) -> _Name:
        """Return a key for a name, of which the key of any signal or part that contains it is a prefix."""
        if _kind(name) not in _PARTS:
            return (self._declaration(name),)
        parts = (each for child in name if child.tag != "prefix" for each in child.iter())
        part = [(each.get("value"), each.get("identifier")) for each in parts if _kind(each)]
        return (*self._name(name.findall("prefix")[0]), name.get("identifier"), str(part))

    def _reads(self, scope: Element, called: set[Element]) -> Iterator[Element]:
        """The longest name of each read of a signal, within `scope` and the subprograms that it calls."""
        inner: set[Element] = set()
        for node in _evaluated(scope, before_edge=True):
            if node.tag == "target" or node in inner:
                inner.update(node.findall("prefix") if _kind(node) in _PARTS else ())
            elif _kind(node) in ("simple_name", *_PARTS):
                inner.update(node.findall("prefix"))
                declaration = self._declaration(node)
                if declaration is not None and self._can_change(declaration):
                    yield node
            body = self._bodies.get(node.get("ref")) if node.tag == "implementation" else None
            if body is not None and body not in called:
                called.add(body)
                yield from self._reads(body, called)

    def _can_change(self, declaration: Element) -> bool:
        """Return whether a declaration is of a port, or of a signal that something drives."""
        if _kind(declaration) == "signal_declaration":
            return declaration in self._driven
        parents = [self._by_id.get(each.get("ref")) for each in declaration.findall("parent")]
        return _kind(declaration) in _SIGNALS and any(
            each is not None and _kind(each) == "entity_declaration" for each in parents
        )

    def check_process(self, process: Element) -> None:
        """Refuse a comparison with a metavalue, or a read that the sensitivity list lacks."""
        for node in _evaluated(process):
            operands = [*node.findall("left"), *node.findall("right")] if "equality" in _kind(node) else []
            is_x = node.tag == "prefix" and node.get("identifier") == "is_x"
            if is_x or any(each.get("identifier") in _METAVALUES for each in operands):
                raise self._error(
                    node,
                    "a comparison with 'X', 'U' or 'Z' can be true in a simulator, but never in hardware; "
                    "remove it",
                )
        entries = process.findall("sensitivity_list/el")
        if not entries or process.find("process_origin") is not None:  # It is `all`, or GHDL made the list.
            return
        listed = {self._name(each) for each in entries}
        for read in self._reads(process, set()):
            name = self._name(read)
            if not any(name[:length] in listed for length in range(1, len(name) + 1)):
                signal = self._declaration(read)
                assert signal is not None
                raise self._error(
                    process,
                    f"the sensitivity list lacks {signal.get('identifier')}, "
                    "so a simulator keeps an old value where synthesis does not; use process (all)",
                )

    def check_clock_copies(self) -> None:
        """Refuse an assigned copy of a clock. It is a delta cycle late, so its registers see new values."""
        tested = (_clock_of(node) for node in self.nodes)
        clocks = {self._declaration(name) for name in tested if name is not None}
        for _ in self.nodes:  # A signal that is connected to a clock port is a clock too.
            names = {clock.get("identifier") for clock in clocks if clock is not None}
            connected = {
                self._declaration(actual)
                for node in self.nodes
                for actual in node.findall("actual")
                if any(formal.get("identifier") in names for formal in node.findall("formal"))
            }
            if connected <= clocks:
                break
            clocks |= connected
        clocks.discard(None)
        for node in self.nodes:
            target = node.find("target")
            source = node.find("waveform_chain/el/we_value")
            if target is None or source is None:
                continue
            if self._declaration(target) in clocks and self._declaration(source) in clocks:
                raise self._error(
                    node,
                    "a simulator delays this copy of the clock, so its registers race with the others; "
                    "use the clock itself, or an alias",
                )

    def check_hidden_logic(self) -> None:
        """Refuse code under translate_off that assigns anything which is declared outside it."""
        hidden: set[tuple[str, str]] = set()
        for name, (_, text) in self._files.items():
            for region in _HIDDEN.finditer(text):
                first = text.count("\n", 0, region.start()) + 1
                hidden.update((name, str(first + line)) for line in range(1, region[0].count("\n") + 1))

        def is_hidden(node: Element) -> bool:
            return (node.get("file"), node.get("line")) in hidden

        for node in filter(is_hidden, self.nodes):
            declaration = self._declaration(node) if node.tag == "target" else None
            is_return = _kind(node) == "return_statement" and not self._is_in_hidden_body(node, hidden)
            if is_return or (declaration is not None and not is_hidden(declaration)):
                raise self._error(
                    node,
                    "translate_off hides this logic from synthesis; keep only checks and messages under it",
                )

    def _is_in_hidden_body(self, statement: Element, hidden: set[tuple[str, str]]) -> bool:
        bodies = (body for body in self._bodies.values() if statement in body.iter())
        return any((body.get("file"), body.get("line")) in hidden for body in bodies)
