import json
import re
import shutil
from pathlib import Path

import mujoco
import numpy as np
import polars as pl
import pytest

import torquefit
from tests import servo_arms as arms
from tests.pages import assert_files_load, assert_page
from torquefit.logs.recording import Recording
from torquefit.servo import steps

TRUE, DESCRIBED = arms.random_servos(np.random.default_rng(1), 2)
TRUE["delay"] = [0.012, 0.012]
STORED = Path(__file__).parents[1] / "compatibility" / "models" / "servo.tqf"
PLANT = arms.arm_xml(TRUE)
GAINS = {
    "servo": {key: dict(zip(("j0", "j1"), TRUE[key].tolist(), strict=True)) for key in ("kp", "kd")}
}


def log(seed, seconds=6, **more):
    return arms.log_of(PLANT, *arms.wander(np.random.default_rng(seed), 2, seconds), **more)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Fitted to a log in which something pushes the arm from 9 to 11 s."""
    folder = tmp_path_factory.mktemp("servo")
    (folder / "arm.xml").write_text(arms.arm_xml(DESCRIBED))
    train = log(0, 24, push=lambda time: 1.0 * (9 < time < 11))
    options = {"validate": log(1), "setup": GAINS, "options": {"residual": "true"}}
    torquefit.fit(folder / "arm.xml", train, out=folder / "out", **options)
    return folder


def metrics(folder):
    return json.loads((folder / "out" / "metrics.json").read_text())


def test_the_report_is_drawn_and_its_lines_load_each_file(folder):
    assert_page(folder / "out/report.html")
    out = shutil.copytree(folder / "out", folder / "copy")
    pl.DataFrame(log(2)).write_csv(out / "new.csv")
    files = ("robot.xml", "c/torquefit.h", "c/mujoco_servo.py", "isaac_lab.py", "isaac_lab.json")
    assert_files_load(out, "model.tqf", "metrics.json", "robot_full.xml", *files)


def test_commands_without_torque_give_the_true_servos_despite_a_push(folder):
    found = metrics(folder)
    assert found["model"] == "servo"
    for term, key in zip(arms.TERMS, ("armature", "damping", "friction"), strict=True):
        for joint, truth in enumerate(TRUE[term]):
            fitted = found["parameters"][f"j{joint}.{key}"]
            assert fitted["value"] == pytest.approx(truth, rel=0.1)
            assert abs(fitted["value"] - truth) < 3 * fitted["standard_error"] < 0.6 * truth
    rounding = 2 * np.pi / 4096 / 4
    assert found["mean_position_error"] < 1.1 * rounding
    assert found["baselines"]["description"]["mean_position_error"] > 5 * rounding
    (contact,) = (each for each in found["findings"] if each["kind"] == "contact")
    assert re.search(r"at [89]\.\d to 11\.\d s, as if", contact["evidence"])


def test_each_file_has_the_score_that_its_user_gets(folder):
    text, test = (folder / "out" / "robot.xml").read_text(), log(1)
    q = arms.replay(text, test["time"], arms.columns(test, "ref"))
    scores = {
        name: each["mean_position_error"] for name, each in metrics(folder)["exports"].items()
    }
    assert scores["robot.xml"] == pytest.approx(
        np.abs(q - arms.columns(test, "q")).mean(), rel=0.05
    )
    assert "<!-- kept as it is -->" in text
    assert (
        scores["robot.xml"]
        < 0.5 * metrics(folder)["baselines"]["description"]["mean_position_error"]
    )
    assert (
        max(scores["robot_full.xml"], scores["c/mujoco_servo.py"], scores["isaac_lab.json"]) < 1e-3
    )
    isaac = json.loads((folder / "out" / "isaac_lab.json").read_text())
    lowest, highest = isaac["ranges"]["j1"]["viscous_friction"]
    assert lowest < TRUE["damping"][1] < highest
    torquefit.export(folder / "out" / "model.tqf", to="mjcf", out=folder / "again.xml")
    assert (folder / "again.xml").read_text() == text


def test_predict_reads_only_the_first_position(folder):
    test = log(1)
    blank = {
        k: np.where(test["time"] > 0, np.nan, x) if k[0] == "q" else x for k, x in test.items()
    }
    pl.DataFrame(blank).fill_nan(None).write_csv(folder / "blank.csv")
    predicted = torquefit.predict(folder / "out" / "model.tqf", folder / "blank.csv", warmup=1)
    assert predicted.columns == ["time", "q_j0", "q_j1"]
    error = np.abs(arms.columns(predicted, "q") - arms.columns(test, "q")).mean()
    assert error == pytest.approx(metrics(folder)["mean_position_error"], rel=1e-6)


def test_predict_reads_no_position_after_a_gap():
    time = np.delete(np.arange(150) / 50, slice(60, 80))
    wave, joints = 0.3 * np.sin(2 * time), ("shoulder", "elbow")
    commands = {"time": time} | {f"ref_{joint}": wave for joint in joints}
    one, other = (
        torquefit.predict(STORED, commands | {f"q_{joint}": q for joint in joints}, warmup=1)
        for q in (wave, 1.2 * wave)
    )
    assert one.equals(other)


def test_later_positions_do_not_set_the_steady_clock_of_a_prediction():
    even = np.delete(np.arange(300) / 50, 150)
    time = even + np.random.default_rng(0).uniform(0, 0.004, len(even))
    wave, joints = 0.3 * np.sin(2 * even), ("shoulder", "elbow")
    commands = {"time": time} | {f"ref_{joint}": wave for joint in joints}
    options = {"warmup": 1, "setup": {"log": {"clock": "steady"}}}
    one, other = (
        torquefit.predict(STORED, commands | {f"q_{joint}": q for joint in joints}, **options)
        for q in (wave, np.where(even > 0, np.nan, wave))
    )
    assert one.equals(other)


def test_rows_that_are_left_out_shape_no_start():
    time = np.arange(1000) / 50
    wave, pushed = np.sin(time)[:, None], (time > 9) & (time < 11)
    rest = Recording(
        "log", time, ("j",), {"ref": wave + 0.01, "q": wave + pushed[:, None]}, ~pushed
    )
    assert steps.mean_lag([rest]) == pytest.approx([0.01])
    assert steps.poses([rest]).max() <= 1


def test_detect_refuses_a_servo_model_by_its_name():
    with pytest.raises(torquefit.InputError, match=r"servo\.tqf: a servo model"):
        torquefit.detect(STORED, {})


def test_a_sweep_gives_the_score_of_predict_on_a_log_with_jitter_and_a_gap(tmp_path):
    test = {key: np.delete(x, slice(120, 160)) for key, x in log(1, bits=20).items()}
    test["time"] += np.random.default_rng(0).uniform(0, 0.004, len(test["time"]))
    robot, train, unseen = (tmp_path / name for name in ("arm.xml", "train.csv", "test.csv"))
    robot.write_text(PLANT)
    pl.DataFrame(log(0, 4)).write_csv(train)
    pl.DataFrame(test).write_csv(unseen)
    options = {"robot": str(robot), "logs": [str(train)], "validate": [str(unseen)]}
    study = {"command": "fit", "options": options, "grid": {"seed": [0]}}
    result = torquefit.sweep(study, out=tmp_path / "out", workers=1)
    (row,) = result.results.to_dicts()
    predicted = torquefit.predict(
        tmp_path / "out/runs" / row["run"] / "model.tqf", unseen, warmup=1
    )
    error = np.abs(arms.columns(predicted, "q") - arms.columns(test, "q")).mean()
    assert row["validation_position_error"] == pytest.approx(error, rel=1e-6)
    assert [table.title[:19] for table in result.tables] == ["Mean position error"]


def test_a_new_gain_leaves_the_other_values_of_an_exported_mjcf(tmp_path):
    setup = {"servo": {"kp": {"elbow": 500.0}}}
    torquefit.export(STORED, to="mjcf", setup=setup, out=tmp_path / "arm.xml")
    plant = mujoco.MjModel.from_xml_path(str(tmp_path / "arm.xml"))
    assert plant.actuator_gainprm[:, 0] == pytest.approx([900, 500])
    assert not plant.actuator_biasprm[:, 2].any()  # The damping already holds the model's kd.


def test_dynamics_of_a_servo_model_follow_the_setups_gravity():
    q = np.array([0.3, 0.5])
    assert torquefit.dynamics(STORED).gravity(q).any()
    assert not torquefit.dynamics(STORED, setup={"gravity": [0, 0, 0]}).gravity(q).any()


def test_compensated_commands_make_mujocos_arm_follow(folder):
    time, wanted = arms.wander(np.random.default_rng(2), 2, 5, top=1.0)
    trajectory = {"time": time, "q_j0": wanted[:, 0], "q_j1": wanted[:, 1]}
    model, top = folder / "out" / "model.tqf", wanted[:, 0].max()
    setup = {"joints": {"j0": {"upper": top}}}
    torquefit.compensate(model, trajectory, setup=setup, out=folder / "commands.csv")
    commands = arms.columns(pl.read_csv(folder / "commands.csv"), "ref")
    before, after = (
        np.abs(arms.replay(PLANT, time, x, wanted[0]) - wanted).mean() for x in (wanted, commands)
    )
    assert after < before / 5
    assert commands[:, 0].max() <= top + 1e-9
    with pytest.raises(torquefit.InputError, match="beyond its range"):
        torquefit.compensate(model, trajectory, setup={"joints": {"j0": {"upper": top / 2}}})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name, x: 0 * x + 0.2 if name.startswith("ref") else x, "never move"),
        (lambda name, x: x if name == "time" else np.degrees(x), "degrees"),
        (lambda name, x: -x if name == "q_j1" else x, "j1 move against"),
        (lambda name, x: x[:20], "too short"),
    ],
)
def test_a_useless_log_is_refused_with_its_cause(change, message, tmp_path):
    (tmp_path / "arm.xml").write_text(PLANT)
    with pytest.raises(torquefit.InputError, match=message):
        torquefit.fit(
            tmp_path / "arm.xml", {k: change(k, x) for k, x in log(0).items()}, model="servo"
        )


def test_excite_designs_a_wide_a_crawling_and_a_quick_part(tmp_path):
    (tmp_path / "arm.xml").write_text(PLANT)
    result = torquefit.excite(tmp_path / "arm.xml", criterion="servo", duration=12, rate=50)
    q, qd = (np.array_split(x, 3) for x in result.trajectory.motion[:2])
    assert np.abs(qd[1]).max() < 0.2 * np.abs(qd[0]).max()
    reversals = [np.count_nonzero(np.diff(np.sign(part), axis=0)) for part in qd]
    assert reversals[2] > 2 * reversals[0]
    assert np.abs(np.concatenate(q)).max() < 1.6
    assert result.gain > 1
