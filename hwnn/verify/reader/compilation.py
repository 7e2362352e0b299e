"""Running slang: a user's files, parsed and elaborated as one tool would see them.

This covers macros, included files, the choice of the top module, and slang's errors as messages for users.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyslang
from pyslang import Diags, ast, parsing, syntax

from hwnn.errors import HwnnError
from hwnn.limits import MAX_INCLUDE_DEPTH, MAX_MODULE_NESTING, MAX_OPERATORS
from hwnn.verify.netlist.flatten import undefined_module
from hwnn.verify.netlist.model import Attributes
from hwnn.verify.reader.cells import Unsupported
from hwnn.verify.reader.queries import Statement, Symbol, find, writes_in
from hwnn.verify.sources import Sources, read_source

PRAGMA_PREFIXES = "synthesis", "synopsys", "pragma", "xilinx", "altera", "cadence", "exemplar"
PRAGMA_REGIONS = {"translate_off": "translate_on", "synthesis_off": "synthesis_on"}
# Common simulators and synthesis tools all accept these departures from the standard.
_FLAGS = (
    ast.CompilationFlags.AllowUseBeforeDeclare
    | ast.CompilationFlags.AllowTopLevelIfacePorts
    | ast.CompilationFlags.RelaxStringConversions
    | ast.CompilationFlags.AllowHierarchicalConst
    | ast.CompilationFlags.AllowBareValParamAssignment
    | ast.CompilationFlags.AllowMergingAnsiPorts
    | ast.CompilationFlags.AllowUnnamedGenerate
)
_LONG_EXPRESSION = re.compile(rb"(?:^|[;,])([^;,]{%d,})" % (2 * MAX_OPERATORS))
_OPERATOR = re.compile(rb"[\w)\]}]\s*[-+*&|^]+\s*(?=[\w({$~])")
_SERIOUS_WARNINGS = (
    Diags.DuplicateDefinition,
    Diags.Redefinition,
    Diags.RangeSelectReversed,
    Diags.PortDeclDimensionsMismatch,
)
_SYNTAX_ERROR = "syntax error: "
_REMEDIES = {
    Diags.AssignToNet: "declare it as reg or logic, or drive it with assign",
    Diags.CouldNotOpenIncludeFile: "give its folder with -I",
    Diags.UnknownDirective: "define it with -D, or give the file that defines it first",
    Diags.UnknownPackage: "give the file that holds it too",
    Diags.UnknownClassOrPackage: "give the file that holds it too",
    Diags.ExceededMaxIncludeDepth: f"files include each other at most {MAX_INCLUDE_DEPTH} deep",
    Diags.MaxInstanceDepthExceeded: "check that no module holds itself",
    Diags.InvalidTopModule: "give each parameter that has no default with -G",
    Diags.RangeSelectReversed: (
        "swap its ends, or, as slang misreads the element of a signed packed array, select from that with +:"
    ),
    Diags.PortDeclDimensionsMismatch: "give both declarations one range",
    Diags.DuplicateDefinition: "give only one of the files that define it",
}


@dataclass(frozen=True)
class Tool:
    """How a kind of tool reads source: the `macros` that it defines, and whether it obeys `translate_off`."""

    name: str
    macros: tuple[str, ...]
    synthesises: bool


class Compilation:
    """slang's elaborated tree of some `sources`, as `tool` reads them. Invalid source raises `HwnnError`.

    Attributes
    ----------
    top : Symbol
        The instance of the top module.
    sources : Sources
        A copy of the sources, which gains the files that the design includes or loads.
    included : dict of str to bytes
        The text of each included file, by its path.
    undefined : dict
        An ordered set of `file:line: cause`, for each construct whose result synthesis may leave undefined.
    iterations : int
        The iterations of all the loops that have been executed, which are limited.
    """

    def __init__(self, sources: Sources, tool: Tool, preferred_top: str | None) -> None:
        self.sources = replace(sources, contents=dict(sources.contents))
        self.tool = tool
        self.undefined: dict[str, None] = {}
        self.iterations = 0
        self.included: dict[str, bytes] = {}
        self._assigned: dict[Symbol, set[Symbol]] = {}
        self._verilog_roots = {name for name in sources.roots if name.endswith(".v")}
        errors = self._compile(preferred_top)
        if errors and self._verilog_roots:  # Files named .v often hold SystemVerilog.
            self._verilog_roots = set()
            self.sources = replace(self.sources, is_systemverilog=True)
            errors = min(errors, self._compile(preferred_top), key=_distance_from_valid)
        if errors:
            raise HwnnError(errors[0])
        (self.top,) = self._compilation.getRoot().topInstances
        self._check_parameters()
        self._check_literals()

    def _compile(self, preferred_top: str | None) -> list[str]:
        """Parse and elaborate the files, and return the errors."""
        return self._parse() or self._elaborate(self._top_name(preferred_top))

    def _options(self) -> Any:
        lexer = parsing.LexerOptions()
        if self.tool.synthesises:
            kind = syntax.CommentHandler.Kind.TranslateOff
            handlers = {start: syntax.CommentHandler(kind, end) for start, end in PRAGMA_REGIONS.items()}
            lexer.commentHandlers = dict.fromkeys(PRAGMA_PREFIXES, handlers)
        preprocessor = parsing.PreprocessorOptions()
        defines = dict.fromkeys(self.tool.macros, "1") | self.sources.defines
        preprocessor.predefines = [f"{name}={value}" for name, value in defines.items()]
        preprocessor.predefineSource = "-D"
        preprocessor.additionalIncludePaths = [*self._working_folders(), *self._source_folders()]
        preprocessor.maxIncludeDepth = MAX_INCLUDE_DEPTH
        return pyslang.Bag([lexer, preprocessor])

    def _parse(self) -> list[str]:
        """Parse the files as one compilation unit, as simulators do, and return the syntax errors."""
        self._manager = pyslang.SourceManager()
        self._manager.setDisableProximatePaths(True)
        self._roots: dict[str, str] = {}
        buffers = []
        for name in self.sources.roots:
            _check_expressions(self.sources.labels[name], self.sources.contents[name])
            if name in self.sources.paths:
                buffer = self._manager.readSource(self.sources.paths[name])
            else:
                buffer = self._manager.assignText(name, self.sources.contents[name].decode())
            self._roots[self._manager.getRawFileName(buffer.id)] = name
            if name in self._verilog_roots:
                begin = self._manager.assignText('`begin_keywords "1364-2005"\n')
                buffers += [begin, buffer, self._manager.assignText("\n`end_keywords\n")]
            else:
                buffers.append(buffer)
        self._tree = syntax.SyntaxTree.fromBuffers(buffers, self._manager, self._options())
        self._note_includes()
        return self._errors(self._tree.diagnostics, _SYNTAX_ERROR)

    def _note_includes(self) -> None:
        """Record and check the included files, before any message can quote one that may not be read."""
        for directive in self._tree.getIncludeDirectives():
            location = directive.syntax.sourceRange.start
            try:
                path = self._find(directive.path, location)
            except Unsupported as error:
                raise self.error(location, str(error)) from None
            if directive.buffer and not path.samefile(self._manager.getFullPath(directive.buffer.id)):
                self._check_same(
                    directive.path, path, self._manager.getFullPath(directive.buffer.id), location
                )
            text = read_source(path)
            self.included[str(path)] = text
            self.sources.contents[directive.path] = text
            _check_expressions(str(path), text)

    def _check_same(self, name: str, path: Path, opened: Path, location: Any) -> None:
        if not self._is_allowed(opened) or read_source(opened) != read_source(path):
            raise self.error(location, f"{name} names more than one file; remove or rename one")

    def _working_folders(self) -> list[Path]:
        return [self.sources.within or Path(), *self.sources.includes]

    def _source_folders(self) -> list[Path]:
        return list(dict.fromkeys(path.parent for path in self.sources.paths.values()))

    def _is_allowed(self, path: Path) -> bool:
        within = self.sources.within
        return os.path.isfile(path) and (within is None or path.resolve().is_relative_to(within.resolve()))

    def _find(self, name: str, location: Any) -> Path:
        """The file that `name` stands for. Tools differ in whether they look beside the source first."""

        def first_in(folders: Iterable[Path]) -> Path | None:
            return next(filter(self._is_allowed, (folder / name for folder in folders)), None)

        written_in = self._manager.getFullyExpandedLoc(location).buffer
        beside = first_in([Path(self._manager.getRawFileName(written_in)).parent])
        usual = first_in(self._working_folders())
        if beside and usual and not beside.samefile(usual) and read_source(beside) != read_source(usual):
            raise Unsupported(f"{name} could be {usual} or {beside}, and tools differ; remove or rename one")
        found = beside or usual or first_in(self._source_folders())
        if found is None:
            remedy = (
                "hand it in too"
                if self.sources.within
                else "put it beside the source, or give its folder with -I"
            )
            raise Unsupported(f"cannot open the file {name!r:.200}; {remedy}")
        return found

    def read_data(self, name: str, location: Any) -> tuple[str, bytes]:
        """The path and contents of the file that `$readmemh` names at `location`."""
        path = self._find(name, location)
        self.sources.contents[name] = read_source(path)
        return str(path), self.sources.contents[name]

    def _top_name(self, preferred: str | None) -> str:
        compilation = ast.Compilation()
        compilation.addSyntaxTree(self._tree)
        names = [
            each.name
            for each in compilation.getDefinitions()
            if isinstance(each, ast.DefinitionSymbol) and each.definitionKind is ast.DefinitionKind.Module
        ]
        first = self.sources.labels[self.sources.roots[0]]
        wanted = self.sources.top or preferred
        if wanted in names:
            return str(wanted)
        if self.sources.top:
            raise HwnnError(
                f"{first}: there is no module {wanted!r:.60}; give --top one of {_first_few(names)}"
            )
        used = set()
        instances = {syntax.SyntaxKind.HierarchyInstantiation: lambda node: used.add(node.type.valueText)}
        self._tree.root.visit(lookup_table=instances)
        tops = [name for name in names if name not in used and not name.startswith("$")]
        if len(tops) != 1:
            found = f"any of {_first_few(tops)} could be the top" if tops else "there is no top module"
            remedy = (
                f"name the module to check {preferred}" if self.sources.within else "choose one with --top"
            )
            raise HwnnError(f"{first}: {found}; {remedy}")
        return str(tops[0])

    def _elaborate(self, top: str) -> list[str]:
        options = ast.CompilationOptions()
        options.flags = _FLAGS
        options.topModules = {top}
        options.paramOverrides = [f"{name}={value}" for name, value in self.sources.parameters.items()]
        options.maxInstanceDepth = MAX_MODULE_NESTING + 1
        options.maxConstexprSteps = 2**24
        options.defaultTimeScale = pyslang.TimeScale.fromString("1ns/1ps")
        self._top_text = top  # slang keeps only a view of the name.
        self._compilation = ast.Compilation(pyslang.Bag([options]))
        self._compilation.addSyntaxTree(self._tree)
        return self._errors(self._compilation.getSemanticDiagnostics())

    def _check_parameters(self) -> None:
        settable = [each.name for each in self.top.body.parameters if not each.isLocalParam]
        for name in self.sources.parameters.keys() - settable:
            remedy = f"give one of {_first_few(settable)}" if settable else "leave out -G"
            raise self.error(self.top.body.location, f"{self.top.name} has no parameter {name}; {remedy}")

    def _check_literals(self) -> None:
        """Refuse a decimal number with no size that needs over 32 bits. slang cuts it, and others do not.

        They agree on -2147483648, unless its context widens it before it is negated.
        """
        diagnostics = self._compilation.getAllDiagnostics()
        overflows = [each.location for each in diagnostics if each.code == Diags.SignedIntegerOverflow]
        if not overflows:
            return
        for negation in find(self._compilation.getRoot(), ast.ExpressionKind.UnaryOp):
            number = negation.operand
            is_minimum = negation.op is ast.UnaryOperator.Minus and str(number.syntax).strip() == str(2**31)
            if is_minimum and negation.type.bitWidth == 32:
                overflows = [each for each in overflows if each != number.sourceRange.start]
        if overflows:
            raise self.error(
                overflows[0],
                "this number needs over 32 bits, and tools differ in how many "
                "they keep; give it a size, as in 40'sd4294967296",
            )

    def _errors(self, diagnostics: Any, kind: str = "", warnings: bool = False) -> list[str]:
        engine = pyslang.DiagnosticEngine(self._manager)
        errors = []
        for each in diagnostics:
            if not (warnings or each.isError() or each.code in _SERIOUS_WARNINGS):
                continue
            try:
                message = engine.formatMessage(each)
            except UnicodeDecodeError:
                message = "this text is not UTF-8"
            message = " ".join(message.split())[:300]
            if each.code == Diags.UnknownModule:
                message = undefined_module(each.args[0])
            elif each.code in _REMEDIES:
                message = f"{message}; {_REMEDIES[each.code]}"
            else:
                message = kind + message
            prefix = self._message_prefix(each.location) or f"{self.sources.labels[self.sources.roots[0]]}: "
            errors.append(prefix + message)
        return errors

    def invalid_source(self) -> HwnnError:
        """The error for source that slang left out of its tree, though it gave only a warning."""
        warnings = self._errors(self._compilation.getSemanticDiagnostics(), warnings=True)
        return HwnnError(f"the design is not valid; correct what slang warns of: {'; '.join(warnings[:3])}")

    def attributes(self, location: Any) -> Attributes:
        """Return the attributes of a cell that is made by the source at one of slang's locations."""
        name = self._manager.getFileName(location)
        return Attributes(src=f"{self._roots.get(name, name)}:{self._manager.getLineNumber(location)}")

    def _message_prefix(self, location: Any) -> str:
        """`file:line: ` for a message, or nothing if `location` is in no file."""
        source = self.attributes(location).src
        return "" if re.match(r":|<", source) else f"{self.sources.relabel(source)}: "

    def error(self, location: Any, message: str) -> HwnnError:
        """Return an error about the source at one of slang's locations."""
        return HwnnError(self._message_prefix(location) + message)

    def is_verilog(self, location: Any) -> bool:
        """Whether `location` is in a file of Verilog-2005, or in one that it includes."""
        location = self._manager.getFullyExpandedLoc(location)
        while self._manager.isIncludedFileLoc(location):
            location = self._manager.getFullyExpandedLoc(self._manager.getIncludedFrom(location.buffer))
        name = self._roots.get(self._manager.getRawFileName(location.buffer))
        return name in self._verilog_roots and name in self.sources.paths

    def attributes_of(self, node: Statement | Symbol) -> list[Any]:
        """The `(* ... *)` attributes that the source gives a statement or a symbol."""
        return list(self._compilation.getAttributes(node))

    def assigned_in(self, subroutine: Symbol) -> set[Symbol]:
        """Return the symbols that a function or task assigns."""
        if subroutine not in self._assigned:
            self._assigned[subroutine] = {write.symbol for write in writes_in(subroutine.body)}
        return self._assigned[subroutine]

    @property
    def syntax(self) -> Any:
        """The syntax tree of all the files. It is quicker to search than the instances are."""
        return self._tree.root

    def has_global_variables(self) -> bool:
        """Whether a package or the compilation unit declares a variable or a net, which modules can share."""
        scopes = [*self._compilation.getPackages(), *self._compilation.getCompilationUnits()]
        members = (member for scope in scopes for member in scope)
        return any(each.kind in (ast.SymbolKind.Variable, ast.SymbolKind.Net) for each in members)

    def note_undefined(self, attributes: Attributes, cause: str) -> None:
        """Record why synthesis may leave the result of some source undefined."""
        self.undefined[f"{self.sources.relabel(attributes.src)}: {cause}"] = None


def _check_expressions(label: str, text: bytes) -> None:
    """Refuse a very long expression, for which slang would take quadratic time and a deep stack."""
    for found in _LONG_EXPRESSION.finditer(text):
        if len(_OPERATOR.findall(found[1])) > MAX_OPERATORS:
            line = text.count(b"\n", 0, found.end()) + 1
            raise HwnnError(
                f"{label}:{line}: an expression passes the limit of {MAX_OPERATORS:,} operators; "
                "split it over several wires, or use a loop"
            )


def _distance_from_valid(errors: list[str]) -> tuple[bool, int]:
    """Rank the errors of two readings of a file, to report those of the language that it is written in."""
    return any(_SYNTAX_ERROR in each for each in errors), len(errors)


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
