"""The `[log]` section, the way to the link side, tables without a robot, and writing."""

import numpy as np
import pytest

from tests.logs.arm_log import NAMES, TAU, TIME, VALUES, Q, assert_clean, kinds, read, saved, text
from torquefit.errors import InputError
from torquefit.logs.read import read_columns, read_signals
from torquefit.logs.write import table_appender, write_table
from torquefit.robot.setup.root import load_setup

NUMBERED = {"time": 1, "columns": {"q": "2-3", "tau": "4-5"}}


@pytest.mark.parametrize(
    ("names", "log"),
    [
        (None, NUMBERED),
        (["t", "p1", "p2", "m1", "m2"], {"columns": {"q": "p", "tau": "m*"}}),
        (["k", "a", "b", "c", "d"], {"time": "K", "columns": {"q": ["a", "b"], "tau": ["c", 5]}}),
        (["t", "shoulder:x", "elbow:x", *NAMES[3:]], {"columns": {"q": "{joint}:x"}}),
        (["t", "q_A", "q_B", "tau_A", "tau_B"], {"names": {"shoulder": "A", "elbow": "B"}}),
        (["x", *NAMES[1:]], {"rate": 100}),
    ],
)
def test_mappings(tmp_path, names, log):
    assert_clean(read(saved(tmp_path, text(names=names)), log))


def test_numbered_columns_are_bound_in_order_and_that_is_said(tmp_path):
    path = saved(tmp_path, text(names=["t", "q_0", "q_1", "tau_0", "tau_1"]))
    assert_clean(read(path))
    assert kinds(read(path)) == [("joint-order",)]
    turned = read(path, {"joints": ["elbow", "shoulder"]})
    np.testing.assert_array_equal(turned.q, Q[:, ::-1])
    assert not turned.findings


def test_a_native_file_is_free_of_a_loggers_mapping_and_corrections(tmp_path):
    log = {**NUMBERED, "units": {"q": "deg"}, "sign": {"elbow": -1}, "time_unit": "ms"}
    order = [3, 0, 2, 1, 4]
    assert_clean(read(saved(tmp_path, text(",", [NAMES[i] for i in order], VALUES[:, order])), log))


def test_corrections_undo_their_faults():
    delayed = np.c_[TAU[:, 0], np.r_[0, 0, TAU[:-2, 1]]]
    logged = {"time": TIME, "q": np.degrees((Q - [0, 0.3]) * [1, -1]), "tau": -delayed}
    log = {
        "units": {"q": "deg"}, "sign": {"elbow": -1}, "torque_sign": {"shoulder": -1},
        "offset": {"elbow": 0.3}, "torque_delay": {"elbow": 0.02},
    }  # fmt: skip
    recording = read(logged, log)
    np.testing.assert_allclose(recording.q, Q, atol=1e-12)
    np.testing.assert_allclose(recording.tau[:-2], TAU[:-2], atol=1e-9)
    assert np.isnan(recording.tau[-2:, 1]).all()


def test_names_swap_two_joints():
    logged = dict(zip(NAMES, VALUES[:, [0, 2, 1, 4, 3]].T, strict=True))
    assert_clean(read(logged, {"names": {"shoulder": "elbow", "elbow": "shoulder"}}))


def test_motor_torques_keep_their_power_through_gears_and_coupling():
    setup = {
        "joints": {"shoulder": {"gear": 100.0}, "elbow": {"gear": -50.0}},
        "coupling": {"joints": ["shoulder", "elbow"], "matrix": [[1, 0], [0.25, 1]]},
    }
    recording = read({"time": TIME, "q": Q, "motor_tau": TAU}, setup=setup)
    speed = np.array([0.7, -1.1])
    motor_speed = np.array([100 * speed[0], -50 * (0.25 * speed[0] + speed[1])])
    np.testing.assert_allclose(recording.tau @ speed, TAU @ motor_speed)
    with pytest.raises(InputError, match="need the gear of shoulder, elbow"):
        read({"time": TIME, "q": Q, "motor_tau": TAU})
    assert "tau" not in read({"time": TIME, "q": Q, "motor_tau": TAU}, need=("q",)).channels


def test_a_torque_column_in_amperes_is_a_current():
    logged = {"time": TIME, "q": Q, "tau [mA]": 1000 * TAU / [8, 30]}
    gains = {"shoulder": {"drive_gain": 8.0}, "elbow": {"drive_gain": 15.0, "torque_scale": 2.0}}
    assert_clean(read(logged, setup={"joints": gains}))


def test_motor_encoders_stand_in_for_link_encoders():
    logged = {"time": TIME, "motor_q": Q + 0.01, "link_q_shoulder": Q[:, 0], "tau": TAU}
    recording = read(logged)
    np.testing.assert_array_equal(recording.q, np.c_[Q[:, 0], Q[:, 1] + 0.01])
    assert np.isnan(recording.channels["link_q"][:, 1]).all()


def test_joints_are_those_logged_locked_or_asked_for():
    columns = dict(zip(NAMES, VALUES.T, strict=True))
    assert read({k: v for k, v in columns.items() if "shoulder" not in k}).joints == ("elbow",)
    parked = columns | {"q_elbow": 0.2 + 1e-3 * columns["q_elbow"]}
    assert read(parked, setup={"joints": {"elbow": {"lock": 0.2}}}).joints == ("shoulder",)
    np.testing.assert_array_equal(read(columns, joints=("elbow", "shoulder")).q, Q[:, ::-1])
    assert_clean(read(columns, robot=None))


