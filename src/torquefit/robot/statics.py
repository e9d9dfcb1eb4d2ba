"""Rough loads of a description in NumPy, to judge what matters before any model is built."""

from collections.abc import Mapping, Sequence

import numpy as np

from torquefit.numerics.rotations import about_axis
from torquefit.robot.description import Robot, moved_along
from torquefit.robot.flange import flange
from torquefit.robot.inertia import from_central, pseudo_inertia
from torquefit.robot.setup.root import Setup

BRISK = 5.0
"""The acceleration of an ordinary motion, in rad/s² or m/s²."""

Posture = Mapping[str, float]
"""Positions by joint; zero for the others. A ball, planar or floating joint turns by its value."""


class Statics:
    """The described masses with the payload. A description without any gets 1 kg a link."""

    def __init__(self, robot: Robot, setup: Setup, joints: Sequence[str]) -> None:
        self.robot, self.joints, self.gravity = robot, tuple(joints), np.array(setup.gravity)
        masses = {name: x.inertia for name, x in robot.links.items() if x.inertia is not None}
        if not any(each[0] for each in masses.values()):
            token = from_central(1.0, np.full(3, 0.1), np.zeros((3, 3)))
            masses = {robot.joints[name].child: token for name in robot.movable}
        carrier = setup.payload.link or flange(robot, joints)
        masses[carrier] = masses.get(carrier, 0.0) + setup.payload.parameters()
        self.masses = {name: pseudo_inertia(each) for name, each in masses.items()}

    def poses(self, posture: Posture) -> dict[str, np.ndarray]:
        """Each link's 4×4 pose in the root link's frame."""
        poses = {self.robot.root: np.eye(4)}
        for joint in self.robot.joints.values():
            law = self.robot.leader(joint)
            position = law.multiplier * posture.get(law.joint, 0.0) + law.offset
            local = moved_along(joint, position).origin
            if position and not joint.moves:  # About no axis of the file in particular.
                local = joint.origin.copy()
                local[:3, :3] = local[:3, :3] @ about_axis(np.full(3, 3**-0.5), position)
            poses[joint.child] = poses[joint.parent] @ local
        return poses

    def loads(self, posture: Posture) -> np.ndarray:
        """(2, n) each joint's torque against gravity, and that of a `BRISK` start of its own."""
        poses = self.poses(posture)
        placed = {name: poses[name] @ mass @ poses[name].T for name, mass in self.masses.items()}
        return self._against(poses, placed)

    def lifting(self, poses: Mapping[str, np.ndarray], link: str, point: np.ndarray) -> np.ndarray:
        """(n,) the torque against the weight of 1 kg that `link` carries at `point`."""
        homogeneous = np.append(point, 1.0)
        return self._against(poses, {link: np.outer(homogeneous, homogeneous)})[0]

    def _against(
        self, poses: Mapping[str, np.ndarray], placed: dict[str, np.ndarray]
    ) -> np.ndarray:
        """With the twist ξ as a 4×4 matrix and J = ∫ r rᵀ dm: −gᵀ ξ J e₄, and tr(ξ J ξᵀ)."""
        loads = np.zeros((2, len(self.joints)))
        for joint in reversed(self.robot.joints.values()):
            if (carried := placed.get(joint.child)) is None:
                continue
            placed[joint.parent] = placed.get(joint.parent, 0.0) + carried
            if joint.moves and (law := self.robot.leader(joint)).joint in self.joints:
                pose = poses[joint.child]
                axis = law.multiplier * pose[:3, :3] @ joint.axis
                twist = np.column_stack([np.zeros((3, 3)), axis])
                if joint.kind != "prismatic":
                    twist = np.cross(axis, np.vstack([np.eye(3), -pose[:3, 3]])).T
                weight, inertia = twist @ carried[:, 3], np.trace(twist @ carried @ twist.T)
                loads[:, self.joints.index(law.joint)] += -self.gravity @ weight, BRISK * inertia
        return loads

    def feet(self, poses: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The limbs' lowest points that lie on one level, well below where the limbs begin."""
        down = self.gravity / np.linalg.norm(self.gravity)
        ends: dict[str, tuple[float, float, str, np.ndarray]] = {}
        for name, link in self.robot.links.items():
            moving = [
                x for x in self.robot.chain(name) if self.robot.leader(x).joint in self.joints
            ]
            if moving and name != self.robot.root:
                mass = self.masses.get(name, np.zeros((4, 4)))
                # A link reaches about twice as far as its centre of mass.
                points = [np.zeros(3), 2 * mass[:3, 3] / (mass[3, 3] or 1.0)]
                points += [shape.origin[:3, 3] for shape in link.shapes]
                for point in points:
                    point = poses[name][:3, :3] @ point + poses[name][:3, 3]
                    hip = poses[moving[0].child][:3, 3]
                    end = (point @ down, (point - hip) @ down, name, point)
                    ends[moving[0].name] = max(
                        ends.get(moving[0].name, end), end, key=lambda x: x[0]
                    )
        floor, drop = max(end[:2] for end in ends.values())
        return {name: point for level, _, name, point in ends.values() if floor - level < drop / 2}
