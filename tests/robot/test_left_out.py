"""What a description or a log holds and the model lacks is refused if it changes the result."""

import mujoco
import numpy as np
import pinocchio as pin
import pytest

import torquefit
from tests.mujoco_versions import needs_mujoco_4
from tests.robots import TWO_LINK, two_link
from torquefit import parts
from torquefit.errors import InputError
from torquefit.logs.read import read_recording
from torquefit.robot import left_out
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.robot.statics import BRISK, Statics
from torquefit.workflows.fit_inputs import gaps_of

TIME = np.arange(300) / 100
WAVE = np.sin(2 * TIME)
LOCK = {"lock": 0.0}


def described(folder, body, end=""):
    defaults = '<default><joint axis="0 1 0"/><geom type="capsule" size="0.01"/></default>'
    text = f"<mujoco>{defaults}<worldbody>{body}</worldbody>{end}</mujoco>"
    (folder / "robot.xml").write_text(text)
    return folder / "robot.xml"


def rod(name, mass, length=0.3, at=0.0, inside="", joint=""):
    return (
        f'<body name="{name}" pos="{at} 0 0"><joint name="{name}" {joint}/>'
        f'<geom fromto="0 0 0 {length} 0 0" mass="{mass}"/>{inside}</body>'
    )


def with_linkage(folder, mass):
    """An arm that carries a loop of three rods."""
    rods = rod("a", mass, 0.03, 0.3, rod("b", mass, 0.03, 0.03)) + rod("c", mass, 0.03, 0.33)
    loop = '<equality><connect name="pin" body1="b" body2="c" anchor="0.03 0 0"/></equality>'
    loop += '<actuator><motor joint="arm"/><motor joint="a"/></actuator>'
    return described(folder, rod("arm", 5, inside=rods), loop)


def log_of(*joints, **columns):
    return {"time": TIME} | {f"{k}_{j}": WAVE for j in joints for k in ("q", "tau")} | columns


def matters(source, log, setup=None):
    robot, setup = load_robot(source, setup)
    recording = read_recording(log, robot, setup, need=("q",))
    return [gap.kind for gap in gaps_of(robot, setup, [recording]) if gap.matters]


def test_the_rough_loads_are_pinocchios():
    model, q = pin.buildModelFromXML(TWO_LINK), np.array([0.4, -0.9])
    weight, start = Statics(two_link(), Setup(), ["shoulder", "elbow"]).loads(
        {"shoulder": q[0], "elbow": q[1]}
    )
    np.testing.assert_allclose(weight, pin.computeGeneralizedGravity(model, model.createData(), q))
    np.testing.assert_allclose(start, BRISK * np.diag(pin.crba(model, model.createData(), q)))


def test_a_heavy_joint_that_the_log_lacks_needs_a_lock():
    with pytest.raises(InputError, match=r"no columns for elbow.*\[joints.elbow\] lock"):
        torquefit.fit(two_link(), log_of("shoulder"))
    assert matters(two_link(), log_of("elbow")) == ["not-logged"]
    assert not matters(two_link(), log_of("shoulder"), {"joints": {"elbow": {"lock": 2.0}}})


def test_a_turret_or_another_limb_that_the_log_lacks_changes_nothing(tmp_path):
    turret = rod("turret", 9, inside=rod("arm", 5) + rod("other", 5), joint='axis="0 0 1"')
    assert not matters(described(tmp_path, turret), log_of("arm"))


@needs_mujoco_4
def test_a_light_joint_between_logged_ones_needs_a_lock_unless_it_is_a_gears_play(tmp_path):
    hand = rod("hand", 0.01, 0.02, 0.02, joint='axis="1 0 0"')
    source = described(tmp_path, rod("arm", 5, inside=rod("wrist", 0.01, 0.02, 0.3, hand)))
    assert not matters(source, log_of("arm"))
    assert matters(source, log_of("arm", "hand")) == ["not-logged"]
    with pytest.raises(InputError, match="wrist is logged between"):
        matters(source, log_of("arm", "hand", q_wrist=1 + 0 * WAVE), {"joints": {"wrist": LOCK}})
    play = '<joint name="play" range="-4 4"/>' + rod("fore", 5, at=0.3)
    assert not matters(described(tmp_path, rod("arm", 5, inside=play)), log_of("arm", "fore"))


def test_a_locked_joint_that_is_logged_elsewhere_is_refused():
    lock = {"joints": {"elbow": {"lock": 0.5}}}
    assert not matters(two_link(), log_of("shoulder", q_elbow=0.5 + 1e-4 * WAVE), lock)
    for positions in (WAVE, 2 + 0 * WAVE):
        with pytest.raises(InputError, match=r"elbow is logged between .* holds it at 0\.5"):
            matters(two_link(), log_of("shoulder", q_elbow=positions), lock)


def test_a_recording_from_python_is_checked_as_its_file_is():
    robot, setup = load_robot(two_link(), {"joints": {"elbow": {"lock": 0.5}}})
    held, moved = (
        read_recording(log_of("elbow", "shoulder", q_elbow=x), None, Setup())
        for x in (0.5 + 1e-4 * WAVE, WAVE)
    )
    assert read_recording(held, robot, setup).joints == ("shoulder",)
    assert read_recording(moved, robot, Setup()).joints == ("shoulder", "elbow")
    for joints in (None, ("shoulder",)):
        with pytest.raises(InputError, match=r"elbow is logged between .* holds it at 0\.5"):
            read_recording(moved, robot, setup, joints=joints)


