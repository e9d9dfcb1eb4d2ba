"""Clearance from the floor, the walls of a box, and the robot itself."""
