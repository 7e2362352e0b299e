"""Spiking training: accuracy and CPU time, beside the same network in snnTorch.

Usage: python benchmarks/spiking_training.py DATA [--bin T] [--input-kind K] [--board B] [--seed N] [-o NET]

DATA is an .npz file of classes with test rows. `hwnn.fit` runs with `neuron="lif"` and its defaults. snnTorch
then trains the design that it chose on one thread, from the same weights, with the same batches, rates,
surrogate and spike penalty. It stays in floats, and its synapses take all steps in one product, as hwnn's
do. Both times include the making of batches by hwnn's encoder and augmentation.
"""

import argparse
import time

import numpy as np
import snntorch
import torch
from measuring import print_heading, print_row
from snntorch import surrogate

import hwnn
from hwnn.train import trials


class Recorder:
    """Keeps the trainer, the first weights, and each descent of the last network that `hwnn.fit` trains."""

    def __init__(self):
        self.net = None
        self._descend_batches = trials.descend_batches
        trials.descend_batches = self._descend
        final = trials.DesignTrainer.final

        def recorded_final(trainer, design, *arguments, **options):
            self.trainer = trainer
            self.design = design
            return final(trainer, design, *arguments, **options)

        trials.DesignTrainer.final = recorded_final

    def _descend(self, net, batch_of, count, schedule, rng, **options):
        if net is not self.net:
            self.net = net
            self.start = [[array.copy() for array in net.layer(index)] for index in range(net.depth)]
            self.phases = []
            self.seconds = 0
        start = time.process_time()
        self._descend_batches(net, batch_of, count, schedule, rng, **options)
        self.seconds += time.process_time() - start
        self.phases.append((batch_of, count, schedule))


class TorchNet(torch.nn.Module):
    def __init__(self, net, start):
        super().__init__()
        self.gain = net.steps * net.output_gain
        self.hidden, self.last = (torch.nn.Linear(*weights.shape) for weights, _ in start)
        for layer, (weights, bias) in zip((self.hidden, self.last), start, strict=True):
            layer.weight.data = torch.from_numpy(weights.T.copy())
            layer.bias.data = torch.from_numpy(bias)
        self.neurons = snntorch.Leaky(1 - net.neuron.leak, spike_grad=surrogate.fast_sigmoid(2))

    def forward(self, inputs):
        """Return the scores and the mean rate of spikes."""
        potentials = self.neurons.reset_mem()
        spikes = []
        for sums in self.hidden(torch.from_numpy(inputs)):
            fired, potentials = self.neurons(sums, potentials)
            spikes.append(fired)
        rates = torch.stack(spikes).mean(dim=0)
        return self.last(rates) * self.gain, rates.mean()


def train_in_snntorch(recorder):
    """Return the accuracy and the CPU seconds of training."""
    model = TorchNet(recorder.net, recorder.start)
    rng = np.random.default_rng(0)
    start = time.process_time()
    for batch_of, count, schedule in recorder.phases:
        # hwnn slows the weights of a layer with many inputs.
        groups = [
            {"params": [layer.weight], "lr": schedule.rate * min(1, 8 / layer.in_features**0.5)}
            for layer in (model.hidden, model.last)
        ]
        groups.append({"params": [model.hidden.bias, model.last.bias], "weight_decay": 0})
        adam = torch.optim.Adam(groups, schedule.rate, (0.9, 0.99), weight_decay=schedule.l2)
        rates = torch.optim.lr_scheduler.LinearLR(adam, 1, 0, schedule.steps)
        for _ in range(schedule.steps):
            inputs, targets = batch_of(rng.integers(count, size=schedule.batch))
            scores, rate = model(inputs)
            loss = torch.nn.functional.cross_entropy(scores, torch.from_numpy(targets))
            adam.zero_grad()
            (loss + recorder.net.spike_penalty * rate).backward()
            adam.step()
            rates.step()
    seconds = time.process_time() - start

    dataset = recorder.trainer._labelled
    with torch.no_grad():
        scores = recorder.trainer.outputs(recorder.design, lambda x: model(x)[0].numpy(), dataset.scored)
    return dataset.score(dataset.answers(scores), dataset.scored), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("--bin", type=float)
    parser.add_argument("--input-kind")
    parser.add_argument("--board")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output")
    options = vars(parser.parse_args())
    torch.set_num_threads(1)
    # Adam's moments for inputs that never spike would otherwise become subnormal, and slow snnTorch down.
    torch.set_flush_denormal(True)

    recorder = Recorder()
    start = time.process_time()
    result = hwnn.fit(options.pop("data"), neuron="lif", force=True, **options)
    whole = time.process_time() - start
    batches = sum(schedule.steps for _, _, schedule in recorder.phases)
    print(f"{recorder.design}; {batches:,} batches of {recorder.trainer.batch_rows}")
    print(result.board or "")
    accuracy, seconds = train_in_snntorch(recorder)
    print_heading("Trainer", "Test accuracy", "Training, CPU s", "With reading, trials and scoring")
    print_row("hwnn, exact model", f"{result.accuracy:.2%}", f"{recorder.seconds:.1f}", f"{whole:.1f}")
    print_row("snnTorch, floats", f"{accuracy:.2%}", f"{seconds:.1f}", "")


if __name__ == "__main__":
    main()
