"""Batches from a log that another program is still writing."""

import hashlib
import os
import re
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from torquefit.errors import InputError, notice
from torquefit.logs.files import log_files, neighbours
from torquefit.logs.recording import Recording
from torquefit.workflows.live.source import MAX_BATCH_ROWS, BatchReader, Source

_DATA = re.compile(rb"""(\xef\xbb\xbf)?[\s"']*[-+]?[.,]?\d""")
_MARKED_BYTES = 4096
_LONGEST_LINE, _LONGEST_HEADER = 2**20, 1000
_FIRST_LINES = 64


def open_file(path: Path, reader: BatchReader, seconds: float, cursor: Any) -> Source:
    """One text file is followed as it grows. Any other log cannot be, and is replayed once."""
    try:
        with open(path, "rb") as file:
            start = file.read(_MARKED_BYTES)
    except IsADirectoryError:
        start = b"\0"
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Give --source a log file that exists, or "
            "a URL such as opc.tcp://127.0.0.1:4840."
        ) from None
    whole = b"\0" in start or (b"\r" in start[:-1] and b"\n" not in start)
    if not whole and (others := _read_whole_with(path, reader, seconds)):
        whole = True
        notice(
            f"{path}: is read with {others[0].name}, so it is replayed as it stands. Run watch "
            "again for later rows, or log to one file to have it followed as it grows."
        )
    return (FinishedLog if whole else GrowingFile)(path, reader, seconds, cursor or {})


def _read_whole_with(path: Path, reader: BatchReader, seconds: float) -> list[Path]:
    """The companion files that keep the log from being read in pieces, if there are any.

    One with an absolute path and a clock of its own can be joined to any piece.
    """
    others = neighbours(path, reader.setup.log)
    if others or not (others := log_files(path, reader.setup)[1:]):
        return others
    with suppress(InputError), closing(GrowingFile(path, reader, seconds, {})) as trial:
        trial.poll(last=True)
        return []
    return others


class FinishedLog:
    """A finished log, batch by batch."""

    def __init__(self, path: Path, reader: BatchReader, seconds: float, cursor: Any) -> None:
        self._recording, self._seconds = reader.read(path), seconds
        reader.tell(self._recording)
        mark = hashlib.sha256(self._recording.q[:100].tobytes()).hexdigest()
        self.cursor: Any = cursor if cursor.get("mark") == mark else {"mark": mark, "row": 0}
        self.received, self.finished = len(self._recording), False

    def poll(self, last: bool = False) -> Recording | None:
        time, first = self._recording.time, self.cursor["row"]
        self.finished = first >= len(time) or time[-1] - time[first] < self._seconds / 2
        if self.finished:
            return None
        self.cursor = {**self.cursor, "row": int(time.searchsorted(time[first] + self._seconds))}
        return self._recording.rows(slice(first, self.cursor["row"]))

    def close(self) -> None:
        pass


