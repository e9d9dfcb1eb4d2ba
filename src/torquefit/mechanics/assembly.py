"""From a description's loops to a `Closure`: assemble the mechanism, and see what drives what."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from torquefit.errors import InputError
from torquefit.mechanics.loops import GAP, STEPS, Branch, Closure, Linkage, Meeting
from torquefit.robot.description import Joint, Loop, Robot, Tie, moved_along

_DEPENDENT = 1e-3
"""A column of ∂c/∂x counts as given by others if less than this share of it is left."""
_DIFFERENCE = 1e-6
_LONGEST_STEP = 0.3  # rad. A longer Newton step could land on another assembly.
_ITERATIONS = 100
_CRANK = 4 * np.pi  # rad. A wider range is too long a way for the steps of a `Closure`.
_FAR = 1e9  # Stands for no limit, as a model holds only finite numbers.


class _Equations:
    """The robot's `loops` over the `joints`, with all others at their `held` positions."""

    def __init__(
        self,
        robot: Robot,
        loops: Sequence[Loop | Tie],
        joints: Sequence[str],
        held: Mapping[str, float],
    ) -> None:
        self._robot, self._joints, self._held = robot, list(joints), held
        self.all = tuple(
            self._meeting(each) if isinstance(each, Loop) else self._linkage(each) for each in loops
        )

    def error(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([equation.error(x, np) for equation in self.all])

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        steps = _DIFFERENCE * np.eye(len(x))
        return (
            np.transpose([self.error(x + d) - self.error(x - d) for d in steps]) / 2 / _DIFFERENCE
        )

    def closed(self, x: np.ndarray, free: np.ndarray) -> np.ndarray | None:
        """The nearby x that closes the loops by moving the `free` joints, if there is one."""
        x = x.copy()
        for _ in range(_ITERATIONS):
            if np.abs(error := self.error(x)).max() < _DIFFERENCE**2:
                break
            step = np.linalg.lstsq(self.jacobian(x)[:, free], error, rcond=_DIFFERENCE)[0]
            longest = np.abs(step).max(initial=0)
            x[free] -= step / max(longest / _LONGEST_STEP, 1)
            if longest < _DIFFERENCE**2:
                break
        return x if np.linalg.norm(self.error(x)) < GAP else None

    def _meeting(self, loop: Loop) -> Meeting:
        branches = self._branches(loop.links, loop.frames)
        levers = np.vstack([[*each.placement[1:, :3, 3], each.end[:3, 3]] for each in branches])
        return Meeting(branches, loop.weld, np.array(np.linalg.norm(levers, axis=1).sum() or 1.0))

    def _linkage(self, tie: Tie) -> Linkage:
        weights, constants = np.zeros((2, len(self._joints))), np.zeros(2)
        for side, length in enumerate(tie.lengths):
            constants[side] -= length.rest
            for name, coefficient in length.joints.items():
                law = self._robot.leader(self._robot.joints[name])
                constants[side] += coefficient * law.offset
                if law.joint in self._joints:
                    weights[side, self._joints.index(law.joint)] += coefficient * law.multiplier
                else:
                    constants[side] += coefficient * law.multiplier * self._held[law.joint]
        spans = tuple(
            tuple(
                self._branches((start, end), [_shifted(here), _shifted(there)])
                for (start, here), (end, there) in pairwise(length.points)
            )
            for length in tie.lengths
        )
        return Linkage(weights, constants, spans, np.trim_zeros(np.array(tie.polynomial), "b"))

    def _branches(
        self, links: tuple[str, str], frames: Sequence[np.ndarray] | np.ndarray
    ) -> tuple[Branch, Branch]:
        branches = []
        for path, frame in zip(self._robot.fork(*links), frames, strict=True):
            pose, rows = np.eye(4), []
            for joint in path:
                law = self._robot.leader(joint)
                if law.joint in self._joints:
                    rows.append((joint, law, pose @ joint.origin))
                    pose = np.eye(4)
                else:
                    position = law.multiplier * self._held.get(law.joint, 0.0) + law.offset
                    pose = pose @ moved_along(joint, position).origin
            branch = Branch(
                coordinates=tuple(self._joints.index(law.joint) for _, law, _ in rows),
                sliding=tuple(joint.kind == "prismatic" for joint, _, _ in rows),
                multiplier=np.array([law.multiplier for _, law, _ in rows], float),
                offset=np.array([law.offset for _, law, _ in rows], float),
                placement=np.reshape([placed for _, _, placed in rows], (-1, 4, 4)),
                axis=np.reshape([joint.axis for joint, _, _ in rows], (-1, 3)),
                end=pose @ frame,
            )
            branches.append(branch)
        return branches[0], branches[1]


def assemble(
    robot: Robot, driven: Sequence[str], locks: Mapping[str, float]
) -> tuple[Closure | None, dict[str, float]]:
    """The loops that the `driven` joints move, and the position of each joint that stays still.

    `locks` has the other movable joints.
    """
    held, home = dict(locks), {name: robot.joints[name].home for name in driven}
    loops: list[Loop | Tie] = []
    drivers: dict[str, tuple[int, ...]] = {}
    for group, joints in _groups(robot):
        x, following = _assembled(robot, group, joints, driven, locks)
        moved_by = tuple(i for i, name in enumerate(driven) if name in joints)
        drivers |= dict.fromkeys(following, moved_by)
        loops += group if following else []
        for name, position in zip(joints, x, strict=True):
            (home if name in driven or name in following else held)[name] = float(position)
    if not loops:
        return None, held
    names = [*driven, *drivers]
    equations, x = _Equations(robot, loops, names, held), np.array([home[name] for name in names])
    columns = equations.jacobian(x)[:, len(driven) :]
    geared = {name for tie in robot.ties for name in robot.joints_in(tie)}
    geared |= {j.mimic.joint for j in robot.joints.values() if j.mimic and j.mimic.multiplier % 1}
    endless = [_turns_on(robot.joints[name]) and name not in geared for name in driven]
    ranges = [[robot.joints[name].lower, robot.joints[name].upper] for name in drivers]
    closure = Closure(
        passive=tuple(drivers),
        drivers=tuple(drivers.values()),
        equations=equations.all,
        home=x,
        leverage=np.linalg.cholesky(columns.T @ columns).diagonal().copy(),
        periodic=np.array(endless, float),
        armature=np.array([robot.total_drive(name).armature for name in drivers]),
        limits=np.clip(ranges, -_FAR, _FAR).T,
    )
    return closure, held


def _turns_on(joint: Joint) -> bool:
    """Whether it is a crank. Formats without endless joints give one a range of many turns."""
    return joint.kind != "prismatic" and joint.upper - joint.lower > _CRANK


def _groups(robot: Robot) -> list[tuple[list[Loop | Tie], list[str]]]:
    """The loops that hang together through passive joints, each group with all its joints."""
    groups: list[tuple[list[Loop | Tie], set[str]]] = []
    for loop in robot.closings:
        loops, joints = [loop], set(robot.joints_in(loop))
        passive = {name for name in joints if robot.joints[name].passive}
        for others, theirs in [group for group in groups if group[1] & passive]:
            loops, joints = [*others, *loops], joints | theirs
        groups = [group for group in groups if not group[1] & passive] + [(loops, joints)]
    return [(loops, [j for j in robot.joints if j in joints]) for loops, joints in groups if joints]


def _assembled(
    robot: Robot,
    loops: Sequence[Loop | Tie],
    joints: Sequence[str],
    driven: Sequence[str],
    locks: Mapping[str, float],
) -> tuple[np.ndarray, list[str]]:
    """The positions of one group's `joints`, and those of them that follow the `driven` ones."""
    place = f"{robot.source}: the loop {', '.join(loop.name for loop in loops)}"
    posture = "Give a posture in which it is closed and not singular, as assembly under [[loop]]"
    equations = _Equations(robot, loops, joints, {})
    passive = np.array([robot.joints[name].passive for name in joints])
    described = np.array([robot.joints[name].home for name in joints])
    x = equations.closed(described, passive)
    x = equations.closed(described, np.ones_like(passive)) if x is None else x
    if x is None:
        raise InputError(f"{place} cannot be closed. Check its lengths. {posture} in a setup file.")
    way = np.array([locks.get(name, now) for name, now in zip(joints, x, strict=True)]) - x
    for _ in range(STEPS * way.any()):
        if (x := equations.closed(x + way / STEPS, passive)) is None:
            locked = ", ".join(name for name in joints if name in locks)
            raise InputError(f"{place} cannot close with {locked} locked there. Change the lock.")
    if not set(joints) & set(driven):
        return x, []

    # A rod between two ball joints can spin about its own axis, which moves nothing else.
    own = [name for name in joints if robot.joints[name].passive]
    spins = [name for name in own if robot.joints[name].spin]
    columns = dict(zip(joints, equations.jacobian(x).T, strict=True))
    basis: dict[str, np.ndarray] = {}
    for name in (*(name for name in own if name not in spins), *spins[::-1]):
        if _adds_to(basis, columns[name]):
            basis[name] = columns[name]
        elif name not in spins:
            motors = ", ".join(name for name in joints if name in driven)
            raise InputError(
                f"{place} leaves {name} free to move while {motors} stand still, so it is singular "
                f"as described, or has too few drives. {posture} in a setup file, or lock {motors}."
            )
    if bound := [name for name in joints if name in driven and _adds_to(basis, columns[name])]:
        raise InputError(
            f"{place} does not let {', '.join(bound)} move independently. Name the joints that "
            "only follow, as passive = [...] under [[loop]] in a setup file."
        )
    return x, [name for name in own if name in basis]


def _shifted(point: np.ndarray) -> np.ndarray:
    return np.column_stack([np.eye(4)[:, :3], [*point, 1.0]])


def _adds_to(basis: Mapping[str, np.ndarray], column: np.ndarray) -> bool:
    known = np.reshape(list(basis.values()), (-1, len(column))).T
    left = column - known @ np.linalg.lstsq(known, column, rcond=None)[0]
    return bool(np.linalg.norm(left) > _DEPENDENT * np.linalg.norm(column) + _DIFFERENCE)
