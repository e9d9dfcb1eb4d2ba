"""From a path file to a timed joint trajectory."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline

from torquefit.errors import InputError, JobError
from torquefit.logs.motion import Motion
from torquefit.mechanics.loops import check_closed
from torquefit.motion import backlash
from torquefit.motion.chain import Chain
from torquefit.motion.curves import ToolCurve
from torquefit.motion.path_file import Move, PathFile
from torquefit.motion.restrictions import Restrictions
from torquefit.motion.route import Route
from torquefit.motion.shaping import UNSHAPED, ModesAlong, shaper_for
from torquefit.motion.stroke import Stroke
from torquefit.motion.timing import Timed, Timing
from torquefit.motion.trajectory import Trajectory
from torquefit.progress import Progress, silent

MAX_ROWS = 2_000_000
_LEAST_BLEND = 2e-5
"""Of the reach. A shorter blend is finer than the timing resolves, and no quicker than a stop."""


class _Routed(NamedTuple):
    """One move with its curve of the joints and, if it is Cartesian, that of the tool."""

    place: str
    move: Move
    curve: BSpline
    tool: ToolCurve | None

    @property
    def still(self) -> bool:
        return bool(np.ptp(self.curve.c, axis=0).max() < 1e-9)


@dataclass(frozen=True)
class Leg:
    """One move as planned, over `rows` of the trajectory.

    Attributes:
        bound: What keeps it from being faster.
        shaping: The seconds that shaping adds to it, or to the moves that it is blended with.
        wanted: Where a Cartesian move should have the tool in each row; NaN within a blend.
    """

    place: str
    kind: str
    rows: slice
    bound: str
    shaping: float
    wanted: np.ndarray | None


@dataclass(frozen=True)
class Plan:
    """A trajectory and its moves. `reached` is where the links are, behind any backlash."""

    trajectory: Trajectory
    legs: tuple[Leg, ...]
    reached: np.ndarray


def plan(
    chain: Chain,
    path: PathFile,
    source: str,
    restrictions: Restrictions,
    rate: float,
    modes: ModesAlong | None = None,
    progress: Progress = silent,
) -> Plan:
    """Follow and time every move, and sample the whole at `rate` Hz."""
    moves, route = path.moves(source), Route(chain, path, source)
    # Geometry is cheap and is what usually fails, so all of it comes first.
    routed = []
    for index, (place, move) in enumerate(moves):
        progress("Following the path", index / len(moves))
        routed.append(_Routed(place, move, *route.add(move, place)))
    groups, limits = (
        _between_stops(routed, _LEAST_BLEND * chain.reach / path.metres),
        restrictions.limits,
    )
    free = path.scale * (1 - backlash.SHARE * (chain.backlash is not None))
    scaled = {"acceleration": limits.acceleration * free, "jerk": limits.jerk * free}
    scaled["velocity"] = limits.velocity * path.scale
    usable, timed = replace(restrictions, limits=replace(limits, **scaled)), []
    for index, group in enumerate(groups):
        progress("Timing the moves", index / len(groups))
        timed.append(_timed(chain, path, group, usable, modes if path.shape else None))
    # The rows are the judge: a model with memory, or a narrow peak, can differ from the search.
    for attempt in range(1, 13):
        result, stops = _sampled(chain, groups, timed, rate, source)
        if chain.backlash is not None:
            sent = backlash.taken_up(result.trajectory, chain.backlash, limits, stops)
            result = replace(result, trajectory=sent)
        if not (broken := restrictions.violations(result.trajectory)):
            return result
        for breach in (each for each in broken if each.quantity == "position"):
            raise InputError(f"{source}: {breach}. Move the path, or change that limit.")
        for index in np.unique(np.searchsorted(stops[1:-1] / rate, [v.time for v in broken])):
            timed[index] = timed[index].lasting(timed[index].duration * (1 + 0.002 * attempt**2))
    raise JobError(f"{source}: no timing keeps the limits. {broken[0]}.")


def _between_stops(routed: list[_Routed], least_blend: float) -> list[list[_Routed]]:
    """The moves, in groups that are blended. The last one stops whatever its `blend`."""
    groups = [[routed[0]]]
    for each in routed[1:]:
        before = groups[-1][-1]
        if before.move.blend < least_blend or before.still or each.still:
            groups.append([each])
        elif before.move.duration or each.move.duration:
            raise InputError(
                f"{before.place}: blends into the next move, so neither can have a duration. "
                "Give them a speed instead."
            )
        else:
            groups[-1].append(each)
    return groups


def _timed(
    chain: Chain,
    path: PathFile,
    group: list[_Routed],
    restrictions: Restrictions,
    modes: ModesAlong | None,
) -> Timed:
    blends = [each.move.blend * path.metres for each in group[:-1]]
    stroke = Stroke.of(chain, [each.curve for each in group], blends)
    place, allowed = (
        group[0].place + " and those blended with it" * bool(blends),
        group[0].move.duration,
    )
    if blends and chain.tree.closure:  # A blend leaves the curves that the route has checked.
        check_closed(chain.tree.closure, stroke.at(stroke.samples())[0], place)
    timed = Timed(stroke, 0.0, bound="nothing to do")
    if not group[0].still:
        # A move rings by how it ends, and by what is left of how it began.
        shaper = shaper_for(modes(*stroke.at(np.array([0, 0.5, 1]))[:2])) if modes else UNSHAPED
        speeds = np.array([each.move.speed or path.speed or np.inf for each in group]) * path.metres
        timed = Timing(chain, stroke, restrictions, speeds, shaper, place).solve(allowed)
    if allowed is None:
        return timed
    if allowed < timed.duration - 1e-12:
        raise InputError(
            f"{place}: needs at least {math.ceil(timed.duration * 1e3) / 1e3:g} s, for "
            f"{timed.bound}, but its duration is {allowed:g} s. Raise it or leave it out."
        )
    return replace(timed.lasting(allowed), bound="duration")


def _sampled(
    chain: Chain, groups: list[list[_Routed]], strokes: list[Timed], rate: float, source: str
) -> tuple[Plan, np.ndarray]:
    """The plan, with every stop on a row, and those rows."""
    seconds = sum(timed.duration for timed in strokes)
    if not seconds:
        raise InputError(f"{source}: every move ends where it begins. Check the goals.")
    if not seconds * rate <= MAX_ROWS:
        raise InputError(
            f"{source}: takes {seconds:.4g} s, which at {rate:g} Hz is above the limit of "
            f"{MAX_ROWS:,} rows. Lower --rate, or check the speeds and their unit."
        )
    stops = np.cumsum([0, *(math.ceil(timed.duration * rate - 1e-9) for timed in strokes)])
    jet, legs = np.zeros((5, stops[-1] + 1, len(chain.joints))), []
    for group, timed, first, last in zip(groups, strokes, stops, stops[1:], strict=False):
        time, stroke = np.arange(last - first + 1) / rate, timed.stroke
        u = timed.lasting(time[-1]).pace(time) if last > first else np.zeros((5, 1))
        jet[:, first : last + 1] = stroke.jet(u)  # type: ignore[arg-type]
        edges = [0, *stroke.moves(u[0]).searchsorted(np.arange(1, len(group))), len(time) - 1]
        for index, (each, pace) in enumerate(zip(group, stroke.paces, strict=True)):
            own = u[0][edges[index] : edges[index + 1] + 1]
            wanted = each.tool.position(pace(own).clip(0, 1)) if each.tool else None
            if wanted is not None:
                wanted[(own < pace.x[1]) & (index > 0)] = np.nan
                wanted[(own > pace.x[-2]) & (index + 1 < len(group))] = np.nan
            rows = slice(first + edges[index], first + edges[index + 1] + 1)
            shaping = float(timed.shaper.delays[-1])
            legs.append(Leg(each.place, each.move.kind, rows, timed.bound, shaping, wanted))
    # A move that ends on a limit must not pass it by a rounding error.
    inside = jet[0].clip(chain.lower, chain.upper)
    jet[0] = np.where(np.abs(inside - jet[0]) < 1e-7, inside, jet[0])
    trajectory = Trajectory(np.arange(stops[-1] + 1) / rate, chain.joints, Motion(*jet + 0.0))
    return Plan(trajectory, tuple(legs), trajectory.motion.q), stops
