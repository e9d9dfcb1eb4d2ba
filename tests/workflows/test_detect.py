"""Contacts on an arm that MuJoCo simulates, and on real recordings."""

import ctypes
import shutil
import subprocess
from dataclasses import replace

import mujoco
import numpy as np
import polars as pl
import pytest

import torquefit
from benchmarks.datasets import ur10e_setup
from tests.pages import assert_page
from tests.pushed_arm import PushedArm
from tests.robots import TWO_LINK, two_link
from torquefit.cli.app import main
from torquefit.robot.setup.root import load_setup

ARM = PushedArm(TWO_LINK, rotor=[0.4, 0.1], dry=[1.0, 0.4], centre=np.array([0.0, 1.5]))


@pytest.fixture(scope="module")
def model():
    return torquefit.fit(two_link(), ARM.log(0, 20), validate=ARM.log(1, 2)).model


@pytest.fixture(scope="module")
def pushed():
    """A quarter of each joint's spread at 2 s and at 4 s, and the sizes."""
    clean = ARM.log(2, 6)
    sizes = [clean[f"tau_{joint}"].std() / 4 for joint in ARM.joints]

    def push(time, data):
        data.qfrc_applied += [sizes[0] * (2 <= time < 2.3), -sizes[1] * (4 <= time < 4.3)]

    return ARM.log(2, 6, push), sizes


@pytest.mark.parametrize("speeds", [True, False])
def test_a_quarter_of_the_spread_is_raised_within_50_ms(model, pushed, speeds):
    log, sizes = pushed
    events = torquefit.detect(
        model, {k: x for k, x in log.items() if speeds or "qd" not in k}
    ).events
    assert events["joint"].to_list() == ARM.joints
    assert 0 < (events["start"] - pl.Series([2, 4])).min() < 0.05
    assert (events["start"] - pl.Series([2, 4])).max() < 0.05
    assert events["peak"].to_list() == pytest.approx([sizes[0], -sizes[1]], rel=0.3)
    assert events["link"][0] == "upper"


def test_later_rows_change_no_start_and_a_gap_raises_nothing(model, pushed):
    log = pl.DataFrame(pushed[0])
    start = torquefit.detect(model, log).events["start"][0]
    cut = log.filter(pl.col("time") <= start)
    assert torquefit.detect(model, cut).events["start"].to_list() == [start]
    broken = log.filter((pl.col("time") < 3) & ~pl.col("time").is_between(1, 1.4))
    assert torquefit.detect(model, broken).events["start"].to_list() == [
        pytest.approx(start, abs=0.01)
    ]


def test_a_force_on_the_tool_is_measured_and_a_singular_pose_is_named(model):
    def push(time, data):
        force, tool = np.array([12.0, 0, -16]) * (1 <= time < 1.3), data.body("tool")
        mujoco.mj_applyFT(
            ARM.model, data, force, np.zeros(3), tool.xpos, tool.id, data.qfrc_applied
        )

    (event,) = torquefit.detect(model, ARM.log(2, 2, push)).events.to_dicts()
    assert (event["link"], event["near_singularity"]) == ("tool", False)
    assert [event[f"force_{axis}"] for axis in "xyz"] == pytest.approx([12, 0, -16], abs=2.5)
    time = np.arange(400) / 200
    straight = {"time": time, "q": np.zeros((400, 2))}
    held = torquefit.predict(model, straight).drop("time").to_numpy()
    found = torquefit.detect(model, straight | {"tau": held - np.outer(time > 1, [18, 8])})
    assert found.events.select("force", "near_singularity").rows() == [
        (pytest.approx(20, 0.01), True)
    ]
    assert "singularity" in found.metrics["notes"][-1]


def test_the_command_finds_nothing_in_a_clean_log_and_replaces_its_own_result(model, tmp_path):
    torquefit.save(model, tmp_path / "m.tqf")
    pl.DataFrame(ARM.log(4, 8)).write_csv(tmp_path / "log.csv")
    for _ in range(2):
        with pytest.raises(SystemExit, match="0"):
            main(["detect", f"{tmp_path}/m.tqf", f"{tmp_path}/log.csv", f"--out={tmp_path}/out"])
    assert (tmp_path / "out/events.csv").read_text().startswith("start,end,joint,peak,")
    assert pl.read_csv(tmp_path / "out/events.csv").is_empty()
    assert_page(tmp_path / "out/report.html")


def test_a_model_file_without_thresholds_says_so(model, pushed):
    older = replace(model, about={"rmse": model.about["rmse"]})
    assert "6 times the model's RMSE" in torquefit.detect(older, pushed[0]).metrics["notes"][0]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_observer_raises_the_same_row(model, pushed, tmp_path):
    torquefit.export(model, to="c", out=tmp_path, prefix="arm", real="float")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "arm.c", "-o", "arm.so", "-lm"], cwd=tmp_path, check=True
    )
    library, log = ctypes.CDLL(str(tmp_path / "arm.so")), pl.DataFrame(pushed[0])
    state, outputs, alarm = np.zeros(500), np.zeros((2, 2), "f"), ctypes.c_int()
    library.arm_init(state.ctypes)
    signals = [
        log.select(f"^{name}_.*$").to_numpy().astype("f", "C") for name in ("q", "qd", "tau")
    ]
    for row in range(len(log)):
        given = [
            *(x[row].ctypes for x in signals),
            ctypes.c_float(1e-3),
            *(x.ctypes for x in outputs),
        ]
        assert library.arm_detect(state.ctypes, *given, ctypes.byref(alarm)) == 0
        if alarm.value:
            break
    start = torquefit.detect(model, log).events["start"][0]
    assert log["time"][row] == pytest.approx(start, abs=0.0025)


def test_the_six_pushes_on_a_real_ur10e_and_none_without(data):
    folder = data / "ur10e"
    clean = folder / "validate.csv"
    model = torquefit.fit(
        folder / "ur10e.urdf", folder / "train.csv", validate=clean, setup=ur10e_setup()
    ).model
    assert torquefit.detect(model, clean).events.is_empty()
    first = pl.read_csv(folder / "pushed.csv", has_header=False)[0, 0]
    starts = torquefit.detect(model, folder / "pushed.csv").events["start"] - first
    assert starts.to_list() == pytest.approx([1, 3, 5.5, 8.5, 12, 14.5], abs=0.5)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_short_knock_is_no_spike_to_repair(model, rows):
    log = ARM.log(2, 3)
    hit = len(log["time"]) // 2
    log["tau_shoulder"][hit : hit + rows] += 200
    assert torquefit.detect(model, log).events["joint"].to_list() == ["shoulder"]
    assert torquefit.predict(model, log, external=True)["external_shoulder"][hit] > 150


def test_stretches_of_the_fit_are_not_left_out_of_later_logs(model, pushed):
    setup = {"log": {"leave_out": [{"time": [1, 3]}]}}
    remembering = replace(model, setup=load_setup(setup, model.setup))
    assert torquefit.detect(remembering, pushed[0]).verdict.startswith("2 contacts in 5.5 s of")
    verdict = torquefit.detect(model, pushed[0], setup=setup).verdict
    assert verdict.startswith("1 contact in the 3.5 s of data that were watched.")
