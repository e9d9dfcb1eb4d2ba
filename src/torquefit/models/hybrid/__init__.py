"""Neural torque models, and physical models with a guarded learned correction."""
