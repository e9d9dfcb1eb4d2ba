"""ROS 1 and ROS 2 bags, read without ROS: a file or a folder, packed, split or cut short."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import chosen_topics
from torquefit.logs.formats.bag_storage import STORAGES, Stored, Topic, stored_messages
from torquefit.logs.formats.messages import Messages
from torquefit.logs.formats.stream import ZSTD, LogFile, unpacked, zstd
from torquefit.logs.limits import check_limit
from torquefit.logs.lines import Lacking, block
from torquefit.logs.recording import Finding
from torquefit.logs.selectors import natural
from torquefit.logs.table import LogTable

_JOINT_STATE = "sensor_msgs/msg/JointState"
_DYNAMIC_STATE = "control_msgs/msg/DynamicJointState"
_CONTROLLER_STATE = "control_msgs/msg/JointTrajectoryControllerState"
_COMMANDS = "std_msgs/msg/Float64MultiArray"
_STORAGE = re.compile(r"[^.].*\.(bag|db3|mcap)(\.active|\.zstd?|\.gz|\.bz2|\.xz)?")
_STATE_WORDS = "state|joint|status|feedback"  # In the name or type of a topic that is worth a try.


def open_tables(file: LogFile) -> list[LogTable]:
    """The topics that the setup file names, or else the joints' and the controllers' states."""
    path = file.path.parent if file.path.name == "metadata.yaml" else file.path
    parts = [replace(file, path=each) for each in _parts(path)] if path.is_dir() else [file]
    if not any(map(_storage, parts)):
        return []
    source, stated = str(path), file.settings.topics
    present: dict[str, Topic] = {}

    def wanted(topic: Topic) -> bool:
        present[topic.name] = topic
        if stated is not None:
            return topic.name.strip("/") in [name.strip("/") for name in stated]
        defined = topic.type in (_DYNAMIC_STATE, _CONTROLLER_STATE) and bool(topic.definition)
        return topic.type == _JOINT_STATE or defined

    stored, findings = list[Stored](), []
    for part in parts:
        found, whole = _messages_of(part, wanted)
        stored += sorted(found, key=lambda message: message[1])
        if not whole:
            evidence = f"{part.path.name} is cut short or was never closed by its recorder"
            fix = f"Its {len(found)} whole messages are read."
            findings.append(Finding("cut-short", "repaired", source, evidence, fix))
    kinds = {topic.type for topic, _, _ in stored}
    form = f"ROS {1 if any(each.encoding == 'ros1' for each in present.values()) else 2} bag"
    messages = Messages(source, form, stated)
    # Unless topics are named, the joints' states are those of the first type that has them.
    main = next((x for x in (_JOINT_STATE, _DYNAMIC_STATE) if x in kinds and not stated), None)
    for topic, received, raw in stored:
        if main in (None, topic.type) or topic.type == _CONTROLLER_STATE:
            only = () if main in (None, topic.type) else ("reference", "desired")
            messages.add(topic.name, _decoder(source, topic)(raw), 1e-9 * received, only)
    tables = messages.tables()
    # A bag of other types alone needs its topics listed, even if it is cut short.
    if findings and not tables and all(map(wanted, list(present.values()))):
        raise InputError(
            f"{source}: is damaged or cut short, or is no ROS bag: it holds no whole message. Copy "
            "or record it again."
        )
    if stated:
        chosen_topics(source, list(present), stated)
    if not tables:
        raise _no_states(source, present, bool(stated))
    advice = _commands(tables, [each for each in list(present.values()) if not wanted(each)])
    return [replace(table, findings=tuple(findings), advice=advice) for table in tables]


def _messages_of(part: LogFile, wanted: Callable[[Topic], bool]) -> tuple[list[Stored], bool]:
    if (start := _storage(part)) is None:
        return [], False
    with _plain_file(part) as plain:
        found, whole = stored_messages(plain, start, wanted)
    if found and not whole:
        try:
            _decoder(str(part.path), found[-1][0])(found[-1][2])
        except Exception:  # The file breaks off inside this message.
            found.pop()
    return found, whole


def _parts(folder: Path) -> list[Path]:
    """The storage files in order. metadata.yaml adds nothing, and a killed recorder writes none."""
    files = [x for x in folder.iterdir() if _STORAGE.fullmatch(x.name)]
    # A file that was being packed when the recorder stopped is still there unpacked.
    files = [each for each in files if each.with_suffix("") not in files]
    if not files:
        raise InputError(
            f"{folder}: is a folder, and neither a ROS bag nor a LeRobot data set. Name the logs "
            f"in it, as in {folder}/*.csv."
        )
    return sorted(files, key=lambda file: natural(file.name))


def _storage(file: LogFile) -> bytes | None:
    return next((x for x in STORAGES if len(file.members) < 2 and file.content.startswith(x)), None)


@contextmanager
def _plain_file(file: LogFile) -> Iterator[Path]:
    """The file, unpacked."""
    if file.content.startswith(file.magic):
        yield file.path
        return
    with tempfile.TemporaryDirectory() as folder, unpacked(file) as packed:
        with open(plain := Path(folder, "part"), "wb") as copy, suppress(EOFError):
            while piece := packed.read1(2**20):  # type: ignore[attr-defined]
                copy.write(piece)
                check_limit(str(file.path), copy.tell(), "bytes when unpacked")
        yield plain


@cache
def _decoder(source: str, topic: Topic) -> Callable[[bytes], object]:
    """From a message's bytes to an object, by the definition in the bag or the standard one."""
    from rosbags import typesys

    if topic.encoding not in ("ros1", "cdr"):
        raise InputError(
            f"{source}: {topic.name} is encoded as {topic.encoding}, and not as ROS messages are. "
            "Save it as JSON or CSV, for example with `mcap cat --json`."
        )
    stores, ros1 = typesys.Stores, topic.encoding == "ros1"
    if topic.type == _JOINT_STATE or not topic.definition:
        store = typesys.get_typestore(stores.ROS1_NOETIC if ros1 else stores.LATEST)
    else:
        store = typesys.get_typestore(stores.EMPTY)
        idl = re.split(r"(?m)^=+\nIDL: .*\n", topic.definition)[1:]
        types = {k: v for each in idl for k, v in typesys.get_types_from_idl(each).items()}
        store.register(types or typesys.get_types_from_msg(topic.definition, topic.type))
    if topic.type not in store.fielddefs:
        raise InputError(
            f"{source}: does not hold the definition of {topic.type}. Where that type is "
            f"installed, play the bag and save `ros2 topic echo --full-length {topic.name}` to a "
            "file, or record with `--storage mcap`, which keeps definitions."
        )
    read = store.deserialize_ros1 if ros1 else store.deserialize_cdr
    return lambda raw: read(zstd.decompress(raw) if raw.startswith(ZSTD) else raw, topic.type)


