"""From the moves of a path file to curves of the joints, each beginning where the last one ends."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.spatial.transform import Rotation

from torquefit.errors import InputError
from torquefit.mechanics.loops import check_closed
from torquefit.motion import curves
from torquefit.motion.branch import Follower
from torquefit.motion.chain import LEVER, Chain, Target
from torquefit.motion.curves import ToolCurve
from torquefit.motion.path_file import (
    Arc,
    JointMove,
    Joints,
    Lemniscate,
    Line,
    Move,
    PathFile,
    Pose,
    Spline,
)
from torquefit.motion.solver import TOLERANCE, Solver

_CANDIDATES = 200  # Random starts: enough to meet each of a six-axis arm's 16 branches.
_SAMPLES_PER_KNOT = 50


class Route:
    """Keeps the posture `q` while moves are added."""

    def __init__(self, chain: Chain, path: PathFile, source: str) -> None:
        self._chain, self._path = chain, path
        self._metres, self._radians = path.metres, path.radians
        self._joint_units = np.where(chain.tree.prismatic, self._metres, self._radians)
        self._follower = Follower(chain)
        self.q = chain.middle
        if path.start is not None:
            self.q = chain.posture(path.start, self.q, f"{source}, at start", self._joint_units)
        if path.start_pose is not None:
            self.q = self._nearest_posture(path.start_pose, False, f"{source}, at start_pose")

    def add(self, move: Move, place: str) -> tuple[BSpline, ToolCurve | None]:
        """q(s) of the next move and, for a Cartesian one, the tool's curve that it follows."""
        tool = None
        if isinstance(move, Spline) and move.joints:
            curve = self._through_postures(move.joints, place)
        elif isinstance(move, Line | Arc | Spline | Lemniscate):
            tool = self._tool_curve(move, place)
            curve = self._follower.follow(tool, self.q, place)
        else:
            end = self.q
            if isinstance(move, JointMove) and move.joints is not None:
                end = self._chain.posture(move.joints, self.q, place, self._joint_units)
            elif isinstance(move, JointMove):
                end = self._nearest_posture(move, self._holds(move), place)
            curve = make_interp_spline([0.0, 1.0], np.stack([self.q, end]), 1)
        if tool is None:  # The follower has looked at every point of a Cartesian move.
            along = np.linspace(0, 1, _SAMPLES_PER_KNOT * len(curve.t))
            check_closed(self._chain.tree.closure, curve(along), place)
        self.q = curve(1.0)
        return curve, tool

    @cached_property
    def _dexterous(self) -> bool:
        return self._chain.freedoms(6) == 6

    def _holds(self, move: Move) -> bool:
        """Whether a move that names no orientation keeps the present one."""
        stated = move.orientation or self._path.orientation
        return stated == "hold" if stated else self._dexterous

    def _pose(self) -> tuple[np.ndarray, Rotation]:
        kinematics = self._chain.kinematics(self.q[None])
        return kinematics.position[0], Rotation.from_matrix(kinematics.rotation[0])

    def _tool_curve(self, move: Line | Arc | Spline | Lemniscate, place: str) -> ToolCurve:
        if isinstance(move, Spline):
            return self._spline(move, place)
        (here, facing), metres = self._pose(), self._metres
        goal = None
        if isinstance(move, Lemniscate):
            along, across = np.linalg.qr(np.array([move.along, move.across]).T)[0].T
            a = move.a * metres * along * np.sign(along @ move.along)
            b = move.b * metres * across * np.sign(across @ move.across)
            position = curves.lemniscate(here, a, b, move.phase * self._radians, move.laps)
        else:
            goal, end = move.rotation(self._radians), move.point(here, metres)
            if isinstance(move, Line):
                position = curves.line(here, end)
            elif move.via is not None:
                position = curves.arc_through(here, np.array(move.via) * metres, end, place)
            else:
                angle = (move.angle or 0.0) * self._radians
                position = curves.arc(
                    here, np.array(move.centre) * metres, np.array(move.axis), angle
                )
        if goal is None and not self._holds(move):
            return ToolCurve(position, None)
        return ToolCurve(position, curves.turning(facing, facing if goal is None else goal))

    def _spline(self, move: Spline, place: str) -> ToolCurve:
        here, facing = self._pose()
        points, rotations, lengths = [here], [facing], [0.0]
        oriented = self._holds(move)
        for waypoint in move.through or ():
            point, rotation = (
                waypoint.point(points[-1], self._metres),
                waypoint.rotation(self._radians),
            )
            oriented |= rotation is not None
            rotation = rotations[-1] if rotation is None else rotation
            turn = (rotation * rotations[-1].inv()).magnitude() * LEVER * self._chain.reach
            length = np.hypot(np.linalg.norm(point - points[-1]), turn)
            # A waypoint that repeats the one before, or the start as rounded, adds nothing.
            if length > (1e-4 if len(points) == 1 else 1e-8) * self._chain.reach:
                points.append(point)
                rotations.append(rotation)
                lengths.append(lengths[-1] + length)
        if len(points) == 1:
            raise InputError(f"{place}: every waypoint is where the tool already is. Add another.")
        knots = np.array(lengths) / lengths[-1]
        turning = curves.turning_through(knots, rotations) if oriented else None
        return ToolCurve(curves.spline(knots, np.array(points)), turning)

    def _through_postures(self, given: Sequence[Joints], place: str) -> BSpline:
        postures = [self.q]
        for each in given:
            q = self._chain.posture(each, postures[-1], place, self._joint_units)
            if np.abs(q - postures[-1]).max() > 1e-8:
                postures.append(q)
        if len(postures) < 3:
            return make_interp_spline([0.0, 1.0], np.stack([self.q, postures[-1]]), 1)
        # Centripetal knots keep the curve from swinging wide where the spacing is uneven.
        steps = np.linalg.norm(np.diff(postures, axis=0) / self._chain.unit, axis=1) ** 0.5
        return curves.spline(np.append(0, np.cumsum(steps)) / steps.sum(), np.array(postures))

    def _nearest_posture(self, pose: Pose, hold: bool, place: str) -> np.ndarray:
        """Of the postures that reach `pose`, the one closest to the present one."""
        chain, (here, facing) = self._chain, self._pose()
        rotation = pose.rotation(self._radians)
        rotation = facing if rotation is None and hold else rotation
        point = pose.point(here, self._metres)
        target = Target(point[None], None if rotation is None else rotation.as_matrix()[None])
        starts = np.where(chain.moves, chain.random(_CANDIDATES, 0), self.q)
        starts[0] = self.q
        answers = self._solver.solve(target.rows(np.zeros(len(starts), int)), starts)
        solved = answers.misses.max(axis=1) <= TOLERANCE
        if not solved.any():
            distance, angle = answers.misses[np.argmin(answers.misses @ [1, LEVER * chain.reach])]
            turned = "" if rotation is None else f" and {np.degrees(angle):.2f}°"
            raise InputError(
                f"{place}: ({', '.join(f'{x:z.4f}' for x in point)}) m is out of reach; the "
                f"nearest pose misses it by {1e3 * distance:.2f} mm{turned}. Move it within reach."
            )
        postures = chain.project(answers.q[solved], self.q, np)
        nearest = postures[np.argmin(np.linalg.norm((postures - self.q) / chain.unit, axis=1))]
        if chain.calibrated:  # With an error in a gear's ratio, a whole turn moves the frame.
            return self._solver.solve(target, nearest[None]).q[0]
        return nearest

    @cached_property
    def _solver(self) -> Solver:
        return Solver(self._chain, restarts=2)
