"""Parameter spaces, splits, optimisers and uncertainty, shared by every kind of fit."""
