"""A robot that differs from its description, measured in Pinocchio by a simulated instrument."""

import numpy as np
import pinocchio as pin
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from torquefit.calibration.described import described
from torquefit.calibration.pose_files import read_poses
from torquefit.models.nominal import nominal_model
from torquefit.robot.load import load_robot
from torquefit.robot.urdf import parse_urdf

KR300 = load_robot("kr300")[0].urdf


class TrueRobot:
    """`shift` and `tilt` are the sizes of its errors, in m and rad; `sag` is in rad at full load.

    `extra(q, direction, warming)` adds to the joint positions.
    """

    def __init__(self, urdf, frame, seed=0, shift=1e-3, tilt=1e-3, sag=0.0, extra=None):
        self.rng, self.extra = np.random.default_rng(seed), extra
        self.model = model = pin.buildModelFromXML(urdf)
        self.data, self.frame = model.createData(), model.getFrameId(frame)
        self.joints = list(model.names)[1:]
        self.changes = self.rng.normal(size=(model.nv, 6)) * np.repeat([shift, tilt], 3)
        self.nominal = [placement.copy() for placement in model.jointPlacements]
        self.place(self.changes)
        self.base = pin.SE3(Rotation.random(rng=self.rng).as_matrix(), self.rng.normal(0, 3, 3))
        self.marker = pin.SE3(
            Rotation.random(rng=self.rng).as_matrix(), self.rng.normal(0, 0.08, 3)
        )
        loads = np.abs([self.gravity(q) for q in self.random(50)]).max(axis=0)
        self.compliance = sag / (loads + 0.05 * loads.max() + 1e-9)

    def place(self, changes):
        for index, change in enumerate(changes, 1):
            moved = pin.SE3(pin.exp3(change[3:]), change[:3])
            self.model.jointPlacements[index] = self.nominal[index] * moved

    def gravity(self, q):
        return pin.computeGeneralizedGravity(self.model, self.data, q).copy()

    def random(self, count):
        lower, upper = self.model.lowerPositionLimit, self.model.upperPositionLimit
        return self.rng.uniform(
            np.maximum(lower, -np.pi), np.minimum(upper, np.pi), (count, len(lower))
        )

    def link(self, q, direction=0.0, warming=0.0):
        """The frame's true pose in the root link."""
        q = q - self.compliance * self.gravity(q)
        q = q + (self.extra(q, direction, warming) if self.extra else 0.0)
        pin.forwardKinematics(self.model, self.data, q)
        return pin.updateFramePlacement(self.model, self.data, self.frame).copy()

    def measure(self, q, noise=5e-5, oriented=False, warming=None):
        """Native columns for the poses `q`, or for so many random ones."""
        q = self.random(q) if np.isscalar(q) else q
        rows = zip(
            q,
            np.sign(np.diff(q, axis=0, prepend=q[:1])),
            np.zeros(len(q)) if warming is None else warming,
            strict=True,
        )
        poses = [self.base * self.link(*row) * self.marker for row in rows]
        position = [pose.translation for pose in poses] + self.rng.normal(0, noise, (len(q), 3))
        columns = self.columns(q) | dict(zip("xyz", position.T, strict=True))
        if oriented:
            turns = Rotation.from_rotvec(self.rng.normal(0, 2 * noise, (len(q), 3)))
            turns = turns * Rotation.from_matrix([pose.rotation for pose in poses])
            columns |= dict(zip(("qx", "qy", "qz", "qw"), turns.as_quat().T, strict=True))
        return columns if warming is None else columns | {"temperature": 20 + warming}

    def sharing(self, places, count, noise=5e-5):
        """Columns of `count` postures for each of the `places`, by label, of the frame's origin."""
        q, labels = [], []
        for label, place in places.items():
            while labels.count(label) < count:
                wanted = place + self.rng.normal(0, noise, 3)
                found = least_squares(
                    lambda x, at=wanted: self.link(x).translation - at,
                    self.random(1)[0],
                    method="dogbox",
                )
                if found.cost < 1e-16:
                    q.append(found.x)
                    labels.append(label)
        return self.columns(np.array(q)) | {"point": np.array(labels)}

    def columns(self, q):
        return {f"q_{joint}": column for joint, column in zip(self.joints, q.T, strict=True)}


def started(urdf, frame, columns):
    """The described model and the poses, as the solver takes them."""
    robot, setup = load_robot(parse_urdf(urdf, "robot"))
    physical = nominal_model(robot, setup)
    poses = read_poses(columns, robot, setup, physical.joints, physical.joints)
    return described(physical, frame, poses), poses


def positions(columns):
    return np.column_stack([columns[axis] for axis in "xyz"])


def pinocchio_error(urdf, stated, columns):
    """The mean distance under a written URDF, with the base and marker that its score states."""
    model = pin.buildModelFromUrdf(str(urdf))
    data, (marker,) = model.createData(), stated["markers"]
    found = []
    for q in np.column_stack([columns[f"q_{joint}"] for joint in list(model.names)[1:]]):
        pin.framesForwardKinematics(model, data, q)
        link = data.oMf[model.getFrameId(marker["link"])].homogeneous
        found.append((np.array(stated["base"]) @ link @ marker["pose"])[:3, 3])
    return np.linalg.norm(found - positions(columns), axis=1).mean()
