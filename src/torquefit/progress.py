"""How long work reports on itself without knowing who listens."""

from collections.abc import Callable, Mapping

Progress = Callable[[str, float], None]
"""Called with the name of the current stage and the fraction that is done, 0 to 1.

Inner work gives the fraction of its own stage. A verb passes that through `overall`, so that its
caller hears the fraction of the whole.
"""

_UNFORESEEN = 0.4
"""The share of the remaining work that a stage is taken to be, where nothing better is known."""


def silent(stage: str, fraction: float) -> None:
    """The progress listener that shows nothing."""


def overall(progress: Progress, shares: Mapping[str, float] | None = None) -> Progress:
    """A listener to stages that tells `progress` one figure, which never goes back.

    Each stage covers a share of what remains when it starts: that in `shares` under the first
    word of its name. So stages may be skipped, or repeated any number of times.
    """
    name, done, start, stop = "", 0.0, 0.0, 0.0

    def listen(stage: str, fraction: float) -> None:
        nonlocal name, done, start, stop
        if stage != name or fraction < done:
            share = (shares or {}).get(stage.partition(" ")[0], _UNFORESEEN)
            name, start, stop = stage, stop, stop + share * (1 - stop)
        done = fraction
        progress(stage, min(start + fraction * (stop - start), stop))

    return listen
