"""A class's submissions, with the awkward ones that a real class hands in."""

from tests.labs.answers import write_answer

SECRET = "kept_from_students"
ENDLESS = """function integer count(input integer n);
for (count = 0; count < n; count = count + 1); endfunction
genvar step;
for (step = 0; step < 100000; step = step + 1) begin : again localparam COUNT = count(1000000 + step); end
"""


def module(task, body):
    ports = ", ".join(f"{way} [{width - 1}:0] {name}" for name, (way, width) in task.ports.items())
    return f"module {task.name} ({ports});\n{body}\nendmodule\n"


def write_class(lab, folder, size):
    """`size` submissions in `folder`. Each is right, but for the last task of the first four."""
    # If this were included, the syntax error would quote it.
    (outside := folder.with_name("outside.vh")).write_text(f"`{SECRET}\n")
    bodies = {
        "silent": "assign i_ready = 1, o_valid = 0, o_data = 0;"
        if lab.variant("a").tasks[-1].clocked
        else "",
        "endless": ENDLESS,
        "outside": f'`include "{outside}"',
    }
    (folder / "empty").mkdir(parents=True)
    for student in [*bodies, *(f"s{number:02}" for number in range(size - 1 - len(bodies)))]:
        write_answer(variant := lab.variant(student), folder / student)
        if student in bodies:
            (path,) = (folder / student).glob(f"{variant.tasks[-1].name}.*v")
            path.write_text(module(variant.tasks[-1], bodies[student]))
