"""The host link of a core that takes address-events, whose time depends on the data.

Each module extends the one of the same name in the package above. Read `protocol` first.
"""
