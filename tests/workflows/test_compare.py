"""`compare` names what was changed in a simulated arm, and nothing else."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import torquefit
from benchmarks.datasets import UR_LOGGED_GAINS, ur10e_setup
from tests.compatibility.record import FOLDER
from tests.pages import assert_page
from tests.robots import two_link
from tests.simulated import simulated_log, true_model
from torquefit.cli.app import main
from torquefit.robot.urdf import parse_urdf

SETUP = {"payload": {"mass": 0.8, "centre": (0.03, 0, 0)}}
WORN = true_model(viscous=np.array([2.0, 1.25]), coulomb=np.array([1.5, 1.0]))


def fitted(truth, seed, **options):
    train, test = (simulated_log(truth, each, seconds=20, noise=0.1) for each in (seed, 99))
    return torquefit.fit(two_link(), train, validate=test, **options)


@pytest.fixture(scope="module")
def first():
    return fitted(true_model(), 0).model


def test_two_fits_of_one_arm_do_not_differ(first):
    result = torquefit.compare(first, fitted(true_model(), 1).model)
    assert result.changes == () and result.verdict.startswith("No parameter differs")


def test_a_payload_that_the_fit_put_into_the_links_is_named(first):
    result = torquefit.compare([first, fitted(true_model(SETUP), 2).model])
    (change,) = result.metrics["changes"]
    assert (change["kind"], change["detail"]) == ("payload", "tool")
    assert change["after"] == pytest.approx(0.8, abs=0.04)
    assert "carries a payload of 0." in result.verdict


def test_a_term_that_only_one_fit_has_is_named(first):
    log = simulated_log(true_model(offset=np.array([0.0, 0.6])), 4, seconds=20, noise=0.1)
    result = torquefit.compare(first, torquefit.fit(two_link(), log, validate=log).model)
    (change,) = result.metrics["changes"]
    assert (change["name"], change["before"]) == ("elbow.offset", 0)
    assert change["after"] == pytest.approx(0.6, abs=0.03)


def test_a_moved_zero_is_named_between_calibrations_of_a_massless_arm():
    joint = '<joint name="{}" type="continuous"><parent link="{}"/><child link="{}"/>{}</joint>'
    text = "".join(f'<link name="{name}"/>' for name in "oabc") + "".join(
        joint.format(name, parent, child, f'<origin xyz="{origin}"/><axis xyz="{axis}"/>')
        for name, parent, child, origin, axis in (
            ("j1", "o", "a", "0 0 0", "0 0 1"),
            ("j2", "a", "b", "0 0 0.5", "0 1 0"),
            ("j3", "b", "c", "0.6 0 0", "0 1 0"),
        )
    )

    def calibrated(seed, zero):
        rng = np.random.default_rng(seed)
        a, b, c = (q := rng.uniform(-2, 2, (3, 60))) + np.array([[0], [zero], [0]])
        out, up = 0.6 * np.cos(b) + 0.5 * np.cos(b + c), -0.6 * np.sin(b) - 0.5 * np.sin(b + c)
        places = rng.normal([out * np.cos(a), out * np.sin(a), up], 2e-5)
        poses = dict(zip(("q_j1", "q_j2", "q_j3", *"xyz"), (*q, *places), strict=True))
        robot = parse_urdf(f'<robot name="arm">{text}</robot>', "arm.urdf")
        return torquefit.calibrate(robot, poses, frame="c").model

    result = torquefit.compare(calibrated(0, 0.0), calibrated(1, 0.02))
    (change,) = result.metrics["changes"]
    assert change["after"] == pytest.approx(0.02, abs=2e-4)
    assert "the zero of j2" in result.verdict


def test_a_refit_is_scored_beside_its_start_and_the_worn_joint_is_named(first, tmp_path, capsys):
    refit = fitted(WORN, 3, start=first, only="friction")
    before = refit.metrics["baselines"]["start"]["mean_nrmse"]
    assert f"The --start model has {before:.3f}" in refit.verdict
    pl.DataFrame(simulated_log(WORN, 99, seconds=20, noise=0.1)).write_csv(tmp_path / "log.csv")
    old, new, log, out = (str(tmp_path / name) for name in ("old.tqf", "new.tqf", "log.csv", "out"))
    torquefit.save(first, old)
    torquefit.save(refit.model, new)
    result = torquefit.compare(old, new, log=log, out=out)
    assert_page(tmp_path / "out/report.html")
    (change,) = result.metrics["changes"]
    assert (change["name"], change["after"] / change["before"]) == (
        "elbow",
        pytest.approx(1.25, 0.03),
    )
    expected = {"old": before, "new": refit.metrics["mean_nrmse"]}
    assert result.metrics["mean_nrmse"]["log.csv"] == pytest.approx(expected, rel=0.02)
    for command in (
        ["compare", old, new, "--out", out],
        ["predict", new, log, "--out", f"{out}.csv"],
    ):
        with pytest.raises(SystemExit, match="0"):
            main(command)
    printed = capsys.readouterr().out
    assert "the friction of elbow" in printed and f"{expected['new']:#.3g}" in printed


def test_models_without_error_bars_are_only_scored(first):
    assert (
        "holds no error bars"
        in torquefit.compare(first, replace(first, about={"scored_on": "a"})).verdict
    )
    models = [FOLDER / f"learn-{name}.tqf" for name in ("linear", "narx")]
    result = torquefit.compare(models, log=FOLDER / "system.log.csv")
    assert result.changes == () and "mean NRMSE is" in result.verdict
    with pytest.raises(torquefit.InputError, match="two or more"):
        torquefit.compare(first)


def test_the_payload_of_a_real_ur10e_is_named(data):
    folder, setup = data / "ur10e", ur10e_setup(UR_LOGGED_GAINS)
    logs = (folder / "unloaded.csv", folder / "loaded.csv")
    models = [
        torquefit.fit(folder / "ur10e.urdf", log, validate=logs[0], setup=setup).model
        for log in logs
    ]
    change = torquefit.compare(models).metrics["changes"][0]
    assert (change["kind"], change["after"]) == ("payload", pytest.approx(2.805, abs=0.25))
