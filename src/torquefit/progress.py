"""How long work reports on itself without knowing who listens."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the name of the current stage and the fraction of it that is done, 0 to 1."""


def silent(stage: str, fraction: float) -> None:
    """The progress listener that shows nothing."""
