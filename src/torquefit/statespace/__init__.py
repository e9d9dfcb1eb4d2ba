"""Continuous-time state-space models of any system: the models, their search and certificates."""
