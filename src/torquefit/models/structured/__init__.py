"""Models whose terms are each analytical, learned, or both, as in the survey."""
