"""ROS 1 and ROS 2 bags, read without ROS: a file or a folder, packed, split or cut short."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import chosen_topics
from torquefit.logs.formats.messages import Messages
from torquefit.logs.formats.stream import ZSTD, LogFile, unpacked, zstd
from torquefit.logs.limits import check_limit
from torquefit.logs.lines import Lacking
from torquefit.logs.recording import Finding
from torquefit.logs.selectors import natural
from torquefit.logs.table import Table

if TYPE_CHECKING:
    from torquefit.logs.formats.bag_storage import Stored, Topic

_JOINT_STATE = "sensor_msgs/msg/JointState"
_ENDINGS = {b"#ROSBAG": ".bag", b"SQLite format 3": ".db3", b"\x89MCAP": ".mcap"}
_STORAGE = re.compile(r".*\.(bag|db3|mcap)(\.active|\.zstd?|\.gz|\.bz2|\.xz)?")
_STATE_WORDS = "state|joint|status|feedback"  # In the name or type of a topic that is worth a try.


def open_tables(file: LogFile) -> list[Table]:
    """The topics that the setup file names, or else those of `JointState` messages."""
    path = file.path.parent if file.path.name == "metadata.yaml" else file.path
    parts = [replace(file, path=each) for each in _parts(path)] if path.is_dir() else [file]
    if not any(map(_ending, parts)):
        return []
    from torquefit.logs.formats.bag_storage import stored_messages

    source, stated = str(path), file.settings.topics
    form = "ROS 1 bag" if _ending(parts[0]) == ".bag" else "ROS 2 bag"
    messages, present, findings = Messages(source, form, stated), {}, []

    def wanted(topic: "Topic") -> bool:
        present[topic.name] = topic.type
        if stated is None:
            return topic.type == _JOINT_STATE
        return topic.name.strip("/") in [name.strip("/") for name in stated]

    for part in parts:
        stored: list[Stored] = []
        whole = False
        if ending := _ending(part):
            with _plain_file(part, ending) as plain:
                stored, whole = stored_messages(plain, wanted)
        for topic, received, raw in stored:
            data = zstd.decompress(raw) if raw.startswith(ZSTD) else raw
            messages.add(
                topic.name, _decoder(source, topic, ending == ".bag")(data), 1e-9 * received
            )
        if not whole:
            evidence = (
                f"{part.path.name} is cut short or was never closed, as when a recorder is killed"
            )
            fix = f"Its {len(stored)} whole messages are read."
            findings.append(Finding("cut-short", "repaired", source, evidence, fix))
    tables = messages.tables()
    # A bag of other types alone needs its topics listed, even if it is cut short.
    others = present.keys() - stated if stated else present and _JOINT_STATE not in present.values()
    if findings and not tables and not others:
        raise InputError(
            f"{source}: is damaged or cut short, or is no ROS bag: it holds no whole message. Copy "
            "or record it again."
        )
    if stated:
        chosen_topics(source, list(present), stated)
    if not tables:
        raise _no_states(source, present, bool(stated))
    return [replace(table, findings=tuple(findings)) for table in tables]


def _parts(folder: Path) -> list[Path]:
    """The storage files in order. metadata.yaml adds nothing, and a killed recorder writes none."""
    files = [
        each for each in folder.iterdir() if _STORAGE.fullmatch(each.name) and each.name[0] != "."
    ]
    # A file that was being packed when the recorder stopped is still there unpacked.
    files = [each for each in files if each.with_suffix("") not in files]
    if not files:
        raise InputError(
            f"{folder}: is a folder, and neither a ROS bag nor a LeRobot data set. Name the logs "
            f"in it, as in {folder}/*.csv."
        )
    return sorted(files, key=lambda file: natural(file.name))


def _ending(file: LogFile) -> str | None:
    if len(file.members) > 1:
        return None
    return next((each for start, each in _ENDINGS.items() if file.content.startswith(start)), None)


@contextmanager
def _plain_file(file: LogFile, ending: str) -> Iterator[Path]:
    """The file unpacked, and under the ending by which it is known."""
    if file.path.suffix == ending and file.magic == file.content:
        yield file.path
        return
    with tempfile.TemporaryDirectory() as folder:
        with (
            unpacked(file) as (packed, _),
            open(plain := Path(folder, "part" + ending), "wb") as copy,
            suppress(EOFError),
        ):
            while piece := packed.read1(2**20):  # type: ignore[attr-defined]
                copy.write(piece)
                check_limit(str(file.path), copy.tell(), "bytes when unpacked")
        yield plain


@cache
def _decoder(source: str, topic: "Topic", ros1: bool) -> Callable[[bytes], object]:
    """From a message's bytes to an object, by the definition in the bag or the standard one."""
    from rosbags import typesys

    stores = typesys.Stores
    if topic.type == _JOINT_STATE or not topic.definition:
        store = typesys.get_typestore(stores.ROS1_NOETIC if ros1 else stores.LATEST)
    else:
        store = typesys.get_typestore(stores.EMPTY)
        if len(idl := re.split(r"(?m)^=+\nIDL: .*\n", topic.definition)) > 1:
            store.register(
                {k: v for each in idl[1:] for k, v in typesys.get_types_from_idl(each).items()}
            )
        else:
            store.register(typesys.get_types_from_msg(topic.definition, topic.type))
    if topic.type not in store.fielddefs:
        raise InputError(
            f"{source}: does not hold the definition of {topic.type}. Where that type is "
            f"installed, play the bag and save `ros2 topic echo --full-length {topic.name}` to a "
            "file, or record with `--storage mcap`, which keeps definitions."
        )
    read = store.deserialize_ros1 if ros1 else store.deserialize_cdr
    return lambda data: read(data, topic.type)


def _no_states(source: str, present: dict[str, str], stated: bool) -> InputError:
    listed = ", ".join(f"{name} ({kind})" for name, kind in list(present.items())[:40]) or "none"
    likely = [
        name for name, kind in present.items() if re.search(_STATE_WORDS, f"{name} {kind}".lower())
    ]
    what = (
        "no messages on the topics under [log]" if stated else "no sensor_msgs/JointState messages"
    )
    return Lacking(
        f"{source}: holds {what}. Its topics are: {listed}. Name one of any type with topics = "
        '["name"] under [log] in a setup file (--setup), and map its fields under [log.columns].',
        keys={"topics": likely[:1] or list(present)[:1]} if present and not stated else None,
    )
