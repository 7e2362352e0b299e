"""Seeded random Verilog that uses every operator, odd widths, each kind of reset, and memories."""

import random

WIDTHS = [1, 1, 1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 24, 31, 32, 33, 47, 63, 64, 65, 70, 97, 130]
UNARY = ["~", "-", "+", "!", "&", "|", "^", "~&", "~|", "~^"]
BINARY = [
    "+",
    "+",
    "-",
    "-",
    "*",
    "&",
    "|",
    "^",
    "~^",
    "<",
    "<=",
    ">",
    ">=",
    "==",
    "!=",
    "===",
    "!==",
    "&&",
    "||",
]


class RandomDesign:
    """The module `top`, with `inputs` and `outputs` by name and width, and the inputs clk and rst."""

    def __init__(self, seed, statements=30):
        self.rng = rng = random.Random(seed)
        self.inputs = {f"in{index}": rng.choice(WIDTHS) for index in range(5)}
        self.outputs = {}
        self.signals = dict(self.inputs)
        self.modules, ports, body = [], [], []
        for name, width in self.inputs.items():
            ports.append(f"input {self.shape(width)} {name}")
        registers = {f"r{index}": rng.choice(WIDTHS) for index in range(5)}
        for name, width in registers.items():
            body.append(f"reg {self.shape(width)} {name} = {self.constant(width)};")
        self.signals |= registers
        kinds = [self.wire] * 6 + [
            self.case,
            self.memory,
            self.table,
            self.instance,
            self.ripple,
            self.chain,
            self.insert,
        ]
        for index in range(statements):
            name, width = f"w{index}", rng.choice(WIDTHS)
            body.append(rng.choice(kinds)(name, width))
            self.signals[name] = width
        body += [self.register(name, width) for name, width in registers.items()]
        # Signals with no output of their own lose the bits that nothing reads.
        for name, width in self.signals.items():
            if rng.random() < 0.7:
                self.outputs[f"{name}_out"] = width
                ports.append(f"output [{width - 1}:0] {name}_out")
                body.append(f"assign {name}_out = {name};")
        top = f"module top(input clk, input rst, {', '.join(ports)});\n" + "\n".join(body) + "\nendmodule\n"
        self.verilog = "".join(self.modules) + top

    def shape(self, width):
        return f"{self.rng.choice(['', 'signed '])}[{width - 1}:0]"

    def value(self, width):
        rng = self.rng
        edges = [
            0,
            1,
            (1 << width) - 1,
            1 << width - 1,
            1 << rng.randrange(width),
            rng.getrandbits(min(width, 3)),
        ]
        return rng.choice(edges) if rng.random() < 0.4 else rng.getrandbits(width)

    def constant(self, width):
        return f"{width}'{self.rng.choice(['', 's'])}h{self.value(width):x}"

    def part(self, most=200):
        name, width = self.rng.choice(list(self.signals.items()))
        low = self.rng.randrange(width)
        if width == 1:  # Icarus 11 keeps the sign of x[0:0] in a procedure's shift.
            return f"$unsigned({name})"
        return f"{name}[{self.rng.randrange(low, min(width, low + most))}:{low}]"

    def expression(self, depth=2):
        rng = self.rng
        name, width = rng.choice(list(self.signals.items()))
        if depth == 0:
            return rng.choice([name, name, name, self.part(), self.constant(rng.choice(WIDTHS))])
        a, b = self.expression(rng.randrange(depth)), self.expression(rng.randrange(depth))
        amount = rng.choice([self.part(3), self.part(7), self.part(20), str(rng.randrange(40))])
        wide, narrow = self.part(70), self.part(9)
        choices = [
            *[f"({a} {rng.choice(BINARY)} {b})"] * 8,
            *[f"({a} {rng.choice(['<<', '>>', '<<<', '>>>'])} {amount})"] * 3,
            *[f"({self.part(2)} ? {a} : {b})"] * 2,
            f"({rng.choice(UNARY)}{a})",
            f"{{{self.part()}, {self.constant(3)}, ~{self.part(4)}, "
            f"{{{rng.randrange(1, 5)}{{{self.part(2)}}}}}}}",
            f"$signed({a})",
            f"$unsigned({a})",
            f"$unsigned({wide} {rng.choice('/%')} ({narrow} | 1'b1))",
            f"$signed($signed({wide}) {rng.choice('/%')} $signed({{{narrow}, 2'b10}}))",
            f"$unsigned({self.part(12)} ** {self.part(3)})",
            f"({self.constant(rng.choice([4, 16, 64, 256]))} >> {self.part(8)})",
            f"({self.part(1)} {rng.choice('&|^')} {rng.choice(['', '~'])}{self.part(1)})",
            f"{name}[{self.part(max(width.bit_length() - 2, 1))} "
            f"% 8'd{max(width // 2, 1)} +: {max(width // 2, 1)}]",
        ]
        return rng.choice(choices)

    def wire(self, name, width):
        return f"wire {self.shape(width)} {name} = {self.expression(3)};"

    def case(self, name, width):
        arms = "".join(f"3'b{pattern}: {name} = {self.expression(1)};\n" for pattern in ("1?0", "?11", "001"))
        return (
            f"reg {self.shape(width)} {name}; wire [2:0] {name}_key = {self.part(3)};\n"
            f"always @* casez ({name}_key ^ {{3{{rst}}}})\n{arms}"
            f"default: {name} = {self.expression(1)};\nendcase"
        )

    def table(self, name, width):
        arms = "".join(f"{key}: {name} = {self.constant(width)};\n" for key in range(14))
        return (
            f"reg [{width - 1}:0] {name}; wire [3:0] {name}_key = in0 ^ in1;\n"
            f"always @* case ({name}_key)\n{arms}default: {name} = 0;\nendcase"
        )

    def memory(self, name, width):
        first, depth, cut = self.rng.choice([0, 0, 3]), self.rng.choice([2, 5, 8]), self.rng.randrange(width)
        fills = "".join(f"{name}_words[{first + index}] = {self.constant(width)}; " for index in range(depth))
        return (
            f"reg [{width - 1}:0] {name}_words [{first}:{first + depth - 1}];\ninitial begin {fills}end\n"
            f"wire [3:0] {name}_a = {self.part(4)}, {name}_b = {self.part(3)};\n"
            # Yosys works out a value for part of a word at the value's own width, so it gets a wire.
            f"wire [{cut}:0] {name}_part = {self.expression(1)};\nalways @(posedge clk) begin\n"
            f"if ({self.part(1)}) {name}_words[{name}_a] <= {self.expression(1)};\n"
            f"if ({self.part(1)}) {name}_words[{name}_b][{cut}:0] <= {name}_part;\nend\n"
            f"wire [{width - 1}:0] {name} = {name}_words[{first} + {self.part(4)} % {depth}];"
        )

    def instance(self, name, width):
        self.modules.append(
            f"(* keep_hierarchy *) module {name}_adder #(parameter [{width - 1}:0] MASK = 0)"
            f"(input [{width - 1}:0] a, b, output [{width + 1}:0] y);\n"
            f"wire [{width - 1}:0] sum = (a + b) ^ MASK; assign y = {{a[0], 1'b1, sum}};\nendmodule\n"
        )
        return (
            f"wire [{width - 1}:0] {name}_a = {{{self.part(5)}, ~{self.part(9)}, {self.part(3)}}}, "
            f"{name}_b = {self.expression(1)}; wire [{width + 1}:0] {name};\n"
            f"{name}_adder #({self.constant(width)}) {name}_instance ({name}_a, {name}_b, {name});"
        )

    def ripple(self, name, width):
        """A word that depends on itself, although no bit does."""
        width = min(width, 12) if self.rng.random() < 0.8 else width
        return (
            f"wire [{width}:0] {name}_a = {self.expression(1)}, {name}_b = {self.expression(1)};\n"
            f"wire [{width}:0] {name}_carry;\n"
            f"assign {name}_carry = "
            f"{{{name}_a[{width}:1] | {name}_b[{width}:1] & {name}_carry[{width - 1}:0], rst}};\n"
            f"wire [130:0] {name} = {name}_carry;"
        )

    def chain(self, name, width):
        """A carry chain of gates, whose places may use earlier sums and carries, and their own sums."""
        rng, lines = self.rng, [f"wire [{width}:0] {name}, {name}_c; assign {name}_c[0] = {self.part(1)};"]
        for place in range(width):
            earlier, carry = rng.randrange(place + 1), f"{name}_c[{place}]"
            bits = [*(self.part(1) for _ in range(6)), "1'b0", "1'b1", f"{name}_c[{earlier}]"]
            p, g = rng.choice(bits), rng.choice([*bits, f"{name}[{earlier}]"])
            lines += [
                f"wire {name}_g{place} = {g}, {name}_p{place} = {p} {rng.choice(['', f'^ {bits[0]}'])};",
                f"assign {name}[{place}] = {name}_p{place} ^ {carry};",
                f"assign {name}_c[{place + 1}] = {name}_p{place} ? {carry} : {name}_g{place};",
            ]
        return "\n".join([*lines, f"assign {name}[{width}] = {name}_c[{width}];"])

    def insert(self, name, width):
        return (
            f"reg [{width + 1}:0] {name}; wire [6:0] {name}_at = {self.part(7)} % {width};\n"
            f"always @* begin {name} = in2; {name}[{name}_at +: 2] = {self.expression(1)}; end"
        )

    def register(self, name, width):
        update = f"{self.rng.choice(['', f'if ({self.part(1)})'])} {name} <= {self.expression()};"
        value = self.constant(width)
        return self.rng.choice(
            [
                f"always @(posedge clk) {update}",
                f"always @(posedge clk) if (rst) {name} <= {value}; else {update}",
                f"always @(posedge clk or posedge rst) if (rst) {name} <= {value}; else {update}",
                f"wire {name}_rst_n = ~rst;\nalways @(posedge clk or negedge {name}_rst_n) "
                f"if (!{name}_rst_n) {name} <= {value}; else {update}",
            ]
        )


