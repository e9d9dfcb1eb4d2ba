"""The commands on a five-bar, against MuJoCo's simulation and its own solution of the loop."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import torquefit
from tests import linkages
from torquefit.errors import InputError
from torquefit.exports.description import written
from torquefit.mechanics.tree import build_tree
from torquefit.robot.load import load_robot

PLANT = linkages.five_bar('damping="0.15"')
BEYOND = np.array([0.48, -0.45])


@pytest.fixture(scope="module")
def rough(tmp_path_factory):
    """Its rods are too light, and their joints have no friction."""
    path = tmp_path_factory.mktemp("five-bar") / "five-bar.xml"
    path.write_text(linkages.five_bar().replace('mass="1.0"', 'mass="0.6"'))
    return path


@pytest.fixture(scope="module")
def fitted(rough):
    logs = [linkages.recorded(PLANT, seed, 6) for seed in (0, 1)]
    return torquefit.fit(rough, logs[0], validate=logs[1], out=rough.parent / "fitted")


def test_the_drives_logs_give_a_model_and_a_file_that_hold_beyond_them(rough, fitted):
    assert fitted.metrics["joints"] == ["left", "right"]
    assert fitted.metrics["mean_nrmse"] < 0.03
    assert fitted.metrics["exports"]["mjcf"]["mean_nrmse"] < 0.03
    holding = linkages.Reference(PLANT).torque(BEYOND)
    kept = linkages.Reference((rough.parent / "fitted" / "robot.xml").read_text())
    assert_allclose(kept.torque(BEYOND), holding, rtol=0.02)
    model = torquefit.dynamics(rough.parent / "fitted" / "model.tqf")
    assert_allclose(model.gravity(BEYOND), holding, rtol=0.02)
    assert_allclose(kept.model.dof_damping[kept.passive], 0.15, rtol=0.3)


def test_compare_finds_a_load_in_the_base_parameters_of_a_closed_chain(rough, fitted):
    assert fitted.metrics["base_parameters"]
    tool = '<site name="tool" pos="-0.3 0 -0.35"/>'
    loaded = PLANT.replace(tool, tool + '<geom type="sphere" pos="-0.3 0 -0.35" mass="0.5"/>')
    later = torquefit.fit(rough, linkages.recorded(loaded, 2, 6))
    (change,) = torquefit.compare(fitted.model, later.model).changes
    assert float(change.split("payload of ")[1].split()[0]) == pytest.approx(0.5, rel=0.02)


def test_a_posture_where_the_loop_cannot_close_is_refused(rough, fitted):
    open_ = np.array([-1.5, 1.5])  # The elbows have passed through each other.
    with pytest.raises(InputError, match="closed chain"):
        torquefit.dynamics(rough).gravity(open_)
    time = np.arange(100) / 100
    log = {"time": time, "q_left": time * open_[0], "q_right": time * open_[1]}
    with pytest.raises(InputError, match="closed chain"):
        torquefit.predict(fitted.model, log)
    assert "loop-open" in [finding.kind for finding in torquefit.inspect(rough, log).findings]


def test_ik_and_paths_place_the_tool_where_mujoco_has_it(rough):
    theirs = linkages.Reference(PLANT)
    theirs.place(goal := np.array([0.3, -0.1]))
    point = theirs.data.site("tool").xpos.tolist()
    found = torquefit.ik(rough, [point, [0, 0, 3]], frame="tool")
    assert found.solved.tolist() == [True, False]
    assert_allclose(found.q[0], goal, atol=1e-4)
    moves = {"start": [0, 0], "move": [{"kind": "line", "to": point}]}
    q = torquefit.path(rough, moves, frame="tool").trajectory.motion.q
    assert_allclose(q[-1], goal, atol=1e-4)


def test_a_spline_of_the_joints_stays_where_the_loop_closes(tmp_path):
    (tmp_path / "free.xml").write_text(linkages.five_bar(ranges=""))
    moves = {"start": [0, 0], "move": [{"kind": "spline", "joints": [[-0.9, 1.5], [-1.5, 0.8]]}]}
    with pytest.raises(InputError, match=r"move 1 .*closed chain"):
        torquefit.path(tmp_path / "free.xml", moves, frame="tool")


def test_a_blend_may_not_cut_through_where_the_loop_cannot_go(tmp_path):
    (tmp_path / "gantry.xml").write_text(linkages.gantry())

    def planned(blend):
        moves = [{"kind": "joint", "joints": q, "blend": blend} for q in ([0, 0], [-0.9, 0])]
        return torquefit.path(tmp_path / "gantry.xml", {"start": [0, -0.9], "move": moves})

    assert np.linalg.norm(planned(0.05).trajectory.motion.q + 0.11, axis=1).min() > 0.1
    with pytest.raises(InputError, match=r"blended with it.*closed chain"):
        planned(0.4)


def test_the_geometry_of_a_closed_chain_is_not_trained(rough):
    log = linkages.recorded(PLANT, 0, 3)
    with pytest.raises(InputError, match="open the loops"):
        torquefit.fit(rough, log, validate=log, model="parametric", options={"kinematics": True})


def test_excite_keeps_a_linkage_without_limits_clear_of_singular_postures(tmp_path):
    (tmp_path / "free.xml").write_text(text := linkages.five_bar(ranges=""))
    designed = torquefit.excite(tmp_path / "free.xml", criterion="random", duration=3, rate=10)
    theirs, q = linkages.Reference(text), designed.trajectory.motion.q
    assert np.ptp(q, axis=0).min() > 0.1
    assert max(np.abs(theirs.place(row)).max() for row in q) < 10


def test_the_setup_file_closes_the_loop_of_a_urdf(rough, tmp_path):
    torquefit.export(rough, to="urdf", out=tmp_path / "open.urdf")
    setup = {"loop": [{"links": ["pin", "tool"], "passive": ["left_elbow", "right_elbow"]}]}
    holding = linkages.Reference(rough.read_text()).torque(BEYOND)
    closed = torquefit.dynamics(tmp_path / "open.urdf", setup=setup)
    assert_allclose(closed.gravity(BEYOND), holding, rtol=1e-6)
    torquefit.export(tmp_path / "open.urdf", to="mjcf", setup=setup, out=tmp_path / "new.xml")
    again = linkages.Reference((tmp_path / "new.xml").read_text())
    assert_allclose(again.torque(BEYOND), holding, rtol=1e-6)


def test_tendons_that_drive_a_differential_are_its_coupling(tmp_path):
    tendons = "".join(
        f'<fixed name="{name}" armature="{rotor}" damping="{10 * rotor}">'
        f'<joint joint="pitch" coef="2"/><joint joint="roll" coef="{sign}"/></fixed>'
        for name, sign, rotor in (("one", 1, 0.02), ("two", -1, 0.05))
    )
    (path := tmp_path / "wrist.xml").write_text(
        '<mujoco><worldbody><body name="hand"><joint name="pitch" axis="0 1 0"/>'
        '<joint name="roll" axis="1 0 0"/><geom size="0.05" pos="0.1 0.05 0"/></body></worldbody>'
        f'<tendon>{tendons}</tendon><actuator><motor tendon="one"/><motor tendon="two"/>'
        "</actuator></mujoco>"
    )
    torquefit.export(path, to="mjcf", out=tmp_path / "written.xml")
    for file in (path, tmp_path / "written.xml"):
        data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(file)))
        data.qpos, data.qvel, data.qacc = state = np.random.default_rng(0).normal(size=(3, 2))
        mujoco.mj_inverse(model, data)
        assert_allclose(torquefit.dynamics(file).torque(*state), data.qfrc_inverse, atol=1e-9)


@pytest.mark.parametrize("text", [linkages.delta(balls=True), linkages.welded(), linkages.tied()])
def test_the_users_own_file_is_patched_whatever_closes_it(text, tmp_path):
    (tmp_path / "robot.xml").write_text(text)
    robot, setup = load_robot(tmp_path / "robot.xml")
    file = written(robot, "mjcf", build_tree(robot, setup))
    assert "new" not in file.remark
    assert file.content.count(b"<equality") == text.count("<equality")
