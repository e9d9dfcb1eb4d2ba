"""Physical, state-space, structured and hybrid models."""
