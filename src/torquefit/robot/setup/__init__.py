"""The setup file: what a URDF cannot hold, one module per section."""
