"""Gaussian-process regression on plain arrays, with kernels trained by marginal likelihood."""
