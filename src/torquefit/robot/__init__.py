"""Robot descriptions and the setup file."""
