"""Fitting the neural and hybrid torque models."""
