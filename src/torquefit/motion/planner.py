"""From a path file to a timed joint trajectory."""

import math
from dataclasses import dataclass, replace

import numpy as np

from torquefit.errors import InputError, JobError
from torquefit.logs.motion import Motion
from torquefit.motion import backlash
from torquefit.motion.chain import Chain
from torquefit.motion.curves import ToolCurve
from torquefit.motion.path_file import Move, PathFile
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.route import Route
from torquefit.motion.timing import Timed, Timing
from torquefit.motion.trajectory import Trajectory
from torquefit.progress import Progress, silent

MAX_ROWS = 2_000_000


@dataclass(frozen=True)
class Leg:
    """One move as planned. `tool` is the curve that a Cartesian move was asked to follow."""

    place: str
    kind: str
    timed: Timed
    tool: ToolCurve | None

    def intervals(self, rate: float) -> int:
        """The duration in whole rows, so that every move ends on a row."""
        return math.ceil(self.timed.duration * rate - 1e-9)


@dataclass(frozen=True)
class Plan:
    """A trajectory and the moves that it is made of; `starts` are their first rows.

    `reached` are the positions that the links take, behind any backlash.
    """

    trajectory: Trajectory
    legs: tuple[Leg, ...]
    starts: np.ndarray
    reached: np.ndarray

    def wanted(self, index: int) -> np.ndarray | None:
        """Where move `index` should have the tool at each of its rows, if it is Cartesian."""
        leg, rows = self.legs[index], self.starts[index + 1] - self.starts[index] + 1
        s = leg.timed.warp(leg.timed.profile(np.linspace(0, 1, rows))[0])
        return leg.tool.position(s) if leg.tool else None


def plan(
    chain: Chain,
    path: PathFile,
    source: str,
    restrictions: Restrictions,
    rate: float,
    progress: Progress = silent,
) -> Plan:
    """Follow and time every move, and sample the whole at `rate` Hz."""
    moves, metres = path.moves(source), path.metres
    route = Route(chain, path, source)
    # Geometry is cheap and is what usually fails, so all of it comes first.
    routed = []
    for index, (place, move) in enumerate(moves):
        progress("Following the path", index / len(moves))
        routed.append(route.add(move, place))
    limits, free = restrictions.limits, 1 - backlash.SHARE * (chain.backlash is not None)
    usable = replace(
        limits,
        velocity=limits.velocity * path.scale,
        acceleration=limits.acceleration * path.scale * free,
        jerk=limits.jerk * path.scale * free,
    )
    legs: list[Leg] = []
    for (place, move), (curve, tool) in zip(moves, routed, strict=True):
        progress("Timing the moves", len(legs) / len(moves))
        speed = (move.speed or path.speed or np.inf) * metres
        timed = _timed(
            Timing(chain, curve, replace(restrictions, limits=usable), speed, place), move
        )
        legs.append(Leg(place, move.kind, timed, tool))
    # The rows are the judge: a model with memory, or a narrow peak, can differ from the search.
    for attempt in range(1, 13):
        result = _sampled(chain, legs, rate, source)
        if chain.backlash is not None:
            sent = backlash.taken_up(result.trajectory, chain.backlash, limits, result.starts)
            result = replace(result, trajectory=sent)
        broken = restrictions.violations(result.trajectory)
        for breach in (each for each in broken if each.quantity == "position"):
            raise InputError(f"{source}: {breach}. Move the path, or change that limit.")
        if not broken:
            return result
        for index in np.unique(
            np.searchsorted(result.starts[1:-1] / rate, [v.time for v in broken])
        ):
            duration = legs[index].timed.duration * (1 + 0.002 * attempt**2)
            legs[index] = replace(legs[index], timed=replace(legs[index].timed, duration=duration))
    raise JobError(f"{source}: no timing keeps the limits. {broken[0]}.")


def _timed(timing: Timing, move: Move) -> Timed:
    still = np.ptp(timing.curve.c, axis=0).max() < 1e-9
    timed = (
        Timed(timing.curve, duration=0.0, bound="nothing to do")
        if still
        else timing.solve(move.duration)
    )
    if move.duration is None:
        return timed
    if move.duration < timed.duration:
        raise InputError(
            f"{timing.place}: needs at least {math.ceil(timed.duration * 1e3) / 1e3:g} s, for "
            f"{timed.bound}, but its duration is {move.duration:g} s. Raise it or leave it out."
        )
    return replace(timed, duration=move.duration, bound="duration")


def _sampled(chain: Chain, legs: list[Leg], rate: float, source: str) -> Plan:
    seconds = sum(leg.timed.duration for leg in legs)
    if not seconds:
        raise InputError(f"{source}: every move ends where it begins. Check the goals.")
    if not seconds * rate <= MAX_ROWS:
        raise InputError(
            f"{source}: takes {seconds:.4g} s, which at {rate:g} Hz is above the limit of "
            f"{MAX_ROWS:,} rows. Lower --rate, or check the speeds and their unit."
        )
    legs = [replace(x, timed=replace(x.timed, duration=x.intervals(rate) / rate)) for x in legs]
    counts = [leg.intervals(rate) for leg in legs]
    pieces: list[Motion] = []
    for leg, count in zip(legs, counts, strict=True):
        if count:
            pieces.append(leg.timed.motion(np.linspace(0, 1, count + 1)[bool(pieces) :]))
    q, *rates = (np.concatenate([piece[order] for piece in pieces]) + 0.0 for order in range(5))
    # A move that ends on a limit must not pass it by a rounding error.
    motion = Motion(np.clip(q, chain.lower, chain.upper), *rates)
    trajectory = Trajectory(np.arange(len(q)) / rate, chain.joints, motion)
    return Plan(trajectory, tuple(legs), np.cumsum([0, *counts]), motion.q)
