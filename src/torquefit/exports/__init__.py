"""Model files, C packages, URDF and MJCF."""
