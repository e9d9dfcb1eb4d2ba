import json
import shutil
from dataclasses import replace

import numpy as np
import pinocchio
import polars as pl
import pytest
import tomlkit
from scipy import signal

from tests.arms_in_motion import GEARBOX, JOINTS, arm, arm_setup, swing
from tests.compatibility.metrics import assert_keys_kept
from tests.pages import assert_page
from tests.robots import TWO_LINK, two_link
from torquefit.cli.app import main
from torquefit.errors import InputError, JobError
from torquefit.motion.trajectory import write_trajectory
from torquefit.storage.model_file import save
from torquefit.workflows.simulate import simulate


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def errors(result):
    runs = result.metrics["controllers"]
    return {name: run["tool_error_mm"]["rms"] for name, run in runs.items()}


def columns(log, prefix):
    return np.stack([log[f"{prefix}_{joint}"] for joint in JOINTS], axis=1)


def test_on_the_kr300_flat_beats_rigid_and_rigid_beats_none():
    time = np.arange(751) / 250
    bump = np.sin(np.pi * time / 3) ** 4
    rounded = {f"q_a{i}": np.round(0.3 * bump * np.sin(time * i), 6) for i in range(1, 7)}
    result = simulate("kr300", {"time": time, **rounded})
    found = errors(result)
    assert result.best == "flat"
    assert 20 * found["flat"] < found["rigid"] < 0.7 * found["none"]
    others = result.metrics["mismatch"]["controllers"]["flat"]
    assert len(set(others["tool_error_mm"])) == 8
    assert 1 < min(others["gain"]) < max(others["gain"]) < 0.5 * found["none"] / found["flat"]
    assert result.verdict.startswith("With flat, expect a tool error of")
    assert "differ from the model" in result.tables[0].title


def test_a_fitted_plant_differs_by_its_covariance_and_its_held_out_error():
    control, plants = {"position_gain": 30, "velocity_gain": 2000}, {"plants": 24}
    plant = arm(elastic=None, friction={}, control=control, simulation=plants)

    def rms_mm(setup=None, **about):
        fitted = replace(plant, about=about)
        result = simulate(fitted, swing(size=0.0), feedforward="rigid", setup=setup)
        found = result.metrics["mismatch"]["controllers"]["rigid"]["tool_error_mm"]
        return np.sqrt(np.mean(np.square(found)))

    # A stiff P loop yields by the missing torque over K_P K_V, whichever way that is stated.
    peer, q = pinocchio.buildModelFromXML(TWO_LINK), swing(size=0.0).motion.q[0]
    lever = pinocchio.computeFrameJacobian(peer, peer.createData(), q, peer.getFrameId("tool"))
    expected = 1e3 * np.linalg.norm(lever[:3, 1]) * 0.5 / (30 * 2000)
    assert rms_mm(rmse={"elbow": 0.5}) == pytest.approx(expected, rel=0.15)
    offset = {"names": ["elbow.offset"], "matrix": [[0.5**2]]}
    assert rms_mm(rmse={"elbow": 1e-9}, covariance=offset) == pytest.approx(expected, rel=0.3)
    assert rms_mm({"payload": {"mass": 5.0}}, rmse={"elbow": 1e-9}) > 0.1 * expected


def test_a_tool_on_the_only_axis_gets_its_verdict_in_mrad():
    plant = arm(elastic=None, simulation={"plants": 2})
    result = simulate(plant, swing(0.5, size=0.05), feedforward="rigid", frame="upper")
    assert "a joint error of" in result.verdict and "mrad RMS" in result.verdict


def test_a_loop_on_the_link_does_not_hunt_in_the_backlash():
    small = swing(4.0, size=0.05)
    hanging = replace(small, motion=small.motion._replace(q=small.motion.q + np.array([0.2, -0.3])))

    def ringing(**control):
        control |= {"link_encoders": JOINTS, "position_gain": 30, "velocity_gain": 200}
        plant = arm(elastic=GEARBOX | {"inverse_sharpness": 5.0}, friction={}, control=control)
        log = simulate(plant, hanging, feedforward="rigid").log
        return np.diff(columns(log, "q") - columns(log, "ref"), axis=0)[-250:].std()

    assert ringing() < 0.2 * ringing(link_filter=1e5)


def test_the_fourth_order_linearisation_gives_the_error_its_four_poles():
    control = {"link_encoders": JOINTS, "position_cycle": 1e-4, "velocity_cycle": 1e-4}
    plant = arm(elastic={"stiffness": 500.0}, control=control | {"bandwidth": 8.0})
    time, jump = swing().time, 1e-3
    motion = swing().motion._replace(q=swing().motion.q + jump * (time >= 1.0)[:, None])
    options = {"feedforward": "flat", "feedback": "linearising", "rate": 500}
    log = simulate(plant, replace(swing(), motion=motion), **options).log
    speed = 2 * np.pi * 8.0
    poles = np.polymul(*[[1, speed, speed**2 / 5]] * 2)
    response = signal.step(([poles[-1]], poles), T=time[:250])[1]
    moved = (columns(log, "q") - swing().motion.q) / jump
    assert np.abs(moved[:490]).max() < 0.02
    assert moved[500:750] == pytest.approx(np.outer(response, [1, 1]), abs=0.04)


