"""Built-in examples, each from data to checked Verilog.

Each demo is a function in `rules`, `backprop`, `convolutional`, `associative` or `stdp`. From a seed it
trains a network, scores it and plots it, and returns an `example.Example`. `running` then checks and exports
that. `hwnn --help` reads the list below, so this module imports nothing.
"""

DEMOS = {
    "digits": "back-propagation reads handwritten digits",
    "vibration": "convolutions find motor faults in raw ADC samples",
    "shapes": "convolutions name shapes, a pixel at a time",
    "gates": "the perceptron rule learns AND, OR, NAND and NOR",
    "xor": "three neurons do what one cannot",
    "convex": "a perceptron ANDs half-planes into a convex region",
    "sine": "tanh neurons approximate a function",
    "rbf": "radial-basis units untangle two spirals",
    "hopfield": "a Hopfield net recalls glyphs from noise",
    "anneal": "annealing finds a graph's maximum cut",
    "competitive": "units find clusters with no labels",
    "hebb": "Hebb's rule links letters to pictures",
    "reinforce": "a thermostat learns from a noisy reward alone",
    "identify": "a network with feedback imitates a dynamic system",
    "inverse": "an inverse model steers a two-link arm",
    "spiking": "integrate-and-fire neurons read digits",
    "stdp": "spiking neurons learn on the chip to find patterns in noise",
    "faults": "accuracy as weight bits flip or neurons stick",
}
LISTING = "\n".join(f"{name:13}{about}" for name, about in DEMOS.items())