class GrowingFile:
    """Whole lines of a text log. A file that is cut or replaced is read from its new start.

    The cursor is the offset after the last batch, with a digest of the bytes before it.
    """

    def __init__(self, path: Path, reader: BatchReader, seconds: float, cursor: Any) -> None:
        self._path, self._reader, self._seconds = path, reader, seconds
        self.cursor: Any = cursor if "offset" in cursor else {"offset": 0, "mark": _digest(b"")}
        self.received, self.finished = 0, False
        self._wanted, self._proven, self._seen = _FIRST_LINES, False, (0, 0)
        self._folder = tempfile.TemporaryDirectory(prefix="torquefit-")

    def poll(self, last: bool = False) -> Recording | None:
        try:
            with open(self._path, "rb") as file:
                status = os.fstat(file.fileno())
                seen, self._seen = self._seen, (status.st_size, status.st_mtime_ns)
                self.received += seen != self._seen
                if seen == self._seen and not last:
                    return None
                batch = self._next(file, last)
        except OSError:
            return None  # A logger may remove its file for a moment as it starts a new one.
        if batch is not None:
            self._seen = (0, 0)
        return batch

    def close(self) -> None:
        self._folder.cleanup()

    def _next(self, file: BinaryIO, last: bool) -> Recording | None:
        if _mark(file, self.cursor["offset"]) != self.cursor["mark"]:
            notice(f"{self._path}: was cut or replaced; reading it from the start.")
            self.cursor = {"offset": 0, "mark": _digest(b"")}
        header = self._header(file)
        while True:
            lines, ends = self._lines(file, max(self.cursor["offset"], len(header)))
            complete = len(lines) == self._wanted
            if len(lines) < 2 or not (complete or last):
                return None
            recording = self._parsed(header, lines)
            if recording is None:
                self._advance(file, ends[-1])
                continue
            elapsed = recording.time - recording.time[0]
            rows = int(elapsed.searchsorted(self._seconds * (1 - 1e-6)))
            expected = int(self._seconds * recording.rate) + 2
            if rows < len(recording) or (not complete and elapsed[-1] >= self._seconds / 2):
                self._advance(file, ends[max(rows * len(lines) // len(recording), 1) - 1])
                self._wanted, self._proven = int(np.clip(expected, 8, MAX_BATCH_ROWS)), True
                self._reader.tell(recording)
                return recording.rows(slice(rows))
            if not complete:
                return None
            self._wanted = max(expected, int(1.05 * self._wanted) + 1)
            if self._wanted > MAX_BATCH_ROWS:
                raise InputError(
                    f"{self._path}: a batch would exceed the limit of {MAX_BATCH_ROWS:,} rows. "
                    "Shorten --batch, or check the unit of the time column."
                )

    def _advance(self, file: BinaryIO, offset: int) -> None:
        self.cursor = {"offset": offset, "mark": _mark(file, offset)}

    def _header(self, file: BinaryIO) -> bytes:
        """All before the first line that starts with a number."""
        file.seek(0)
        lines = []
        while (line := file.readline(_LONGEST_LINE)) and not _DATA.match(line):
            lines.append(line)
            if len(lines) > _LONGEST_HEADER:
                raise InputError(
                    f"{self._path}: none of its first {_LONGEST_HEADER} lines starts with a "
                    "number. Give a CSV log with the time in its first column."
                )
        return b"".join(lines)

    def _lines(self, file: BinaryIO, offset: int) -> tuple[list[bytes], list[int]]:
        """Whole data lines, as many as are wanted, and the offset after each."""
        file.seek(offset)
        lines: list[bytes] = []
        ends = []
        while len(lines) < self._wanted and (line := file.readline(_LONGEST_LINE)):
            if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
                break
            offset += len(line)
            if _DATA.match(line):
                lines.append(line)
                ends.append(offset)
        return lines, ends

    def _parsed(self, header: bytes, lines: list[bytes]) -> Recording | None:
        """None for lines that cannot be read, once the file has shown that its layout is right."""
        copy = Path(self._folder.name, self._path.name)
        copy.write_bytes(header + b"".join(lines))
        try:
            recording = self._reader.read(copy)
        except InputError as error:
            place = (
                f"{self._path} (from byte {self.cursor['offset']})" if self._proven else self._path
            )
            message = str(error).replace(str(copy), str(place))
            message = message.replace(self._folder.name, str(self._path.parent))
            if not (self._proven or self.cursor["offset"]):
                raise InputError(message) from None
            notice(f"Skipped {len(lines)} lines. {message}")
            return None
        findings = tuple(replace(each, source=str(self._path)) for each in recording.findings)
        return replace(recording, source=str(self._path), findings=findings)


def _mark(file: BinaryIO, offset: int) -> str:
    start = max(0, offset - _MARKED_BYTES)
    file.seek(start)
    return _digest(file.read(offset - start))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
