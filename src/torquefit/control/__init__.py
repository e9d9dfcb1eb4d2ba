"""Feed-forward, feedback, the closed-loop simulator and the limit monitor."""
