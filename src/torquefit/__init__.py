"""Robot dynamics identification."""
