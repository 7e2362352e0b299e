import re

import numpy as np
import pytest
from matplotlib.image import imread

import hwnn
from hwnn.demo import DEMOS

# The worst that each may score. The digits have a test of their own, through the command line.
LIMITS = {
    "vibration": ("accuracy", 0.93),
    "shapes": ("accuracy", 0.97),
    "gates": ("correct", 1),
    "xor": ("correct", 1),
    "convex": ("accuracy", 0.99),
    "sine": ("rmse", 0.02),
    "rbf": ("accuracy", 0.98),
    "hopfield": ("recall", 0.97),
    "anneal": ("optimal", 0.95),
    "competitive": ("accuracy", 0.97),
    "hebb": ("recall", 0.93),
    "reinforce": ("accuracy", 0.96),
    "identify": ("rmse", 0.03),
    "inverse": ("rmse", 0.03),
    "spiking": ("accuracy", 0.95),
    "faults": ("accuracy", 0.95),
    "stdp": ("balanced_accuracy", 0.95),
}
# Their cores take one sample or pixel at a time.
STREAMED_BITS = {"vibration": 12, "shapes": 8}
# Their files hold no answers to compare with.
UNLABELLED = "anneal", "competitive", "inverse", "stdp"
# The digits and the sine have parallel cores of the same kinds, so these take the quicker folded one.
# So does rbf, as the tests of its rule check a smaller parallel core.
OPTIONS = {name: {"multipliers": 4} for name in ("faults", "inverse", "rbf")}


def test_every_demo_has_a_limit():
    assert {"digits", *LIMITS} == set(DEMOS)


@pytest.mark.slow
@pytest.mark.parametrize("name", LIMITS)
def test_a_demo_scores_well_and_its_files_give_that_score(name, tmp_path):
    metric, limit = LIMITS[name]
    done = hwnn.run_demo(name, tmp_path, vectors=1000, seed=1, **OPTIONS.get(name, {}))
    assert done.verdict.passed and done.metric == metric
    assert done.score <= limit if metric == "rmse" else done.score >= limit
    if name in STREAMED_BITS:
        assert re.search(rf"i_data +in +{STREAMED_BITS[name]} ", (tmp_path / "README.md").read_text())
    assert imread(done.picture).std() > 0.05 and done.figure.get_suptitle()

    network, data = hwnn.load(done.picture.with_suffix(".json")), done.picture.with_suffix(".csv")
    prediction, table = hwnn.predict(network, data), hwnn.data.read(data)
    assert network == done.network and len(prediction) == len(table) // network.hop
    if name == "hebb":
        wanted = np.transpose([field.numbers() for field in table.fields[network.inputs :]])
        assert (prediction.values == wanted).all(axis=1).mean() == done.score
    elif name not in UNLABELLED:
        assert (prediction.rmse if metric == "rmse" else prediction.accuracy) == pytest.approx(done.score)
