"""Training by default and by each rule, beside scikit-learn on the same rows; and for boards."""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from measuring import print_heading, print_row, run_hwnn
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hwnn
from hwnn.train.dataset import prepare

FILES = [
    ("iris.data", {}),
    ("banknote_authentication.csv", {}),
    ("penguins.csv", {"label": "species"}),
    ("winequality-red.csv", {}),
    ("winequality-red.csv", {"task": "values"}),
    ("mnist.npz", {}),
]
DENSE = "--input-kind", "table"
BOARDS = [("digits", "icestick"), ("mnist", "icestick"), ("mnist", "icebreaker"), ("mnist", "ulx3s")]
RULE_FILES = ["iris.data", "winequality-red.csv", "banknote_authentication.csv", "mnist.npz"]


def named_clusters(x, y, units):
    clusters = KMeans(units, random_state=0).fit(x)
    names = [np.bincount(y[clusters.labels_ == unit]).argmax() for unit in range(units)]
    return KNeighborsClassifier(1).fit(clusters.cluster_centers_, names)


def gaussian_units(x, y, units):
    features = Nystroem(gamma=1 / (2 * x.var(axis=0).sum()), n_components=units, random_state=0)
    return make_pipeline(features, RidgeClassifier(1e-3)).fit(x, y)


# Each rule's options, and the nearest thing in scikit-learn, given as many units.
RULES = [
    ("perceptron", "Perceptron", lambda x, y, _: Perceptron().fit(x, y)),
    ("perceptron --hidden 256", "", None),
    ("delta", "RidgeClassifier", lambda x, y, _: RidgeClassifier(0.1).fit(x, y)),
    ("hebb", "NearestCentroid", lambda x, y, _: NearestCentroid().fit(x, y)),
    ("grossberg", "NearestCentroid", lambda x, y, _: NearestCentroid().fit(x, y)),
    ("competitive", "KMeans", named_clusters),
    ("fuzzy", "KMeans", named_clusters),
    ("rbf", "Nystroem, RidgeClassifier", gaussian_units),
    ("reward", "LogisticRegression, told the labels", lambda x, y, _: LogisticRegression().fit(x, y)),
]


def made_sets():
    """Arrays that need no download: real ones, and made-up ones that are awkward in one way each."""
    rng = np.random.default_rng(0)
    x, y = datasets.make_classification(3000, 12, n_informative=6, random_state=0)
    angles = rng.uniform(0, 2 * np.pi, 500)
    return {
        "digits": hwnn.data.digits(),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "diabetes": datasets.load_diabetes(return_X_y=True, scaled=False),
        "synthetic: skewed, any scale": (np.exp(0.8 * x) * 10.0 ** rng.integers(-6, 9, 12), y),
        "synthetic: 1% outliers": (np.where(rng.random(x.shape) < 0.01, 1e7, x), y),
        "synthetic: 5% in one class": datasets.make_classification(
            4000, 10, n_informative=5, weights=[0.95], flip_y=0, random_state=1
        ),
        "synthetic: sine": (angles, np.sin(angles)),
    }


def peer_score(path, options, seed):
    """scikit-learn's default network of 100 neurons, on hwnn's own split and cleaned inputs."""
    dataset = prepare(
        hwnn.data.read(path), options.get("label"), options.get("task"), np.random.default_rng(seed)
    )
    large = len(dataset.training) > 10_000
    peer = (MLPClassifier if dataset.classes else MLPRegressor)(
        max_iter=20 if large else 500, random_state=seed
    )
    peer = peer if large else make_pipeline(StandardScaler(), peer)
    targets = dataset.truth[dataset.training] if dataset.classes else dataset.targets(dataset.training)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        peer.fit(dataset.inputs[dataset.training], targets[:, 0])
    outputs = peer.predict(dataset.inputs[dataset.scored])[:, None]
    return dataset.score(outputs if dataset.classes else dataset.answers(outputs), dataset.scored)


def measure(name, path, options, seeds, folder):
    runs = []
    for seed in range(seeds):
        flags = [f"--{key}={value}" for key, value in options.items()]
        used, facts = run_hwnn("train", path, "-o", folder / "net.json", "--force", "--seed", seed, *flags)
        figure = "accuracy" if "accuracy" in facts else "rmse"
        layers = [layer for layer in hwnn.load(folder / "net.json").layers if isinstance(layer, hwnn.Dense)]
        weights = sum(np.count_nonzero(layer.weight_codes) for layer in layers)
        runs.append(
            (peer_score(path, options, seed), facts[f"float_{figure}"], facts[figure], weights, used.wall)
        )
    peer, floating, fixed, weights, seconds = np.array(runs).T
    show = "{:.2%}".format if figure == "accuracy" else "{:.3g}".format
    worst = (
        f"{100 * max(floating - fixed):.2f} points" if figure == "accuracy" else show(max(fixed - floating))
    )
    scores = map(show, (peer.mean(), floating.mean(), fixed.mean(), fixed[0]))
    cells = [
        name + " (RMSE)" * (figure == "rmse"),
        *scores,
        worst,
        f"{weights.mean():,.0f}",
        f"{seconds.mean():.1f}",
    ]
    print_row(*cells)


