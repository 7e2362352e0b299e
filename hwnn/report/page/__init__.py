"""The HTML page about a network and its hardware.

`parts` defines a section. `network`, `accuracy`, `precision` and `hardware` each make some sections, and
`document` runs the check and joins them. `notebook` shows a few of the same parts in Jupyter.
"""
