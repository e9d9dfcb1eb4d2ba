"""A motion for identifying position servos: wide, then crawling, then quick."""

import math

import numpy as np

from torquefit.excitation.design import LONGEST_PERIOD, MotionDesign, feasible
from torquefit.excitation.envelope import Envelope
from torquefit.excitation.search import MotionSearch
from torquefit.logs.motion import Motion
from torquefit.motion.fourier import FourierMotion, RestBasis, sampled
from torquefit.progress import Progress

_WIDE, _QUICK = 0.5, 4.0
"""The top frequencies in Hz. The second is beyond the bandwidth of common servos."""
_ROWS_PER_WAVE = 8
_CRAWL = 0.1
"""Of the wide motion's size: slow enough for the joints to stick at each reversal."""
RISE = 0.03
"""In s, of the acceleration: well below what a step of its command asks of any servo."""
_DRAWS = 8
_FIGURE_RATE = 100.0


def servo_design(
    envelope: Envelope,
    start: np.ndarray,
    *,
    duration: float,
    rate: float,
    seed: int,
    progress: Progress,
) -> MotionDesign:
    """Each part is the most informative of a few random ones within `envelope`.

    The wide part varies the load and the speed, for the gain, the damping and the friction. The
    crawl shows sticking, a dead band and backlash. The quick part spends the acceleration limit
    on all frequencies alike, for the delay, the armature and a ramped target.
    """
    rounds, rng = math.ceil(duration / (3 * LONGEST_PERIOD)), np.random.default_rng(seed)
    period, top = duration / (3 * rounds), min(_QUICK, rate / _ROWS_PER_WAVE)
    wide, quick = (
        MotionSearch(envelope, RestBasis(period, max(4, round(period * hertz))), start)
        for hertz in (_WIDE, top)
    )

    def drawn(search: MotionSearch, size: float = 1.0) -> FourierMotion:
        return search.motion(search.settle(search.draw(rng))).scaled(size)

    periods: list[FourierMotion] = []
    for index, (search, size) in enumerate([(wide, 1.0), (wide, _CRAWL), (quick, 1.0)] * rounds):
        progress("Designing the motion", index / (3 * rounds))
        best = min(
            (drawn(search, size) for _ in range(_DRAWS)), key=lambda m: _variance([*periods, m])
        )
        periods.append(feasible(envelope, best, rate))
    others = [_variance([drawn(wide) for _ in periods]) for _ in range(_DRAWS)]
    return MotionDesign(periods, _variance(periods), float(np.median(others)), 4 * len(start))


def _variance(periods: list[FourierMotion]) -> float:
    """The geometric mean over a plain servo's values, up to a constant.

    A joint's lag is (armature q̈ + damping q̇ + friction sign q̇) / kp. A delay adds a multiple of
    each term's derivative, of which only that of q̈ is a new column.
    """
    motion: Motion = sampled(periods, _FIGURE_RATE).motion
    columns = np.stack([motion.qddd, motion.qdd, motion.qd, np.sign(motion.qd)], axis=-1)
    information = np.einsum("rja,rjb->jab", columns, columns)
    return float(np.exp(-np.linalg.slogdet(information + 1e-12 * np.eye(4))[1].mean() / 4))
