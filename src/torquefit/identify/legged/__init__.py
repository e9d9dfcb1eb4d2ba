"""The fit of a robot on its feet, whose contact forces are unknown."""
