"""Calling the fused C++ kernels, whose sources are in `cpp/`."""

from minidp.native.kernels import NativeKernels
from minidp.native.library import chosen_instruction_set, instruction_sets

__all__ = ["NativeKernels", "chosen_instruction_set", "instruction_sets"]
