"""Designs with a planted difference between simulation and synthesis, and their harmless twins.

Each plant of tests/verify/mismatches/plants.txt goes into several places, such as a generate block or an
included file. Yosys must synthesise it rightly, so that only the plant can fail it. It is confirmed if Icarus
or else Verilator refuses it or gives a wrong answer, and gets its twin right; a race or another vendor's
macro need not show in either. The exit status is 1 if `hwnn.check` or `hwnn.prove` passes a plant, or fails
or refuses a twin.

Known limits have a row of their own, outside the total and the status. hwnn passes a long delay on an
assignment, a net or a gate, as it has no clock period to compare one with. It refuses a wire whose width
depends on an `ifdef, even if the extra bits are unused.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from measuring import print_table

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.verify.mismatches.designs import PLACES, cases
from tests.verify.mismatches.trials import outcomes, simulates_wrongly, synthesises_rightly

COLUMNS = ["Designs", "Confirmed", "Refused", "Failed", "Passed"]
COLUMNS += ["Twins passed", "Of those, proved"]


def try_case(case, folder):
    """The columns that it counts in. A design that synthesis gets wrong counts in none."""
    planted, twin = case.write(folder, harmless=False), case.write(folder / "twin", harmless=True)
    if not synthesises_rightly(case, planted) or simulates_wrongly(case, twin, "icarus"):
        print(f"Left out, as Yosys gets it wrong or Icarus its twin: {case}", file=sys.stderr)
        return []
    counted = ["Designs"]
    if simulates_wrongly(case, planted, "icarus") or (
        simulates_wrongly(case, planted, "verilator") and not simulates_wrongly(case, twin, "verilator")
    ):
        counted.append("Confirmed")
    (checked, _), (proved, _) = outcomes(planted)
    if "passed" in (checked, proved):
        print(f"Passed: {case}", file=sys.stderr)
        counted.append("Passed")
    else:
        counted.append("Refused" if checked == "refused" else "Failed")
    (checked, message), (proved, _) = outcomes(twin)
    if checked == "passed" and proved in ("passed", "undecided"):
        return [*counted, "Twins passed", *(["Of those, proved"] if proved == "passed" else [])]
    print(f"The twin did not pass: {case}: {message}", file=sys.stderr)
    return counted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=2, choices=range(1, len(PLACES) + 1), help="of a plant")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    kinds = defaultdict(Counter)
    limits = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(arguments.seed, arguments.copies):
            row = limits if case.plant.is_limit else kinds[case.plant.kind]
            row.update(try_case(case, Path(folder)))
    total = kinds["all"] = sum(kinds.values(), Counter())
    kinds["known limits"] = limits
    print_table(["Kind", *COLUMNS], [[kind, *(row[each] for each in COLUMNS)] for kind, row in kinds.items()])
    raise SystemExit(total["Passed"] > 0 or total["Twins passed"] < total["Designs"])


if __name__ == "__main__":
    main()
