"""Position servos identified from commands and positions, and commands that make them follow."""
