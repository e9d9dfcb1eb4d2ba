import jax
import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose

from tests.robots import TWO_LINK, random_urdf, two_link
from torquefit.codegen import native
from torquefit.mechanics import kinematics, rigid_body
from torquefit.mechanics.tree import body_inertias, build_tree
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.robot.urdf import parse_urdf

GRAVITY = np.array([0.3, -1.0, -9.7])


def torque(robot, setup, q, qd, qdd):
    tree = build_tree(robot, setup)
    inertia = body_inertias(robot, tree)
    return jax.jit(rigid_body.inverse_dynamics)(tree, inertia, GRAVITY, q, qd, qdd)


@pytest.mark.parametrize("seed", range(3))
def test_mechanics_agree_with_pinocchio_on_random_trees(seed):
    text = random_urdf(seed)
    model = pin.buildModelFromXML(text)
    model.gravity.linear = GRAVITY
    data = model.createData()
    robot = parse_urdf(text, "random")
    tree = build_tree(robot, Setup(), list(model.names)[1:])
    inertia = body_inertias(robot, tree)
    q, qd, qdd = np.random.default_rng(seed).normal(size=(3, model.nv))

    ours = native.function(
        lambda q, qd, qdd: {
            "tau": rigid_body.inverse_dynamics(tree, inertia, GRAVITY, q, qd, qdd),
            "qdd": rigid_body.forward_dynamics(tree, inertia, GRAVITY, q, qd, qdd),
            "mass": rigid_body.mass_matrix(tree, inertia, q),
            "gravity": rigid_body.gravity_torque(tree, inertia, GRAVITY, q),
            "regressor": rigid_body.regressor(tree, GRAVITY, q, qd, qdd),
            "kinetic": rigid_body.kinetic_energy(tree, inertia, q, qd),
            "potential": rigid_body.potential_energy(tree, inertia, GRAVITY, q),
            "rotation": kinematics.frame_pose(tree, q, "l6")[0],
            "position": kinematics.frame_pose(tree, q, "l6")[1],
            "jacobian": kinematics.frame_jacobian(tree, q, "l6"),
        }
    )(q, qd, qdd)

    pose, frame = pin.integrate(model, pin.neutral(model), q), model.getFrameId("l6")
    order = [model.getJointId(tree.joints[i]) - 1 for i in tree.coordinates]
    regressor = pin.computeJointTorqueRegressor(model, data, pose, qd, qdd)
    theirs = {
        "regressor": regressor.reshape(model.nv, -1, 10)[:, order].reshape(model.nv, -1),
        "tau": pin.rnea(model, data, pose, qd, qdd).copy(),
        "qdd": pin.aba(model, data, pose, qd, qdd).copy(),
        "mass": pin.crba(model, data, pose).copy(),
        "gravity": pin.computeGeneralizedGravity(model, data, pose).copy(),
        "kinetic": pin.computeKineticEnergy(model, data, pose, qd),
        "potential": pin.computePotentialEnergy(model, data, pose),
        "jacobian": pin.computeFrameJacobian(model, data, pose, frame, pin.LOCAL_WORLD_ALIGNED),
    }
    pin.framesForwardKinematics(model, data, pose)
    theirs |= {"rotation": data.oMf[frame].rotation, "position": data.oMf[frame].translation}
    for name, value in ours.items():
        assert_allclose(value, theirs[name], atol=1e-9, rtol=0, err_msg=name)


def test_a_mimic_joint_does_the_virtual_work_of_the_free_joint():
    mimic = '<origin xyz="0.5 0 0"/><mimic joint="shoulder" multiplier="-2" offset="0.3"/>'
    robot = parse_urdf(TWO_LINK.replace('<origin xyz="0.5 0 0"/>', mimic), "mimic")
    gearing = np.array([1.0, -2.0])
    free = torque(two_link(), Setup(), gearing * 0.4 + [0, 0.3], gearing * 1.1, gearing * -0.7)
    tied = torque(robot, Setup(), np.array([0.4]), np.array([1.1]), np.array([-0.7]))
    assert_allclose(tied, [gearing @ free], atol=1e-12)


def test_a_locked_joint_is_a_free_joint_held_still():
    locked = load_setup({"joints": {"elbow": {"lock": 0.8}}})
    free = torque(two_link(), Setup(), *np.array([[0.4, 0.8], [1.1, 0], [-0.7, 0]]))
    held = torque(two_link(), locked, *np.array([[0.4], [1.1], [-0.7]]))
    assert_allclose(held, free[:1], atol=1e-12)


def test_a_floating_base_agrees_with_pinocchio():
    text = random_urdf(1)
    model = pin.buildModelFromXML(text, pin.JointModelFreeFlyer())
    model.gravity.linear = GRAVITY
    data, robot = model.createData(), parse_urdf(text, "random")
    tree = build_tree(robot, Setup(), list(model.names)[2:], floating=True)
    inertia, rng = body_inertias(robot, tree), np.random.default_rng(0)
    turned, qd, qdd = rng.normal(size=(3, model.nv))
    pose = pin.integrate(model, pin.neutral(model), turned)
    q = np.r_[pose[:7], turned[6:]]
    assert (tree.positions, tree.velocities) == (len(tree.joints) + 7, model.nv)

    ours = native.function(
        lambda q, qd, qdd: {
            "tau": rigid_body.inverse_dynamics(tree, inertia, GRAVITY, q, qd, qdd),
            "qdd": rigid_body.forward_dynamics(tree, inertia, GRAVITY, q, qd, qdd),
            "jacobian": kinematics.frame_jacobian(tree, q, "l6"),
            "potential": rigid_body.potential_energy(tree, inertia, GRAVITY, q),
        }
    )(q, qd, qdd)

    frame = model.getFrameId("l6")
    theirs = {
        "tau": pin.rnea(model, data, pose, qd, qdd).copy(),
        "qdd": pin.aba(model, data, pose, qd, qdd).copy(),
        "jacobian": pin.computeFrameJacobian(model, data, pose, frame, pin.LOCAL_WORLD_ALIGNED),
        "potential": pin.computePotentialEnergy(model, data, pose),
    }
    for name, value in theirs.items():
        assert_allclose(ours[name], value, rtol=1e-9, atol=1e-9, err_msg=name)
