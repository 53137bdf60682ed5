"""Liger's further kernels, each beside its formula in plain torch."""
