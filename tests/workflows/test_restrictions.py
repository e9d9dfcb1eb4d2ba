"""Every motion that is written keeps the locks and the limits of joints and coupled drives."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import torquefit
from tests.robots import TWO_LINK, two_link
from tests.tool_poses import Reference
from torquefit.calibration.described import described
from torquefit.errors import InputError
from torquefit.models.nominal import nominal_model
from torquefit.models.servo import ServoModel, Servos
from torquefit.motion.interior_point import minimised
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import Setup
from torquefit.robot.urdf import parse_urdf
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.sources import load_source

PLANAR = Reference(two_link(), "tool")
MOVE = {"start": [-1, -1], "move": [{"kind": "joint", "joints": [1, 1]}]}


def coupled(**drive):
    """The elbow's drive turns with both joints."""
    coupling = {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [1, 1]]}
    joints = {name: {"velocity": 2} for name in coupling["joints"]}
    return {"joints": joints, "coupling": coupling | {"drives": {"elbow": drive}}}


def test_a_path_keeps_a_coupled_drives_limits():
    for drive, speed in (({}, 2), ({"velocity": 3}, 3)):
        qd = torquefit.path(two_link(), MOVE, setup=coupled(**drive)).trajectory.motion.qd
        assert 0.99 * speed < qd.sum(axis=1).max() <= speed
    with pytest.raises(InputError, match=r"the drive of elbow: position 2 .* limit of 1\.5"):
        torquefit.path(two_link(), MOVE, setup=coupled(upper=1.5))


def test_a_path_keeps_the_torque_of_a_description_and_of_a_model_with_a_lock():
    with pytest.raises(InputError, match="just to stand still"):
        torquefit.path(two_link(), MOVE, setup={"joints": {"shoulder": {"torque": 5}}})
    setup = {"joints": {"elbow": {"lock": 2.4}, "shoulder": {"torque": 17}}}
    move = {"start": [-1], "move": [{"kind": "joint", "joints": [1]}]}
    planned = torquefit.path(two_link(), move, model=load_source(two_link(), None), setup=setup)
    locked = torquefit.dynamics(two_link(), setup=setup)
    assert 16.7 < np.abs(locked.torque(*planned.trajectory.motion[:3])).max() <= 17.0001


def test_an_excitation_keeps_a_coupled_drives_limits():
    setup = coupled(lower=-1, upper=1.5, torque=9)
    motion = torquefit.excite(two_link(), setup=setup, duration=6, criterion="random").trajectory
    q, qd = (each.sum(axis=1) for each in motion.motion[:2])
    assert q.min() >= -1 and q.max() <= 1.5 and 1.5 < np.abs(qd).max() <= 2


@pytest.mark.parametrize("criterion", ["logdet", "condition"])
def test_an_excitation_for_a_model_keeps_a_lock(criterion):
    setup, model = {"joints": {"shoulder": {"lock": -0.5}}}, load_source(two_link(), None)
    found = torquefit.excite(two_link(), model=model, setup=setup, duration=4, criterion=criterion)
    q = found.trajectory.motion.q
    assert (q[:, 0] == -0.5).all() and np.ptp(q[:, 1]) > 1 and found.gain > 0.9


def test_ik_takes_the_branch_that_a_drive_allows():
    target = PLANAR.poses([[0.5, 1.0]])[:, :3]
    for upper, solved in ((2.0, True), (1.0, True), (-1.0, False)):
        found = torquefit.ik(two_link(), target, start=[0.5, 1.0], setup=coupled(upper=upper))
        assert found.solved[0] == solved and found.q.sum() <= upper
        missed = np.linalg.norm(PLANAR.poses(found.q)[:, :3] - target)
        assert missed == pytest.approx(found.position_error[0], abs=1e-9)
        assert found.tables[0].rows[0][4] == pytest.approx(1e3 * missed, abs=1e-6)
    heavy = {"payload": {"mass": 40}}
    assert not torquefit.ik(two_link(), PLANAR.poses([[0, 0.1]])[:, :3], setup=heavy).solved[0]


def test_a_followers_limits_hold_for_its_leader():
    axis = '<child link="lower"/>'
    assert axis in TWO_LINK
    robot = parse_urdf(
        TWO_LINK.replace(axis, f'{axis}<mimic joint="shoulder" multiplier="-2"/>'), ""
    )
    limits, follower = joint_limits(robot, Setup(), ["shoulder"]), robot.joints["elbow"]
    assert (limits.upper[0], limits.velocity[0]) == (-follower.lower / 2, follower.velocity / 2)


