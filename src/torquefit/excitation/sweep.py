"""A motion for finding the gears' resonances: slow and wide, with a small quick shake on top.

The slow part keeps every drive sliding, so that friction does not hide the resonances, and takes
the robot through poses in which they differ. The shake is a multisine with other phases for each
joint. It holds all frequencies at all times, and so builds no resonance up as a chirp does.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BPoly

from torquefit.errors import InputError
from torquefit.excitation.design import LONGEST_PERIOD, MotionDesign, feasible
from torquefit.excitation.envelope import Envelope
from torquefit.excitation.search import MotionSearch
from torquefit.logs.motion import Motion
from torquefit.motion.fourier import ORDERS, RestBasis
from torquefit.motion.trajectory import Trajectory
from torquefit.progress import Progress

_LOWEST, _HIGHEST, _SPACING = 3.0, 70.0, 0.5
"""In Hz. The shake repeats every two seconds."""
_ROWS_PER_WAVE = 8
_WIDE = 0.3
"""The top frequency of the slow part, in Hz."""
_SLOW_SHARE = 0.85
_SHAKE_SPEED = 0.04
"""The shake's RMS speed over the limit: small beside the slow part's, so that no drive sticks."""
RISE = 0.002
"""In s, of the acceleration, where no jerk is stated. The shake is only about 1 mrad wide."""
_FADE = BPoly(np.repeat([[0.0], [1.0]], ORDERS, axis=0), [0, 1])
_FADE_SECONDS = 0.5


@dataclass(frozen=True)
class SweepDesign(MotionDesign):
    """`amplitudes`, (frequencies, n), are the shake's, complex and in rad or m, at `hertz`."""

    hertz: np.ndarray
    amplitudes: np.ndarray

    def trajectory(self, rate: float, slowdown: float = 1.0) -> Trajectory:
        slow = super().trajectory(rate, slowdown)
        time, end = slow.time / slowdown, sum(each.basis.period for each in self.periods)
        edge = np.minimum(time, end - time).clip(0) / _FADE_SECONDS
        way = np.where(time < end / 2, 1, -1) / _FADE_SECONDS
        fade = [_FADE(edge.clip(0, 1), order) * way**order for order in range(ORDERS)]
        rates, shake = 2j * np.pi * self.hertz, np.zeros((ORDERS, *slow.motion.q.shape))
        for rows in np.array_split(np.arange(len(time)), 1 + len(time) // 8192):
            waves = np.exp(time[rows, None] * rates)
            shake[:, rows] = [(waves * rates**k @ self.amplitudes).real for k in range(ORDERS)]
        jets = [
            slow.motion[order]
            + sum(
                math.comb(order, k) * fade[k][:, None] * shake[order - k] for k in range(order + 1)
            )
            / slowdown**order
            for order in range(ORDERS)
        ]
        return replace(slow, motion=Motion(*jets))


def sweep_design(
    envelope: Envelope,
    start: np.ndarray,
    *,
    duration: float,
    rate: float,
    seed: int,
    progress: Progress,
) -> SweepDesign:
    """The slow part is a random one, and the shake is the largest that `envelope` then allows.

    Torques are those of a rigid robot, which takes more than an elastic one above its resonances.
    """
    hertz = np.arange(_LOWEST, min(_HIGHEST, rate / _ROWS_PER_WAVE), _SPACING)
    if len(hertz) < 20:
        raise InputError(f"--rate {rate:g} is too slow to shake the robot. It needs 125 or more.")
    count, rng, limits = (
        math.ceil(duration / LONGEST_PERIOD),
        np.random.default_rng(seed),
        envelope.limits,
    )
    basis = RestBasis(duration / count, max(3, round(_WIDE * duration / count)))
    search, periods = MotionSearch(envelope, basis, start), []
    for index in range(count):
        progress("Designing the motion", index / (count + 1))
        drawn = search.motion(search.settle(search.draw(rng)))
        periods.append(feasible(envelope, drawn, rate).scaled(_SLOW_SHARE))
    # The acceleration rises slowly with the frequency, as a position loop passes less of it.
    speeds = hertz[:, None] ** -0.75 * np.exp(2j * np.pi * rng.random((len(hertz), len(start))))
    speeds *= (
        _SHAKE_SPEED * limits.velocity * envelope.free / np.sqrt(np.sum(np.abs(speeds) ** 2, 0) / 2)
    )
    design = SweepDesign(periods, 1.0, 1.0, 0, hertz, speeds / (2 * np.pi * hertz[:, None]))
    own = envelope.restrictions
    for _ in range(40):
        trajectory = design.trajectory(rate)
        breaches = own.violations(trajectory, 0.0)
        if not (breaches or envelope.breaches(trajectory)):
            return design
        # A joint's torque may come from the others' shake too.
        rates = {each.joint for each in breaches if each.quantity != "torque"} & {*own.joints}
        shrunk = np.isin(own.joints, [*rates]) if rates else True
        design = replace(design, amplitudes=design.amplitudes * np.where(shrunk, 0.85, 1.0))
    raise InputError(
        f"The limits leave no room to shake the robot: {envelope.breaches(trajectory)[0]}. Raise "
        "that limit under [joints.NAME] for this motion."
    )
