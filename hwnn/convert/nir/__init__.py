"""NIR, the Neuromorphic Intermediate Representation, in and out. See docs/nir.md.

`importing` calls the rest in this order:

1. `file` reads the HDF5 file, and `graph` flattens, orders and checks its nodes.
2. `recordings` takes the inputs from the user's data, or makes them up.
3. `reference` runs the graph in floating point, node by node.
4. `linearisation` turns the graph into a chain of float layers. `linear_paths` merges what lies between them.
5. `quantisation` gives those layers formats, and `comparison` checks each candidate against the reference.

`exporting` goes the other way, and checks its graph with the same reference.
"""
