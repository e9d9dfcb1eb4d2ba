"""The link to a running robot, and a simulated one to try it on."""
