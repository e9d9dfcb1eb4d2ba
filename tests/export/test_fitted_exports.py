"""What is exported is what was scored."""

import dataclasses
import json

import mujoco
import numpy as np
import pinocchio
import pytest

import torquefit
from benchmarks.exports import outside_score
from tests.compatibility.record import FOLDER
from tests.robots import two_link
from tests.simulated import simulated_log, true_model
from torquefit.exports.fitted import concerns
from torquefit.logs.read import read_recording
from torquefit.mechanics.friction import Friction
from torquefit.models.nominal import nominal_model
from torquefit.numerics.precision import float64
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import Setup

LOADED = Friction.of(2, viscous=[2, 1], coulomb=[0.5, 0.3], load=0.15)
"""Most of this friction is in a term that neither format has."""


@pytest.fixture(scope="module")
@float64
def fitted(tmp_path_factory):
    """A fit on an MJCF, its folder, and its validation log."""
    folder, robot = tmp_path_factory.mktemp("exports"), two_link()
    truth = nominal_model(robot, Setup())
    truth = dataclasses.replace(truth, friction=LOADED, rotor=np.array([0.6, 0.2]))
    torquefit.export(robot, to="mjcf", out=folder / "arm.xml")
    train, test = (simulated_log(truth, seed, seconds=20) for seed in range(2))
    result = torquefit.fit(folder / "arm.xml", train, validate=test, out=folder / "out")
    return result, folder, [read_recording(test, *load_robot(folder / "arm.xml"))]


def test_the_stated_scores_are_what_the_outside_libraries_get(fitted, caplog):
    result, folder, test = fitted
    stated = json.loads((folder / "out/metrics.json").read_text())["exports"]
    torquefit.export(folder / "out/model.tqf", to="urdf", out=folder / "robot.urdf")
    for format, path in (("mjcf", "out/robot.xml"), ("urdf", "robot.urdf")):
        found = outside_score(folder / path, format, result.model, test)
        assert stated[format]["mean_nrmse"] == pytest.approx(
            found, rel=0.1 if format == "mjcf" else 1e-6
        )
        assert found < stated[format]["unfitted_mean_nrmse"] / 2
    assert f"{stated['urdf']['mean_nrmse']:.3f}" in caplog.text
    assert all(line in result.verdict for line in result.metrics["export_warnings"])
    own = f"{stated['mjcf']['mean_nrmse']:.3f}"
    assert own in result.verdict and own in (folder / "out/report.html").read_text()
    assert any(table.title == "Held-out error of each file" for table in result.tables)


def test_a_urdf_stands_in_for_rotors_without_changing_the_torque_of_gravity(fitted):
    _, folder, _ = fitted
    for format in ("urdf", "mjcf"):
        torquefit.export(folder / "out/model.tqf", to=format, out=folder / f"both.{format}.xml")
    urdf, mjcf = (nominal_model(*load_robot(folder / f"both.{x}.xml")) for x in ("urdf", "mjcf"))
    np.testing.assert_allclose(urdf.inertia[:, :4], mjcf.inertia[:, :4], atol=1e-9)
    assert urdf.inertia[0, 6] > mjcf.inertia[0, 6] + mjcf.rotor[0] / 2


def test_a_sensors_offset_does_not_move_the_links(tmp_path):
    robot = two_link()
    described = nominal_model(robot, Setup())
    friction = Friction.of(2, viscous=2, coulomb=1, offset=7)
    logs = [
        simulated_log(dataclasses.replace(described, friction=friction), x, seconds=10)
        for x in range(2)
    ]
    model = torquefit.fit(robot, logs[0], validate=logs[1]).model
    for format in ("urdf", "mjcf"):
        torquefit.export(model, to=format, out=tmp_path / f"{format}.xml")
        found, true = (
            torquefit.dynamics(x).gravity([0.3, 0.4]) for x in (tmp_path / f"{format}.xml", robot)
        )
        np.testing.assert_allclose(found, true, atol=0.3)


def test_nor_does_one_that_is_far_larger_than_the_torque_varies(tmp_path):
    (tmp_path / "arm.xml").write_text(
        '<mujoco><worldbody><body><joint name="a" axis="0 1 0"/>'
        '<geom size=".01" pos=".3 0 0" mass="2"/></body></worldbody></mujoco>'
    )
    time, exact = np.arange(2000) / 100, torquefit.dynamics(tmp_path / "arm.xml")
    q = 0.2 * np.sin(time) + 0.03 * np.sin(2.3 * time)
    noise = 0.05 * np.random.default_rng(0).normal(size=len(time))
    tau = 0.18 * np.gradient(np.gradient(q, time), time) + exact.gravity(q[:, None])[:, 0] + noise
    model = torquefit.fit(tmp_path / "arm.xml", {"time": time, "q_a": q, "tau_a": tau + 7}).model
    torquefit.export(model, to="urdf", out=tmp_path / "arm.urdf")
    found = torquefit.dynamics(tmp_path / "arm.urdf").gravity([0.0])
    np.testing.assert_allclose(found, exact.gravity([0.0]), atol=0.3)


