"""NIR, the Neuromorphic Intermediate Representation, in and out. See docs/nir.md.

`importing` calls the rest in this order:

1. `file` reads the file by way of `hdf5`. `graph` flattens and orders its nodes, which `nodes` checks.
2. `recordings` takes the inputs from the user's data, or makes them up.
3. `reference` runs the graph in floating point, node by node.
4. `linearisation` turns the graph into a chain of float layers. `linear_paths` merges what lies between them.
5. `search` tries formats. `quantisation` builds each candidate, and `comparison` checks it.

`exporting` goes the other way by `translation`, and checks its graph with the same reference.
"""
