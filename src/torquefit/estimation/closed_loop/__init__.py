"""A robot and its drives simulated from a logged reference, and fitted to what was measured."""
