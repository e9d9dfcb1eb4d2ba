"""Logs of commands and positions: LeRobot data sets, BAM's JSON, two files, lists in cells."""

import json
import re

import numpy as np
import polars as pl
import pytest

from tests.logs.arm_log import (
    ROBOT,
    TAU,
    TIME,
    Q,
    assert_clean,
    cure_in,
    kinds,
    read,
    saved,
    text,
    write_lerobot,
)
from tests.robots import TWO_LINK
from torquefit.errors import InputError
from torquefit.logs.files import log_files
from torquefit.logs.read import logged_channels, read_runs
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.robot.urdf import parse_urdf

SERVO = {"need": ("q", "ref")}
COUNT = 2 * np.pi / 4096
RANGES = {"shoulder": (700, 3300), "elbow": (900, 3101), "gripper": (2000, 3400)}
COUNTS = np.round(np.c_[2000 + 300 * Q[:, 0], 2000 + 400 * Q[:, 1], 2500 + 200 * Q[:, 1]])
ANGLES = (COUNTS - [2000, 2000.5, 2000]) * COUNT


def data_set(root, degrees=False, files=1):
    """Three episodes, normalised by the formulas of LeRobot's motor bus."""
    low, high = np.transpose(list(RANGES.values()))
    state = (COUNTS - low) / (high - low) * [200, 200, 100] - [100, 100, 0]
    if degrees:
        state[:, :2] = ((COUNTS - (low + high) / 2) * 360 / 4095)[:, :2]
    parts = zip(np.split(state, 3), np.split(np.roll(state, -1, 0), 3), strict=True)
    episodes = [(np.arange(40) / 30, *part) for part in parts]
    feature = {"names": [f"{joint}.pos" for joint in RANGES]}
    write_lerobot(root, episodes, feature, (4, 7, 12), files, fps=30)
    motors = {j: {"id": 1, "range_min": a, "range_max": b} for j, (a, b) in RANGES.items()}
    saved(root.parent, json.dumps(motors), "follower.json")
    return root


@pytest.mark.parametrize(("degrees", "files"), [(False, 1), (True, 3)])
def test_episodes_are_runs_in_radians_by_the_calibration(tmp_path, degrees, files):
    root = data_set(tmp_path / "set", degrees, files)
    setup = load_setup({"log": {"calibration": "follower.json"}})
    runs = read_runs(root, None, setup)
    assert [len(run) for run in runs] == [40] * 3 and not runs[0].findings
    assert [run.source for run in runs] == [f"{root} episode {index}" for index in (4, 7, 12)]
    np.testing.assert_allclose(np.vstack([run.q for run in runs]), ANGLES, atol=1e-6)
    np.testing.assert_allclose(runs[1].channels["ref"], ANGLES[41:81], atol=1e-6)
    np.testing.assert_allclose(np.diff(runs[2].time), 1 / 30)
    assert len(log_files(root, setup)) == files + 2
    assert len(read_runs(root / "data/chunk-000/file-000.parquet", ROBOT, setup)) == 3 // files


@pytest.mark.parametrize("degrees", [False, True])
def test_a_data_set_without_units_is_refused_with_lines_that_read_it(tmp_path, degrees):
    root = data_set(tmp_path / "set", degrees)
    with pytest.raises(InputError, match="does not state the unit") as refusal:
        read(root, **SERVO)
    recording = read(root, cure_in(refusal), **SERVO)
    np.testing.assert_allclose(recording.q, ANGLES[:, :2], atol=3e-4)


def test_the_calibration_of_another_arm_is_refused(tmp_path):
    root = data_set(tmp_path / "set")
    other = {j: {"range_min": 0, "range_max": b - a + 90} for j, (a, b) in RANGES.items()}
    saved(root, json.dumps(other), "meta/calibration.json")
    with pytest.raises(InputError, match="not those of the calibration") as refusal:
        read(root, **SERVO)
    np.testing.assert_allclose(read(root, cure_in(refusal), **SERVO).q, ANGLES[:, :2], atol=3e-4)