@pytest.mark.parametrize("rule", ["{stem}_tau.csv", {"replace": "pos", "by": "pos_tau"}])
def test_torques_in_a_file_of_their_own(tmp_path, rule):
    path = saved(tmp_path, text(",", ["t", "shoulder", "elbow"], VALUES[:, :3]), "pos.csv")
    with pytest.raises(InputError, match="torque_file"):
        read(path)
    saved(tmp_path, text(";", ["elbow", "shoulder"], TAU[:, ::-1]), "pos_tau.csv")
    assert_clean(read(path, {"torque_file": rule}))
    other = np.arange(-3, 400) * 0.004
    saved(tmp_path, text(",", ["t", *NAMES[3:]], np.c_[other, 2 * other, -other]), "pos_tau.csv")
    np.testing.assert_allclose(
        read(path, {"torque_file": rule}).tau, np.c_[2 * TIME, -TIME], atol=1e-12
    )


def test_a_torque_file_without_time_starts_with_the_positions(tmp_path):
    later = np.c_[TIME + 0.5, VALUES[:, 1:3]]
    path = saved(tmp_path, text(",", ["t", "shoulder", "elbow"], later), "pos.csv")
    saved(tmp_path, text(",", ["shoulder", "elbow"], TAU[:-1]), "pos_tau.csv")
    log = {"torque_file": "{stem}_tau.csv", "rate": 1 / (TIME[1] - TIME[0])}
    np.testing.assert_allclose(read(path, log).tau[:-2], TAU[: len(TAU) - 2], atol=1e-9)


def test_stretches(tmp_path):
    path = saved(tmp_path, text(",", [*NAMES, "brake"], np.c_[VALUES, np.arange(120) == 70]))
    log = {
        "keep": [{"log": "log.csv", "rows": [11, 100]}],
        "leave_out": [
            {"time": [0.2, 0.29]},
            {"column": "brake"},
            {"log": "g.csv", "rows": [1, 99]},
        ],
    }
    expected = [*range(10, 20), *range(30, 70), *range(71, 100)]
    assert np.flatnonzero(read(path, log).usable).tolist() == expected


def test_mistakes_in_the_section_suggest_the_nearest_name(tmp_path):
    path = saved(tmp_path, b'\xef\xbb\xbf[log]\r\ntime_units = "ms"\r\n', "setup.toml")
    with pytest.raises(InputError, match="Did you mean 'time_unit'"):
        load_setup(path)
    with pytest.raises(InputError, match="Did you mean 'motor_tau'"):
        load_setup({"log": {"columns": {"motortau": "x"}}})
    with pytest.raises(InputError, match="Did you mean 'elbow'"):
        read(VALUES, {"sign": {"elbo": -1}})


def test_signals_keep_their_units_and_impulses():
    impulse = np.where(np.arange(120) == 60, 500.0, 0)
    data = {"Ts": np.full(120, 4.0), "U [deg]": impulse, "y": np.where(impulse, 1e226, 1)}
    signals = read_signals(data, ["u", "y"], optional=["z"])
    np.testing.assert_array_equal(signals.time, 4 * np.arange(120))
    np.testing.assert_array_equal(signals.values[:, 0], impulse)
    assert np.isnan(signals.values).sum(0).tolist() == [0, 1, 120]


def test_columns_are_converted_and_a_single_row_will_do(tmp_path):
    columns = read_columns(saved(tmp_path, "X [mm],y\n250,\n"), ["x", "y"], ["qw"])
    np.testing.assert_equal(columns, {"x": [0.25], "y": [np.nan]})


def test_written_tables_come_back_exactly_and_hold_no_formulas(tmp_path):
    values = np.array([np.pi, np.nan, -1e-300])
    write_table(tmp_path / "a.csv", {"=cmd()": values, "solved": np.array([True, False, True])})
    lines = (tmp_path / "a.csv").read_text().splitlines()
    assert (lines[0], lines[2]) == ("'=cmd(),solved", ",0")
    np.testing.assert_array_equal(
        read_columns(tmp_path / "a.csv", ["=cmd()", "solved"])["=cmd()"], values
    )


def test_an_interrupted_appender_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.csv"
    with table_appender(path) as append:
        append({"x": np.array([1]), "y": np.array([2])})
        append({"y": np.array([4]), "x": np.array([3])})
    with pytest.raises(KeyboardInterrupt), table_appender(path) as append:
        append({"x": np.array([9])})
        raise KeyboardInterrupt
    assert path.read_text() == "x,y\n1,2\n3,4\n"
    assert list(tmp_path.iterdir()) == [path]


def test_a_motion_to_predict_for_needs_neither_torque_file_nor_flags(tmp_path):
    log = {"torque_file": {"replace": "pos", "by": "tau"}, "leave_out": [{"column": "brake"}]}
    path = saved(tmp_path, text(",", NAMES[:3], VALUES[:, :3]))
    np.testing.assert_array_equal(read(path, log, need=("q",)).q, Q)
