"""Learned models of any system with inputs and outputs."""
