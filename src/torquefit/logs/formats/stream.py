"""A log on disk as the readers see it: its first bytes, or text of any encoding, packed or not."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from torquefit.errors import InputError
from torquefit.logs.limits import LIMITS, check_limit
from torquefit.robot.setup.log import LogSetup
from torquefit.text import encoding_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD = b"\x28\xb5\x2f\xfd"
_PACKERS: dict[bytes, ModuleType] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, ZSTD: zstd}
_HEAD_LINES = 600  # Enough to get past any title.


@dataclass(frozen=True)
class LogFile:
    """A file or a folder. `words` are names expected in it, which tell code pages apart."""

    path: Path
    settings: LogSetup
    words: Sequence[str] = ()

    @cached_property
    def magic(self) -> bytes:
        """The first bytes, as far as a MAT file's HDF5 signature; none for a folder."""
        if self.path.is_dir():
            return b""
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"{self.path}: is a pipe or a device. Save the log to a file first.")
        with open(self.path, "rb") as file:
            return file.read(520)

    @cached_property
    def members(self) -> list[str]:
        """The files in a zip archive, without folders and macOS's shadow copies."""
        if not self.magic.startswith(b"PK\x03\x04"):
            return []
        with zipfile.ZipFile(self.path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        check_limit(str(self.path), sum(sizes.values()), "bytes when unpacked")
        return [name for name in sizes if not name.startswith("__MAC") and name[-1] != "/"]

    @cached_property
    def content(self) -> bytes:
        """The first bytes once the file is unpacked."""
        with unpacked(self) as file:
            return file.read(2**16)

    def lines(self) -> Iterator[str]:
        """All lines, without their endings."""
        return (line for piece in blocks(self, 2**20) for line in block_lines(piece))

    @cached_property
    def encoding(self) -> str:
        """The codec of its text."""
        return encoding_of(self.content, self.path, self.words)

    @cached_property
    def head(self) -> list[str]:
        """The first lines."""
        lines = block_lines(next(blocks(self, 2**21), b""))[:_HEAD_LINES]
        check_limit(str(self.path), max(map(len, lines)), "bytes in a line")
        if not any(line.strip() for line in lines):
            raise InputError(f"{self.path}: is empty. Check that it was written and closed.")
        return lines


@contextmanager
def unpacked(log: LogFile) -> Iterator[IO[bytes]]:
    """The file's content as a stream."""
    packer = next((each for start, each in _PACKERS.items() if log.magic.startswith(start)), None)
    if len(log.members) > 1:
        raise InputError(f"{log.path}: is an archive of {len(log.members)} files. Unpack it first.")
    if log.members:
        with zipfile.ZipFile(log.path) as archive, archive.open(log.members[0]) as member:
            yield member
    else:
        with (packer.open if packer else open)(log.path, "rb") as file:
            yield file


def block_lines(piece: bytes) -> list[str]:
    """The lines of a block, without their endings."""
    return piece.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _to_line_end(file: IO[bytes], size: int) -> int:
    """How much to read so as to stop where a line ends, which spares a copy of each block."""
    start = file.seek(size, io.SEEK_CUR) - size
    extra = len(file.readline(2**16))
    file.seek(start)
    return size + extra


def blocks(log: LogFile, size: int) -> Iterator[bytes]:
    """UTF-8 blocks of about `size` bytes that end where a line does, with LF or CRLF endings."""
    as_it_is = log.encoding.startswith("utf-8") and not re.search(rb"\r[^\n]", log.content)
    packed = not log.content.startswith(log.magic)
    with unpacked(log) as file:
        stream: Any = file if as_it_is else io.TextIOWrapper(file, log.encoding, "replace")
        while piece := stream.read(_to_line_end(file, size) if as_it_is and not packed else size):
            rest = stream.readline(0 if piece[-1:] == b"\n" else LIMITS["bytes in a line"] + 1)
            check_limit(str(log.path), len(rest), "bytes in a line")
            check_limit(str(log.path), packed * file.tell(), "bytes when unpacked")
            piece += rest
            text = piece if as_it_is else piece.encode()
            yield text.removeprefix(codecs.BOM_UTF8).rstrip(b"\0\x1a")
