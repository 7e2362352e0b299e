"""Small neural networks as FPGA hardware, checked bit for bit."""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, which keeps start-up quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
