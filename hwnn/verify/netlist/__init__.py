"""Netlists of Yosys's word-level cells, which the simulator and the provers share."""
