"""Training of learned systems."""