def test_the_command_writes_logs_metrics_and_a_report(tmp_path, capsys):
    (tmp_path / "arm.urdf").write_text(TWO_LINK.replace("two_link", "&lt;b&gt;arm"))
    stated = arm_setup().stated()
    (tmp_path / "arm.toml").write_text(tomlkit.dumps(stated))
    write_trajectory(swing(), tmp_path / "swing.csv")
    save(arm(friction={}), tmp_path / "frictionless.tqf")
    out = tmp_path / "out"
    files = (tmp_path / "arm.urdf", tmp_path / "swing.csv", "--setup", tmp_path / "arm.toml")
    choices = ("--feedforward", "flat", "--feedforward", tmp_path / "frictionless.tqf")
    assert run("simulate", *files, *choices, "--out", out) == 0
    assert "simulated" in capsys.readouterr().out
    assert_keys_kept("simulate", out / "metrics.json")
    metrics = json.loads((out / "metrics.json").read_text())
    assert list(metrics["controllers"]) == ["none", "flat", "frictionless"]
    assert (out / "log.csv").read_bytes() == (out / "flat" / "log.csv").read_bytes()
    assert "<b>arm" not in (out / "report.html").read_text()
    assert_page(out / "report.html")

    log, peer = pl.read_csv(out / "frictionless" / "log.csv"), pinocchio.buildModelFromXML(TWO_LINK)
    assert columns(log, "ref") == pytest.approx(swing().at(np.arange(501) * 0.004).q)
    data = peer.createData()

    def tool(q):
        pinocchio.framesForwardKinematics(peer, data, q)
        return data.oMf[peer.getFrameId("tool")].translation.copy()

    gaps = [tool(a) - tool(b) for a, b in zip(columns(log, "q"), columns(log, "ref"), strict=True)]
    stated = metrics["controllers"]["frictionless"]["tool_error_mm"]["rms"]
    assert stated == pytest.approx(1e3 * np.sqrt(np.mean(np.sum(np.square(gaps), 1))), rel=0.01)

    shutil.copytree(out / "flat", out / "mine")
    assert run("simulate", *files, *choices[2:], "--out", out) == 0
    assert "With frictionless, the tool error is" in capsys.readouterr().out
    assert [log.parent.name for log in out.glob("*/log.csv")] == ["mine"]


def test_the_log_of_a_bare_urdf_has_the_torque_of_its_motion():
    log = simulate(two_link(), swing(), feedforward="none", rate=1250).log
    peer, q = pinocchio.buildModelFromXML(TWO_LINK), columns(log, "q")
    qd, qdd = np.gradient(q, 0.0008, axis=0)[1:-1], np.diff(q, 2, axis=0) / 0.0008**2
    tau = [pinocchio.rnea(peer, peer.createData(), *x) for x in zip(q[1:-1], qd, qdd, strict=True)]
    assert columns(log, "tau")[1:-1] == pytest.approx(np.array(tau), abs=2e-3)


def test_a_force_on_the_tool_sags_a_p_loop_but_not_a_pi_loop():
    still, push = swing(size=0.0), {"forces": [{"force": [10, 0, 0], "start": 0.2}]}
    peer, q = pinocchio.buildModelFromXML(TWO_LINK), still.motion.q[0]
    frame = (peer.getFrameId("tool"), pinocchio.LOCAL_WORLD_ALIGNED)
    torque = 10 * pinocchio.computeFrameJacobian(peer, peer.createData(), q, *frame)[0]
    for integral, sag in (({}, torque / 6000), ({"integral_time": 0.1}, 0.0)):
        control = {"position_gain": 30, "velocity_gain": 200} | integral
        plant = arm(elastic=None, control=control, simulation=push)
        moved = columns(simulate(plant, still, feedforward="rigid").log, "q") - q
        assert np.abs(moved[:50]).max() < 1e-12
        assert moved[-1] == pytest.approx(sag, rel=0.01, abs=1e-7)


