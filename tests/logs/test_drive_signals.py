"""Signals as drives give them, logs in several files, and data that names its own columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.logs.arm_log import (
    NAMES,
    TAU,
    TIME,
    VALUES,
    Q,
    assert_clean,
    cure_in,
    kinds,
    read,
    saved,
    text,
)
from tests.robots import TWO_LINK
from torquefit.errors import InputError
from torquefit.logs.files import log_files
from torquefit.logs.formats.detect import open_tables
from torquefit.logs.read import read_columns, read_signals
from torquefit.robot.setup.root import load_setup
from torquefit.robot.urdf import parse_urdf

K, GEARS = np.array([[1, 0.5], [1, -1]]), np.array([100.0, -50.0])
DRIVES = {
    "joints": {"shoulder": {"gear": 100.0}, "elbow": {"gear": -50.0}},
    "coupling": {"joints": ["shoulder", "elbow"], "matrix": K.tolist()},
}
MOTOR_Q, DRIVE_TAU = Q @ K.T, TAU @ np.linalg.inv(K)


@pytest.mark.parametrize(
    ("columns", "log"),
    [
        ({"motor_q": MOTOR_Q, "motor_tau": DRIVE_TAU / GEARS}, {}),
        ({"shaft_q [rev]": MOTOR_Q * GEARS / (2 * np.pi), "drive_tau": DRIVE_TAU}, {}),
        (
            {"q": MOTOR_Q * GEARS, "tau": DRIVE_TAU / GEARS},
            {"read_as": {"q": "shaft_q", "tau": "motor_tau"}},
        ),
        (
            {"q [inc]": Q * [1e3, 4e3], "tau": TAU},
            {"scale": {"q": {"shoulder": 1e-3, "elbow": 2.5e-4}}},
        ),
        (
            {"q": np.c_[Q[:, 0], Q.sum(1) - 0.3], "tau": TAU},
            {"mix": {"elbow": {"shoulder": 1, "elbow": 1}}, "offset": {"elbow": 0.3}},
        ),
        ({"q_shoulder": Q[:, 0], "motor_q_elbow": MOTOR_Q[:, 1], "tau": TAU}, {}),
    ],
)
def test_each_way_to_the_joints(columns, log):
    assert_clean(read({"time": TIME, **columns}, log, setup=DRIVES), 1e-10)


def test_shaft_speeds_follow_their_angles_and_both_need_a_gear():
    logged = {
        "time": TIME,
        "shaft_q": MOTOR_Q * GEARS,
        "shaft_qd [rpm]": MOTOR_Q * GEARS * 30 / np.pi,
    }
    np.testing.assert_allclose(
        read(logged, setup=DRIVES, need=("q",)).channels["qd"], Q, atol=1e-12
    )
    with pytest.raises(InputError, match="need the gear of shoulder, elbow"):
        read(logged, need=("q",))


@pytest.mark.parametrize(
    ("how", "level", "size"),
    [
        ("wrap", 2**16, 1),
        ("wrap", 2**32, 1),
        ("wrap", 2**16, 2.69),
        ("wrap", 2**16, 1e-3),
        ("sign_bit", 2**10, 1),
        ("sign_bit", 2**15, 6.5),
    ],
)
def test_an_encoded_sign_is_named_with_the_line_that_decodes_it(how, level, size):
    time = np.arange(1000) * 0.01
    counts = np.round(
        np.c_[300 * np.sin(time) + 60 * np.sign(np.cos(time)), -400 + 50 * np.cos(2 * time)]
    )
    encoded = np.where(counts < 0, level + (counts if how == "wrap" else -counts), counts)
    logged = {"time": time, "q": np.c_[time, time], "tau": size * encoded}
    (finding,) = read(logged).findings
    assert (finding.kind, finding.joints, [*finding.setup["log"]]) == (
        "unsigned",
        ("shoulder", "elbow"),
        [how],
    )
    np.testing.assert_allclose(
        read(logged, finding.setup["log"]).tau, size * counts, atol=1e-3 * size
    )
    for plain in (counts, np.abs(counts), counts + 500, 250 * (counts > 0)):
        assert not read({**logged, "tau": size * plain}).findings


@given(every=st.integers(1, 12), run=st.integers(1, 5), moving=st.booleans(), stamped=st.booleans())
def test_rows_of_a_second_publisher_are_masked(every, run, moving, stamped):
    places = np.repeat(np.arange(1, 120, every + moving * run), run)
    foreign = np.zeros((len(places), 5))
    foreign[:, 0] = stamped * (TIME[places] - 0.004)
    foreign[:, 1:3] = moving * (-2 + 0.1 * TIME[places, None])
    recording = read(dict(zip(NAMES, np.insert(VALUES, places, foreign, 0).T, strict=True)))
    assert kinds(recording) == [("foreign-rows",)]
    own = np.isfinite(recording.q[:, 0])
    np.testing.assert_array_equal(np.c_[recording.time, recording.q, recording.tau][own], VALUES)


def test_efforts_that_a_second_publisher_leaves_at_zero_are_masked():
    blank = np.arange(120) % 3 == 1
    recording = read({"time": TIME, "q": Q, "tau": np.where(blank[:, None], 0, TAU)})
    np.testing.assert_array_equal(recording.tau, np.where(blank[:, None], np.nan, TAU))


def test_a_torque_file_is_opened_though_the_mapping_fits_the_log_too(tmp_path):
    path = saved(tmp_path, text(",", None, Q), "run_pos.csv")
    log = {"rate": 100, "columns": {"q": "1-2", "tau": "1-2"}}
    with pytest.raises(InputError, match="mapped to both q of shoulder and tau of shoulder"):
        read(path, log)
    log["torque_file"] = {"replace": "pos", "by": "trq"}
    with pytest.raises(InputError, match=r"run_trq\.csv, does not exist"):
        read(path, log)
    other = saved(tmp_path, text(",", None, TAU), "run_trq.csv")
    assert_clean(read(path, log))
    assert log_files(path, load_setup({"log": log})) == [path, other]
    saved(tmp_path, text(",", NAMES, VALUES * [1, 1, 1, 0, 0]), "run_pos.csv")
    assert_clean(read(path, {"torque_file": "run_trq.csv"}))
    for name, values in (("run_pos.csv", Q), ("run_trq.csv", TAU)):
        saved(tmp_path, text(",", ["t", "shoulder", "elbow"], np.c_[TIME, values]), name)
    assert_clean(read(path, {"torque_file": "run_trq.csv", "columns": {"tau": "{joint}"}}))


@pytest.mark.parametrize("order", ["C", "F"])
def test_one_number_a_line_with_time_and_torque_apart(tmp_path, order):
    for name, values in (("pos", Q), ("tau", TAU), ("time", TIME)):
        np.savetxt(tmp_path / f"run_{name}.txt", values.ravel(order))
    with pytest.raises(InputError, match="one row per sample") as refusal:
        read(tmp_path / "run_pos.txt")
    assert_clean(read(tmp_path / "run_pos.txt", cure_in(refusal)))
    setup = load_setup({"log": cure_in(refusal)})
    signals = read_signals(tmp_path / "run_pos.txt", ["2"], setup=setup)
    np.testing.assert_array_equal(np.c_[signals.time, signals.values], np.c_[TIME, Q[:, 1]])
    assert_clean(read({"time": TIME, "q": Q.ravel(order), "tau": TAU.ravel(order)}, {"width": 2}))


@pytest.mark.parametrize(
    "joints",
    [
        ("left_s0", "left_s1"),
        ("arm_deg", "arm"),
        ("lift_mm1", "lift_mm2"),
        ("S", "L"),
        ("axis s", "arm (left)"),
        ("a_pos", "a_torque"),
        ("link_ms", "q_2"),
    ],
)
@pytest.mark.parametrize("pattern", [("q_{}", "tau_{}"), ("Position_{}", "Effort_{}")])
def test_a_joints_whole_name_binds_first(joints, pattern):
    robot = parse_urdf(
        TWO_LINK.replace('"shoulder"', f'"{joints[0]}"').replace('"elbow"', f'"{joints[1]}"'), "arm"
    )
    names = ["time", *(each.format(joint) for each in pattern for joint in joints)]
    recording = read(dict(zip(names, VALUES.T, strict=True)), robot=robot)
    np.testing.assert_array_equal(np.c_[recording.q, recording.tau], VALUES[:, 1:])


def test_masks_names_and_turned_arrays_in_python():
    hidden = np.zeros(Q.shape, bool)
    hidden[50:60] = True
    masked = read({"time": TIME, "q": np.ma.array(np.where(hidden, 9, Q), mask=hidden), "tau": TAU})
    np.testing.assert_array_equal(masked.q, np.where(hidden, np.nan, Q))
    named = {"q_elbow": Q[:, 1], "shoulder [deg]": np.degrees(Q[:, 0])}
    for q in (pl.DataFrame(named), pd.DataFrame(named), named, pd.DataFrame(Q), Q.T):
        assert_clean(read({"time": TIME, "q": q, "tau": TAU}))
    for frame in (pl.DataFrame, pd.DataFrame):
        assert_clean(read(frame({"time": TIME, "q": Q.tolist(), "tau": TAU.tolist()})))


def test_the_torque_that_was_taken_among_several_is_named():
    (note,) = read({"time": TIME, "q": Q, "tau": TAU, "current": Q, "torque_ext": Q}).findings
    assert "from tau[1] and its like, not from current[1], torque_ext[1]" in note.evidence


def test_a_column_of_labels_stays_beside_its_numbers(tmp_path):
    path = saved(tmp_path, "# sockets\npoint;x [mm]\nA 1;1,5\n\n# moved\nB;2,5\n7;3,5\n")
    (table,) = open_tables(path, load_setup(None).log)
    assert table.text(0, table.load([1])) == ["A 1", "B", "7"]
    np.testing.assert_equal(read_columns(path, ["x"]), {"x": [0.0015, 0.0025, 0.0035]})
