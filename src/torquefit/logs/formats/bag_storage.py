"""The messages in one storage file of a bag, for as long as they are whole.

Each file is read from its start, so one that a killed recorder left without an index is no other.
"""

import bz2
import io
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame

from torquefit.logs.formats.stream import zstd


class Topic(NamedTuple):
    """A topic, its type as `package/msg/Name`, and the type's definition if the bag holds it."""

    name: str
    type: str
    definition: str
    encoding: str


Wanted = Callable[[Topic], bool]
Stored = tuple[Topic, int, bytes]
"""A message's topic, the time at which it arrived in ns, and its bytes."""

_UNPACKERS: dict[str, Any] = {
    "bz2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": zstd.ZstdDecompressor,
}
_MOST_IN_A_CHUNK = 2**30  # Recorders write chunks of about a megabyte.


def _unpacked(data: bytes, compression: str) -> bytes:
    """As much of a chunk as its bytes give."""
    if compression in ("", "none"):
        return data
    return _UNPACKERS[compression]().decompress(data, max_length=_MOST_IN_A_CHUNK)


def _in_ros1(path: Path, wanted: Wanted) -> Iterator[Stored]:
    from rosbags.rosbag1.reader import Header, RecordType, read_bytes, read_uint32

    topics = {}

    def records(file: BinaryIO, size: int) -> Iterator[Stored]:
        while file.tell() < size:
            header, length = Header.read(file), read_uint32(file)
            kind = header.get_uint8("op")
            if kind == RecordType.CHUNK:  # Its length is filled in only when it is closed.
                packed = file.read(min(length, _MOST_IN_A_CHUNK) or _MOST_IN_A_CHUNK)
                data = _unpacked(packed, header.get_string("compression"))
                yield from records(io.BytesIO(data), max(len(data), header.get_uint32("size")))
            elif kind == RecordType.CONNECTION:
                file.seek(-4, io.SEEK_CUR)
                said = Header.read(file).get_string
                name, form = header.get_string("topic"), said("type").replace("/", "/msg/")
                topic = Topic(name, form, said("message_definition"), "ros1")
                topics[header["conn"]] = topic if wanted(topic) else None
            else:
                data = read_bytes(file, length)
                if kind == RecordType.MSGDATA and (used := topics[header["conn"]]):
                    yield used, header.get_time("time"), data

    with open(path, "rb") as file:
        start, size = len(file.readline()), path.stat().st_size
        index = Header.read(file).get_uint64("index_pos")
        file.seek(start)
        yield from records(file, size)
    if not 0 < index <= size:
        raise EOFError


def _in_mcap(path: Path, wanted: Wanted) -> Iterator[Stored]:
    from mcap.records import Channel, Message, Schema

    schemas, topics = {0: ("", "")}, {}
    with open(path, "rb") as file:
        for record in _mcap_records(file):
            match record:
                case Schema():
                    name = record.name.replace("/msg/", "/").replace("/", "/msg/")
                    schemas[record.id] = name, record.data.decode(errors="replace")
                case Channel():
                    topic = Topic(record.topic, *schemas[record.schema_id], record.message_encoding)
                    topics[record.id] = topic if wanted(topic) else None
                case Message() if used := topics[record.channel_id]:
                    yield used, record.log_time, record.data


def _mcap_records(file: Any) -> Iterator[Any]:
    from mcap.data_stream import ReadDataStream
    from mcap.exceptions import EndOfFile
    from mcap.records import Chunk
    from mcap.stream_reader import StreamReader

    end = 0
    try:
        for record in StreamReader(file).records:
            end = file.tell()
            yield record
    except EndOfFile:  # The library drops a last chunk that is not whole, maybe the only one.
        file.seek(end + 9)
        chunk = Chunk.read(ReadDataStream(file))
        yield from StreamReader(io.BytesIO(_unpacked(chunk.data, chunk.compression)), True).records


def _in_sqlite(path: Path, wanted: Wanted) -> Iterator[Stored]:
    with tempfile.TemporaryDirectory() as folder:
        log, size = path.with_name(f"{path.name}-wal"), path.stat().st_size
        with open(path, "rb") as file:
            page = max(int.from_bytes(file.read(18)[16:]), 512)
        address = f"{path.absolute().as_uri()}?immutable=1"
        # SQLite takes in its latest writes in place, and fills half a page with zeros.
        if log.exists() or size % page:
            address = (copy := Path(shutil.copyfile(path, Path(folder, "bag")))).as_uri()
            os.truncate(copy, size - size % page)
            if log.exists():
                shutil.copyfile(log, f"{copy}-wal")
        with closing(sqlite3.connect(address, uri=True)) as base:
            base.execute("PRAGMA writable_schema = ON")  # It then reads a file that lacks its end.
            definitions = {}
            with suppress(sqlite3.Error):  # Bags hold them since ROS 2 Iron.
                query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
                definitions = dict(base.execute(query).fetchall())
            rows = base.execute("SELECT id, name, type FROM topics")
            topics = {k: Topic(n, kind, definitions.get(kind, ""), "cdr") for k, n, kind in rows}
            used = ", ".join(str(int(key)) for key, topic in topics.items() if wanted(topic))
            query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({used})"
            yield from ((topics[key], time, data) for key, time, data in base.execute(query))


STORAGES = {b"#ROSBAG": _in_ros1, b"SQLite format 3": _in_sqlite, b"\x89MCAP": _in_mcap}


def stored_messages(path: Path, start: bytes, wanted: Wanted) -> tuple[list[Stored], bool]:
    """The `wanted` messages of a file that begins with `start`, and whether the file is whole."""
    found: list[Stored] = []
    try:
        found.extend(STORAGES[start](path, wanted))
    except (ImportError, MemoryError):
        raise
    except Exception:  # Each library fails in ways of its own where a file breaks off.
        return found, False
    return found, True
