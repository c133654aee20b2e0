"""The fused C++ kernels. Their sources are in `src/`; start at `network.h`."""

from minidp.ops.native.kernels import NativeKernels
from minidp.ops.native.library import instruction_sets

__all__ = ["NativeKernels", "instruction_sets"]
