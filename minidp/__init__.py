"""Small, fast machine-learned interatomic potentials."""

import lazy_loader

__version__ = "0.2.0"

# The public names are those in __init__.pyi. Each is imported on first use, so that
# `minidp --help` does not wait for torch. `import *` must work without TorchSim.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("TorchSimModel", "ops")]
