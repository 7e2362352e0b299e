"""The textbook learning rules: all but the usual back-propagation and the Hopfield net's.

`updates` has one step of each rule on plain arrays. `perceptron`, `linear`, `competitive` and `radial` train
float models with them, and `precision` quantises any of those. `catalogue`, the entry point, lists the rules.
"""