def test_sensors_have_their_resolution_and_seeded_noise():
    sensors = {"motor_resolution": 1e-6, "link_noise": {"elbow": 1e-4}, "torque_noise": 3.0}
    still = swing(size=0.0)
    log, again, other = (
        simulate(arm(simulation=sensors), still, feedforward="flat", seed=seed).log
        for seed in (1, 1, 2)
    )
    counts = columns(log, "motor_q") / 1e-6
    assert counts == pytest.approx(np.round(counts), abs=1e-6)
    assert columns(log, "q").std(axis=0) == pytest.approx([0, 1e-4], abs=1e-5)
    assert columns(log, "tau").std(axis=0) == pytest.approx(3, rel=0.1)
    assert (log["q_elbow"] == again["q_elbow"]).all()
    assert (log["q_elbow"] != other["q_elbow"])[1:].all()


def test_each_refinement_of_the_controller_helps_where_it_should():
    def tool_error(plant, **options):
        result = simulate(plant, swing(), **options)
        return errors(result)[result.best]

    slow = {"delay": 0.004, "filter": 200}
    with_lead, without = (
        tool_error(arm(elastic=None, control=slow | lead), feedforward="rigid")
        for lead in ({}, {"lead": 0})
    )
    assert with_lead < 0.05 * without
    assert tool_error(arm(elastic=None), feedback="linearising") < 0.01 * without
    as_file = (tool_error(arm(), feedforward=arm(), feedback=x) for x in ((), "conventional"))
    assert 20 * next(as_file) < next(as_file)
    heavier = arm(elastic=GEARBOX, payload={"mass": 1.0})
    assert tool_error(heavier, model=arm(), feedforward="flat") > 50 * tool_error(heavier)


def test_measured_terms_cancel_gravity_where_the_arm_really_is():
    push = {"forces": [{"moment": [0, 2, 0]}]}
    gains = {"position_gain": 4, "velocity_gain": 15}
    plant = arm(elastic=None, friction={}, simulation=push, control=gains)
    measured = {"control": {"measured": ["inertia", "coriolis", "gravity"]}}
    still = swing(4.0, size=0.0)
    plain, exact = (
        columns(simulate(plant, still, feedforward="rigid", setup=setup).log, "q")[-1]
        - still.motion.q[0]
        for setup in (None, measured)
    )
    assert exact == pytest.approx(2 / 60, rel=0.01)
    assert plain[0] < 0.8 * exact[0]


def test_divergence_has_its_time_and_cause_and_leaves_a_report(tmp_path):
    weak = arm(elastic=None, joints={"shoulder": {"torque": 1.0}})
    with pytest.raises(JobError, match=r"shoulder diverged at \d.* s.*at the limit"):
        simulate(weak, swing(size=3.0), feedforward="rigid", out=tmp_path)
    found = json.loads((tmp_path / "metrics.json").read_text())["controllers"]["rigid"]
    assert ("torque", "shoulder") in [(f["check"], f["joint"]) for f in found["foreseen_faults"]]
    last = pl.read_csv(tmp_path / "log.csv")["time"][-1]
    assert last == pytest.approx(found["ended_early"]["time"], abs=0.005)
    assert "diverged" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("upper", "when"), [(1.5, r"1\.0\d+"), (1.0, "0")])
def test_the_monitor_can_stop_the_run(tmp_path, upper, when):
    plant = arm(elastic=None, monitor={"stop": True}, joints={"shoulder": {"upper": upper}})
    with pytest.raises(JobError, match=f"stopped the run at {when} s: the position"):
        simulate(plant, swing(), feedforward="rigid", out=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feedforward": "flatt"}, "Did you mean 'flat'"),
        ({"feedforward": "missing.tqf"}, "cannot be read"),
        ({"feedforward": "flat", "feedback": "linearising"}, "not so for shoulder, elbow"),
        ({"feedforward": "none", "feedback": "linearising"}, "inverts a model"),
        ({"feedforward": ["none", "rigid", "flat"], "feedback": ["none"] * 2}, "2 times for 3"),
        ({"frame": "base"}, "does not move"),
        ({"rate": 0}, "--rate"),
        ({"setup": {"control": {"bandwidth": {"elbo": 3}}}}, "control.bandwidth.*'elbow'"),
        ({"setup": {"control": {"bandwidth": -1}}}, "control.bandwidth: give a number above 0"),
        ({"setup": {"control": {"velocity_cycle": 0.0003}}}, "whole multiple"),
        ({"setup": {"control": {"delay": 4}}}, "in seconds"),
        ({"setup": {"control": {"notch": 4000}}}, "below 2500 Hz"),
    ],
)
def test_bad_input_names_the_remedy_and_writes_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        simulate(arm(), swing(), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_joint_without_inertia_and_a_clock_in_the_wrong_unit_are_refused():
    robot = two_link()
    bare = replace(
        robot, links=robot.links | {"lower": replace(robot.links["lower"], inertia=None)}
    )
    with pytest.raises(InputError, match="'elbow' moves no inertia"):
        simulate(bare, swing())
    with pytest.raises(InputError, match="in seconds"):
        simulate(robot, replace(swing(), time=swing().time * 1e6))