class AdderHeaps(RandomDesign):
    """Sums whose bits are dealt out among adders, as in small hardware, with slips of every kind.

    Their registers share two enables.
    """

    def __init__(self, seed, heaps=16):
        self.rng = rng = random.Random(seed)
        self.inputs = {f"in{index}": rng.choice([3, 8, 8, 20, 40, 62]) for index in range(5)}
        self.signals, self.outputs, self.body = dict(self.inputs), {}, []
        for index in range(heaps):
            name, bits = f"sum{index}", self.heap()
            value, width = f"{{{', '.join(reversed(bits))}}}", len(bits)
            enable = rng.choice(["in0[0]", "!in1[1]"])
            self.body += rng.choice(
                [
                    [f"wire [{width - 1}:0] {name} = {value};"],
                    [
                        f"reg [{width - 1}:0] {name} = {self.constant(width)};",
                        f"always @(posedge clk) if ({enable}) {name} <= {value};",
                    ],
                ]
            )
            self.body.append(f"assign {name}_out = {name};")
            self.signals[name] = self.outputs[f"{name}_out"] = width
        ports = [f"input [{width - 1}:0] {name}" for name, width in self.inputs.items()]
        ports += [f"output [{width - 1}:0] {name}" for name, width in self.outputs.items()]
        self.verilog = "\n".join(
            [f"module top(input clk, rst, {', '.join(ports)});", *self.body, "endmodule\n"]
        )

    def heap(self):
        rng = self.rng
        columns = [[] for _ in range(rng.choice([3, 8, 14, 16, 30, 50, 64]))]
        for _ in range(rng.randrange(2, 8)):
            name, width = rng.choice(list(self.signals.items()))
            self.drop(columns[rng.randrange(3) :], name, range(rng.randrange(width), width))
        for low, column in enumerate(columns):
            while len(column) > 1:
                self.adder(columns[low:])
        bits = [column[0] if column else "1'b0" for column in columns]
        return bits[rng.choice([0, rng.randrange(len(bits))]) :]

    def adder(self, columns):
        rng, name = self.rng, f"adder{len(self.body)}"
        width = min(rng.choice([2, 4, 9, 64]), len(columns))

        def take(column):
            return column.pop(rng.randrange(len(column))) if column else rng.choice(["1'b0"] * 9 + ["1'b1"])

        a, b = (", ".join(reversed([take(column) for column in columns[:width]])) for _ in range(2))
        self.body.append(
            f"wire [{width}:0] {name} = {{{a}}} {rng.choice('++++++-')} {{{b}}} + {take(columns[0])};"
        )
        self.drop(columns, name, range(width + (rng.random() < 0.9)))

    def drop(self, columns, name, places):
        """Now and then a bit is lost, doubled or inverted by itself."""
        inverted = self.rng.random() < 0.3
        for column, place in zip(columns, places, strict=False):
            slip = self.rng.randrange(100)
            bit = f"{'~' * (inverted ^ (slip == 0))}{name}[{place}]"
            column += [] if slip == 1 else [bit, bit] if slip == 2 else [bit]
