"""Estimators, log diagnosis and excitation design."""