SMOOTH = np.c_[Q, 0.5 + 0.3 * Q[:, 1]]
IN_COUNTS = {joint: {"range_min": a, "range_max": b} for joint, (a, b) in RANGES.items()}
IN_DEGREES = {joint: {"range_min": -90, "range_max": 90} for joint in RANGES}


def smooth_set(root, values, robot=None, calibration=None, **feature):
    feature = {"names": [f"{joint}.pos" for joint in RANGES], **feature}
    write_lerobot(root, [(TIME, values, values)], feature, robot_type=robot)
    if calibration:
        saved(root, json.dumps(calibration), "calibration.json")
    return root


@pytest.mark.parametrize(
    ("factor", "said"),
    [
        (180 / np.pi, {"robot": "bi_openarm_follower"}),
        (180 / np.pi, {"robot": "reachy2"}),
        (180 / np.pi, {"calibration": IN_DEGREES}),
        (1, {"robot": "unitree_g1", "names": [f"{joint}.q" for joint in RANGES]}),
        (1, {"robot": "so_follower", "calibration": IN_COUNTS, "unit": "radians"}),
        ([1, 1000, 180 / np.pi], {"units": ["rad", "mrad", "deg"]}),
        (
            [1, 1000, 1],
            {"units": {"elbow.pos": "mrad", "gripper.pos": "rad", "shoulder.pos": "rad"}},
        ),
        (180 / np.pi, {"calibration": {j: {"range_min": 0, "range_max": 180} for j in RANGES}}),
    ],
)
def test_the_unit_follows_from_the_robot_its_calibration_or_the_feature(tmp_path, factor, said):
    recording = read(smooth_set(tmp_path, factor * SMOOTH, **said), robot=None, **SERVO)
    np.testing.assert_allclose(
        np.c_[recording.q, recording.channels["ref"]], np.c_[SMOOTH, SMOOTH], atol=1e-6
    )


def test_radians_under_the_type_of_a_robot_that_logs_degrees_leave_the_unit_open(tmp_path):
    with pytest.raises(InputError, match="look like radians"):
        read(smooth_set(tmp_path, SMOOTH, "openarm_follower"), **SERVO)


def test_two_arms_with_the_same_names_stay_apart(tmp_path):
    names = {"left": ["shoulder", "elbow"], "right": ["shoulder", "elbow"]}
    root = smooth_set(tmp_path / "a", np.c_[Q, -Q], names=names, unit="rad")
    recording = read(root, robot=None, **SERVO)
    assert recording.joints == ("left_shoulder", "left_elbow", "right_shoulder", "right_elbow")
    np.testing.assert_allclose(recording.q, np.c_[Q, -Q], atol=1e-6)
    with pytest.raises(InputError, match="4 values but 2 different names"):
        read(smooth_set(tmp_path / "b", np.c_[Q, -Q], names=[*names.values()]), **SERVO)


def test_values_without_steps_leave_the_unit_open(tmp_path):
    root = smooth_set(tmp_path, 50 * SMOOTH, "so_follower", IN_COUNTS)
    with pytest.raises(InputError, match="may be degrees or percent"):
        read(root, **SERVO)
    for unit, factors in (("deg", np.radians([1, 1])), ("%", np.array([2600, 2201]) * COUNT / 200)):
        recording = read(root, {"units": {"q": unit}}, robot=None, **SERVO)
        expected = 50 * SMOOTH * [*factors, 1400 * COUNT / 100]
        np.testing.assert_allclose(recording.q, expected, atol=1e-6)


@pytest.mark.parametrize(
    "names",
    [
        [["elbow", "shoulder"]],
        {"motors": ["elbow", "shoulder"]},
        {"lower": ["elbow"], "upper": ["shoulder"]},
        {"shoulder": 1, "elbow": 0},
    ],
)
def test_nested_feature_names_bind_the_joints(tmp_path, names):
    root = smooth_set(tmp_path, Q[:, ::-1], names=names)
    np.testing.assert_allclose(read(root, {"units": {"q": "rad"}}, **SERVO).q, Q, atol=1e-6)


