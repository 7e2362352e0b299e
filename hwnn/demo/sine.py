"""Function approximation: tanh neurons learn a sine from noisy samples."""

import numpy as np

import hwnn
from hwnn import report
from hwnn.demo.example import Example, table

NAMES = ["angle", "sine"]
NOISE = 0.05


def make(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-np.pi, np.pi, 1000)
    samples = np.sin(angles) + rng.normal(0, NOISE, len(angles))
    network = hwnn.fit(
        table(NAMES, angles, samples), hidden=6, activation="tanh", name="sine", seed=seed
    ).network

    x = np.linspace(-3.1, 3.1, 621).round(2)
    test = table(NAMES, x, np.sin(x).round(5))
    prediction = hwnn.predict(network, test)
    rmse = prediction.rmse or 0

    figure, (axes,) = report.panels(
        f"The network finds the sine behind the noise: RMSE {rmse:.3f} on new data"
    )
    axes.scatter(angles, samples, 6, report.GREY, alpha=0.6, linewidths=0, label="training samples")
    report.curves(axes, x, {"fixed-point network": prediction.values, "true sine": np.sin(x)})
    axes.set(xlabel="Angle, radians", ylabel="Value")
    report.legend_below(figure)
    text = (
        f"Tanh neurons learn a sine from samples with noise of {NOISE}.\n"
        f"RMSE against the true sine, at new angles: {rmse:.4f}."
    )
    return Example(network, text, "rmse", rmse, figure, test)
