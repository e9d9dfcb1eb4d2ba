"""A robot on its feet, against MuJoCo's simulation of it and against Pinocchio."""

from dataclasses import replace

import numpy as np
import pinocchio as pin
import polars as pl
import pytest
from numpy.testing import assert_allclose

import torquefit
from tests import walkers
from tests.pages import assert_page
from tests.robots import random_urdf
from tests.walkers import only, quadruped, walked
from torquefit.errors import InputError
from torquefit.robot.setup.root import load_setup

IMU = ("gyro", "accel")
LOADED = {"base": {}, "joints": {"fl_knee": {"friction": {"load": 0.2}}}}
MASS, CENTRE = walkers.whole_body(quadruped(true=True))


@pytest.fixture(scope="module")
def dog(tmp_path_factory):
    (path := tmp_path_factory.mktemp("dog") / "dog.xml").write_text(quadruped())
    return path


@pytest.fixture(scope="module")
def trot():
    return walked(quadruped, 0, 8)


@pytest.fixture(scope="module")
def fitted(dog, trot):
    return torquefit.fit(dog, only(trot, *IMU), out=dog.parent / "fitted")


def values(result, ending):
    found = result.metrics["parameters"]
    return np.array([each["value"] for name, each in found.items() if name.endswith(ending)])


def test_the_report_shows_the_contacts_and_says_to_weigh_the_robot(dog, fitted):
    assert "Weigh the robot." in [step.action for step in fitted.steps]
    assert_page(dog.parent / "fitted/report.html")


def test_walking_gives_the_mass_its_centre_and_the_friction(dog, fitted):
    mass, centre = walkers.whole_body((dog.parent / "fitted" / "robot.xml").read_text())
    assert mass == pytest.approx(MASS, rel=0.01)
    assert_allclose(centre[:2], CENTRE[:2], atol=0.003)
    assert_allclose(values(fitted, ".coulomb"), walkers.FRICTION, rtol=0.2)
    assert values(fitted, "torque.lead") == pytest.approx([0.008], abs=0.001)
    assert_allclose([values(fitted, f"imu.{axis}")[0] for axis in "xyz"], walkers.IMU, atol=0.01)
    scores = fitted.metrics
    assert scores["exports"]["robot.xml"]["force_balance"] < 0.1 * 9.81 * 2
    assert scores["baselines"]["as described"]["force_balance"] > 0.4 * 9.81 * 2
    assert fitted.verdict.startswith("Good fit")
    assert "cannot tell the two apart" in fitted.verdict


def test_predict_finds_the_contacts_and_forces_that_carry_the_robot(dog, fitted, trot):
    frame = torquefit.predict(dog.parent / "fitted" / "model.tqf", only(trot, *IMU))
    feet = walkers.FEET[quadruped]
    assert sum(frame[f"fz_{foot}"] for foot in feet).mean() == pytest.approx(9.81 * MASS, rel=0.02)
    for foot in feet:
        assert np.mean(frame[f"contact_{foot}"].to_numpy() == trot[f"contact_{foot}"]) > 0.85


def test_a_weighed_mass_gives_the_scale_of_the_torques(dog, trot):
    log = only(trot, "base", "contact")
    log |= {name: 0.8 * column for name, column in log.items() if name.startswith("tau")}
    chatter = np.random.default_rng(0).random(len(log["time"])) < 0.1
    log["contact_fl"] = np.where(chatter, 1 - log["contact_fl"], log["contact_fl"])
    result = torquefit.fit(dog, log, setup={"base": {"mass": MASS}})
    assert result.metrics["total_mass"] == pytest.approx(MASS, rel=1e-3)
    assert values(result, "torque.scale") == pytest.approx([1.25], rel=0.01)


def test_an_imu_that_the_setup_names_measures_at_its_described_place(dog, fitted, trot):
    result = torquefit.fit(dog, only(trot, *IMU), setup={"base": {"imu": "imu"}})
    assert_allclose([result.model.model.sensor(f"imu.{axis}") for axis in "xyz"], walkers.IMU)
    assert result.metrics["force_balance"] < 1.1 * fitted.metrics["force_balance"]


