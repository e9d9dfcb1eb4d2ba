import numpy as np
import polars as pl
import pytest
import yaml

from tests.pages import assert_page
from tests.robots import TWO_LINK
from torquefit.cli.app import main
from torquefit.errors import InputError
from torquefit.models.nominal import nominal_model
from torquefit.robot.load import load_robot
from torquefit.storage.model_file import ModelFile
from torquefit.workflows.excite import excite

SETUP = """
[joints.shoulder]
torque = 25.0
acceleration = 4.0
[joints.elbow]
lower = -3.1
upper = 3.1
jerk = 20.0
[collision]
floor = 0.35
box = { lower = [-0.3, -1, -1], upper = [2, 1, 1.7] }
capsules = [
  { link = "base", radius = 0.1, start = [0.45, 0, 0], end = [0.45, 0, 0.6] },
  { link = "lower", radius = 0.05, end = [0.4, 0, 0] },
]
"""


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "arm.urdf"
    path.write_text(TWO_LINK)
    return path


@pytest.fixture(scope="module")
def written(arm):
    pytest.importorskip("coal")
    (arm.parent / "setup.toml").write_text(SETUP)
    out = arm.parent / "motion.csv"
    arguments = ["--setup", arm.parent / "setup.toml", "--duration", 8, "--out", out]
    with pytest.raises(SystemExit) as status:
        main(["excite", str(arm), *map(str, arguments)])
    assert status.value.code == 0
    return out


def jets(path):
    table = pl.read_csv(path)
    return table["time"].to_numpy(), table.drop("time").to_numpy().reshape(-1, 5, 2).swapaxes(0, 1)


@pytest.mark.parametrize("ending", [".csv", ".slow.csv"])
def test_the_file_meets_every_limit_by_an_independent_check(written, ending):
    pin = pytest.importorskip("pinocchio")
    time, (q, qd, qdd, qddd, qdddd) = jets(written.with_suffix(ending))
    np.testing.assert_allclose(np.diff(time), 1e-3)
    assert not np.any([x[[0, -1]] for x in (qd, qdd, qddd, qdddd)])
    for values, limits in ((q, [0.95 * 2.5, 3.1]), (qd, 0.95 * 3), (qdd, [4, 6]), (qddd, [40, 20])):
        assert (np.abs(values) <= limits).all()
    model = pin.buildModelFromXML(TWO_LINK)
    data = model.createData()
    torque = np.array([pin.rnea(model, data, *row).copy() for row in zip(q, qd, qdd, strict=True)])
    assert np.abs(torque[:, 0]).max() <= 25

    along = np.linspace(0, 0.4, 41)[:, None]
    x = 0.5 * np.cos(q[:, 0]) + along * np.cos(q.sum(axis=1))
    z = 1 - 0.5 * np.sin(q[:, 0]) - along * np.sin(q.sum(axis=1))
    rooms = [z - 0.35, 1.7 - z, x + 0.3, np.hypot(x - 0.45, np.maximum(z - 0.6, 0)) - 0.1]
    least = np.min(rooms, axis=(1, 2)) - 0.05
    assert (least >= 0.02).all()
    assert least.min() < 0.08, "the obstacles must have mattered"


def test_the_ros_file_and_the_slowed_copy_hold_the_same_motion(written):
    time, fast = jets(written)
    slow_time, slow = jets(written.with_suffix(".slow.csv"))
    assert (time[-1], slow_time[-1]) == (8, 32)
    np.testing.assert_allclose(slow[0, ::4], fast[0], atol=1e-9)
    message = yaml.safe_load(written.with_suffix(".yaml").read_text())
    assert message["joint_names"] == ["shoulder", "elbow"]
    assert message["points"][150]["time_from_start"] == {"sec": 11, "nanosec": 500_000_000}
    for order, key in enumerate(("positions", "velocities", "accelerations")):
        np.testing.assert_allclose(
            [p[key] for p in message["points"]], fast[order, ::10], atol=1e-9
        )
    assert "Not checked" in written.with_suffix(".html").read_text()
    assert_page(written.with_suffix(".html"))


def test_random_motions_follow_the_seed_and_do_not_repeat(arm):
    options = {"criterion": "random", "duration": 40, "rate": 50}
    first, again, other = (excite(arm, seed=s, **options).trajectory.motion.q for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 0.5
    assert np.abs(first[:1000] - first[1000:2000]).max() > 0.5


@pytest.mark.parametrize(("options", "share"), [({}, 0.95), ({"reserve": 0.4}, 0.6)])
def test_a_reserve_is_kept_from_described_limits_but_not_from_stated_ones(arm, options, share):
    free = {"acceleration": 1e3, "jerk": 1e5, "torque": 1e5, "lower": -50, "upper": 50}
    joints = {"shoulder": free, "elbow": free | {"velocity": 2.0}}
    setup = {"joints": joints, "collision": {"floor": False}}
    motion = excite(arm, criterion="random", duration=5, setup=setup, **options).trajectory.motion
    assert np.abs(motion.qd).max(axis=0) == pytest.approx([3 * share, 2], rel=0.005)


def test_a_model_brings_its_torque_and_its_setup(arm):
    """With 4 kg in hand the arm cannot hold itself level, so it starts elsewhere."""
    robot, setup = load_robot(arm, {"payload": {"mass": 4}, "joints": {"shoulder": {"torque": 45}}})
    stored = ModelFile(nominal_model(robot, setup), "physical", robot, setup)
    result = excite(arm, model=stored, criterion="random", duration=5, rate=100)
    assert np.abs(result.trajectory.motion.q[0]).max() > 0.5
    with pytest.raises(InputError, match=r"--start: shoulder needs a torque of 58\.86"):
        excite(arm, model=stored, start=[0, 0])


def test_a_fit_given_as_the_robot_brings_its_torque(arm):
    """Only the model knows of the 4 kg."""
    robot, setup = load_robot(arm, {"joints": {"shoulder": {"torque": 45}}})
    heavy = nominal_model(*load_robot(arm, {"payload": {"mass": 4}}))
    stored = ModelFile(heavy, "physical", robot, setup)
    with pytest.raises(InputError, match=r"--start: shoulder needs a torque of 58\.86"):
        excite(stored, start=[0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setup": {"collision": {"floor": 3}}}, "and the floor come .* too close"),
        ({"setup": {"joints": {"shoulder": {"lower": -0.1, "upper": 0.1, "torque": 5}}}}, "torque"),
        ({"setup": {"joints": {"elbow": {"lower": 1, "upper": 1}}}}, "lower equals upper"),
        (
            {"setup": {"joints": {"elbow": {"torque": 5, "friction": {"memory": 9}}}}},
            "even in a very small one",
        ),
        ({"start": [0, 2.5]}, "elbow must lie strictly between"),
        ({"start": [0]}, "give 2 numbers"),
        ({"start": {"elbow": 2.5}}, "elbow must lie strictly between"),
        ({"start": {"elbw": 0.5}}, "Did you mean 'elbow'"),
        ({"duration": float("nan")}, "--duration"),
        ({"duration": 3000}, "limit of 4,000,000 rows"),
        ({"criterion": "logdt"}, "Did you mean 'logdet'"),
    ],
)
def test_impossible_requests_are_errors_and_leave_the_old_file(arm, tmp_path, options, message):
    out = tmp_path / "motion.csv"
    out.write_text("earlier")
    with pytest.raises(InputError, match=message):
        excite(arm, out=out, **{"criterion": "random", "duration": 3, **options})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
