"""A log's rows as the observer takes them, each made from that row and earlier ones only."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torquefit.logs.conditioning import stretches
from torquefit.logs.recording import Recording
from torquefit.mechanics.friction import REFERENCE_TEMPERATURE

_CHUNK = 100_000


class Samples(NamedTuple):
    """The arguments of `Observer.step` for the `rows` of a log. `dt` is 0 after a gap."""

    rows: np.ndarray
    q: np.ndarray
    qd: np.ndarray
    tau: np.ndarray
    dt: np.ndarray
    extras: dict[str, np.ndarray]


def has_speeds(recording: Recording) -> bool:
    """Whether the speed of every joint is logged."""
    speeds = recording.channels.get("qd")
    return speeds is not None and bool(np.isfinite(speeds).any(axis=0).all())


def samples(recording: Recording, speeds: bool, extras: tuple[str, ...]) -> Iterator[Samples]:
    """Pieces of the log in order, without the rows that lack a value.

    Without `speeds`, a sample is the middle of the step from the row before, whose mean speed the
    two positions give exactly. It is known at the later row.
    """
    channels = recording.channels
    whole = np.ones(len(recording), bool)
    for name in ("q", "tau", *["qd"] * speeds, *{"ref"}.intersection(extras)):
        whole &= np.isfinite(channels[name]).all(axis=1)
    known = np.flatnonzero(whole)
    for stretch in stretches(recording.time[known]) if len(known) > 2 else ():
        rows = known[stretch]
        now, before = (rows, rows) if speeds else (rows[1:], rows[:-1])
        time = (recording.time[now] + recording.time[before]) / 2
        dt = np.diff(time, prepend=time[:1])
        for first in range(0, len(now), _CHUNK):
            a, b = before[first : first + _CHUNK], now[first : first + _CHUNK]
            q, tau = ((channels[name][a] + channels[name][b]) / 2 for name in ("q", "tau"))
            if speeds:
                qd = channels["qd"][b]
            else:
                qd = (recording.q[b] - recording.q[a]) / (recording.time[b] - recording.time[a])[
                    :, None
                ]
            more = {name: channels[name][b] if name in channels else q * np.nan for name in extras}
            if "temperature" in more:
                more["temperature"] = np.nan_to_num(more["temperature"], nan=REFERENCE_TEMPERATURE)
            yield Samples(b, q, qd, tau, dt[first : first + _CHUNK], more)
