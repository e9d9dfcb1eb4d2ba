"""Trajectories, paths and inverse kinematics."""
