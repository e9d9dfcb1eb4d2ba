"""Benchmarks. Run one as `python -m benchmarks.NAME`; each prints a Markdown table."""
