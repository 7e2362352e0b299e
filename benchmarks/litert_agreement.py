"""Compare an imported TFLite model with LiteRT's default and reference kernels.

    python benchmarks/litert_agreement.py MODEL.tflite [--network NET.json] [--speech fsdd.npz]

It needs `ai-edge-litert`. The inputs are uniform random codes, and those made from any data given.
"""

import argparse
import time

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct
from scipy.signal import resample_poly

import hwnn

KERNELS = {"default": OpResolverType.AUTO, "reference": OpResolverType.BUILTIN_REF}


def mfccs(clips, rng):
    """MLPerf Tiny's features, 49 frames of 10 coefficients, of 8 kHz `clips` at random places in a second."""
    sound = resample_poly(clips.astype(float), 2, 1, axis=1)
    sound /= np.abs(sound).max(axis=1, keepdims=True)
    sound = np.array([np.roll(clip, rng.integers(6000)) for clip in sound])
    sound += rng.normal(size=sound.shape) * 10 ** rng.uniform(-3.5, -2, (len(sound), 1))
    frames = sliding_window_view(sound, 480, axis=1)[:, ::320] * np.hanning(481)[:-1]
    edges = np.linspace(mel(20), mel(4000), 42)
    bins = mel(np.fft.rfftfreq(512, 1 / 16000))[:, None]
    triangles = (1 - np.abs(bins - edges[1:-1]) / (edges[1] - edges[0])).clip(0)
    energies = np.abs(np.fft.rfft(frames, 512)) @ triangles
    return dct(np.log(energies + 1e-6))[..., :10] / np.sqrt(80)


def mel(hertz):
    return 1127 * np.log1p(hertz / 700)


def fitted_images(images, shape, rng):
    """Grey `images` resized to `shape`, as mixtures of two random colours, from 0 to 255."""
    rows, columns = (
        np.arange(size) * old // size for size, old in zip(shape[:2], images.shape[1:3], strict=True)
    )
    grey = images[:, rows][:, :, columns].reshape(len(images), *shape[:2], 1) / 255
    back, front = rng.uniform(0, 255, (2, len(images), 1, 1, shape[2]))
    return back + grey * (front - back)


def run_litert(model, kernels, rows):
    interpreter = Interpreter(model, experimental_op_resolver_type=kernels, num_threads=1)
    interpreter.allocate_tensors()
    (given,) = interpreter.get_input_details()
    (result,) = interpreter.get_output_details()
    outputs = []
    for row in rows:
        interpreter.set_tensor(given["index"], row.astype(given["dtype"]).reshape(given["shape"]))
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(result["index"]).ravel())
    return np.array(outputs, float)


def inputs(arguments, rng):
    """Yield the name and the rows of each set of inputs."""
    (given,) = Interpreter(arguments.model).get_input_details()
    scale, zero = given["quantization"]
    limits = np.iinfo(given["dtype"])
    count = arguments.rows
    yield "uniform codes", rng.integers(limits.min, limits.max + 1, (count, given["shape"].prod()))
    if arguments.speech:
        clips = rng.permutation(np.load(arguments.speech)["x_train"])[:count]
        features = np.concatenate([mfccs(block, rng) for block in np.array_split(clips, 20)])
        yield "speech", np.rint(features / scale + zero).clip(limits.min, limits.max).reshape(len(clips), -1)
    if arguments.images:
        images = fitted_images(np.load(arguments.images)["x_test"][:count], given["shape"][1:], rng)
        yield "images", np.rint(images + limits.min).reshape(len(images), -1)


def compared(first, second, classifies):
    if classifies:
        return f"{(first == second).mean():.2%}"
    errors = np.abs(first - second)
    same = errors < 0.5
    return f"{same.all(axis=1).mean():.2%} of rows, {same.mean():.2%} of codes, error {errors.max():.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--network", help="the model, if it is imported already")
    parser.add_argument("--speech", help="an .npz file whose x_train holds one-second clips at 8 kHz")
    parser.add_argument("--images", help="an .npz file whose x_test holds grey images")
    parser.add_argument("--rows", type=int, default=2500)
    arguments = parser.parse_args()
    start = time.process_time()
    network = (
        hwnn.load(arguments.network) if arguments.network else hwnn.import_model(arguments.model).network
    )
    print(f"{network.name}: {time.process_time() - start:.1f} s of CPU")
    classifies = bool(network.classes)
    for name, rows in inputs(arguments, np.random.default_rng(1)):
        answers = {kind: run_litert(arguments.model, kernels, rows) for kind, kernels in KERNELS.items()}
        if classifies:
            answers = {kind: scores.argmax(axis=1)[:, None] for kind, scores in answers.items()}
        ours = hwnn.predict(network, rows).values
        print(
            f"{len(rows):,} rows of {name}" + (f", in {len(np.unique(ours))} classes" if classifies else "")
        )
        for kind, expected in answers.items():
            print(f"  hwnn and the {kind} kernels: {compared(ours, expected, classifies)}")
        print(f"  the two kinds of kernels: {compared(*answers.values(), classifies)}")


if __name__ == "__main__":
    main()