EPISODES = [
    {
        "time": TIME[:rows].tolist(),
        "q": Q[:rows, ::-1].tolist(),
        "ref": (2 * Q[:rows, ::-1]).tolist(),
    }
    for rows in (40, 120, 9)
]
STEPS = [
    [dict(zip(x, row, strict=True)) for row in zip(*x.values(), strict=True)] for x in EPISODES
]
NAMED = {"joint_names": ["elbow", "shoulder"]}


@pytest.mark.parametrize(
    "document",
    [
        [{"episode": k, **NAMED, **each} for k, each in enumerate(EPISODES)],
        {**NAMED, "gains": [1, 2, 3, 4], "episodes": EPISODES},
        {**NAMED, "episodes": STEPS},
        {"joints": NAMED["joint_names"], "monday": EPISODES[:2], "tuesday": EPISODES[2:]},
        [
            NAMED
            | {"units": {"position": "mrad"}, "ref_unit": "rad"}
            | x
            | {"q": (1e3 * np.array(x["q"])).tolist()}
            for x in EPISODES
        ],
        [{"timestamp": "2024-01-01", **NAMED, "steps": each} for each in STEPS],
        [[NAMED | step for step in each] for each in STEPS],
        {f"episode_{k}": NAMED | each for k, each in enumerate(EPISODES)},
        {f"run {k}": [NAMED | step for step in each] for k, each in enumerate(STEPS)},
        [NAMED | {key: np.transpose(x).tolist() for key, x in each.items()} for each in EPISODES],
    ],
    ids=range(10),
)
def test_episodes_in_json_are_runs(tmp_path, document):
    runs = read_runs(saved(tmp_path, json.dumps(document)), ROBOT, Setup())
    assert [len(run) for run in runs] == [40, 120, 9] and not runs[0].findings
    for run in runs:
        values = np.c_[run.time - run.time[0], run.q, run.channels["ref"]]
        np.testing.assert_allclose(values, np.c_[TIME, Q, 2 * Q][: len(run)], atol=1e-12)


def test_a_log_of_a_joint_that_follows_is_one_of_its_leader():
    mimic = '<mimic joint="shoulder" multiplier="-2" offset="0.3"/>'
    robot = parse_urdf(re.sub(r'(<joint name="elbow".*?>)', rf"\1{mimic}", TWO_LINK), "arm")
    q, tau = Q[:, 0], TAU[:, 1]
    own = {"time": TIME, "q_shoulder": q, "ref_shoulder": q, "tau_shoulder": tau}
    other = {
        "q_elbow [deg]": np.degrees(0.3 - 2 * q),
        "ref_elbow": 0.3 - 2 * q,
        "tau_elbow": -tau / 2,
    }
    for log, notes in (({"time": TIME} | other, [("follower",)]), (own | {"q_elbow": 0 * q}, [])):
        recording = read(log, robot=robot)
        assert (recording.joints, kinds(recording)) == (("shoulder",), notes)
        values = np.c_[recording.q, recording.channels["ref"], recording.tau]
        np.testing.assert_allclose(values, np.c_[q, q, tau], atol=1e-12)


def test_bam_logs_keep_their_settings_and_their_pendulum(tmp_path):
    entries = [
        {
            "timestamp": t,
            "position": q,
            "goal_position": ref,
            "torque_enable": t < 1,
            "load": 3,
            "input_volts": 0,
        }
        for t, q, ref in np.c_[TIME, Q].tolist()
    ]
    log = {"mass": 0.5, "length": 0.1, "arm-mass": 0.02, "kp": 400, "vin": 7.4, "entries": entries}
    path = saved(tmp_path, json.dumps(log, indent=1), "a.json")
    recording = read(path, robot=None, **SERVO)
    assert (recording.joints, recording.findings) == (("joint",), ())
    assert recording.facts == {"mass": 0.5, "length": 0.1, "arm_mass": 0.02}
    expected = {"q": Q[:, 0], "ref": Q[:, 1], "enabled": TIME < 1, "gain": 400, "voltage": 7.4}
    for name, values in expected.items():
        np.testing.assert_array_equal(recording.channels[name][:, 0], values)
    assert read(path, {"joints": ["elbow"]}, **SERVO).joints == ("elbow",)
    assert logged_channels(path, None, Setup()) == {"q", "ref"}


