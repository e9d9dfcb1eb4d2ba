"""Bags as recorders leave them, messages of any type, and what ROS tools print."""

import gzip
import shutil
import sqlite3
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import yaml
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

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
    write_bag,
)
from torquefit.errors import InputError
from torquefit.logs.read import logged_channels
from torquefit.robot.setup.root import Setup

NAMES = ["shoulder", "elbow"]
MESSAGES = [("/js", t, NAMES, q, tau) for t, q, tau in zip(TIME, Q, TAU, strict=True)]
SPEED = np.gradient(Q, TIME, axis=0)


@pytest.mark.parametrize(
    ("kind", "compression"),
    [
        ("ros1", "BZ2"),
        ("ros1", "LZ4"),
        ("db3", "FILE"),
        ("db3", "MESSAGE"),
        ("mcap", "FILE"),
        ("mcap", "STORAGE"),
    ],
)
def test_compressed_bags_whole_or_by_their_file(tmp_path, kind, compression):
    path = tmp_path / ("run.bag" if kind == "ros1" else "run")
    write_bag(path, kind, MESSAGES, compression)
    file = path if path.is_file() else next(path.glob("run*"))
    for source in (path, file):
        assert_clean(read(source))
        assert not read(source).findings


def test_split_bags_are_one_log(tmp_path):
    for number in range(12):
        write_bag(tmp_path / f"run_{number}.bag", "ros1", MESSAGES[10 * number :][:10])
    last = tmp_path / "run_11.bag"
    saved(tmp_path, gzip.compress(last.read_bytes()), "run_11.bag.gz")
    last.unlink()
    assert_clean(read(tmp_path))
    assert not read(tmp_path).findings