def test_a_pose_that_is_slower_than_the_log_may_repeat_or_leave_its_cells_empty(dog, trot):
    log = only(trot, "base")
    rows, pose = np.arange(len(log["time"])), [name for name in log if name.startswith("base")]
    repeated = {name: log[name][rows - rows % 10] for name in pose}
    empty = {name: np.where(rows % 10, np.nan, log[name]) for name in pose}
    for slow in (repeated, empty):
        assert torquefit.fit(dog, log | slow).metrics["total_mass"] == pytest.approx(MASS, rel=0.01)


@pytest.mark.parametrize(
    ("shape", "share"),
    [('"cylinder" size=".02 .01" zaxis="0 1 0"', 0.005), ('"box" size=".015 .015 .015"', 0.02)],
)
def test_a_small_foot_is_no_sole_whatever_its_shape(shape, share, trot, tmp_path):
    (tmp_path / "dog.xml").write_text(quadruped().replace('"sphere"', shape))
    result = torquefit.fit(tmp_path / "dog.xml", only(trot, *IMU))
    assert result.metrics["total_mass"] == pytest.approx(MASS, rel=share)


def test_an_imu_that_faces_sideways_is_refused_until_the_setup_names_it(trot, tmp_path):
    path, log = tmp_path / "dog.xml", only(trot, *IMU)
    path.write_text(quadruped().replace('name="imu"', 'name="imu" xyaxes="0 1 0 -1 0 0"'))
    for kind in IMU:
        log[f"{kind}_x"], log[f"{kind}_y"] = trot[f"{kind}_y"], -trot[f"{kind}_x"]
    with pytest.raises(InputError, match="turned by 90°"):
        torquefit.fit(path, log)
    result = torquefit.fit(path, log, setup={"base": {"imu": "imu"}})
    assert result.metrics["total_mass"] == pytest.approx(MASS, rel=0.01)


def test_planted_feet_and_a_fixture_go_into_one_fit(dog):
    logs = [walked(quadruped, 1, 6, stepping=False), walked(quadruped, 2, 3, free=False)]
    result = torquefit.fit(dog, [only(log) for log in logs], setup={"base": {}})
    assert [row[1:3] for row in result.tables[2].rows] == [
        ("planted feet", "its feet"),
        ("fixture", "held"),
    ]
    assert result.metrics["total_mass"] == pytest.approx(MASS, rel=0.01)


@pytest.mark.parametrize("weighed", [False, True])
def test_only_payload_weighs_the_load_on_the_trunk(dog, fitted, trot, weighed):
    lighter = fitted.model.model.physical.inertia.copy()
    lighter[0] *= 0.75
    model = fitted.model.model
    unloaded = replace(model, physical=replace(model.physical, inertia=lighter))
    earlier = {"base": {"mass": float(lighter[:, 0].sum())}} if weighed else {}
    start = replace(fitted.model, model=unloaded, setup=load_setup(earlier, fitted.model.setup))
    result = torquefit.fit(None, only(trot, *IMU), start=start, only="payload")
    assert values(result, "payload.mass") == pytest.approx([lighter[0, 0] / 3], rel=0.03)
    assert_allclose(result.model.model.physical.inertia, lighter)
    assert (f"was weighed at {lighter[:, 0].sum():.4g} kg" in result.verdict) == weighed
    assert "At the weighed" not in result.verdict


def test_the_hybrid_learns_a_joint_torque_that_holds_in_stance_and_swing(dog, trot):
    log = only(trot, *IMU)
    for name in (name[2:] for name in trot if name.startswith("q_")):
        log[f"tau_{name}"] = log[f"tau_{name}"] + 0.5 * np.sin(np.abs(log[f"qd_{name}"]))
    result = torquefit.fit(dog, log, model=["physical", "hybrid"])
    errors = {name: each["mean_nrmse"] for name, each in result.metrics["models"].items()}
    assert result.metrics["recommended"] == "hybrid"
    assert errors["hybrid"] < 0.9 * errors["physical"]


