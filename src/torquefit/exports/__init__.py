"""C packages, FMUs, URDF and MJCF."""
