"""Import scikit-learn pipelines fitted on four real tables, with two scalers and five seeds.

    python benchmarks/import_pipelines.py FOLDER [--first-seed N]

FOLDER holds the tables in data/. Each pipeline is fitted and imported on 80% of the complete rows, with
default options, and compared with its network on the rest. Prints a Markdown table; the status is 1 if any
fails.
"""

import argparse
import csv
import time
import warnings
from pathlib import Path

import numpy as np
from measuring import print_heading, print_row
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import hwnn

# The separator, the header's lines, the inputs' columns and the label's.
TABLES = {
    "iris.data": (",", 0, slice(0, 4), 4),
    "banknote_authentication.csv": (",", 0, slice(0, 4), 4),
    "penguins.csv": (",", 1, slice(2, 6), 0),
    "winequality-red.csv": (";", 1, slice(0, 11), 11),
}


def read(path):
    separator, header, inputs, label = TABLES[path.name]
    rows = list(csv.reader(path.read_text().splitlines()[header:], delimiter=separator))
    rows = [row for row in rows if row and "NA" not in row[inputs]]
    return np.array([row[inputs] for row in rows], float), np.array([row[label] for row in rows])


def trial(x, y, scaler, seed):
    """Whether it imports, its agreement on its own rows and on new ones, its widest weights, and the time."""
    known, new, labels, _ = train_test_split(x, y, test_size=0.2, random_state=seed)
    pipeline = make_pipeline(scaler(), MLPClassifier(max_iter=500, random_state=seed)).fit(known, labels)
    start = time.process_time()
    try:
        result = hwnn.import_model(pipeline, (known, labels))
    except hwnn.HwnnError:
        return False, np.nan, np.nan, np.nan, np.nan
    seconds = time.process_time() - start
    same = np.array(hwnn.predict(result.network, new).classes) == pipeline.predict(new)
    bits = max(layer.weight_q.width for layer in result.network.layers[:-1])
    return result.passed, result.agreement, same.mean(), bits, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    seeds = range(arguments.first_seed, arguments.first_seed + 5)
    print_heading(
        "Table", "Scaler", "Imported", "Least agreement", "Mean on new rows", "Most weight bits", "Most CPU s"
    )
    failures = 0
    for name in TABLES:
        x, y = read(arguments.folder / "data" / name)
        for scaler in StandardScaler, MinMaxScaler:
            passed, agreement, on_new, bits, seconds = np.array(
                [trial(x, y, scaler, each) for each in seeds]
            ).T
            failures += int((passed == 0).sum())
            print_row(
                *(name, scaler.__name__, f"{passed.sum():.0f} of {len(seeds)}"),
                *(f"{np.nanmin(agreement):.2%}", f"{np.nanmean(on_new):.2%}"),
                *(f"{np.nanmax(bits):.0f}", f"{np.nanmax(seconds):.1f}"),
            )
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