def test_json_as_samples_lines_or_arrays(tmp_path):
    samples = [
        {"t": t, "q": q, "tau": tau}
        for t, q, tau in zip(*(x.tolist() for x in (TIME, Q, TAU)), strict=True)
    ]
    arrays = {
        "t": TIME.tolist(),
        "names": ["elbow", "shoulder"],
        "q": Q[:, ::-1].tolist(),
        "tau": TAU[:, ::-1].tolist(),
    }
    for content in (json.dumps(samples), "\n".join(map(json.dumps, samples)), json.dumps(arrays)):
        assert_clean(read(saved(tmp_path, content)))
    with pytest.raises(InputError, match="not valid JSON at line 1"):
        read(saved(tmp_path, json.dumps(samples)[:-40]))


@pytest.mark.parametrize(
    ("delimiter", "cell"),
    [
        (",", lambda x: f'"{x.tolist()}"'),
        (",", lambda x: f"{x.tolist()}"),
        (";", lambda x: f"{tuple(x.tolist())}"),
        (",", lambda x: f'"{list(x)}"'),
        (",", lambda x: f'"[{x[0]}\n {x[1]}]"'),
        (",", lambda x: f"\"array('d', {x.tolist()})\""),
        (" ", lambda x: f"{x.tolist()}"),
    ],
)
def test_lists_in_cells(tmp_path, delimiter, cell):
    rows = [["STATE", str(t), cell(q), cell(tau)] for t, q, tau in zip(TIME, Q, TAU, strict=True)]
    lines = map(delimiter.join, [["type", "time", "positions", "torques"], *rows])
    assert_clean(read(saved(tmp_path, "\n".join(lines) + "\n")))


def test_a_list_of_names_binds_the_lists_beside_it(tmp_path):
    lines = ["time,name,position,effort"]
    for row, time in enumerate(TIME):
        lists = (["elbow", "shoulder"], Q[row, ::-1].tolist(), TAU[row, ::-1].tolist())
        lines.append(",".join([str(time), *(f'"{x[:: 1 if row % 5 else -1]}"' for x in lists)]))
    recording = read(saved(tmp_path, "\n".join(lines)))
    assert_clean(recording)
    assert not recording.findings


