"""The rows in which logged positions show what friction does.

Around a reversal a joint sticks and breaks away faster than filtered or quantised positions can
follow. Friction then seems to turn late, early or gradually, and a fit to those rows finds a fifth
too little dry friction, too much damping, and terms that the robot lacks.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from torquefit.estimation.runs import Run
from torquefit.logs.conditioning import Cutoff
from torquefit.numerics.arrays import JointMatrix

SLOW = 0.2
"""Below this share of its typical speed, a drive may be sticking."""
_LONGEST_BLUR = 0.3
"""In s. A filter blurs an event over a period of its cutoff, but most of that lies within this."""
_LEAST_SLIDING, _FEWEST_ROWS = 0.1, 30
"""A joint must slide for this share of the rows in which it does not rest, and for so many."""
_SHORTEST_REST = 0.25
"""In s from the nearest sliding. A servo takes about so long to settle."""


def sliding_and_resting(
    runs: Sequence[Run], cutoff: Cutoff, coupling: JointMatrix
) -> tuple[tuple[Run, ...], tuple[Run, ...]]:
    """The runs, weighted to where all drives of a joint clearly slide, and to where one rests.

    The weights rise smoothly, as a sharp edge would let in the fast torques that the filtered
    positions lack. A joint that hardly ever slides keeps all its rows.
    """
    speeds = [run.motion.qd @ coupling.T for run in runs]
    typical = np.concatenate([v[run.use] for v, run in zip(speeds, runs, strict=True)]).std(axis=0)
    cutoffs = cutoff if isinstance(cutoff, tuple) else (cutoff,) * len(coupling)
    acts = coupling.T != 0
    sliding, resting = [], []
    for run, speed in zip(runs, speeds, strict=True):
        step = float(np.median(run.dt[1:]))
        blur = np.clip([1 / (each or np.inf) for each in cutoffs], None, _LONGEST_BLUR)
        blur = np.maximum(blur, 2 * step)
        slow = np.abs(speed) <= SLOW * typical
        slow[1:] |= speed[1:] * speed[:-1] < 0
        slides = _rise(_rows_from(slow) * step / blur)
        rests = _rise((_rows_from(~slow) * step - _SHORTEST_REST) / blur - 1)
        sliding.append(np.column_stack([slides[:, own].min(axis=1) for own in acts]))
        resting.append(np.column_stack([rests[:, own].max(axis=1) for own in acts]))
    slid, rested = (
        sum((each * run.settled).sum(axis=0) for each, run in zip(weights, runs, strict=True))
        for weights in (sliding, resting)
    )
    awake = sum(run.settled.sum(axis=0) for run in runs) - rested
    rare = slid < np.maximum(_LEAST_SLIDING * awake, _FEWEST_ROWS)

    def weighted(weights: list[np.ndarray], otherwise: float) -> tuple[Run, ...]:
        pairs = zip(runs, weights, strict=True)
        return tuple(replace(r, weight=r.weight * np.where(rare, otherwise, w)) for r, w in pairs)

    return weighted(sliding, 1.0), weighted(resting, 0.0)


def _rows_from(marked: np.ndarray) -> np.ndarray:
    """In each column, the distance to the nearest marked row; ∞ if there is none."""
    return np.column_stack(
        [distance_transform_edt(~c) if c.any() else np.full(len(c), np.inf) for c in marked.T]
    )


def _rise(share: np.ndarray) -> np.ndarray:
    """From 0 at 0 to 1 at 1, with no slope at either end."""
    share = np.clip(share, 0, 1)
    return share**2 * (3 - 2 * share)