def test_ik_and_path_take_up_a_calibrated_backlash():
    stored, play = load_source(two_link(), None), np.array([5e-4, 1e-3])
    kinematics = described(stored.model, "tool")
    stored = replace(stored, kinematics=replace(kinematics, terms={"backlash": play[:, None]}))
    wanted = np.array([[0.2, 1.0], [0.4, 0.8], [0.3, 0.9], [0.3, 0.9]])
    found = torquefit.ik(stored, PLANAR.poses(wanted)[:, :3], start=[0, 0.9], follow=True)
    np.testing.assert_array_equal(found.direction, [[1, 1], [1, -1], [-1, 1], [-1, 1]])
    np.testing.assert_allclose(found.q - play * found.direction, wanted, atol=1e-6)

    moves = [{"kind": "joint", "joints": list(q)} for q in wanted[1:3]]
    sent = torquefit.path(stored, {"start": list(wanted[0]), "move": moves}).trajectory.motion
    links = [wanted[0]]
    for q in sent.q:
        links.append(np.clip(links[-1], q - play, q + play))
    np.testing.assert_allclose([np.max(links, 0)[0], np.min(links, 0)[1]], wanted[1], atol=1e-9)
    np.testing.assert_allclose(links[-1], wanted[2], atol=1e-9)
    np.testing.assert_allclose(np.gradient(sent.q, 1e-3, axis=0), sent.qd, atol=1e-4)


def test_the_page_of_ik_counts_as_solved_what_the_file_does(tmp_path):
    stored = load_source(two_link(), {"joints": {"elbow": {"lower": 0.5, "upper": 1.0}}})
    terms = {"backlash": np.full((2, 1), 1e-3)}
    stored = replace(stored, kinematics=replace(described(stored.model, "tool"), terms=terms))
    targets = PLANAR.poses([[0.2, 0.8], [0.2, 0.9995]])[:, :3]
    found = torquefit.ik(stored, targets, report=tmp_path / "ik.html")
    assert found.solved.tolist() == [True, False]
    assert "1 of 2 targets solved" in (tmp_path / "ik.html").read_text()


def test_a_blend_that_is_too_short_to_time_is_a_stop():
    def planned(blend):
        moves = [{"kind": "joint", "joints": q, "blend": blend} for q in ([1, -1], [1, 1])]
        return torquefit.path(two_link(), MOVE | {"move": moves}).trajectory.motion.q

    np.testing.assert_array_equal(planned(1e-7), planned(0))


@pytest.fixture(scope="module")
def servo():
    robot, each = two_link(), np.ones(2)
    links = nominal_model(robot, Setup(gravity=(0, 0, 0)))
    servos = Servos.of(2, kp=400 * each, damping=20 * each, friction=2 * each, armature=0.5 * each)
    free = replace(
        robot,
        joints={k: replace(x, velocity=np.inf, effort=np.inf) for k, x in robot.joints.items()},
    )
    return ModelFile(ServoModel(links, servos, 0.005, np.nan * each, np.nan * each), "servo", free)


def test_compensate_refuses_a_step_beyond_the_limits_and_else_stays_near_it(servo):
    time = np.arange(150) / 50
    step = {"time": time, "q_shoulder": 0.3 * (time >= 1.5), "q_elbow": 0 * time}
    for limit in ({"velocity": 1}, {"acceleration": 15}, {"torque": 20}):
        with pytest.raises(InputError, match=f"shoulder: {next(iter(limit))}"):
            torquefit.compensate(servo, step, setup={"joints": {"shoulder": limit}})
    with pytest.raises(InputError, match="has no q_elbow"):
        torquefit.compensate(servo, {key: step[key] for key in ("time", "q_shoulder")})
    commands = torquefit.compensate(servo, step).commands["ref_shoulder"].to_numpy()
    assert commands.min() > -0.11 and commands.max() < 0.41


def test_compensated_commands_keep_the_limits_too(servo):
    time = np.arange(200) / 50
    wave = 0.3 * (1 - np.cos(np.pi * time))
    setup = {"joints": {"shoulder": {"velocity": 0.95, "acceleration": 3}, "elbow": {"lock": 0.2}}}
    found = torquefit.compensate(servo, {"time": time, "q_shoulder": wave}, setup=setup)
    commands = found.commands["ref_shoulder"].to_numpy()
    assert np.abs(np.diff(commands)).max() * 50 < 0.9501
    assert np.abs(np.diff(commands, 2)).max() * 2500 < 3.001
    assert (found.commands["ref_elbow"] == 0.2).all()
    _, without, with_, _ = found.tables[0].rows[0]
    assert with_ < without / 3


def test_the_interior_point_method_agrees_with_scipy():
    rng = np.random.default_rng(0)
    rows, bounds, goal = rng.normal(size=(10, 4, 3)), rng.random((10, 4)), 3 * rng.normal(size=12)
    found = minimised(lambda x: (x - goal, np.ones(12)), rows, bounds, goal, 1e-10)
    dense = np.vstack([np.pad(each, ((0, 0), (g, 9 - g))) for g, each in enumerate(rows)])
    limit = LinearConstraint(dense, ub=bounds.ravel())
    peer = minimize(lambda x: np.sum((x - goal) ** 2), 0 * goal, constraints=limit, tol=1e-12)
    np.testing.assert_allclose(found, peer.x, atol=1e-5)
