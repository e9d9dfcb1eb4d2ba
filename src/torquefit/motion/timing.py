"""The fastest way along a stroke within the restrictions.

With x = u̇², speeds and accelerations are linear in x, and torques and jerks nearly so. The time
is minimised over the x at some hundred nodes, in a few rounds that each linearise anew. Even
samples of that motion are then the control points of a quintic B-spline. Its derivatives are
means of theirs, so it has four continuous ones and keeps the limits but for a remainder, by which
the limits are tightened where it occurs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.ndimage import maximum_filter1d

from torquefit.errors import InputError
from torquefit.logs.motion import Motion
from torquefit.motion.chain import Chain
from torquefit.motion.interior_point import minimised
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.shaping import UNSHAPED, Shaper
from torquefit.motion.stroke import Jet, Stroke

_FEWEST_NODES, _MOST_NODES = 360, 12_000
_ROUNDS, _REPAIRS = 12, 3
_SETTLED = 2e-3  # A round or a repair that gains less than this share of the time is the last.
_SMOOTHING = (0.0015, 0.004)
"""The least time between control points, in s, for a short move and for one of 0.6 s or more."""
_OF_RISE = 0.12  # That time is also this share of an acceleration's rise, which bounds the snap.
_MARGIN = 1.0005  # On the duration, for the peaks between samples.
_POWERS = {"velocity": 1, "acceleration": 2, "jerk": 3, "torque": 2, "speed": 1}
"""Each quantity falls with about this power of the duration."""


def _smoothed(points: np.ndarray) -> BSpline:
    """From 0 to 1 over the times 0 to 1, at rest at both ends. It takes four steps more."""
    knots = np.arange(-5, len(points) + 9) / (len(points) + 3)
    return BSpline(knots, np.pad(points, 4, mode="edge"), 5)


@dataclass(frozen=True)
class Timed:
    """One stroke: its `progress` takes `seconds`, and is then shaped.

    `bound` names what keeps it from being faster.
    """

    stroke: Stroke
    seconds: float
    shaper: Shaper = UNSHAPED
    progress: BSpline = _smoothed(np.linspace(0, 1, 9))  # noqa: RUF009
    bound: str = ""

    @property
    def duration(self) -> float:
        """In s."""
        return self.seconds + float(self.shaper.delays[-1])

    def lasting(self, duration: float) -> "Timed":
        """The same move, stretched in time but for its shaper."""
        return replace(self, seconds=duration - float(self.shaper.delays[-1]))

    def pace(self, time: np.ndarray) -> Jet:
        """The jet of u at `time`, (k,) in s."""
        jet = np.zeros((5, len(time)))
        for delay, weight in zip(*self.shaper, strict=True):
            own = (time - delay) / self.seconds
            moving = (own > 1e-12) & (own < 1 - 1e-12)
            jet[0] += weight * (own >= 1 - 1e-12)
            for order in range(5):
                jet[order, moving] += (
                    weight * self.progress(own[moving], order) / self.seconds**order
                )
        return [np.maximum.accumulate(jet[0]).clip(0, 1), *jet[1:]]


class _Profile(NamedTuple):
    """x = u̇² at the nodes `u`. In between, ü is constant."""

    u: np.ndarray
    x: np.ndarray

    @property
    def steps(self) -> np.ndarray:
        speed = np.sqrt(self.x)
        return 2 * np.diff(self.u) / (speed[1:] + speed[:-1])

    @property
    def times(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.steps))

    def at(self, time: np.ndarray) -> "_Profile":
        """With its nodes at `time`, which runs from the start to the end."""
        times, speed = self.times, np.sqrt(self.x)
        left = (times.searchsorted(time, "right") - 1).clip(0, len(times) - 2)
        reached = np.interp(time, times, speed)
        u = self.u[left] + (time - times[left]) * (speed[left] + reached) / 2
        u[-1], reached[-1] = 1.0, 0.0
        return _Profile(u, reached**2)


@dataclass(frozen=True)
class Timing:
    """The search along `stroke`. `speeds` cap the tool's in each move, in m/s."""

    chain: Chain
    stroke: Stroke
    restrictions: Restrictions
    speeds: np.ndarray
    shaper: Shaper
    place: str

    def solve(self, allowed: float | None = None) -> Timed:
        """The fastest timing, or a gentler one that takes `allowed` seconds if that is possible."""
        self._check_holding()
        if allowed is not None and allowed > self.shaper.delays[-1]:
            gentle = Timed(self.stroke, 1.0, self.shaper).lasting(allowed)
            if _stretch(self._shares(gentle)) <= 1:
                return gentle
        profile, axes = self._guess(), len(self.restrictions.axes)
        room = {name: np.ones((2, len(profile.u), axes)) for name in _POWERS}
        for _ in range(_ROUNDS):
            before, profile = profile.times[-1], self._improved(self._respaced(profile), room)
            if abs(profile.times[-1] / before - 1) < _SETTLED:
                break
        found = []
        for repair in range(_REPAIRS + 1):
            timed = self._timed(profile)
            shares = self._shares(timed)
            found.append(self._within(timed, shares))
            if found[-1].seconds < (1 + 2 * _SETTLED) * timed.seconds or repair == _REPAIRS:
                break
            self._tighten(room, profile, timed, shares)
            profile = self._improved(profile, room)
        return min(found, key=lambda each: each.seconds)

    @cached_property
    def _along(self) -> tuple[np.ndarray, Jet]:
        u = self.stroke.samples()
        return u, self.stroke.at(u)

    @cached_property
    def _tool_rate(self) -> np.ndarray:
        """|dp/du| over the cap on the tool's speed, at the samples."""
        (u, jet), chain = self._along, self.chain
        if np.isinf(self.speeds).all():
            return np.zeros(len(u))
        jacobian = chain.kinematics(jet[0]).jacobian[:, :3] * chain.reach
        rates = np.linalg.norm(np.einsum("kij,kj->ki", jacobian, jet[1] / chain.unit), axis=1)
        # A blend keeps to the lower cap of its two moves.
        caps = np.full(len(u), np.inf)
        for pace, speed in zip(self.stroke.paces, self.speeds, strict=True):
            caps[(u >= pace.x[0] - 1e-9) & (u <= pace.x[-1] + 1e-9) & (caps > speed)] = speed
        return rates / caps

    @cached_property
    def _need(self) -> np.ndarray:
        """At the samples, the 1 / u̇ that the limits ask for at an even pace."""
        own, jet = self.restrictions, self._along[1]
        limits = (own.limits.velocity, own.limits.acceleration, own.limits.jerk)
        needs = [
            (np.abs(jet[order] @ own.matrix.T) / limit).max(axis=1) ** (1 / order)
            for order, limit in enumerate(limits, 1)
        ]
        need = np.max([*needs, self._tool_rate], axis=0)
        return np.maximum(need, 0.02 * need.mean())

    def _guess(self) -> _Profile:
        """A start that is slow where the curve is demanding, with a half wave as its pace."""
        (u, jet), own = self._along, self.restrictions
        spent = np.append(0, np.cumsum(np.diff(u) * (self._need[1:] + self._need[:-1]) / 2))
        way = np.abs(np.diff(own.positions(jet[0]), axis=0)).sum(axis=0)
        ramps = np.sqrt(way / own.limits.acceleration), np.cbrt(way / own.limits.jerk)
        seconds = max(spent[-1], 2 * np.max(ramps[0]), 3 * np.max(ramps[1]))
        knots = sum(len(curve.t) + 40 for curve in self.stroke.curves)
        angle = np.linspace(0, np.pi, int(np.clip(2 * knots, _FEWEST_NODES, _MOST_NODES)) + 1)
        nodes = np.interp((1 - np.cos(angle)) / 2 * spent[-1], spent, u)
        speed = np.sin(angle) * np.pi / 2 * spent[-1] / seconds / np.interp(nodes, u, self._need)
        return _Profile(nodes, np.append(speed[:-1], 0) ** 2)

    @cached_property
    def _turned(self) -> np.ndarray:
        """The angle by which the curve's direction has turned, at the samples."""
        tangent = self._along[1][1] / self.chain.unit
        tangent = tangent / (np.linalg.norm(tangent, axis=1, keepdims=True) + 1e-300)
        return np.append(0, np.cumsum(np.linalg.norm(np.diff(tangent, axis=0), axis=1)))

    def _respaced(self, profile: _Profile) -> _Profile:
        """With nodes that are even in time, and some more where the curve turns."""
        times, turned = profile.times, np.interp(profile.u, self._along[0], self._turned)
        weight = times / times[-1] + 0.25 * turned / max(turned[-1], np.pi)
        return profile.at(np.interp(np.linspace(0, weight[-1], len(times)), weight, times))

    def _improved(self, profile: _Profile, room: dict[str, np.ndarray]) -> _Profile:
        """The fastest profile under the limits as linearised at `profile`, times `room`.

        The unknowns are z = x over the present x. A node's rows act on it and its two neighbours,
        and are in shares of their limits.
        """
        (u, x), steps, own = profile, profile.steps, self.restrictions
        limits, speed = own.limits, np.sqrt(x)
        here = [each @ own.matrix.T for each in self.stroke.at(u)[1:4]]
        ahead = np.column_stack([0 * steps, -x[:-1], x[1:]]) / (2 * np.diff(u))[:, None]
        mean = np.column_stack([0 * steps, x[:-1], x[1:]]) / 2
        middle = self.stroke.at((u[1:] + u[:-1]) / 2)
        first, second = (each @ own.matrix.T / limits.acceleration for each in middle[1:3])

        def over_steps(by_rate: np.ndarray, by_x: np.ndarray) -> np.ndarray:
            rows = by_rate[..., None] * ahead[:, None] + by_x[..., None] * mean[:, None]
            return np.pad(rows, ((0, 1), (0, 0), (0, 0)))

        def both_ways(rows: np.ndarray, bounds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
            return [(rows, bounds[0]), (-rows, bounds[1])]

        needs = [np.abs(here[0]) / limits.velocity / room["velocity"].min(axis=0)]
        needs.append(np.interp(u, self._along[0], self._tool_rate)[:, None] / room["speed"][0])
        alone, count = np.array([0, 1.0, 0]), len(u)
        parts = [
            ((np.hstack(needs).max(axis=1) ** 2 * x)[:, None, None] * alone, np.ones((count, 1))),
            (np.tile(-alone, (count, 1, 1)), np.zeros((count, 1))),
            *both_ways(over_steps(first, second), room["acceleration"]),
        ]
        if own.torque is not None:
            by_rate, by_x, rest = self._torque_terms(middle, ahead.sum(1), mean.sum(1), steps)
            # What the tangent cannot keep at a crawl is put down to the speed.
            kept = rest.clip(-0.99 * room["torque"][1, :-1], 0.99 * room["torque"][0, :-1])
            rows = over_steps(by_rate, by_x + (rest - kept) / mean.sum(1)[:, None])
            bounds = room["torque"] - np.multiply.outer([1, -1], np.pad(kept, ((0, 1), (0, 0))))
            limited = np.isfinite(limits.torque)
            parts += both_ways(rows[:, limited], bounds[..., limited])
        # How the time around each node depends on it and on its neighbours.
        shares = (
            np.column_stack([0 * steps, speed[:-1], speed[1:]]) / (speed[:-1] + speed[1:])[:, None]
        )
        after, before = _at_nodes(shares * steps[:, None])
        if (sharp := 2 * limits.acceleration > self._step(profile) * limits.jerk).any():
            around, (later, earlier) = (after + before).sum(axis=1), _at_nodes(ahead)
            terms = [
                2 * (later - earlier) / around[:, None],
                1.5 * (later + earlier),
                x[:, None] * alone,
            ]
            factors = [here[0], speed[:, None] * here[1], speed[:, None] * here[2]]
            rows = np.einsum("tgk,tgw->gkw", np.array(factors) / limits.jerk, terms)[:, sharp]
            # The jerk is √z times these rows, and the tangent to 1 / √z lies below it.
            pace = ((after + before) / around[:, None])[:, None]
            for each, bound in both_ways(rows, room["jerk"][..., sharp]):
                parts.append((each + bound[..., None] * pace / 2, 1.5 * bound))
        seconds = np.pad((after + before)[:, 1] / steps.sum(), 1)

        def objective(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Σ seconds / √z. The z of the ends and beyond mean nothing, and stay at 1."""
            idle, z = seconds == 0, np.where(seconds == 0, 1.0, z)
            return -seconds / 2 * z**-1.5, 0.75 * seconds * z**-2.5 + idle

        rows, bounds = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        return _Profile(
            u, x * minimised(objective, rows, bounds, np.full(count + 2, 0.8), 2e-4)[1:-1]
        )

    def _torque_terms(
        self, curve: Jet, rate: np.ndarray, x: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """a, b, c of torque / limit ≈ a ü + b x + c, (k, axes) each, near ü = `rate` and `x`."""

        def load(rate: np.ndarray, x: np.ndarray) -> np.ndarray:
            qdd = curve[1] * rate[:, None] + curve[2] * x[:, None]
            return self._load(Motion(curve[0], curve[1] * np.sqrt(x)[:, None], qdd), steps)

        now, nudge = load(rate, x), 1e-3 * np.abs(rate).max()
        by_rate = (load(rate + nudge, x) - now) / nudge
        by_x = (now - load(rate, 0.9 * x)) / (0.1 * x[:, None])
        return by_rate, by_x, now - by_rate * rate[:, None] - by_x * x[:, None]

    def _load(self, motion: Motion, dt: np.ndarray) -> np.ndarray:
        """Torque as a share of its limit, (k, axes)."""
        own = self.restrictions
        assert own.torque is not None
        return own.torque(motion, dt) @ own.load.T / own.limits.torque

    def _step(self, profile: _Profile) -> float:
        """The time between control points, which spans two nodes or more."""
        seconds, limits = profile.times[-1], self.restrictions.limits
        rise = min(np.min(limits.acceleration / limits.jerk), seconds / 6)
        shortest = float(np.clip(seconds / 150, *_SMOOTHING))
        return max(shortest, _OF_RISE * rise, 2 * seconds / len(profile.u))

    def _timed(self, profile: _Profile) -> Timed:
        seconds = profile.times[-1]
        count = max(2, round(seconds / self._step(profile)))
        points = profile.at(np.linspace(0, seconds, count + 1)).u
        return Timed(self.stroke, seconds * (1 + 4 / count), self.shaper, _smoothed(points))

    def _shares(self, timed: Timed) -> dict[str, np.ndarray]:
        """Each quantity over its limit, (k, axes), at even times."""
        count = max(4 * len(timed.progress.c) * timed.duration / timed.seconds, len(self._need))
        time = np.linspace(0, timed.duration, int(min(count, 20 * _MOST_NODES)))
        pace = timed.pace(time)
        shares = self.restrictions.shares(time, Motion(*self.stroke.jet(pace)))
        shares["speed"] = (np.interp(pace[0], self._along[0], self._tool_rate) * pace[1])[:, None]
        return {name: np.nan_to_num(each) for name, each in shares.items()}

    def _within(self, timed: Timed, shares: dict[str, np.ndarray]) -> Timed:
        """`timed`, slowed as a whole until it keeps every limit, and named after one."""
        for attempt in range(1, 40):
            if (stretch := _stretch(shares)) <= 1:
                break
            # A torque falls more slowly than its power says, as the weight stays.
            timed = replace(timed, seconds=timed.seconds * stretch ** (attempt**1.5) * _MARGIN)
            if not timed.seconds < 1e7:
                break
            shares = self._shares(timed)
        used = {
            f"{axis} {name}" if name != "speed" else "tool speed": np.sum(np.abs(column) ** 20)
            for name, each in shares.items()
            for axis, column in zip(self.restrictions.axes, each.T, strict=False)
        }
        bound = max(used, key=used.__getitem__)
        if _stretch(shares) > 1:
            raise InputError(
                f"{self.place}: the {bound} exceeds its limit at any speed, once friction is "
                "added. Lighten the payload or move the path."
            )
        return replace(timed, seconds=timed.seconds * _MARGIN, bound=bound)

    def _tighten(
        self,
        room: dict[str, np.ndarray],
        profile: _Profile,
        timed: Timed,
        shares: dict[str, np.ndarray],
    ) -> None:
        """Lower the `room` of the nodes that smoothing has mixed into a breach."""
        added = timed.duration - profile.times[-1]
        for name, each in shares.items():
            step = timed.duration / (len(each) - 1)
            rows = ((profile.times + added / 2) / step).round().astype(int).clip(0, len(each) - 1)
            for side, sign in enumerate((1, -1)):
                worst = maximum_filter1d(sign * each, int(1.25 * added / step) + 3, axis=0)[rows]
                room[name][side] /= np.where(worst > 1, worst * (1 + _SETTLED), 1.0)

    def _check_holding(self) -> None:
        """No timing helps where the robot cannot even stand."""
        own, (u, jet) = self.restrictions, self._along
        if own.torque is None:
            return
        load = np.abs(self._load(Motion(jet[0], 0 * jet[0], 0 * jet[0]), np.zeros(len(u))))
        for row, axis in np.argwhere(~(load < 1))[:1]:
            point = ", ".join(f"{x:z.4f}" for x in self.chain.kinematics(jet[0][[row]]).position[0])
            limit = own.limits.torque[axis]
            raise InputError(
                f"{self.place}: from ({point}) m on, {u[row]:.1%} of the way, {own.axes[axis]} "
                f"needs more than its torque limit of {limit:.4g} just to stand still (up to "
                f"{load[:, axis].max() * limit:.4g}). Lighten the payload, move the path, or "
                "correct torque under [joints.NAME]."
            )


def _at_nodes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each step's `rows`, (steps, 3), as those of the node at its start, and at its end."""
    return np.pad(rows, ((0, 1), (0, 0))), np.pad(np.roll(rows, -1, axis=1), ((1, 0), (0, 0)))


def _stretch(shares: dict[str, np.ndarray]) -> float:
    """By how much time must stretch for the limits to hold."""
    return max(float(np.abs(each).max()) ** (1 / _POWERS[name]) for name, each in shares.items())
