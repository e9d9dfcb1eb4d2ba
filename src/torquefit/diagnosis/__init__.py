"""What is wrong with a log or a description, each finding with its evidence and its fix."""
