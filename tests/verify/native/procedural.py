"""Random SystemVerilog expressions and statements. All are legal, and none can be x."""

from contextlib import contextmanager
from itertools import count

from tests.verify.native.datatypes import (
    INTEGERS,
    Array,
    Enum,
    Range,
    Struct,
    Vector,
    holds_enum,
    vector,
)

WIDTHS = [1, 2, 3, 4, 4, 5, 7, 8, 8, 9, 12, 16, 17, 31, 32, 33, 40, 65]
_UNARY = ["~", "-", "-", "+", "!", "&", "|", "^", "~&", "~|", "~^"]
_BINARY = [*"+++---**&|^^<>", "~^", "<=", ">=", "==", "!=", "&&", "||"]
_COMPOUND = ["+=", "+=", "-=", "*=", "&=", "|=", "^="]
_DYNAMIC = 0.45
_SHIFTS = ["<<", ">>", "<<<", ">>>", ">>>"]


class Writer:
    """Code that reads `variables` (pairs of a name and a type), and uses `types` and `functions`.

    `features` collects the names of the constructs that it has written.
    """

    def __init__(self, rng, features):
        self.rng = rng
        self.features = features
        self.variables = []
        self.constants = []
        self.types = []
        self.functions = []
        self._numbers = count()

    def fresh(self, stem):
        return f"{stem}{next(self._numbers)}"

    def one_of(self, *makers):
        """What a random one of `makers` gives. One that cannot be used here gives None."""
        while (made := self.rng.choice(makers)()) is None:
            pass
        return made

    def noting(self, feature, text):
        self.features.add(feature)
        return text

    @contextmanager
    def reading(self, variables):
        outer, self.variables = self.variables, list(variables)
        yield
        self.variables = outer

    def range(self, size):
        low = self.rng.choice([0, 0, 0, 0, 1, 3, -2])
        high = low + size - 1
        return Range(high, low) if self.rng.random() < 0.7 else Range(low, high)

    def vector_type(self, width=None):
        rng = self.rng
        if width is None and rng.random() < 0.2:
            return rng.choice(INTEGERS)
        bits = self.range(width or rng.choice(WIDTHS))
        return Vector(
            f"{rng.choice(['logic', 'logic', 'logic', 'bit'])}{rng.choice(['', ' signed'])} {bits}", bits
        )

    def any_type(self, packed=False):
        declared = [each for each in self.types if each.packed or not packed]
        return self.rng.choice(declared) if declared and self.rng.random() < 0.65 else self.vector_type()

    def literal(self):
        rng, width = self.rng, self.rng.choice(WIDTHS)
        code = rng.choice([rng.getrandbits(width), rng.getrandbits(width), 1, 1 << width - 1])
        return f"{width}'{rng.choice(['', 's', 's'])}h{code:x}"

    def bits(self, most):
        """An unsigned value of at most so many bits, which is never constant if it can be helped."""
        text, _ = self.operand()
        return f"$unsigned({self.rng.randint(1, most)}'({text}))"

    def index(self, indices, dynamic):
        """One of `indices`. It is a variable with the chance `dynamic`."""
        if len(indices) == 1 or self.rng.random() >= dynamic:
            return str(self.rng.choice(indices))
        self.features.add("variable index")
        text, _ = self.operand(dynamic=0)
        if indices[0] == 0 and len(indices).bit_count() == 1:
            return f"unsigned'({len(indices).bit_length() - 1}'({text}))"
        return f"int'(unsigned'(6'({text})) % {len(indices)}) + ({indices[0]})"

    def select(self, text, kind, dynamic=_DYNAMIC, packed=True):
        """A random part of the variable `text`, and its type."""
        rng = self.rng
        while (packed and not kind.packed) or (not isinstance(kind, Enum) and rng.random() < 0.55):
            if isinstance(kind, Struct):
                name, kind = rng.choice(kind.fields)
                text = f"{text}.{name}"
            elif kind.packed and (isinstance(kind, Vector) or rng.random() < 0.25):
                return self._slice(text, kind, dynamic)
            else:
                text, kind = f"{text}[{self.index(kind.range.indices, dynamic)}]", kind.element
        return text, kind

    def _slice(self, text, kind, dynamic):
        rng, whole = self.rng, kind.range
        size = rng.randint(1, len(whole))
        lows = range(whole.low, whole.low + len(whole) - size + 1)
        if isinstance(kind, Vector) and rng.random() < 0.2:
            return f"{text}[{self.index(whole.indices, dynamic)}]", vector("logic", 1)
        selector = self.one_of(
            lambda: str(whole.part(rng.choice(lows), size)),
            lambda: f"[{self.index(lows, dynamic)} +: {size}]",
            lambda: f"[{self.index(range(lows.start + size - 1, lows.stop + size - 1), dynamic)} -: {size}]",
        )
        width = size * kind.width // len(whole)
        return text + selector, vector(f"logic [{width - 1}:0]", width)

    def operand(self, dynamic=_DYNAMIC):
        """A packed part of a variable, and its type."""
        pool = self.constants if self.rng.random() < 0.12 or not self.variables else self.variables
        if not pool:
            return self.literal(), None
        return self.select(*self.rng.choice(pool), dynamic)

    def expression(self, depth=2):
        rng = self.rng
        if depth == 0:
            if rng.random() < 0.85:
                return self.operand()[0]
            return rng.choice([self.literal(), self.literal(), f"({rng.randint(-9, 99)})"])

        def inner():
            return self.expression(rng.randrange(depth))

        def divisor():
            return f"{rng.choice(['', '$signed'])}({{{self.bits(3)}, 2'b10}})"

        return self.one_of(
            *[lambda: f"({inner()} {rng.choice(_BINARY)} {inner()})"] * 8,
            *[lambda: f"({inner()} {rng.choice(_SHIFTS)} {self.amount()})"] * 2,
            *[lambda: f"({self.condition()} ? {inner()} : {inner()})"] * 2,
            *[lambda: self.cast(inner())] * 4,
            *[lambda: self.call(inner)] * 2,
            lambda: f"({rng.choice(_UNARY)}{inner()})",
            lambda: f"({self.operand()[0]} {rng.choice('&|^+')} '{rng.choice('01')})",
            lambda: f"{{{self.operand()[0]}, {self.literal()}, {{{rng.randint(1, 3)}{{{self.bits(3)}}}}}}}",
            lambda: f"12'(12'({inner()}) {rng.choice('/%')} {divisor()})",
            self.query,
            self.membership,
        )

    def amount(self):
        """For a shift. Verilator 5.052 loses the sign of a constant that is shifted by a constant 0."""
        return self.rng.choice([self.bits(4), self.rng.randrange(9) + 1])

    def condition(self):
        return self.one_of(
            lambda: self.bits(2),
            lambda: f"({self.operand()[0]} {self.rng.choice(['<', '>=', '>'])} {self.operand()[0]})",
            lambda: f"(^{self.operand()[0]})",
            self.membership,
        )

    def cast(self, text):
        named = [each.name for each in self.types if each.packed]
        target = self.rng.choice(
            [
                self.rng.choice(WIDTHS),
                self.rng.choice(WIDTHS),
                "signed",
                "unsigned",
                "int",
                "byte",
                *named[:4],
            ]
        )
        return self.noting("cast", f"{target}'({text})")

    def call(self, argument):
        if not self.functions:
            return None
        name, kinds = self.rng.choice(self.functions)
        values = [argument() if isinstance(kind, Vector) else self.value(kind, 0) for kind in kinds]
        if self.rng.random() < 0.25:
            values = [f".a{index}({value})" for index, value in enumerate(values)][::-1]
        return self.noting("function", f"{name}({', '.join(values)})")

    def query(self):
        rng = self.rng
        text, _ = self.operand(dynamic=0)
        arrays = [name for name, each in self.variables if isinstance(each, Array)]
        enums = [each for each in self.types if isinstance(each, Enum)]
        return self.one_of(
            lambda: f"$bits({text})",
            lambda: f"${rng.choice(['countones', 'onehot', 'onehot0'])}({text})",
            lambda: (
                f"${rng.choice(['size', 'left', 'right', 'low', 'high'])}({rng.choice(arrays)})"
                if arrays
                else None
            ),
            lambda: rng.choice(rng.choice(enums).members) if enums else None,
        )

    def membership(self):
        """Verilator 5.052 compares with a range as unsigned, so no range here spans zero."""
        rng, low = self.rng, self.rng.randrange(12)
        pattern = "".join(rng.choice("01??") for _ in range(4))
        testbench = f"unsigned'(4'({self.operand()[0]}))"
        return self.noting(
            "inside or ==?",
            rng.choice(
                [
                    f"({testbench} inside {{4'd{rng.randrange(16)}, [4'd{low}:4'd{low + 4}], 4'b{pattern}}})",
                    f"(signed'(5'({self.operand()[0]})) inside {{[-12:-{low + 1}], 9}})",
                    f"({testbench} {rng.choice(['==?', '!=?'])} 4'b{pattern})",
                ]
            ),
        )

    def value(self, kind, depth=2):
        """What can be assigned to a variable of this type."""
        alike = [name for name, each in self.variables + self.constants if each == kind]
        if alike and not isinstance(kind, Vector) and self.rng.random() < 0.35:
            one, other = self.rng.choice(alike), self.rng.choice(alike)
            return one if one == other or not kind.packed else f"{self.condition()} ? {one} : {other}"
        if isinstance(kind, Enum):
            one, other = self.rng.choice(kind.members), self.rng.choice(kind.members)
            return self.rng.choice(
                [f"{kind.name}'({self.expression(depth)})", f"{self.condition()} ? {one} : {other}"]
            )
        has_pattern = isinstance(kind, Array) or (isinstance(kind, Struct) and not kind.is_union)
        if not kind.packed or (has_pattern and self.rng.random() < 0.5):
            return self.noting("assignment pattern", self._pattern(kind, min(depth, 1)))
        return self.expression(depth)

    def _pattern(self, kind, depth):
        rng = self.rng
        if isinstance(kind, Struct):
            named = [f"{name}: {self.value(field, depth)}" for name, field in kind.fields]
            if all(isinstance(field, Vector) for _, field in kind.fields) and rng.random() < 0.3:
                return f"'{{{named[-1]}, default: '{rng.choice('01')}}}"
            items = rng.choice([rng.sample(named, len(named)), [each.partition(": ")[2] for each in named]])
        elif isinstance(kind.element, Vector) and rng.random() < 0.35:
            item = self.value(kind.element, depth)
            keyed = f"{kind.range.indices[-1]}: {self.expression(0)}, " if kind.range.indices[-1] >= 0 else ""
            items = [rng.choice([f"{keyed}default: {item}", f"{len(kind.range)}{{{item}}}"])]
        else:
            items = [self.value(kind.element, 0) for _ in kind.range.indices]
        return f"'{{{', '.join(items)}}}"

    def constant(self, kind):
        with self.reading([]):
            return self.value(kind, 1)

    def statement(self, targets, depth=2, operator="=", exits=()):
        """One that writes parts of `targets` by `operator`, and may leave by one of `exits`."""

        def inner(more_exits=()):
            return self.statement(targets, depth - 1, operator, (*exits, *more_exits))

        if depth == 0:
            return self.assignment(targets, operator)
        return self.one_of(
            *[lambda: self.assignment(targets, operator)] * 2,
            lambda: f"if ({self.condition()}) begin {inner()} end else begin {inner()} end",
            lambda: f"if ({self.condition()}) begin {inner()} {inner()} end",
            lambda: self._case(inner),
            lambda: self._loop(inner),
            lambda: self._foreach(targets, operator),
            lambda: self._with_local(inner),
            *[lambda: self._exit(exits, inner)] * 3,
        )

    def assignment(self, targets, operator, whole=True):
        """To a part of one of `targets`, which is packed unless it may be a `whole` array or struct."""
        rng = self.rng
        target = rng.choice(targets)
        text, kind = self.select(*target, packed=not whole)
        if not kind.packed:
            # Verilator 5.052 assigns a pattern piece by piece, so none here reads its own target.
            with self.reading(each for each in self.variables if each != target or operator == "<="):
                return f"{text} {operator} {self.value(kind, 1)};"
        if operator == "=" and not holds_enum(kind) and rng.random() < 0.4:
            return self.noting(
                "compound assignment",
                self.one_of(
                    *[lambda: f"{text} {rng.choice(_COMPOUND)} {self.expression(1)};"] * 3,
                    lambda: f"{text} {rng.choice(_SHIFTS)}= {self.bits(2)};",
                    lambda: f"{text}{rng.choice(['++', '--'])};",
                ),
            )
        if isinstance(kind, Vector) and rng.random() < 0.1:
            order = rng.choice(["<<", "<<", "<<2", "<<3", "<<8", ">>"])
            stream = f"{{{order}{{{kind.width}'({self.expression(1)})}}}}"
            return self.noting("streaming", f"{text} {operator} {stream};")
        return f"{text} {operator} {self.value(kind, rng.randint(1, 2))};"

    def _exit(self, exits, inner):
        if not exits:
            return None
        leave = self.rng.choice(exits)
        return self.noting(
            "break, continue or return", f"begin if ({self.condition()}) {leave}; {inner()} end"
        )

    def _case(self, inner):
        rng = self.rng
        testbench = f"unsigned'(3'({self.operand()[0]}))"
        enums = [(name, kind) for name, kind in self.variables if isinstance(kind, Enum)]
        heading, labels = rng.choice(
            [
                (f"{rng.choice(['', 'unique ', 'priority '])}case ({testbench})", ["0, 3", "3'd5"]),
                (f"{rng.choice(['', 'priority '])}casez ({testbench})", ["3'b1?0", "3'b??0"]),
                (f"case ({testbench}) inside", ["[3'd1:3'd3]", "3'b?10, 3'd7"]),
                (f"case (signed'({testbench}))", ["-1, 2", rng.choice(["-3", "3'd5", "-3'sd3"])]),
                ("case (1'b1)", [f"|{self.condition()}", f"|{self.condition()}"]),
                *[(f"unique case ({name})", kind.members[:2]) for name, kind in enums],
            ]
        )
        arms = " ".join(f"{label}: begin {inner()} end" for label in labels)
        return self.noting("case", f"{heading} {arms} default: {rng.choice([inner(), ';'])} endcase")

    def _loop(self, inner):
        rng, name, turns = self.rng, self.fresh("i"), self.rng.randint(2, 3)
        with self.reading([*self.variables, (name, vector("int", 32))]):
            body = inner(("break", "continue"))
        return self.noting(
            "loop",
            rng.choice(
                [
                    f"for (int {name} = 0; {name} < {turns}; {name}++) begin {body} end",
                    f"for (int {name} = {turns}; {name} > -2; {name} -= 2) begin {body} end",
                    f"begin int {name}; {name} = 0; while ({name} < {turns}) begin {name}++; {body} end end",
                    f"begin int {name}; {name} = 5; repeat ({turns}) begin {name} *= 3; {body} end end",
                ]
            ),
        )

    def _foreach(self, targets, operator):
        arrays = [(name, kind) for name, kind in targets if isinstance(kind, Array)]
        if not arrays:
            return None
        (name, kind), index = self.rng.choice(arrays), self.fresh("i")
        readable = [each for each in self.variables if each != (name, kind) or kind.element.packed]
        with self.reading([*readable, (index, vector("int", 32))]):
            return self.noting(
                "foreach",
                f"foreach ({name}[{index}]) {name}[{index}] {operator} {self.value(kind.element, 1)};",
            )

    def _with_local(self, inner):
        name, kind = self.fresh("t"), self.any_type()
        first = self.value(kind, 1)
        start = self.rng.choice(
            [f"automatic {kind.name} {name} = {first};", f"{kind.name} {name}; {name} = {first};"]
        )
        with self.reading([*self.variables, *[(name, kind)] * 3]):
            return f"begin {start} {self.assignment([(name, kind)], '=')} {inner()} end"