@pytest.mark.parametrize("kind", ["ros1", "db3", "mcap"])
def test_a_bag_cut_short_gives_its_whole_messages(tmp_path, kind):
    path = tmp_path / ("run.bag" if kind == "ros1" else "run")
    time = np.arange(600) * 0.01
    write_bag(path, kind, [("/js", t, NAMES, [t, -t], [1, t]) for t in time])
    file = path if path.is_file() else next(path.glob("run*"))
    content = file.read_bytes()
    recording = read(saved(tmp_path, content[: len(content) * 2 // 3], f"cut{file.suffix}.active"))
    assert kinds(recording) == [("cut-short",)] and 150 < len(recording) < 600
    np.testing.assert_array_equal(recording.q[:, 0], time[: len(recording)])
    with pytest.raises(InputError, match="cut short"):
        read(saved(tmp_path, content[:40], file.name))


def test_messages_that_a_killed_recorder_left_in_the_write_ahead_log(tmp_path):
    write_bag(tmp_path / "run", "db3", MESSAGES)
    base = sqlite3.connect(next(tmp_path.glob("run/*.db3")), isolation_level=None)
    later = base.execute("SELECT * FROM messages WHERE id > 50").fetchall()
    base.executescript("DELETE FROM messages WHERE id > 50; PRAGMA journal_mode = WAL")
    base.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", later)
    shutil.copytree(tmp_path / "run", tmp_path / "killed", ignore=shutil.ignore_patterns("*.yaml"))
    base.close()
    assert_clean(read(tmp_path / "killed"))


@pytest.mark.parametrize("ros1", [True, False])
def test_fields_of_any_message_type(tmp_path, ros1):
    store, kind = get_typestore(Stores.EMPTY), "arm_msgs/msg/State"
    store.register(get_types_from_msg("float32 gain\nfloat64 load", "arm_msgs/msg/Motor"))
    store.register(
        get_types_from_msg("uint8 IDLE=1\nstring[] joint_names\nfloat64[2] q\nMotor[] motors", kind)
    )
    path = tmp_path / ("run.bag" if ros1 else "run")
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=9) as writer:
        link = writer.add_connection("/arm/state", kind, typestore=store)
        for _, time, names, q, tau in MESSAGES:
            motors = [store.types["arm_msgs/msg/Motor"](1.0, each) for each in tau[::-1]]
            message = store.types[kind](names[::-1], q[::-1].copy(), motors)
            data = (store.serialize_ros1 if ros1 else store.serialize_cdr)(message, kind)
            writer.write(link, 10**9 + round(time * 1e9), data)
    mapping = {"columns": {"tau": "motors.load"}}
    with pytest.raises(InputError, match=r"/arm/state \(arm_msgs/msg/State\)") as refusal:
        read(path, mapping)
    assert_clean(read(path, mapping | cure_in(refusal)))


@pytest.mark.parametrize("log", [{}, {"topics": ["/js"]}])
def test_ros1_messages_in_mcap(tmp_path, log):
    write_bag(tmp_path / "a.bag", "ros1", MESSAGES)
    with rosbag1.Reader(tmp_path / "a.bag") as bag, open(tmp_path / "a.mcap", "wb") as file:
        (writer := McapWriter(file)).start("ros1")
        definition = bag.connections[0].msgdef.data.encode()
        schema = writer.register_schema("sensor_msgs/JointState", "ros1msg", definition)
        channel = writer.register_channel("/js", "ros1", schema)
        for _, time, data in bag.messages():
            writer.add_message(channel, time, bytes(data), time)
        writer.finish()
    recording = read(tmp_path / "a.mcap", log)
    assert_clean(recording)
    assert not recording.findings


def control_bag(path, *topics, fields=("reference", "feedback")):
    """Those of the topics of ros2_control that are named. The commands lead by 0.1 rad."""
    store, none = get_typestore(Stores.ROS2_JAZZY), np.zeros(0)
    start = "std_msgs/Header header\nstring[] joint_names\n"
    points = (f"trajectory_msgs/JointTrajectoryPoint {x}\n" for x in ("error", *fields, "output"))
    for name, definition in {
        "InterfaceValue": "string[] interface_names\nfloat64[] values",
        "DynamicJointState": start + "InterfaceValue[] interface_values",
        "JointTrajectoryControllerState": start + "".join(points),
    }.items():
        store.register(get_types_from_msg(definition, f"control_msgs/msg/{name}"))
    new = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}

    def messages(row):
        header, q, way = new["Header"](new["Time"](9, row * 10**7), ""), Q[row], (-1) ** row
        entries = {"ft": (["force.x"], [1.0])} | {
            name: (["position", "effort"][::way], [q[k], TAU[row, k]][::way])
            for k, name in enumerate(NAMES)
        }
        entries |= {"finger": (["position"], [0.1])} if row % 7 == 6 else {}
        order = list(entries)[::way]
        values = [new["InterfaceValue"](entries[x][0], np.array(entries[x][1])) for x in order]
        points = [
            new["JointTrajectoryPoint"](x[::-1].copy(), none, none, none, new["Duration"](0, 0))
            for x in (0 * q + 0.1, q + 0.1, q, 2 * q)
        ]

        def controller(names, columns):
            own = [replace(x, positions=x.positions[columns]) for x in points]
            return new["JointTrajectoryControllerState"](header, names, *own)

        return {
            "/elbow": controller(["elbow"], [0]),
            "/shoulder": controller(["shoulder"], [1]),
            "/other_arm": controller(["a", "b"], [0, 1]),
            "/states": new["JointState"](header, NAMES, q, none, 0 * q),
            "/dynamic": new["DynamicJointState"](header, order, values),
            "/controller": controller(NAMES[::-1], [0, 1]),
            "/commands": new["Float64MultiArray"](new["MultiArrayLayout"]([], 0), q + 0.1),
        }

    with rosbag2.Writer(path, version=9) as bag:
        kinds = {topic: messages(0)[topic].__msgtype__ for topic in topics}
        links = {x: bag.add_connection(x, kind, typestore=store) for x, kind in kinds.items()}
        for row in range(len(TIME)):
            for topic, kind in kinds.items():
                data = store.serialize_cdr(messages(row)[topic], kind)
                bag.write(links[topic], 9 * 10**9 + row * 10**7, data)
    return path


def test_dynamic_joint_states_in_any_order(tmp_path):
    path = control_bag(tmp_path / "run", "/dynamic")
    columns = {"q": "interface_values.position", "tau": "interface_values.effort"}
    assert_clean(read(path))
    assert_clean(read(path, {"topics": ["/dynamic"], "columns": columns}))
    assert sorted(read(path, robot=None).joints) == sorted(NAMES)


@pytest.mark.parametrize("fields", [("reference", "feedback"), ("desired", "actual")])
@pytest.mark.parametrize("others", [(), ("/states",), ("/states", "/dynamic")])
def test_a_controllers_reference_makes_a_servo_log(tmp_path, others, fields):
    path = control_bag(tmp_path / "run", "/controller", *others, fields=fields)
    assert logged_channels(path, ROBOT, Setup()) == {"q", "ref"}
    recording = read(path, need=("q", "ref"))
    np.testing.assert_allclose(np.c_[recording.q, recording.channels["ref"]], np.c_[Q, Q + 0.1])


def test_each_controller_commands_its_own_joints_alone(tmp_path):
    path = control_bag(tmp_path / "a", "/states", "/other_arm", "/elbow", "/shoulder")
    np.testing.assert_allclose(read(path, need=("q", "ref")).channels["ref"], Q + 0.1)
    assert_clean(read(control_bag(tmp_path / "b", "/dynamic", "/controller", "/elbow")))


def test_a_forward_controllers_bag_is_refused_with_the_lines_that_read_it(tmp_path):
    path = control_bag(tmp_path / "run", "/states", "/commands")
    with pytest.raises(InputError, match="If /commands holds position commands") as refusal:
        read(path)
    recording = read(path, cure_in(refusal), need=("q", "ref"))
    np.testing.assert_allclose(recording.channels["ref"], Q + 0.1)


@pytest.mark.parametrize("ros1", [True, False])
def test_echoed_yaml(tmp_path, ros1):
    documents = []
    for row, time in enumerate(TIME):
        parts = divmod(1_700_000_000 * 10**9 + round(time * 1e9), 10**9)
        stamp = dict(zip(("secs", "nsecs") if ros1 else ("sec", "nanosec"), parts, strict=True))
        message = {"header": {"stamp": stamp, "frame_id": ""}, "name": NAMES[::-1], "velocity": []}
        message |= {"position": Q[row, ::-1].tolist(), "effort": TAU[row, ::-1].tolist()}
        documents.append(yaml.dump(message, default_flow_style=None if ros1 else False) + "---\n")
    documents[7] += "A message was lost!!!\n\ttotal count change:1\n\ttotal count: 1---\n"
    content = "WARNING: no messages received\n" + "".join(documents) + documents[0][:60]
    assert_clean(read(saved(tmp_path, content)))


@pytest.mark.parametrize("arrays", [(Q, SPEED, TAU), (Q, TAU), (Q, SPEED)])
def test_ros2_echo_as_csv_tells_velocities_from_efforts(tmp_path, arrays):
    lines = [
        ",".join(map(str, [1_700_000_000 + row // 100, row % 100 * 10**7, "", *NAMES, *numbers]))
        for row, numbers in enumerate(np.hstack(arrays).tolist())
    ]
    recording = read(saved(tmp_path, "\n".join(lines)), need=("q",))
    np.testing.assert_array_equal(
        np.hstack(
            [recording.channels[name] for name in ("q", "qd", "tau") if name in recording.channels]
        ),
        np.hstack(arrays),
    )


def test_current_plotjuggler_exports(tmp_path):
    series = [f"/joint_states/{j}/{field}" for field in ("position", "effort") for j in NAMES]
    names = [
        "time",
        "/joint_states/header/stamp/sec",
        "/joint_states/header/stamp/nanosec",
        *series,
    ]
    values = np.c_[TIME + 0.003 * np.cos(99 * TIME), TIME // 1, np.round(TIME % 1 * 1e9), Q, TAU]
    pl.DataFrame(values, names).write_parquet(tmp_path / "a.parquet")
    assert_clean(read(saved(tmp_path, text(",", names, values))))
    assert_clean(read(tmp_path / "a.parquet"))
