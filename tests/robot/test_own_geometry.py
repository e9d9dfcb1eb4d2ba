"""A model's own geometry reaches every command and export."""

import mujoco
import numpy as np
import pinocchio
import pytest
from scipy.spatial.transform import Rotation

import torquefit
from tests.robots import random_urdf, two_link
from torquefit.mechanics.kinematics import frame_pose
from torquefit.mechanics.tree import build_tree, with_geometry_of
from torquefit.models.nominal import nominal_model
from torquefit.robot.setup.root import Setup
from torquefit.robot.urdf import parse_urdf


def model_file(robot, origins):
    """As a fit makes it: the model has the new geometry, and the robot is taken from there."""
    model = nominal_model(robot.edited(origins=origins), Setup())
    return torquefit.ModelFile(model, "physical", with_geometry_of(model, robot))


@pytest.mark.parametrize("pitch", [0.3, np.pi / 2, np.pi / 2 - 1e-9])
def test_changed_placements_reach_both_exports_through_the_model_file(pitch, tmp_path):
    robot = parse_urdf(random_urdf(3, 5, ("revolute", "fixed"), tree=False), "random.urdf")
    rng, origins = np.random.default_rng(0), {name: np.eye(4) for name in robot.joints}
    for origin in origins.values():
        origin[:3, :3] = Rotation.from_euler("xyz", [rng.normal(), pitch, 1]).as_matrix()
        origin[:3, 3] = rng.normal(size=3) / 5
    torquefit.save(model_file(robot, origins), tmp_path / "model.tqf")
    stored = torquefit.load(tmp_path / "model.tqf")
    np.testing.assert_array_equal(
        stored.robot.stated.joints["j1"].origin, robot.joints["j1"].origin
    )
    q = rng.normal(size=len(robot.movable))
    rotation, position = frame_pose(build_tree(robot.edited(origins=origins), Setup()), q, "l5")

    torquefit.export(tmp_path / "model.tqf", to="urdf", out=tmp_path / "robot.urdf")
    peer = pinocchio.buildModelFromUrdf(str(tmp_path / "robot.urdf"))
    pinocchio.framesForwardKinematics(peer, data := peer.createData(), q)
    found = data.oMf[peer.getFrameId("l5")].homogeneous[:3]
    np.testing.assert_allclose(found, np.column_stack([rotation, position]), atol=1e-11)

    torquefit.export(tmp_path / "model.tqf", to="mjcf", out=tmp_path / "robot.xml")
    data = mujoco.MjData(peer := mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml")))
    data.qpos = q
    mujoco.mj_kinematics(peer, data)
    np.testing.assert_allclose(data.site("l5").xpos, position, atol=1e-11)


def test_a_fitted_link_length_reaches_ik_and_path():
    robot, longer = two_link(), np.eye(4)
    longer[0, 3] = 0.7
    stored = model_file(robot, {"elbow": longer})
    target = [1.0, 0, 1.2]  # Beyond the 0.9 m that the description reaches.

    def tool(q):
        return frame_pose(stored.model.tree, q, "tool")[1]

    np.testing.assert_allclose(tool(torquefit.ik(stored, [target]).q[0]), target, atol=1e-6)
    moves = {"start": [-0.5, 1.0], "move": [{"kind": "line", "to": target}]}
    planned = torquefit.path(robot, moves, model=stored, rate=50).trajectory
    np.testing.assert_allclose(tool(planned.motion.q[-1]), target, atol=1e-6)
