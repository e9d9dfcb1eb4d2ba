"""How the program's own processes collect garbage. The library leaves a user's process alone."""

import atexit
import gc


def collect_rarely() -> None:
    """By default, the search for cycles takes a fifth of the time of imports, tracing and plots."""
    gc.set_threshold(200_000, 10, 100)
    atexit.register(gc.freeze)  # The search at exit finds nothing that the system would not free.
