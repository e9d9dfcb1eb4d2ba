from dataclasses import replace

import numpy as np

from tests.robots import two_link
from torquefit.mechanics.kinematics import frame_pose
from torquefit.motion.chain import build_chain
from torquefit.motion.path_file import PathFile
from torquefit.motion.route import Route
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import Setup


@float64
def test_a_joint_move_reaches_its_pose_although_a_gear_ratio_is_off():
    rigid = build_chain(two_link(), Setup(), "tool")
    chain = replace(
        rigid,
        lower=np.full(2, -7.0),
        upper=np.full(2, 7.0),
        calibrated=lambda q: frame_pose(rigid.tree, 1.001 * q, "tool"),
    )
    point = chain.kinematics(np.array([[0.5, 0.8]])).position[0]
    path = PathFile(start_pose={"to": point.tolist()}, move=[{"kind": "wait", "duration": 1}])
    reached = chain.kinematics(Route(chain, path, "path").q[None]).position[0]
    assert np.linalg.norm(reached - point) < 1e-5
