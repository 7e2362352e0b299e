"""Write docs/reference.md from the docstrings of hwnn's public names. Run by `make docs`."""

import inspect
import pkgutil
import re
import textwrap
from collections import Counter
from functools import cached_property
from pathlib import Path

import hwnn

HEADER = """# Python reference

<!-- Written by `make docs` from the docstrings. Edit those, not this page. -->

Every name here works after `import hwnn`. [Commands](api.md) pairs each command with its call,
and the [glossary](glossary.md) explains the terms.
"""
# The section for the public names of each package.
SECTIONS = {
    "Describing a network": ("spec",),
    "The model": ("model",),
    "Training and importing": ("train", "convert", "onchip"),
    "Hardware": ("hdl", "exporting"),
    "Checks and proofs": ("verify", "proof"),
    "Synthesis and boards": ("fpga",),
    "Reports, demos and labs": ("report", "demo", "labs"),
    "Errors": ("errors",),
}
# What the manual documents within submodules.
SUBMODULES = {
    "Data": {"data": "read digits", "model": "encode_data count_activity Activity"},
    "Your own tests": {"testing": "assert_matches vectors Vector"},
    "Single updates": {
        "train": "perceptron_epochs Epoch delta_step hebb_step grossberg_step competitive_step nearest "
        "fuzzy_step memberships reward_step reward_trial Trial action_chances backprop_step BackpropStep "
        "history"
    },
    "The native simulator": {
        "verify.native": "read_design Program Simulation to_limbs from_limbs",
        "verify.reader": "read_user_design",
        "verify.sources": "Sources",
    },
}
# A heading of a NumPy-style docstring, and those whose sections are lists of names.
HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
LISTS = "Parameters", "Attributes", "Members", "Returns", "Yields", "Raises"


def markdown(docstring):
    """Convert a NumPy-style docstring."""
    text, *sections = HEADING.split(docstring)
    parts = [text.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        parts += [f"**{title}**", bullets(body) if title in LISTS else body.strip()]
    return "\n\n".join(parts)


def bullets(section):
    """Make a list item of each unindented line, with the indented lines below it."""
    items = []
    for head, body in re.findall(r"^(\S.*)((?:\n+ .*)*)", section, re.MULTILINE):
        name, _, kind = head.partition(" : ")
        item = f"- `{name}` ({kind})" if kind else f"- `{name}`"
        items.append(f"{item}: {' '.join(body.split())}" if body else item)
    return "\n".join(items)


def signature(function):
    """The parameters and their defaults. Docstrings give the types."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception with no constructor of its own.
        return ""
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


def members(cls):
    """Yield a list item for each documented method and property that `cls` itself defines."""
    for name, member in vars(cls).items():
        is_property = isinstance(member, property | cached_property)
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if (
            name.startswith("_")
            or name == "elaborate"
            or not (is_property or is_method)
            or not member.__doc__
        ):
            continue
        call = "" if is_property else signature(getattr(cls, name))
        text = markdown(inspect.cleandoc(member.__doc__))
        yield f"- `{name}{call}`: " + re.sub(r"\n(?=.)", "\n  ", text)


def entry(path):
    """The section for one name, given as a path within hwnn."""
    value = pkgutil.resolve_name(f"hwnn.{path}")
    docstring = inspect.cleandoc(value.__doc__)
    parts = [f"### `{path}`"]
    # A class that lists no parameters is a result, which users do not construct.
    if not inspect.isclass(value) or "Parameters" in HEADING.findall(docstring):
        call = textwrap.fill(f"hwnn.{path}{signature(value)}", 100, subsequent_indent="    ")
        parts.append(f"```py\n{call}\n```")
    parts.append(markdown(docstring))
    listed = list(members(value)) if inspect.isclass(value) else []
    if listed:
        parts += ["**Methods and properties**", "\n".join(listed)]
    return "\n\n".join(parts)


def reference():
    """Return the whole page."""
    titles = {package: title for title, packages in SECTIONS.items() for package in packages}
    sections = {title: [] for title in SECTIONS}
    for name in hwnn.__all__:
        value = getattr(hwnn, name)
        if not inspect.ismodule(value):
            sections[titles[value.__module__.split(".")[1]]].append(name)
    for title, modules in SUBMODULES.items():
        sections[title] = [f"{module}.{name}" for module, names in modules.items() for name in names.split()]
    index = ["| Section | Names |", "| --- | --- |"]
    seen = Counter()
    for title, paths in sections.items():
        links = []
        for path in paths:
            anchor = path.replace(".", "").lower()
            # GitHub numbers a repeated anchor, as for `Build` and `build`.
            suffix = f"-{seen[anchor]}" if seen[anchor] else ""
            seen[anchor] += 1
            links.append(f"[`{path.rpartition('.')[2]}`](#{anchor}{suffix})")
        index.append(f"| {title} | {', '.join(links)} |")
    parts = [HEADER.strip(), "\n".join(index)]
    for title, paths in sections.items():
        parts += [f"## {title}", *map(entry, paths)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8", newline="\n")
