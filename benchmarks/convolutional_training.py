"""Convolutional training: accuracy, recall and CPU time, beside the same network in PyTorch.

Usage: python benchmarks/convolutional_training.py DATA [--input-kind K] [--board B] [-o NET]

DATA is an .npz file of classes with test rows. `hwnn.fit` runs with its defaults. PyTorch then trains the
design that it chose, in floats on one thread, with the same steps, rates, class weights and augmentation.
Its time leaves out the making of batches, which hwnn's includes.
"""

import argparse
import logging
import time

import numpy as np
import torch
from measuring import print_heading, print_row

import hwnn
from hwnn.train import trials
from hwnn.train.convolutional import selection


class Recorder:
    """Keeps the data set, and each descent of the last network that `hwnn.fit` trains."""

    def __init__(self):
        self.net = None
        self._descend_batches = trials.descend_batches
        self._train_and_score = selection._train_and_score
        trials.descend_batches = self._descend
        selection._train_and_score = self._train

    def _train(self, dataset, *arguments, **options):
        self.dataset = dataset
        return self._train_and_score(dataset, *arguments, **options)

    def _descend(self, net, batch_of, count, schedule, rng, **options):
        if net is not self.net:
            self.net = net
            self.phases = []
            self.seconds = 0
        start = time.process_time()
        self._descend_batches(net, batch_of, count, schedule, rng, **options)
        self.seconds += time.process_time() - start
        self.phases.append((batch_of, count, schedule))


def torch_network(net):
    layers = []
    for geometry, filters in zip(net.geometries, net.design.filters, strict=True):
        axes = geometry.axes
        is_image = len(axes) == 2
        padding = [end for axis in reversed(axes) for end in (axis.before, axis.after)]
        if any(padding):
            layers.append((torch.nn.ZeroPad2d if is_image else torch.nn.ZeroPad1d)(padding))
        convolution = torch.nn.Conv2d if is_image else torch.nn.Conv1d
        kernel = [axis.kernel for axis in axes]
        layers.append(convolution(geometry.channels, filters, kernel, [axis.stride for axis in axes]))
        layers.append(torch.nn.ReLU())
    pools = {"average": torch.nn.AdaptiveAvgPool1d, "max": torch.nn.AdaptiveMaxPool1d}
    if net.design.pooling:
        layers.append(pools[net.design.pooling](1))
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(*net.weights[-1].shape))


def tensor(batch):
    """Channels come second, but stay last in memory, which is PyTorch's quicker layout."""
    return torch.from_numpy(np.ascontiguousarray(batch)).movedim(-1, 1)


def train_in_torch(recorder):
    """Return the classes that PyTorch's network gives the test rows, and its seconds of training."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = torch_network(recorder.net)
    seconds = 0
    for batch_of, count, schedule in recorder.phases:
        # hwnn lowers the rate of a layer of many inputs.
        groups = [
            {"params": layer.parameters(), "factor": min(1, 8 / layer.weight[0].numel() ** 0.5)}
            for layer in model
            if hasattr(layer, "weight")
        ]
        adam = torch.optim.Adam(groups, betas=(0.9, 0.99), weight_decay=schedule.l2, fused=True)
        for step in range(schedule.steps):
            inputs, targets = batch_of(rng.integers(count, size=schedule.batch))
            inputs = tensor(inputs)
            classes = torch.from_numpy(targets.argmax(axis=1))
            start = time.process_time()
            for group in adam.param_groups:
                group["lr"] = group["factor"] * schedule.rate * (1 - step / schedule.steps)
            adam.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), classes).backward()
            adam.step()
            seconds += time.process_time() - start
    dataset = recorder.dataset
    with torch.no_grad():
        scores = [model(tensor(dataset.batch(rows))) for rows in np.array_split(dataset.scored, 50)]
    return torch.cat(scores).argmax(dim=1).numpy(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--input-kind")
    parser.add_argument("--board", default="icebreaker")
    parser.add_argument("-o", "--output")
    arguments = vars(parser.parse_args())
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    recorder = Recorder()
    start = time.process_time()
    result = hwnn.fit(**arguments)
    seconds = time.process_time() - start
    answers, torch_seconds = train_in_torch(recorder)
    truth = recorder.dataset.class_numbers[recorder.dataset.scored]

    steps = sum(schedule.steps for _, _, schedule in recorder.phases)
    print_heading(f"{recorder.net.design}; {steps:,} steps", "hwnn, fixed point", "PyTorch, float")
    print_row("Accuracy", f"{result.accuracy:.2%}", f"{np.mean(answers == truth):.2%}")
    for index, (name, score) in enumerate(result.per_class.items()):
        recall = np.mean(answers[truth == index] == index)
        print_row(f"Recall of {name} ({score.rows:,} rows)", f"{score.recall:.1%}", f"{recall:.1%}")
    print_row("CPU s, this network", f"{recorder.seconds:.1f}", f"{torch_seconds:.1f}")
    print_row("CPU s, all of `fit`", f"{seconds:.1f}", "")
    print(f"\n{result.board}\nAn answer takes {result.board.interval:,} cycles.")


if __name__ == "__main__":
    main()
