"""The plant and the closed loop."""
