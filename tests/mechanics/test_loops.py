import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import linkages
from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.identify.structured.gp_presets import carried_joints
from torquefit.mechanics import kinematics, rigid_body
from torquefit.mechanics.tree import body_inertias, build_tree
from torquefit.robot.load import load_robot

GRAVITY = np.array([0.0, 0.0, -9.81])


def closed(tmp_path, text, setup=None):
    (tmp_path / "robot.xml").write_text(text)
    robot, setup = load_robot(tmp_path / "robot.xml", setup)
    return robot, build_tree(robot, setup)


@pytest.mark.parametrize(
    ("text", "q", "tolerance"),
    [
        (linkages.five_bar('armature="0.01"'), [0.4, -0.3], 1e-6),
        (linkages.palletiser(), [1.0, 0.8, -0.4], 1e-6),
        (linkages.delta(), [0.7, -0.3, 0.2], 1e-6),
        (linkages.delta(balls=True), [0.7, -0.3, 0.2], 1e-4),  # Its rods' spin is a choice.
        (linkages.welded(), [8.5], 1e-6),
        (linkages.tied(), [0.5, -0.4], 1e-6),
    ],
    ids=["five-bar", "palletiser", "delta", "ball joints", "weld", "ties"],
)
def test_closed_chains_agree_with_mujoco(tmp_path, text, q, tolerance):
    (robot, tree), theirs = closed(tmp_path, text), linkages.Reference(text)
    assert list(tree.joints) == theirs.joints
    q, (qd, qdd) = np.array(q), np.random.default_rng(0).normal(size=(2, len(q)))
    inertia = body_inertias(robot, tree)

    tau, (_, position), jacobian = native.function(
        lambda q, qd, qdd: (
            rigid_body.inverse_dynamics(tree, inertia, GRAVITY, q, qd, qdd),
            kinematics.frame_pose(tree, q, "tool"),
            kinematics.frame_jacobian(tree, q, "tool"),
        )
    )(q, qd, qdd)

    rotors = theirs.model.dof_armature[theirs.driven] * qdd
    assert_allclose(tau + rotors, theirs.torque(q, qd, qdd), rtol=tolerance, atol=tolerance)
    assert_allclose(position, theirs.data.site("tool").xpos, atol=1e-9)
    ratios, linear = theirs.place(q), np.zeros((3, theirs.model.nv))
    mujoco.mj_jacSite(theirs.model, theirs.data, linear, None, theirs.model.site("tool").id)
    assert_allclose(jacobian[:3], linear @ ratios, atol=1e-8)


def test_derivatives_pass_through_a_loop(tmp_path):
    robot, tree = closed(tmp_path, linkages.five_bar())
    inertia, q = body_inertias(robot, tree), np.array([0.3, -0.2])
    slope, holding = native.function(
        lambda q: (
            jax.grad(rigid_body.potential_energy, 3)(tree, inertia, GRAVITY, q),
            rigid_body.gravity_torque(tree, inertia, GRAVITY, q),
        )
    )(q)
    assert_allclose(slope, holding, rtol=1e-9)


def test_a_parallelogram_is_followed_up_to_its_flat_posture_and_no_further(tmp_path):
    _, tree = closed(tmp_path, linkages.palletiser())
    fold = np.array([-1.45, 0.0, 1.45, np.pi / 2 - 0.02, 1.7, 2.5, -2.0])
    q = np.column_stack([0 * fold, fold / 2, -fold / 2])
    passive = native.map_rows(lambda _, q: tree.closure.positions(q))(None, q)
    assert_allclose(passive[:3], np.column_stack([-fold, fold])[:3], atol=1e-9)
    assert np.isnan(passive[3:]).all()


def test_a_locked_drive_moves_its_loop(tmp_path):
    _, tree = closed(tmp_path, linkages.palletiser(), {"joints": {"j3": {"lock": 0.5}}})
    passive = native.function(tree.closure.positions)(np.array([0.0, 0.2]))
    assert_allclose(passive, [0.3, -0.3], atol=1e-9)
    locks = {"joints": {"j2": {"lock": 0.2}, "j3": {"lock": 0.5}}}
    _, still = closed(tmp_path, linkages.palletiser(), locks)
    assert still.closure is None
    tool = [0.9 * np.sin(0.2) + np.cos(0.5), 0, 0.9 * np.cos(0.2) - np.sin(0.5)]
    assert_allclose(still.frame("tool")[1][:3, 3], tool, atol=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('<motor joint="right"/>', "", "free to move"),
        ("<actuator>", '<actuator><motor joint="left_elbow"/>', "move independently"),
        ('name="pin" pos="0.3 0', 'name="pin" pos="0.3 0.1', "cannot be closed"),
    ],
)
def test_a_loop_that_its_drives_do_not_settle_is_refused(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        closed(tmp_path, linkages.five_bar().replace(old, new))


def test_a_drive_on_a_pivot_of_its_own_loop_is_carried_by_no_joint(tmp_path):
    text = linkages.five_bar().replace('<motor joint="left"/>', '<motor joint="left_elbow"/>')
    tree = closed(tmp_path, text)[1]
    assert tree.joints == ("left_elbow", "right")
    assert carried_joints(tree) == ((), ())


@pytest.mark.parametrize("limits", ["", 'range="-20 20"'])
def test_a_crank_is_followed_through_every_turn(tmp_path, limits):
    _, tree = closed(tmp_path, text := linkages.crank_and_rocker(limits))
    q, theirs = np.linspace(0, -19, 191)[:, None], linkages.Reference(text)
    ours = native.map_rows(lambda _, q: kinematics.frame_pose(tree, q, "tool")[1])(None, q)
    for row, position in zip(q, ours, strict=True):
        theirs.place(row, 2)
        assert_allclose(position, theirs.data.site("tool").xpos, atol=1e-9)
