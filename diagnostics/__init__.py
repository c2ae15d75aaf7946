"""Substitution curves, attacks and certificates, true values, and the linear MDPs.

The public names are in `__init__.pyi`. They load on first use, so that a worker process does not
wait for pandas, SciPy and Matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
