"""Kinematic calibration: the geometry of a robot, and what bends it, from measured poses."""
