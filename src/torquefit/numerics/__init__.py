"""Integrators, metrics and the C compiler."""
