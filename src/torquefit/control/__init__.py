"""Feed-forward, feedback and the limit monitor."""
