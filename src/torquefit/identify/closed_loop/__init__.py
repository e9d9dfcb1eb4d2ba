"""Identification through the closed loop, with the reference as the only input."""
