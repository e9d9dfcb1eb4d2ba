"""Identification of the physical model."""
