"""Seeded random SystemVerilog designs, in which simulation and synthesis agree and every output is known."""

from contextlib import contextmanager

from tests.verify.native.datatypes import Array, Enum, Range, Struct, Vector, packed_parts, vector, word_of
from tests.verify.native.designs import RESETS, RandomDesign
from tests.verify.native.procedural import Writer

_MAX_TYPE_BITS = 100
_ITEMS = 5


class SystemVerilog(RandomDesign):
    """A package of types, constants and functions, and a module of processes and instances that use them."""

    input_widths = (3, 5, 8, 8, 12, 16, 20, 33, 66)

    def build(self):
        self.writer = writer = Writer(self.rng, self.features)
        self.package = f"{self.name}_pkg"
        # Names are written in full, or else the package is imported.
        self.scope = self.rng.choice(["", f"{self.package}::"])
        self.imports = "" if self.scope else f"import {self.package}::*;"
        declarations = [self.typedef() for _ in range(4)]
        declarations += [self.parameter(self.scope), self.function(self.scope), self.parameter(self.scope)]
        text = "\n".join(declarations).replace(f"{self.package}::", "")
        self.modules.append(f"package {self.package};\n{text}\nendpackage")
        self.features |= {"package", "typedef"}

        writer.variables = [(name, vector("", width)) for name, width in self.inputs.items()]
        self.body += [self.imports, self.function("")]
        items = [self.assign, self.combinational, self.combinational, self.clocked, self.clocked]
        items += [self.instance, self.interface, self.generate, self.subroutine, self.memory]
        self.assign()
        for _ in range(_ITEMS):
            self.rng.choice(items)()

    def publish(self, name, kind):
        """Later logic may read it. An output has spare bits, which show a packed variable's sign."""
        self.writer.variables += [(name, kind)] * 2
        if kind.packed:
            self.show(name, kind.width + 2)
        else:
            self.show(f"{{{', '.join(packed_parts(name, kind))}}}", kind.width)

    @contextmanager
    def outside(self):
        """Another module cannot call this one's function."""
        own = self.writer.functions.pop()
        yield
        self.writer.functions.append(own)

    def typedef(self):
        makers = [
            self.vector_typedef,
            self.enum,
            self.struct,
            self.struct,
            self.union,
            self.array,
            self.array,
        ]
        while True:
            name = self.writer.fresh("type")
            kind, text, feature = self.rng.choice(makers)(name)
            if kind.width <= _MAX_TYPE_BITS:
                self.writer.types.append(kind)
                self.features.add(feature)
                return f"typedef {text};"

    def vector_typedef(self, name):
        base = self.writer.vector_type()
        return Vector(self.scope + name, base.range), f"{base.name} {name}", "typedef"

    def enum(self, name):
        rng, width = self.rng, self.rng.randint(2, 5)
        signed = rng.random() < 0.4
        codes = rng.sample(range(1 << width), 3)
        members = [f"{name.upper()}_{letter}" for letter in "ABC"]
        valued = [
            f"{each} = {width}'{'s' * signed}h{code:x}" for each, code in zip(members, codes, strict=True)
        ]
        base = f"logic {'signed ' * signed}[{width - 1}:0]"
        if rng.random() < 0.3:
            base, width, valued = "", 32, [f"{members[0]} = -1", *members[1:]]
        kind = Enum(self.scope + name, width, tuple(self.scope + each for each in members))
        return kind, f"enum {base} {{{', '.join(valued)}}} {name}", "enum"

    def struct(self, name):
        packed = self.rng.random() < 0.7
        fields = tuple((f"f{index}", self.field_type(packed)) for index in range(self.rng.randint(2, 3)))
        words = self.rng.choice(["packed", "packed signed"]) if packed else ""
        text = f"struct {words} {{{' '.join(f'{kind.name} {field};' for field, kind in fields)}}} {name}"
        return Struct(self.scope + name, fields, packed), text, f"{'packed' if packed else 'unpacked'} struct"

    def field_type(self, packed):
        """Verilator 5.052 leaves stray high bits in an unpacked array of odd widths within a struct."""
        while True:
            kind = self.writer.any_type(packed)
            if word_of(kind) is kind or word_of(kind).width in (8, 16, 32, 64):
                return kind

    def union(self, name):
        first = self.writer.any_type(packed=True)
        second = self.writer.vector_type(first.width)
        kind = Struct(self.scope + name, (("f0", first), ("f1", second)), packed=True, is_union=True)
        return kind, f"union packed {{{first.name} f0; {second.name} f1;}} {name}", "union"

    def array(self, name):
        rng, writer = self.rng, self.writer
        indices = writer.range(rng.randint(2, 4))
        if rng.random() < 0.5:
            element, dimension = writer.any_type(), str(indices)
            if rng.random() < 0.4:
                indices, dimension = Range(0, len(indices) - 1), f"[{len(indices)}]"
            kind = Array(self.scope + name, element, indices, packed=False)
            return kind, f"{element.name} {name} {dimension}", "unpacked array"
        named = [
            each
            for each in writer.types
            if each.packed and not (isinstance(each, Vector) and each.width % 8 == 0)
        ]
        if named and rng.random() < 0.6:
            element = rng.choice(named)
            text = f"{element.name} {indices} {name}"
        else:
            bits = writer.range(rng.randint(2, 9))
            sign = rng.choice(["", "signed "])
            element = Vector(f"logic {bits}", bits)
            text = f"logic {sign}{indices}{bits} {name}"
        return Array(self.scope + name, element, indices, packed=True), text, "packed array"

    def parameter(self, scope):
        name, kind = self.writer.fresh("P"), self.writer.any_type()
        text = f"localparam {kind.name} {name} = {self.writer.constant(kind)};"
        self.writer.constants.append((scope + name, kind))
        return text

    def function(self, scope):
        writer, rng = self.writer, self.rng
        name, result = writer.fresh("function"), writer.any_type(packed=True)
        arguments = [(f"a{index}", writer.any_type()) for index in range(rng.randint(1, 2))]
        with writer.reading(arguments):
            first = writer.value(result, 1)
            writer.variables.append(("result", result))
            body = writer.statement(
                [("result", result), arguments[0]], exits=[f"return {writer.value(result, 1)}"]
            )
        ports = ", ".join(f"input {kind.name} {each}" for each, kind in arguments)
        ending = rng.choice(["return result;", f"{name} = result;"])
        writer.functions.append((scope + name, [kind for _, kind in arguments]))
        return (
            f"function automatic {result.name} {name}({ports});\n"
            f"{result.name} result; result = {first};\n{body}\n{ending}\nendfunction"
        )

    def declare(self):
        name, kind = self.writer.fresh("v"), self.writer.any_type()
        self.body.append(f"{kind.name} {name};")
        return name, kind

    def assign(self):
        name, kind = self.declare()
        if isinstance(kind, Struct) and not kind.is_union and self.rng.random() < 0.5:
            self.body += [
                f"assign {name}.{field} = {self.writer.value(each)};" for field, each in kind.fields
            ]
        else:
            self.body.append(f"assign {name} = {self.writer.value(kind)};")
        self.publish(name, kind)

    def combinational(self):
        writer = self.writer
        targets = [self.declare() for _ in range(self.rng.randint(1, 2))]
        lines = [f"{name} = {writer.value(kind, 1)};" for name, kind in targets]
        with writer.reading(writer.variables + targets):
            lines += [writer.statement(targets), writer.statement(targets, 1)]
        if len(targets) == 2 and all(isinstance(kind, Vector) for _, kind in targets):
            lines.append(
                f"if ({writer.condition()}) {{{targets[0][0]}, {targets[1][0]}}} = {writer.expression()};"
            )
        self.body.append(
            "\n".join(
                [f"{self.rng.choice(['always_comb', 'always_comb', 'always @*'])} begin", *lines, "end"]
            )
        )
        self.features.add("combinational process")
        for target in targets:
            self.publish(*target)

    def clocked(self):
        writer, rng = self.writer, self.rng
        name, kind = writer.fresh("r"), writer.any_type()
        self.body.append(f"{kind.name} {name} = {writer.constant(kind)};")
        with writer.reading([*writer.variables, (name, kind), (name, kind)]):
            body = " ".join(writer.statement([(name, kind)], depth, "<=") for depth in (1, 2))
        reset = f"rst[{rng.randrange(RESETS)}]"
        cleared = f"if ({reset}) {name} <= {writer.constant(kind)}; else"
        start = rng.choice(
            ["(posedge clk)", f"(posedge clk) {cleared}", f"(posedge clk or posedge {reset}) {cleared}"]
        )
        self.body.append(f"always_ff @{start} begin\n{body}\nend")
        self.features.add("clocked process")
        self.publish(name, kind)

    def memory(self):
        """A table from an `initial` loop, with a clocked read and perhaps writes, whole or in parts."""
        writer, rng = self.writer, self.rng
        name, word, element = writer.fresh("m"), writer.fresh("r"), writer.any_type(packed=True)
        indices = writer.range(rng.choice([3, 4, 8, 11]))
        kind = Array("", element, indices, packed=False)
        with writer.reading([("k", vector("", 32))] * 3):
            content = writer.value(element)
        self.body += [
            f"{element.name} {name} {indices};",
            f"initial for (int k = {indices.low}; k <= {indices.indices[-1]}; k++) {name}[k] = {content};",
            f"{element.name} {word} = {writer.constant(element)};",
        ]
        steps = [f"{word} <= {name}[{writer.index(indices.indices, 1)}];"]
        for _ in range(rng.randrange(3)):
            steps.append(f"if ({writer.condition()}) {writer.assignment([(name, kind)], '<=', whole=False)}")
        self.body.append(f"always @(posedge clk) begin {' '.join(rng.sample(steps, len(steps)))} end")
        self.features.add("memory")
        self.publish(word, element)
        writer.variables.append((name, kind))

    def instance(self):
        """A module with type and value parameters, whose ports are wider or narrower than their signals."""
        writer, rng = self.writer, self.rng
        module, given, (name, kind) = writer.fresh(f"{self.name}_child"), writer.any_type(), self.declare()
        narrow, result = writer.vector_type(), writer.vector_type()
        port = kind if not isinstance(kind, Vector) else result
        with self.outside(), writer.reading([("a", given), ("b", narrow), ("K", vector("", 6))]):
            first = writer.value(port, 1)
            body = writer.statement([("y", port)], 1)
        self.modules.append(
            f"module {module} {self.imports} #(parameter type T = logic, logic signed [5:0] K = 1)\n"
            f"(input T a, input {narrow.name} b, output {port.name} y);\n"
            f"always_comb begin y = {first};\n{body}\nend\nendmodule"
        )
        source = writer.fresh("v")
        self.body += [
            f"{given.name} {source}; assign {source} = {writer.value(given, 1)};",
            f"{module} #(.T({given.name}), .K({rng.randint(-40, 70)})) {name}_child "
            f"(.a({source}), .b({writer.expression(1)}), .y({name}));",
        ]
        self.features.add("type parameter")
        self.publish(name, kind)

    def interface(self):
        writer, rng = self.writer, self.rng
        bus, instance = writer.fresh(f"{self.name}_bus"), writer.fresh("bus")
        request, width = writer.any_type(), rng.randint(2, 20)
        reply = vector("", width)
        self.modules.append(
            f"interface {bus} {self.imports} #(parameter int W = 1) (input logic clk);\n"
            f"{request.name} request; logic {rng.choice(['', 'signed '])}[W-1:0] reply; logic [0:0] enable;\n"
            f"modport server (input clk, request, enable, output reply);\nendinterface"
        )
        with (
            self.outside(),
            writer.reading(
                [("port.request", request), ("port.request", request), ("port.enable", vector("", 1))]
            ),
        ):
            body = rng.choice(
                [
                    f"assign port.reply = {writer.expression()};",
                    f"always_comb begin port.reply = '1; {writer.statement([('port.reply', reply)], 1)} end",
                    "int held = 3; always_ff @(posedge port.clk)\n"
                    f"if (port.enable) held <= {writer.expression()};\n"
                    "assign port.reply = $bits(port.reply)'(held);",
                ]
            )
        modport = rng.choice(["", ".server", ".server"])
        self.modules.append(f"module {bus}_server {self.imports} ({bus}{modport} port);\n{body}\nendmodule")
        dimension, element = rng.choice([("", ""), ("", ""), (" [2]", "[1]")])
        path = instance + element
        self.body += [
            f"{bus} #(.W({width})) {instance}{dimension} (.clk);",
            f"logic [0:0] {instance}_on; assign {instance}_on = {writer.condition()};",
            f"assign {path}.request = {writer.value(request, 1)}; assign {path}.enable = {instance}_on;",
            f"{bus}_server {instance}_server (.port({path}));",
        ]
        self.features.add("interface")
        self.publish(f"{path}.reply", reply)

    def generate(self):
        """A chain of stages, each of which reads the one before by its hierarchical name."""
        writer, rng = self.writer, self.rng
        block, array, kind = writer.fresh("stage"), writer.fresh("v"), writer.any_type(packed=True)
        stages = rng.randint(2, 3)
        first = writer.value(kind, 1)
        own = [(f"{block}[g - 1].value", kind), ("g", vector("", 32)), ("STEP", vector("", 7))]
        with writer.reading(writer.variables[-3:] + own * 2):
            later, last = writer.value(kind), writer.value(kind, 1)
        choice = rng.choice(
            [
                f"if (g == 0) begin : head assign value = {first}; end\n"
                f"else if (g == 1) assign value = {later};\nelse always_comb value = {last};",
                f"case (g) 0: assign value = {first};\n1, 5: assign value = {later};\n"
                f"default: begin : tail assign value = {last}; end endcase",
            ]
        )
        self.body.append(
            f"{kind.name} {array} [{stages}];\n"
            f"for (genvar g = 0; g < {stages}; g++) begin : {block}\n"
            f"localparam logic signed [6:0] STEP = 7'(g * 37 - 50); {kind.name} value;\n"
            f"{choice}\nassign {array}[g] = value;\nend"
        )
        self.features.add("generate")
        self.publish(array, Array("", kind, Range(0, stages - 1), packed=False))

    def subroutine(self):
        """A task or void function with outputs. It also reads the module's variables."""
        writer = self.writer
        name, (first, first_kind), (second, second_kind) = (
            writer.fresh("update"),
            self.declare(),
            self.declare(),
        )
        given = writer.vector_type()
        # Verilator 5.052 does not extend the sign of an output argument.
        width = self.rng.randint(1, 40)
        port = vector(f"logic [{width - 1}:0]", width) if isinstance(first_kind, Vector) else first_kind
        keyword, ending = self.rng.choice(
            [("function automatic void", "endfunction"), ("task automatic", "endtask")]
        )
        # `always_comb` is sensitive to what a function reads, but not to what a task does.
        visible = writer.variables[-3:] if ending == "endfunction" else []
        with writer.reading([*visible, ("a", given), ("both", second_kind)]):
            start = writer.value(port, 1)
            body = writer.statement([("y", port), ("both", second_kind)], exits=["return"])
        self.body += [
            f"{keyword} {name}(input {given.name} a, output {port.name} y, inout {second_kind.name} both);\n"
            f"y = {start};\n{body}\n{ending}",
            f"always_comb begin {second} = {writer.value(second_kind, 1)};\n"
            f"{name}({writer.expression(1)}, {first}, {second}); end",
        ]
        self.features.add("task or void function")
        self.publish(first, first_kind)
        self.publish(second, second_kind)
