"""Kernels for x86 processors, compiled by LLVM when first used: matrix products, and attention in decoding."""