def by_rule(data, seeds, folder):
    np.savez(folder / "digits.npz", **dict(zip("xy", hwnn.data.digits(), strict=True)))
    paths = [folder / "digits.npz", *(data / name for name in RULE_FILES if (data / name).exists())]
    print("\nHeld-out accuracy of hwnn in fixed point / of scikit-learn in floats, and hwnn's seconds.")
    print_heading("Rule", "scikit-learn", *(path.stem for path in paths))
    for rule, peer_name, peer in RULES:
        cells = []
        for path in paths:
            runs = [rule_run(path, rule, peer, seed, folder / "net.json") for seed in range(seeds)]
            ours, theirs, seconds = np.mean(runs, axis=0)
            cells.append(f"{ours:.1%}" + f" / {theirs:.1%}" * bool(peer) + f", {seconds:.1f} s")
        print_row(f"`{rule}`", peer_name, *cells)


def rule_run(path, rule, peer, seed, output):
    options = "-o", output, "--force", "--seed", seed, "--rule", *rule.split()
    # Status 1 is a rule that does no better than a constant, which is a result too.
    used, facts = run_hwnn("train", path, *options, statuses=(0, 1))
    if not peer:
        return facts["accuracy"], np.nan, used.wall
    dataset = prepare(hwnn.data.read(path), None, None, np.random.default_rng(seed))
    x = dataset.scaling.by_range().inputs if peer is named_clusters else dataset.inputs
    y = dataset.truth[:, 0].astype(int)
    # A failed run saves no network, so the peer's size comes from one that is trained again here.
    network = hwnn.load(output) if facts["passed"] else hwnn.fit(path, rule=rule, seed=seed).network
    units = len(network.layers[0].weights)
    with warnings.catch_warnings(action="ignore"):  # Of pixels that never change, and of slow convergence.
        fitted = peer(x[dataset.training], y[dataset.training], units)
    return facts["accuracy"], fitted.score(x[dataset.scored], y[dataset.scored]), used.wall


def by_default(data, seeds, folder):
    scores = "scikit-learn", "hwnn, float", "hwnn, fixed point", "Fixed point, default seed"
    print_heading("Data", *scores, "Worst loss to float", "Non-zero weights", "Seconds")
    for name, (x, y) in made_sets().items():
        np.savez(folder / "set.npz", x=x, y=y)
        measure(name, folder / "set.npz", {}, seeds, folder)
    for name, options in FILES:
        if (data / name).exists():
            measure(Path(name).stem, data / name, options, seeds, folder)


def for_boards(data, seeds, folder):
    scores = "Accuracy", "Worst seed", "Default seed"
    core = "Its size", "Its first weights' bits", "Its multipliers", "Busy", "Vectors a second, expected"
    print_heading("Data", "Board", *scores, *core, "Seconds")
    np.savez(folder / "digits.npz", **dict(zip("xy", hwnn.data.digits(), strict=True)))
    for name, board in BOARDS:
        if not (path := (folder if name == "digits" else data) / f"{name}.npz").exists():
            continue
        outputs = [folder / f"{name}_{seed}.json" for seed in range(seeds)]
        runs = [
            run_hwnn("train", path, "-o", output, "--force", "--seed", seed, "--board", board, *DENSE)
            for seed, output in enumerate(outputs)
        ]
        scores, core, network = [facts["accuracy"] for _, facts in runs], runs[0][1], hwnn.load(outputs[0])
        cells = [
            name,
            board,
            *(f"{score:.2%}" for score in (np.mean(scores), min(scores), scores[0])),
            "-".join(str(len(formats)) for formats in network.formats[:-1]),
            network.layers[0].weight_q.width,
            *((core["multipliers"], f"{core['busy']:.0%}") if core["busy"] else ("parallel", "")),
            f"{core['vectors_a_second']:,}",
            f"{np.mean([used.wall for used, _ in runs]):.1f}",
        ]
        print_row(*cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with any of: {', '.join(dict(FILES))}")
    parser.add_argument("--seeds", type=int, default=3)
    tables = {"default": by_default, "rules": by_rule, "boards": for_boards}
    parser.add_argument("--only", choices=tables, help="print just this table")
    arguments = parser.parse_args()
    print(f"Held-out figures, as means over {arguments.seeds} seeds. Seconds are for the whole `hwnn train`.")
    with tempfile.TemporaryDirectory() as scratch:
        for name in [arguments.only] if arguments.only else tables:
            tables[name](arguments.data, arguments.seeds, Path(scratch))


if __name__ == "__main__":
    main()
