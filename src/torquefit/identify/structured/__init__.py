"""Estimators for the structured models, and their presets for `fit --model`."""