def test_no_motion_passes_over_a_tendons_range(tmp_path):
    end = '<tendon><fixed range="-0.5 0.5"><joint joint="arm" coef="1"/></fixed></tendon>'
    source = described(tmp_path, rod("arm", 5), end)
    with pytest.raises(InputError, match="the range of tendon"):
        torquefit.path(source, {"move": [{"kind": "joint", "joints": {"arm": 1}}]})


def test_a_light_linkage_that_is_not_settled_is_held_unless_it_is_logged(tmp_path):
    source = with_linkage(tmp_path, 0.02)
    assert not matters(source, log_of("arm"))
    with pytest.raises(InputError, match="the loop pin leaves"):
        matters(source, log_of("arm", "a"))
    assert torquefit.dynamics(source).joints == ("arm",)


def test_a_heavy_loop_that_is_singular_is_refused_by_every_command(tmp_path):
    source = with_linkage(tmp_path, 20)
    move = {"move": [{"kind": "joint", "joints": {"a": 1}}]}
    for command in (
        lambda: torquefit.fit(source, log_of("arm", "a")),
        lambda: torquefit.excite(source),
        lambda: torquefit.dynamics(source),
        lambda: torquefit.path(source, move, frame="b"),
        lambda: torquefit.ik(source, [[0.3, 0, 0]], frame="b"),
    ):
        with pytest.raises(InputError, match="the loop pin leaves"):
            command()
    assert torquefit.inspect(source).findings[0].level == "warning"


@pytest.mark.parametrize(
    ("inside", "end", "words"),
    [
        (rod("ball", 3, at=0.3, joint='type="ball"'), "", "ball joint ball is held"),
        ("", '<option density="1000"/>', "fluid"),
        (
            "",
            '<tendon><fixed stiffness="9"><joint joint="arm" coef="1"/></fixed></tendon>',
            "tendon",
        ),
        (rod("ball", 0.01, 0.02, 0.3, joint='type="ball"'), '<option density="1.2"/>', None),
    ],
)
def test_forces_and_ball_joints_are_refused_unless_they_are_slight(inside, end, words, tmp_path):
    robot, setup = load_robot(described(tmp_path, rod("arm", 5, inside=inside), end))
    gaps = [gap for gap in left_out.of_description(robot, setup, ["arm"], "fit") if gap.matters]
    assert [words in gap.cause for gap in gaps] == [True] * bool(words)


@pytest.mark.parametrize("standing", [True, False])
@pytest.mark.parametrize("logged", ["torque", "commands", "commands and gain"])
def test_a_robot_on_its_feet_is_told_from_one_in_a_fixture(standing, logged, tmp_path):
    legs = "".join(
        f'<body pos="{x} {y} 0"><joint name="hip{i}"/><geom fromto="0 0 0 0 0 -.2" mass=".8"/>'
        f'<body pos="0 0 -.2"><joint name="knee{i}"/><geom fromto="0 0 0 0 0 -.2" mass=".3"/>'
        "</body></body>"
        for i, (x, y) in enumerate([(0.2, 0.1), (0.2, -0.1), (-0.2, 0.1), (-0.2, -0.1)])
    )

    def dog(free):
        trunk = f'{"<freejoint/>" * free}<geom type="sphere" mass="6"/>{legs}'
        floor = '<geom type="plane" size="1 1 1"/>' * free
        return described(tmp_path, f'{floor}<body pos="0 0 .31">{trunk}</body>')

    plant = mujoco.MjModel.from_xml_path(str(dog(standing)))
    plant.dof_damping[-8:], data, rows = 1.0, mujoco.MjData(plant), []
    data.qpos[-8:] = bent = np.tile([0.75, -1.5], 4)
    for _ in range(1500):
        command = bent * (1 + 0.1 * np.sin(4 * data.time))
        data.qfrc_applied[-8:] = 30 * (command - data.qpos[-8:])
        rows.append([data.qpos[-8:].copy(), command, data.qfrc_applied[-8:].copy()])
        mujoco.mj_step(plant, data)
    channels = dict(zip(("q", "ref", "tau"), np.swapaxes(rows, 0, 1), strict=True))
    del channels["ref" if logged == "torque" else "tau"]
    setup = load_setup({"servo": {"kp": 30}} if "gain" in logged else {})
    for free in (True, False):
        robot = load_robot(dog(free))[0]
        assert len([*left_out.of_support(robot, setup, robot.movable, channels, "")]) == standing


def test_real_logs_on_the_floor_are_refused_and_those_in_the_air_are_not(data):
    for robot, log, refused in (
        ("go2/go2.xml", "go2/train.csv", False),
        ("so101/so101.xml", "so101/train/multisine.csv", False),
        ("so101/so101.urdf", "so101/train/multisine.csv", False),
        ("formats/panda.urdf", "formats/panda_still_ros1.bag", False),
        ("cheetah/cheetah.urdf", "cheetah/air_walking_gait.parquet", False),
        ("cheetah/cheetah.urdf", "cheetah/train/rock_road.parquet", True),
        ("go2_standing/go2.urdf", "go2_standing/posing.parquet", True),
    ):
        assert matters(data / robot, data / log) == ["on-its-feet"] * refused, log
    left_out.admitted(*load_robot(data / "lwr4" / "kuka_lwr4.urdf"), "torque")


def test_a_mechanism_leaves_out_no_force_and_no_floating_base(tmp_path):
    spring = '<tendon><fixed stiffness="9"><joint joint="a" coef="1"/></fixed></tendon>'
    with pytest.raises(InputError, match=r"force of tendon.*not modelled"):
        parts.mechanism(described(tmp_path, rod("a", 1), spring))
    with pytest.raises(InputError, match="trunk floats"):
        parts.mechanism(described(tmp_path, rod("a", 1)), setup={"base": {}})
