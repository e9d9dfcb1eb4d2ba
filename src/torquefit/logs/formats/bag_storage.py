"""The messages in one storage file of a bag, also one that a killed recorder left unfinished.

A finished file is read through its index by `rosbags`. An unfinished one has no index, so its
records are walked from the start for as long as they are whole.
"""

import bz2
import io
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import lz4.frame

from torquefit.logs.formats.stream import zstd
from torquefit.logs.limits import check_limit


class Topic(NamedTuple):
    """A topic, its type as `package/msg/Name`, and the type's definition if the bag holds it."""

    name: str
    type: str
    definition: str


Wanted = Callable[[Topic], bool]
Stored = tuple[Topic, int, bytes]
"""A message's topic, the time at which it arrived in ns, and its bytes."""

_UNPACKERS: dict[str, Any] = {
    "bz2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": zstd.ZstdDecompressor,
}
_MOST_IN_A_CHUNK = 2**30  # Recorders write chunks of about a megabyte.


def stored_messages(path: Path, wanted: Wanted) -> tuple[list[Stored], bool]:
    """The `wanted` messages, and whether the file, known by its ending, is whole."""
    from rosbags import rosbag1, rosbag2

    log = path.with_name(path.name + "-wal")  # SQLite's latest writes, which the index leaves out.
    if not (log.exists() and log.stat().st_size):
        with (
            suppress(Exception),
            (rosbag1 if path.suffix == ".bag" else rosbag2).Reader(path) as reader,
        ):
            topics = {c.id: Topic(c.topic, c.msgtype, c.msgdef.data) for c in reader.connections}
            used = [each for each in reader.connections if wanted(topics[each.id])]
            messages = reader.messages(used) if used else ()
            return [(topics[each.id], time, bytes(raw)) for each, time, raw in messages], True
    found = []
    walk = {".bag": _walk_ros1, ".mcap": _walk_mcap, ".db3": _walk_sqlite}[path.suffix]
    with suppress(
        EOFError,
        OSError,
        RuntimeError,
        KeyError,
        UnicodeError,
        struct.error,
        sqlite3.Error,
        zstd.ZstdError,
    ):
        for message in walk(path, wanted):
            found.append(message)
    return sorted(found, key=lambda message: message[1]), False


def _unpacked(data: bytes, compression: str) -> io.BytesIO:
    """As much of a chunk as its bytes give."""
    if compression in ("", "none"):
        return io.BytesIO(data)
    return io.BytesIO(_UNPACKERS[compression]().decompress(data, max_length=_MOST_IN_A_CHUNK))


def _sized(file: IO[bytes], code: str = "<I", *, whole: bool = True) -> bytes:
    """Bytes that follow their count."""
    (size,) = struct.unpack(code, file.read(struct.calcsize(code)))
    data = file.read(min(size, _MOST_IN_A_CHUNK))
    if whole and len(data) < size:
        raise EOFError
    return data


def _more(file: IO[bytes]) -> bool:
    more = bool(file.read(1))
    file.seek(-more, io.SEEK_CUR)
    return more


def _ros1_fields(data: bytes) -> dict[bytes, bytes]:
    file, fields = io.BytesIO(data), {}
    while _more(file):
        name, _, value = _sized(file).partition(b"=")
        fields[name] = value
    return fields


def _walk_ros1(path: Path, wanted: Wanted) -> Iterator[Stored]:
    """Records of format 2.0: op 2 is a message, 5 a chunk of records, and 7 a connection."""
    topics: dict[bytes, Topic | None] = {}

    def records(file: IO[bytes], inside: bool) -> Iterator[Stored]:
        while _more(file):
            header = _ros1_fields(_sized(file))
            op = header[b"op"]
            data = _sized(file, whole=op != b"\x05")
            if op == b"\x05" and not inside:
                # The size of the last chunk is filled in only when it is closed.
                data = data or file.read(_MOST_IN_A_CHUNK)
                yield from records(_unpacked(data, header[b"compression"].decode()), True)
            elif op == b"\x07":
                fields = _ros1_fields(data)
                kind = fields[b"type"].decode().replace("/", "/msg/")
                topic = Topic(
                    header[b"topic"].decode(), kind, fields[b"message_definition"].decode()
                )
                topics[header[b"conn"]] = topic if wanted(topic) else None
            elif op == b"\x02" and (used := topics.get(header[b"conn"])):
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                yield used, seconds * 10**9 + nanoseconds, data

    with open(path, "rb") as file:
        file.readline()
        yield from records(file, False)


def _walk_mcap(path: Path, wanted: Wanted) -> Iterator[Stored]:
    """Records of MCAP: op 3 is a schema, 4 a channel, 5 a message, and 6 a chunk of records."""
    schemas: dict[bytes, tuple[str, str]] = {}
    topics: dict[bytes, Topic | None] = {}

    def records(file: IO[bytes], inside: bool) -> Iterator[Stored]:
        while op := file.read(1):
            body = io.BytesIO(_sized(file, "<Q", whole=op != b"\x06"))
            number = body.read(2)
            if op == b"\x03":
                name, _, definition = (_sized(body).decode() for _ in range(3))
                schemas[number] = name, definition
            elif op == b"\x04":
                schema = schemas.get(body.read(2), ("", ""))
                topic = Topic(_sized(body).decode(), *schema)
                topics[number] = topic if wanted(topic) else None
            elif op == b"\x05" and (used := topics.get(number)):
                yield used, struct.unpack("<IQQ", body.read(20))[1], body.read()
            elif op == b"\x06" and not inside:
                body.seek(28)  # Past two times, a size and a checksum.
                compression = _sized(body).decode()
                yield from records(_unpacked(_sized(body, "<Q", whole=False), compression), True)

    with open(path, "rb") as file:
        file.seek(8)
        yield from records(file, False)


def _walk_sqlite(path: Path, wanted: Wanted) -> Iterator[Stored]:
    """SQLite completes a database in place, so it is given a copy."""
    check_limit(str(path), path.stat().st_size, "bytes when unpacked")
    with tempfile.TemporaryDirectory() as folder:
        for ending in ("", "-wal"):
            if (file := path.with_name(path.name + ending)).exists():
                shutil.copyfile(file, Path(folder, "bag.db3" + ending))
        with open(
            Path(folder, "bag.db3"), "r+b"
        ) as copy:  # SQLite would fill a last page with zeros.
            (page,) = struct.unpack(">16xH", copy.read(18))
            copy.truncate(path.stat().st_size & -(page if page > 1 else 2**16))
        with closing(sqlite3.connect(Path(folder, "bag.db3"))) as base:
            base.execute("PRAGMA writable_schema = ON")  # It then reads a file that lacks its end.
            definitions = {}
            with suppress(sqlite3.Error):  # Bags hold them since ROS 2 Iron.
                query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
                definitions = dict(base.execute(query).fetchall())
            rows = base.execute("SELECT id, name, type FROM topics").fetchall()
            topics = {key: Topic(name, kind, definitions.get(kind, "")) for key, name, kind in rows}
            used = {key for key, topic in topics.items() if wanted(topic)}
            for key, time, data in base.execute("SELECT topic_id, timestamp, data FROM messages"):
                if key in used and data:
                    yield topics[key], time, data
