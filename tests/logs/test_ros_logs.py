"""Bags as recorders leave them, messages of any type, and what ROS tools print."""

import gzip
import shutil
import sqlite3

import numpy as np
import polars as pl
import pytest
import yaml
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from tests.logs.arm_log import (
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
