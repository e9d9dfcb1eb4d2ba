"""Forward kinematics by Pinocchio, to make targets and to judge answers."""

from pathlib import Path

import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

from torquefit.robot.load import load_robot

EXAMPLES = Path(__file__).parents[1] / "examples"
ARM = EXAMPLES / "three_joint_arm.urdf"


class Reference:
    def __init__(self, source, frame):
        # Pinocchio would give a continuous joint two coordinates.
        limit = f'"revolute"><limit lower="{-np.pi}" upper="{np.pi}" effort="1" velocity="1"/>'
        urdf = load_robot(source)[0].urdf.replace('"continuous">', limit)
        self.model = pin.buildModelFromXML(urdf)
        self.data, self.frame = self.model.createData(), self.model.getFrameId(frame)
        self.lower, self.upper = self.model.lowerPositionLimit, self.model.upperPositionLimit

    def poses(self, postures):
        """Rows of x, y, z, qx, qy, qz, qw."""
        rows = []
        for q in postures:
            pin.framesForwardKinematics(self.model, self.data, np.asarray(q, float))
            rows.append(pin.SE3ToXYZQUAT(self.data.oMf[self.frame]))
        return np.array(rows)

    def reachable(self, count, seed=5):
        """The poses of postures drawn evenly from the limits."""
        rng = np.random.default_rng(seed)
        return self.poses(rng.uniform(self.lower, self.upper, (count, self.model.nq)))

    def errors(self, postures, targets):
        """The distances and the angles; the angles are 0 for targets without a quaternion."""
        reached, targets = self.poses(postures), np.atleast_2d(targets)
        distance = np.linalg.norm(reached[:, :3] - targets[:, :3], axis=1)
        if targets.shape[1] == 3:
            return distance, np.zeros_like(distance)
        turn = Rotation.from_quat(reached[:, 3:]) * Rotation.from_quat(targets[:, 3:]).inv()
        return distance, turn.magnitude()

    def inside(self, postures):
        return ((postures >= self.lower) & (postures <= self.upper)).all(axis=1)

    def solved(self, postures, targets, tolerance=1e-5):
        return self.inside(postures) & (np.maximum(*self.errors(postures, targets)) <= tolerance)
