"""Recordings, their readers and their conditioning."""
