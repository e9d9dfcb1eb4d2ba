"""Kinematics, rigid-body dynamics, friction, stiffness and constraints."""
