"""What is fitted: physical, hybrid, structured, servo and kinematic models."""