def test_what_cannot_be_done_on_its_feet_is_refused_with_its_cause(dog, fitted, trot, tmp_path):
    in_g = only(trot, *IMU) | {f"accel_{axis}": trot[f"accel_{axis}"] / 9.81 for axis in "xyz"}
    for command, cause in (
        (lambda: torquefit.fit(dog, only(trot)), r"Add \[base\]"),
        (lambda: torquefit.fit(dog, only(trot), setup={"base": {}}), "do not stay planted"),
        (lambda: torquefit.fit(dog, only(trot, "gyro"), setup={"base": {}}), "no accel_x"),
        (lambda: torquefit.fit(dog, in_g), "with gravity in it"),
        (lambda: torquefit.fit(dog, trot, setup=LOADED), "grows with the load"),
        (lambda: torquefit.fit(dog, trot, model="neural"), "base floats"),
        (lambda: torquefit.excite(fitted.model), "trunk floats"),
        (lambda: torquefit.simulate(dog, only(trot), setup={"base": {}}), "trunk floats"),
        (lambda: torquefit.export(fitted.model, to="c", out=tmp_path / "c"), "no floating base"),
    ):
        with pytest.raises(InputError, match=cause):
            command()


def test_an_export_names_the_options_that_do_not_apply(fitted, tmp_path, caplog):
    torquefit.export(fitted.model, to="mjcf", out=tmp_path / "dog.xml", rate=100)
    assert "--rate has no effect with --to mjcf" in caplog.text


def test_dynamics_with_a_floating_base_is_pinocchios(tmp_path):
    text = random_urdf(1).replace('"continuous"', '"revolute"')
    (tmp_path / "robot.urdf").write_text(text)
    model = pin.buildModelFromXML(text, pin.JointModelFreeFlyer())
    ours = torquefit.dynamics(tmp_path / "robot.urdf", list(model.names)[2:], setup={"base": {}})
    turned, qd, qdd = np.random.default_rng(0).normal(size=(3, model.nv))
    q, data = pin.integrate(model, pin.neutral(model), turned), model.createData()
    tau = pin.rnea(model, data, q, qd, qdd).copy()
    assert_allclose(ours.inverse_dynamics(q, qd, qdd), tau, atol=1e-9)
    assert_allclose(ours.forward_dynamics(q, qd, tau), qdd, atol=1e-7)
    assert_allclose(ours.regressor(q, qd, qdd) @ ours.inertial_parameters, tau, atol=1e-9)
    by_q = pin.computeRNEADerivatives(model, data, q, qd, qdd)[0]
    assert_allclose(ours.inverse_dynamics_derivatives(q, qd, qdd)[0], by_q, atol=1e-8)


def test_dynamics_with_a_floating_base_has_friction_that_grows_with_the_load(dog):
    plain, loaded = (torquefit.dynamics(dog, setup=each) for each in ({"base": {}}, LOADED))
    motion = np.r_[np.eye(7)[6], np.ones(12)], np.ones(18), np.zeros(18)
    knee = np.arange(18) == 6 + plain.joints.index("fl_knee")
    added = 0.2 * np.abs(plain.inverse_dynamics(*motion)) * knee
    assert_allclose(loaded.torque(*motion) - plain.torque(*motion), added, atol=1e-9)


def test_the_real_go2_is_explained_from_its_planted_feet(data):
    log = pl.read_parquet(data / "go2_standing" / "posing.parquet").filter(pl.col("time") < 25)
    scores = torquefit.fit(data / "go2_standing" / "go2.urdf", log, setup={"base": {}}).metrics
    assert scores["mean_nrmse"] < 0.5 * scores["baselines"]["as described"]["mean_nrmse"]
