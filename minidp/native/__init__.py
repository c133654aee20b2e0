"""Calling the fused C++ kernels, whose sources are in `cpp/`."""