def test_commands_in_a_file_of_their_own_are_held(tmp_path):
    def lines(time, q):
        rows = (
            f'{round(1e6 * t)},"{x}"' for t, x in zip(time, np.degrees(q).tolist(), strict=True)
        )
        return "\n".join(["timestamp,positions", *rows, ""])

    state = saved(tmp_path, lines(TIME, Q), "state.csv")
    saved(tmp_path, lines(TIME[::8], Q[::8]), "control.csv")
    with pytest.raises(InputError) as refusal:
        read(state, **SERVO)
    assert cure_in(refusal) == {"command_file": "control.csv", "time_unit": "us"}
    recording = read(state, {**cure_in(refusal), "units": {"q": "deg"}}, **SERVO)
    np.testing.assert_allclose(recording.channels["ref"], Q[np.arange(120) // 8 * 8], atol=1e-12)


def test_a_log_to_predict_from_needs_only_its_first_positions(tmp_path):
    values = np.c_[TIME, Q, np.where(TIME[:, None] > 0, np.nan, Q)]
    names = ["time", "ref_shoulder", "ref_elbow", "q_shoulder", "q_elbow"]
    recording = read(saved(tmp_path, text(",", names, values).replace("nan", "")), **SERVO)
    np.testing.assert_array_equal(np.c_[recording.channels["ref"], recording.q], values[:, 1:])
    assert not recording.findings


@pytest.mark.parametrize(
    "names",
    [
        ("ref_{}", "ref_qd_{}", "ref_tau_{}"),
        ("q_des_{}", "dq_des_{}", "tau_ff_{}"),
        ("{}.target_position", "{}.target_velocity", "{}.feedforward_torque"),
    ],
)
def test_the_whole_command_is_read_under_its_usual_names(names):
    joints, columns = ("hip", "knee"), {"time": TIME}
    for name, values in zip(("q_{}", *names), (Q, Q + 0.01, 2 * Q, TAU), strict=True):
        columns |= {name.format(joint): x for joint, x in zip(joints, values.T, strict=True)}
    (run,) = read_runs(columns, None, load_setup({"log": {"sign": {"knee": -1}}}))
    assert run.joints == joints
    assert run.channels.keys() == {"q", "ref", "ref_qd", "ref_tau"}
    assert run.channels["ref_qd"] == pytest.approx(2 * Q * [1, -1])
    assert run.channels["ref_tau"] == pytest.approx(TAU * [1, -1])


@pytest.mark.parametrize("said", [{"unit": "deg"}, {"meta": {"units": ["deg", "Nm", "s"]}}])
def test_one_unit_for_a_json_file_holds_for_the_signals_of_its_kind(tmp_path, said):
    arrays = {"t": TIME.tolist(), "q": np.degrees(Q).tolist(), "tau": TAU.tolist()}
    assert_clean(read(saved(tmp_path, json.dumps(said | arrays))))


def test_no_json_array_is_dropped_for_its_length(tmp_path):
    episodes = {"morning": EPISODES[0], "evening": EPISODES[1]}
    with pytest.raises(InputError, match=r"has 120 rows but 'morning\.\w+' has 40"):
        read_runs(saved(tmp_path, json.dumps(episodes)), ROBOT, Setup())


@pytest.mark.parametrize(
    ("morning", "evening"),
    [
        (EPISODES[0], EPISODES[0]),
        (STEPS[0], STEPS[0]),
        (STEPS[0], STEPS[1]),
        ({"steps": STEPS[0]}, {"steps": STEPS[1]}),
    ],
    ids=range(4),
)
def test_no_episode_under_a_key_without_a_number_is_dropped(tmp_path, morning, evening):
    path = saved(tmp_path, json.dumps({"morning": morning, "evening": evening}))
    with pytest.raises(InputError, match=r"morning.*evening.*episodes.*list"):
        read_runs(path, ROBOT, Setup())


def test_the_struct_of_the_mapped_positions_gives_the_torques_and_the_time(tmp_path):
    arrays = {"time": TIME, "q": Q, "tau": TAU}
    structs = {
        name: {key: (factor * x).tolist() for key, x in arrays.items()}
        for name, factor in (("morning", 2), ("evening", 1))
    }
    assert_clean(read(saved(tmp_path, json.dumps(structs)), {"columns": {"q": "evening.q"}}))


SHORT = EPISODES[2]


@pytest.mark.parametrize(
    ("morning", "evening"),
    [
        (EPISODES[0], SHORT),
        ({"q": EPISODES[0]["q"]}, {"q": SHORT["q"]}),
        (EPISODES[0], STEPS[2]),
        (EPISODES[:2], SHORT),
        (EPISODES[:2], STEPS[2]),
        (STEPS[:2], {"steps": STEPS[2]}),
        (STEPS[0], [step | {"success": 1} for step in STEPS[2]]),
    ],
    ids=range(7),
)
def test_no_episode_is_dropped_for_being_short_or_laid_out_otherwise(tmp_path, morning, evening):
    path = saved(tmp_path, json.dumps({"morning": morning, "evening": evening}))
    with pytest.raises(InputError, match=r"morning.*evening.*episodes.*list"):
        read_runs(path, ROBOT, Setup())


@pytest.mark.parametrize("log", [EPISODES[1], {"steps": STEPS[1]}], ids=["arrays", "samples"])
def test_limits_and_waypoints_beside_a_log_are_no_episode(tmp_path, log):
    limits = {"time": [0, 9], "q": [-3, 3], "ref": [-3, 3]}
    others = {"limits": limits} if "time" in log else {"waypoints": [{"time": 0, "q": [0, 0]}]}
    run = read(saved(tmp_path, json.dumps(NAMED | log | others)), **SERVO)
    np.testing.assert_allclose(run.q, Q)


@pytest.mark.parametrize(
    "said",
    [
        {"jointNames": ["elbow", "shoulder"], "positionUnit": "deg"},
        {"joint_order": ["elbow", "shoulder"], "metadata": {"angle_unit": "deg"}},
        {"cameras": {"names": ["left", "right"]}, **NAMED, "units": {"q": "deg"}},
    ],
    ids=range(3),
)
@pytest.mark.parametrize("form", ["arrays", "samples", "lines"])
def test_names_and_units_above_the_samples_hold_for_commands_too(tmp_path, said, form):
    arrays = EPISODES[1] | {key: np.degrees(EPISODES[1][key]).tolist() for key in ("q", "ref")}
    steps = [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
    documents = {
        "arrays": [said | arrays],
        "samples": [{"log": said | {"steps": steps}}],
        "lines": [said, *steps],
    }
    run = read(saved(tmp_path, "\n".join(map(json.dumps, documents[form]))), **SERVO)
    np.testing.assert_allclose(np.c_[run.q, run.channels["ref"]], np.c_[Q, 2 * Q])
    assert not run.findings


def test_a_unit_of_angles_reaches_each_joints_own_fields_by_their_kind(tmp_path):
    logged = {"q": np.degrees(Q), "ref": np.degrees(Q), "ref_qd": np.degrees(Q), "ref_tau": Q}
    fields = {
        f"{kind}_{joint}": column.tolist()
        for kind, values in logged.items()
        for joint, column in zip(ROBOT.movable, values.T, strict=True)
    }
    document = {"angle_unit": "deg", "time": TIME.tolist()} | fields
    run = read(saved(tmp_path, json.dumps(document)), **SERVO)
    np.testing.assert_allclose([run.channels[kind] for kind in logged], [Q] * 4)


def test_an_episode_does_not_take_the_unit_of_another(tmp_path):
    episodes = [EPISODES[0], EPISODES[1] | {"units": {"q": "deg"}}]
    with pytest.raises(InputError, match=r"only some of its episodes have 'units\.q'"):
        read_runs(saved(tmp_path, json.dumps(episodes)), ROBOT, Setup())


def test_a_list_of_equal_steps_gives_the_time(tmp_path):
    arrays = {"dt": [0.01] * len(TIME), "q": Q.tolist(), "tau": TAU.tolist()}
    assert_clean(read(saved(tmp_path, json.dumps(arrays))))


def test_the_unit_of_another_struct_stays_there(tmp_path):
    gripper = {"width": TIME.tolist(), "unit": "mm"}
    tool = {"position": TIME.tolist(), "position_unit": "mm"}
    document = NAMED | EPISODES[1] | {"gripper": gripper, "tool": tool}
    np.testing.assert_allclose(read(saved(tmp_path, json.dumps(document)), **SERVO).q, Q)


def test_the_action_of_a_data_set_has_its_own_unit(tmp_path):
    write_lerobot(tmp_path, [(TIME, np.degrees(Q), Q)], {"names": ROBOT.movable, "unit": "deg"})
    info = json.loads((tmp_path / "meta/info.json").read_text())
    info["features"]["action"]["unit"] = "rad"
    saved(tmp_path, json.dumps(info), "meta/info.json")
    run = read(tmp_path, **SERVO)
    np.testing.assert_allclose(np.c_[run.q, run.channels["ref"]], np.c_[Q, Q], atol=1e-6)


def test_a_data_set_that_was_merged_and_copied_from_a_mac(tmp_path):
    write_lerobot(tmp_path, [(TIME, Q, Q)] * 2, {"names": ROBOT.movable, "unit": "rad"}, files=2)
    second = tmp_path / "data/chunk-000/file-001.parquet"
    changes = pl.col("timestamp").cast(pl.Float64), pl.lit(1.0).alias("reward")
    pl.read_parquet(second.read_bytes()).with_columns(changes).write_parquet(second)
    saved(second.parent, b"\0\5\x16\7", "._file-000.parquet")
    runs = read_runs(tmp_path, ROBOT, Setup())
    np.testing.assert_allclose([run.q for run in runs], [Q, Q], atol=1e-6)
