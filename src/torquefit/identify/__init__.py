"""The families of torque models, and their comparison."""
