"""How fast a curve of the joints can be driven within the limits.

The motion is q(s(u(t/T))). The profile u starts and stops it, the warp s slows it where the curve
is demanding, and the duration T is the shortest at which no limit is exceeded.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.optimize import brentq, minimize

from torquefit.errors import InputError
from torquefit.logs.conditioning import steps
from torquefit.logs.motion import Motion
from torquefit.motion.chain import Chain
from torquefit.motion.profile import Profile, compose
from torquefit.motion.restrictions import Restrictions
from torquefit.numerics.splines import derivative

SHORTEST_SMOOTHING = 0.004
"""The snap never changes in less than this many seconds, whatever the jerk limit allows."""
_MARGIN = 1.001  # On the duration, for the peaks between samples.
_SLOWEST = 1000.0  # Times the kinematic duration; a torque that is still too high is static.
_EVEN_NEED = 0.01  # A warp gains nothing where the demand along the curve varies by less.
_LEAST_NEED = 0.05  # Of the mean: keeps the warp from rushing through a place that asks nothing.
_EVEN = make_interp_spline([0.0, 1.0], [0.0, 1.0], 1)
_GENTLE = Profile(cruise=2.0, rounding=0.7)


@dataclass(frozen=True)
class Timed:
    """One move. `bound` names what keeps it from being faster."""

    curve: BSpline
    warp: BSpline = _EVEN
    profile: Profile = _GENTLE
    duration: float = 1.0
    bound: str = ""

    def motion(self, fractions: np.ndarray) -> Motion:
        """The motion at `fractions` of the duration."""
        jet = compose(self.curve, compose(self.warp, self.profile(fractions)))
        return Motion(*(value / self.duration**order for order, value in enumerate(jet)))


@dataclass(frozen=True)
class Timing:
    """The search for the fastest way along `curve`. `speed` caps the tool's, in m/s."""

    chain: Chain
    curve: BSpline
    restrictions: Restrictions
    speed: float
    place: str

    def solve(self, allowed: float | None = None) -> Timed:
        """The fastest timing, or a gentler one if that takes no more than `allowed` seconds."""
        self._check_holding()
        if allowed is not None:
            gentle = self._verified(Timed(self.curve))
            if gentle.duration <= allowed:
                return gentle
        candidates = []
        for warp in self._warps():
            move = Timed(self.curve, warp)

            def shaped(logs: np.ndarray, move: Timed = move) -> Timed:
                return replace(move, profile=Profile(*np.exp(logs)))

            def seconds(logs: np.ndarray) -> float:
                return self._shortest(shaped(logs), len(self._grid) // 8).duration

            first = min((np.array([cruise, -1.5]) for cruise in (0.0, 1.0, 2.5, 4.5)), key=seconds)
            simplex = first + 0.7 * np.array([[0, 0], [1, 0], [0, -1]])
            options = {"initial_simplex": simplex, "maxfev": 45, "xatol": 0.03, "fatol": np.inf}
            bounds = [(-0.5, 9), (-5, 0)]
            best = minimize(seconds, first, method="Nelder-Mead", bounds=bounds, options=options)
            candidates.append(self._verified(shaped(best.x)))
        return min(candidates, key=lambda move: move.duration)

    def _verified(self, move: Timed) -> Timed:
        """`move` with a duration found on far more samples than the search can afford."""
        move = self._shortest(move, 2 * len(self._grid))
        return replace(move, duration=move.duration * _MARGIN)

    @cached_property
    def _grid(self) -> np.ndarray:
        return np.linspace(0, 1, int(np.clip(8 * len(self.curve.t), 1024, 2**15)))

    @cached_property
    def _tool_rate(self) -> np.ndarray:
        """|dp/ds| on the grid, in m."""
        jacobian = self.chain.kinematics(self.curve(self._grid)).jacobian[:, :3] * self.chain.reach
        rates = np.einsum("kij,kj->ki", jacobian, self.curve(self._grid, 1) / self.chain.unit)
        return np.linalg.norm(rates, axis=1)

    def _needs(self, rates: list[np.ndarray], tool: np.ndarray) -> np.ndarray:
        """(3n + 1, k): by how much time must stretch for each limit. The r-th derivative ∝ T⁻ʳ."""
        limits = self.restrictions.limits
        velocity, acceleration, jerk = (np.abs(rate @ self.restrictions.matrix.T) for rate in rates)
        needs = [
            velocity / limits.velocity,
            np.sqrt(acceleration / limits.acceleration),
            np.cbrt(jerk / limits.jerk),
            tool[:, None] / self.speed,
        ]
        return np.hstack(needs).T

    def _warps(self) -> list[BSpline]:
        """Maps u → s under which an even pace comes about equally close to the limits everywhere.

        The control points lie on the exact map, so each spline is a monotone smoothing of it.
        """
        rates = [derivative(self.curve, self._grid, order) for order in (1, 2, 3)]
        need = self._needs(rates, self._tool_rate).max(axis=0)
        if np.ptp(need) <= _EVEN_NEED * need.max():
            return [_EVEN]
        need = np.maximum(need, _LEAST_NEED * need.mean())
        spent = np.concatenate([[0], np.cumsum(need[1:] + need[:-1])])
        warps = [_EVEN]
        for pieces in (12, 48, max(192, len(self._grid) // 16)):
            knots = np.pad(np.linspace(0, 1, pieces + 1), 5, mode="edge")
            sites = np.convolve(knots[1:-1], np.ones(5) / 5, "valid")
            warps.append(BSpline(knots, np.interp(sites, spent / spent[-1], self._grid), 5))
        return warps

    def _shortest(self, move: Timed, samples: int) -> Timed:
        """`move`, whose duration is 1, with the shortest one that keeps the limits."""
        fractions = move.profile.samples(samples)
        s = compose(move.warp, move.profile(fractions))
        jet = compose(move.curve, s)
        tool = np.interp(s[0], self._grid, self._tool_rate) * s[1]
        needs = [*self._needs(list(jet[1:4]), tool).max(axis=1)]
        needs.append(SHORTEST_SMOOTHING / move.profile.widths[-1])
        joints = self.restrictions.axes
        names = [
            f"{joint} {what}" for what in ("velocity", "acceleration", "jerk") for joint in joints
        ]
        duration, bound = float(max(needs)), [*names, "tool speed", "smoothness"][np.argmax(needs)]

        def load(seconds: float) -> np.ndarray:
            motion = Motion(*(value / seconds**order for order, value in enumerate(jet)))
            return self._load(motion, steps(fractions * seconds)).max(axis=0)

        if self.restrictions.torque and load(duration).max() > 1:
            slow = 2 * duration
            while (worst := load(slow)).max() > 1:
                if slow > _SLOWEST * duration:
                    raise InputError(
                        f"{self.place}: {joints[np.argmax(worst)]} exceeds its torque limit at any "
                        "speed, once friction is added. Lighten the payload or move the path."
                    )
                slow *= 2
            duration = brentq(lambda seconds: load(seconds).max() - 1, slow / 2, slow, rtol=2e-4)
            bound = f"{joints[np.argmax(load(duration))]} torque"
        return replace(move, duration=duration, bound=bound)

    def _load(self, motion: Motion, dt: np.ndarray) -> np.ndarray:
        """Torque as a fraction of its limit, (k, n)."""
        own = self.restrictions
        assert own.torque is not None
        return np.abs(own.torque(motion, dt) @ own.load.T) / own.limits.torque

    def _check_holding(self) -> None:
        """No timing helps where the robot cannot even stand."""
        if self.restrictions.torque is None:
            return
        q = self.curve(self._grid)
        load = self._load(Motion(q, *[np.zeros_like(q)] * 4), np.zeros(len(q)))
        if (over := ~(load < 1)).any():
            row, joint = np.argwhere(over)[0]
            point = ", ".join(f"{x:z.4f}" for x in self.chain.kinematics(q[row][None]).position[0])
            limit = self.restrictions.limits.torque[joint]
            raise InputError(
                f"{self.place}: from ({point}) m on, {self._grid[row]:.1%} of the way, "
                f"{self.restrictions.axes[joint]} needs more than its torque limit of {limit:.4g} "
                f"just to stand still (up to {load[:, joint].max() * limit:.4g}). "
                "Lighten the payload or move the path."
            )
