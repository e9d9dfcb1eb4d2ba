"""ROS 1 and ROS 2 bags (db3 and MCAP, as a file or a folder), read without ROS."""

from pathlib import Path
from typing import Any

from torquefit.errors import InputError
from torquefit.logs.formats.joint_states import JointStates, chosen_topics
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.limits import check_limit
from torquefit.logs.table import Table

_JOINT_STATE = "sensor_msgs/msg/JointState"
_ENDINGS = {b"#ROSBAG": ".bag", b"SQLite format 3": ".db3", b"\x89MCAP": ".mcap"}


def _parts(path: Path) -> list[Path]:
    """What to open: a folder without its metadata is read through its storage files."""
    if not path.is_dir() or (path / "metadata.yaml").is_file():
        return [path]
    files = sorted(
        (file for file in path.iterdir() if file.suffix in (".db3", ".mcap")),
        key=lambda file: (len(file.name), file.name),
    )
    if not files:
        raise InputError(
            f"{path}: is a folder, and not a ROS 2 bag. Name the logs in it, as in {path}/*.csv."
        )
    return files


def open_tables(file: LogFile) -> list[Table]:
    """The `JointState` topics of a bag."""
    path = file.path.parent if file.path.name == "metadata.yaml" else file.path
    ending = next((each for start, each in _ENDINGS.items() if file.magic.startswith(start)), None)
    if not (ending or path.is_dir()):
        return []
    if ending and path.suffix != ending:
        raise InputError(f"{path}: looks like a ROS bag. Rename it to end in {ending}.")
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    form = "ROS 1 bag" if path.suffix == ".bag" else "ROS 2 bag"
    states = JointStates(str(path), form, file.settings.topics)
    for part in _parts(path):
        with AnyReader([part], default_typestore=get_typestore(Stores.LATEST)) as reader:
            offered = [each for each in reader.connections if each.msgtype == _JOINT_STATE]
            topics = chosen_topics(
                str(path), [each.topic for each in offered], file.settings.topics
            )
            used = [each for each in offered if each.topic in topics]
            check_limit(str(path), sum(each.msgcount for each in used), "rows")
            for connection, received, raw in reader.messages(used) if used else ():
                message: Any = reader.deserialize(raw, _JOINT_STATE)
                stamp = message.header.stamp
                states.add(
                    connection.topic,
                    stamp.sec + 1e-9 * stamp.nanosec,
                    1e-9 * received,
                    message.name,
                    [getattr(message, field) for field in ("position", "velocity", "effort")],
                )
    return states.tables()
