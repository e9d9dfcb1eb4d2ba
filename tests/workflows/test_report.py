"""The plots of a page, and the next steps of a fit, followed as a user would."""

import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import torquefit
from benchmarks.mujoco_arms import of_kind, random_arm, record
from tests.pages import opened
from tests.robots import TWO_LINK
from tests.simulated import simulated_log, true_model
from torquefit.cli.app import app
from torquefit.report.page import Page
from torquefit.robot.urdf import parse_urdf

ARM = replace(random_arm(1012, shape_seed=1002), rate=100, bits=13)


def follow(step, record=None):
    """Run the step's commands. A comment stands for what `record` does."""
    for line in step.commands:
        if line.startswith("#"):
            record()
        else:
            done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
            assert done.exit_code == 0, done.output
    return torquefit.load("out-2/model.tqf").about


def test_an_hour_of_log_stays_small_keeps_its_peak_and_zooms(tmp_path):
    time, page = np.arange(3_600_000) / 1000, Page("Long")
    signal = (
        np.sin(time) + 5 * (time == 1234.567) + np.random.default_rng(0).normal(0, 0.1, len(time))
    )
    for part, factor in zip(page.choice("Log", ["a", "<b>b"]), (1, -1), strict=True):
        for joint, plot in enumerate(part.figure("Torque", list("abcdef"), "time [s]", 1)):
            for line in range(3):
                plot.line(time, signal * (factor + joint / 9 + line / 99), f"<i>{line}")
    page.write(tmp_path / "long.html")
    assert (tmp_path / "long.html").stat().st_size < 10e6
    ranges = "plots => plots.map(plot => [plot.layout.xaxis.range, plot.layout.yaxis.range])"
    with opened(tmp_path / "long.html") as shown:
        plots = shown.locator(".plot:visible")
        assert plots.evaluate_all(ranges)[0][1][1] > 4.9
        box = plots.first.locator(".nsewdrag").bounding_box()
        shown.mouse.move(box["x"] + box["width"] / 4, height := box["y"] + box["height"] / 2)
        shown.mouse.down()
        shown.mouse.move(box["x"] + box["width"] / 2, height, steps=3)
        shown.mouse.up()
        shown.wait_for_timeout(500)
        for across, _ in plots.evaluate_all(ranges):
            assert across == pytest.approx([900, 1800], abs=20)
        shown.select_option("select", "<b>b")
        shown.wait_for_selector("body[data-drawn]", timeout=120_000)
        assert plots.count() == 6 and plots.evaluate_all(ranges)[0][1][0] < -4.9
        assert shown.locator("i, option b").count() == 0


def test_the_advised_motion_determines_what_a_resting_joint_left_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my arm.urdf").write_text(TWO_LINK)
    truth = torquefit.ModelFile(true_model(), "physical")

    def log(motion, name):
        table = motion.select("time", "q_shoulder", "q_elbow")
        torque = torquefit.predict(truth, table).drop("time")
        noise = np.random.default_rng(0).normal(0, 0.05, torque.shape)
        table.hstack(pl.DataFrame(torque.to_numpy() + noise, torque.columns)).write_csv(name)

    log(pl.DataFrame(simulated_log(true_model(), 0)).with_columns(q_elbow=0.3), "run.csv")
    result = torquefit.fit("my arm.urdf", "run.csv", validate="run.csv", out="out")
    step = next(each for each in result.steps if "elbow.viscous" in each.reason)
    assert step.commands[0].startswith("torquefit excite 'my arm.urdf' --model out/model.tqf")
    after = follow(step, lambda: log(pl.read_csv("motion.csv")[::10], "new.csv"))
    assert after["parameters"]["elbow.viscous"]["from"] == "data"
    assert after["determinable"] == []


def test_a_fair_fit_names_its_cause_and_the_steps_go_by_their_gain():
    noisy = replace(ARM, noise=0.4 * ARM.typical)
    robot = parse_urdf(ARM.urdf, "arm.urdf")
    result = torquefit.fit(robot, record(noisy, 20, 0), validate=record(noisy, 5, 1))
    assert (
        result.verdict.startswith("Fair fit")
        and "main cause is that the torque is noisy" in result.verdict
    )
    assert result.steps[0].action == "Record a faster and wider motion."

    other = of_kind(ARM, "cogging")
    result = torquefit.fit(robot, record(other, 20, 0))
    assert "follows its position" in result.steps[0].reason
    assert "--model hybrid" in result.steps[0].commands[0]
    assert "--validate new.csv" in result.steps[-1].commands[-1]
    gains = [step.gain or 0 for step in result.steps]
    assert gains == sorted(gains, reverse=True)
