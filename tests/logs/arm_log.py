"""One small log of the two-link arm, and the check that a reader gave it back."""

import json
import tomllib

import numpy as np
import polars as pl
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from tests.robots import two_link
from torquefit.logs.read import read_recording
from torquefit.robot.setup.root import load_setup

JOINT_STATE = "sensor_msgs/msg/JointState"
ROBOT = two_link()
NAMES = ["time", "q_shoulder", "q_elbow", "tau_shoulder", "tau_elbow"]
TIME = np.round(np.arange(120) * 0.01, 2)
Q = np.round(np.c_[0.5 + np.sin(2 * TIME), np.cos(3 * TIME)], 6)
TAU = np.round(np.c_[1500 * np.cos(TIME) - 900, -5 * np.sin(4 * TIME)], 4)
VALUES = np.c_[TIME, Q, TAU]


def text(delimiter=",", names=NAMES, values=VALUES, number=repr, end="\n"):
    rows = [names] * bool(names) + [[number(cell) for cell in row] for row in values.tolist()]
    return "".join(delimiter.join(row) + end for row in rows)


def read(source, log=None, robot=ROBOT, setup=None, **options):
    return read_recording(source, robot, load_setup({"log": log or {}, **(setup or {})}), **options)


def saved(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_clean(recording, tolerance=1e-12):
    assert recording.joints == ("shoulder", "elbow")
    np.testing.assert_allclose(recording.time - recording.time[0], TIME, rtol=0, atol=1e-9)
    np.testing.assert_allclose(recording.q, Q, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(recording.tau, TAU, rtol=tolerance, atol=tolerance)


def kinds(recording):
    return [(finding.kind, *finding.joints) for finding in recording.findings]


def cure_in(refusal):
    """The keys under [log] that an error prints after an empty line."""
    return tomllib.loads(str(refusal.value).partition("\n\n")[2])["log"]


def write_bag(path, kind, messages, compression=None):
    """`messages` are (topic, time, names, positions, efforts)."""
    store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.LATEST)
    if kind == "ros1":
        writer, serialize, extra = rosbag1.Writer(path), store.serialize_ros1, {"seq": 0}
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        serialize, extra = store.serialize_cdr, {}
    if compression and kind == "ros1":
        writer.set_compression(writer.CompressionFormat[compression])
    elif compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        topics = {m[0] for m in messages}
        links = {t: writer.add_connection(t, JOINT_STATE, typestore=store) for t in sorted(topics)}
        for topic, time, names, position, effort in messages:
            ticks = 1_700_000_000 * 10**9 + round(time * 1e9)
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(ticks, 10**9))
            header = store.types["std_msgs/msg/Header"](stamp=stamp, frame_id="", **extra)
            arrays = [np.array(each, float) for each in (position, [], effort)]
            message = store.types[JOINT_STATE](header, names, *arrays)
            writer.write(links[topic], ticks + 12345, serialize(message, JOINT_STATE))


def write_lerobot(root, episodes, feature, numbers=range(99), files=1, **info):
    """A data set of `episodes`, each (time, positions, commands), in as many `files`."""
    names = ("timestamp", "observation.state", "action")
    frame = pl.concat(
        pl.DataFrame({k: x.astype("f4") for k, x in zip(names, each, strict=True)}).with_columns(
            episode_index=number
        )
        for each, number in zip(episodes, numbers, strict=False)
    )
    (root / "data/chunk-000").mkdir(parents=True)
    (root / "meta").mkdir()
    for number, part in enumerate(frame.iter_slices(len(frame) // files)):
        part.write_parquet(root / f"data/chunk-000/file-00{number}.parquet")
    features = dict.fromkeys(names[1:], feature)
    saved(root, json.dumps({"fps": 100, "features": features, **info}), "meta/info.json")