def test_no_mass_is_fitted_between_two_joints_of_one_body(tmp_path):
    (tmp_path / "arm.xml").write_text(
        '<mujoco><worldbody><body><joint name="shoulder" axis="1 0 0"/>'
        '<joint name="elbow" axis="0 1 0"/><geom size=".1" pos=".1 0 -.4"/></body></worldbody>'
        "</mujoco>"
    )
    truth = nominal_model(*load_robot(tmp_path / "arm.xml"))
    truth = dataclasses.replace(truth, inertia=1.3 * truth.inertia)
    train, test = (simulated_log(truth, seed, seconds=10) for seed in range(2))
    result = torquefit.fit(tmp_path / "arm.xml", train, validate=test)
    assert not result.model.model.inertia[0].any()
    assert result.metrics["exports"]["mjcf"]["mean_nrmse"] < 0.02


def test_export_writes_the_file_of_the_fit_again_and_follows_a_new_payload(fitted):
    _, folder, _ = fitted
    torquefit.export(folder / "out/model.tqf", to="mjcf", out=folder / "again.xml")
    setup = {"payload": {"mass": 1.5}}
    torquefit.export(folder / "out/model.tqf", to="mjcf", out=folder / "more.xml", setup=setup)
    first, again, more = (
        mujoco.MjModel.from_xml_path(str(folder / name))
        for name in ("out/robot.xml", "again.xml", "more.xml")
    )
    for key in ("dof_frictionloss", "dof_damping", "dof_armature", "body_inertia"):
        np.testing.assert_allclose(getattr(again, key), getattr(first, key), atol=1e-9)
    np.testing.assert_allclose(more.dof_frictionloss, first.dof_frictionloss)
    assert more.body_mass.sum() == pytest.approx(first.body_mass.sum() + 1.5)


@pytest.mark.parametrize("format", ["urdf", "mjcf"])
def test_a_file_without_the_fits_exports_gives_nearly_as_good_a_one(fitted, format, caplog):
    result, folder, test = fitted
    about = {key: x for key, x in result.model.about.items() if "export" not in key}
    torquefit.export(dataclasses.replace(result.model, about=about), to=format, out=folder / format)
    (folder / format).rename(path := folder / f"older.{format}.xml")
    stated = result.metrics["exports"][format]["mean_nrmse"]
    assert outside_score(path, format, result.model, test) < 1.1 * stated
    assert "no score of its own" in caplog.text


@pytest.mark.parametrize(("name", "tolerance"), [("physical", 0.1), ("hybrid", 0.15)])
def test_a_released_model_file_exports_the_friction_of_its_plant(name, tolerance, tmp_path):
    torquefit.export(FOLDER / f"{name}.tqf", to="mjcf", out=tmp_path / "robot.xml")
    peer, truth = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml")), true_model().friction
    found = [peer.dof_frictionloss, peer.dof_damping]
    np.testing.assert_allclose(found, [truth.coulomb, truth.viscous], rtol=tolerance)


def test_without_any_record_of_the_motion_friction_still_keeps_its_level(tmp_path):
    robot = two_link()
    friction = Friction.of(
        2, viscous=2, adhesion=3, film_time=1e3, degressive=1, degressive_sharpness=50
    )
    model = dataclasses.replace(nominal_model(robot, Setup()), friction=friction)
    torquefit.export(
        torquefit.ModelFile(model, "physical", robot), to="urdf", out=tmp_path / "a.urdf"
    )
    peer = pinocchio.buildModelFromUrdf(str(tmp_path / "a.urdf"))
    np.testing.assert_allclose([peer.damping, peer.friction], [[2, 2], [4, 4]], rtol=0.1)


@pytest.mark.parametrize(("file", "words"), [(0.11, None), (0.2, None), (0.5, "no better than")])
def test_a_poor_file_gets_a_warning(file, words):
    found = concerns("robot.urdf", file, model=0.1, stated=0.5)
    assert [words in line for line in found] == [True] * bool(words)