def _commands(tables: list[LogTable], unread: list[Topic]) -> str:
    """What to tell of the topics that may hold the commands, should a column be missing."""
    for topic in unread:
        if topic.type == _COMMANDS:
            topics = [*dict.fromkeys(table.topic for table in tables), topic.name]
            return (
                f"\nIf {topic.name} holds position commands in the description's joint order, "
                "these lines in a setup file read it as a servo's log:\n\n"
                + block({"log": {"topics": topics, "columns": {"ref": "data"}}})
            )
        if topic.type == _CONTROLLER_STATE:
            return f" The commands are on {topic.name}: add it to topics under [log]."
    return ""


def _no_states(source: str, present: dict[str, Topic], stated: bool) -> InputError:
    named = {name: f"{name} ({topic.type})" for name, topic in present.items()}
    listed = ", ".join(list(named.values())[:40]) or "none"
    likely = [name for name in named if re.search(_STATE_WORDS, named[name].lower())]
    what = "no messages on the topics under [log]" if stated else f"no {_JOINT_STATE} messages"
    return Lacking(
        f"{source}: holds {what}. Its topics are: {listed}. Name one of any type with topics = "
        '["name"] under [log] in a setup file (--setup), and map its fields under [log.columns].',
        keys={"topics": likely[:1] or list(present)[:1]} if present and not stated else None,
    )
