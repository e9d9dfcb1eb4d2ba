"""A log on disk as the readers see it: its first bytes, or text of any encoding, packed or not."""

import bz2
import codecs
import gzip
import lzma
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import IO

from torquefit.errors import InputError
from torquefit.logs.limits import LIMITS, check_limit
from torquefit.robot.setup.log import LogSetup

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD = b"\x28\xb5\x2f\xfd"
_PACKERS: dict[bytes, ModuleType] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, ZSTD: zstd}
_CODE_PAGES = (
    "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gbk", "cp949", "cp950", "cp850",
    "mac_roman",
)  # fmt: skip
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
        """Like `magic`, once the file is unpacked."""
        with unpacked(self) as (file, _):
            return file.read(520)

    def lines(self) -> Iterator[str]:
        """All lines, without their endings."""
        return (line for piece in blocks(self, 2**20) for line in block_lines(piece))

    @cached_property
    def encoding(self) -> str:
        """Among Windows code pages, it is the one that shows most of `words`."""
        with unpacked(self) as (file, _):
            head = file.read(2**16)
        if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        even, odd = head[::2].count(0), head[1::2].count(0)
        if abs(even - odd) > 0.4 * len(head):  # In UTF-16, every other byte of a digit is zero.
            return "utf-16-be" if even > odd else "utf-16-le"
        if sum(head[:1024].rstrip(b"\0").count(code) for code in range(9)) > 8:
            raise InputError(
                f"{self.path}: is neither text nor a format that torquefit reads. Save it as CSV, "
                "xlsx, Parquet, npz, MAT, HDF5, TDMS or a ROS bag."
            )
        with suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(head)
            return "utf-8"
        wanted = [word.casefold() for word in (*self.words, "°") if not word.isascii()]
        texts = {page: head.decode(page, "replace").casefold() for page in _CODE_PAGES}
        return max(texts, key=lambda page: sum(word in texts[page] for word in wanted))

    @cached_property
    def head(self) -> list[str]:
        """The first lines."""
        lines: list[str] = []
        for piece in islice(blocks(self, 2**18), 17):
            lines += block_lines(piece)
            if len(lines) >= _HEAD_LINES:
                break
        if not any(line.strip() for line in lines):
            raise InputError(f"{self.path}: is empty. Check that it was written and closed.")
        return lines[:_HEAD_LINES]


@contextmanager
def unpacked(log: LogFile) -> Iterator[tuple[IO[bytes], bool]]:
    """The file's content as a stream, and whether it was packed."""
    packer = next((each for start, each in _PACKERS.items() if log.magic.startswith(start)), None)
    if len(log.members) > 1:
        raise InputError(f"{log.path}: is an archive of {len(log.members)} files. Unpack it first.")
    if log.members:
        with zipfile.ZipFile(log.path) as archive, archive.open(log.members[0]) as member:
            yield member, True
    else:
        with (packer.open if packer else open)(log.path, "rb") as file:
            yield file, bool(packer)


def block_lines(piece: bytes) -> list[str]:
    """The lines of a block, without their endings."""
    return piece.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _to_line_end(file: IO[bytes], size: int) -> int:
    """How much to read so as to stop where a line ends, which spares a copy of each block."""
    start = file.tell()
    file.seek(start + size)
    extra = len(file.readline(2**16))
    file.seek(start)
    return size + extra


def blocks(log: LogFile, size: int) -> Iterator[bytes]:
    """UTF-8 blocks of about `size` bytes that end where a line does, with LF or CRLF endings."""
    path, encoding, rest, total = log.path, log.encoding, b"", 0
    decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)("replace")
    with unpacked(log) as (file, packed):
        while raw := file.read(size if packed or decoder else _to_line_end(file, size)):
            start, total = total, total + len(raw)
            if packed:
                check_limit(str(path), total, "bytes when unpacked")
            text = decoder.decode(raw).encode() if decoder else raw
            if start == 0:
                text = text.removeprefix(codecs.BOM_UTF8)
                first = text[: LIMITS["bytes in a line"]]
                # Classic Mac OS, and Python's csv module on Windows when newline= is forgotten.
                odd_endings = b"\r\r\n" in first or b"\r" in first[:-1].replace(b"\r\n", b"")
            if odd_endings:
                text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = text.rfind(b"\n") + 1
            if end:
                yield rest + text[:end]
            rest = text[end:] if end else rest + text
            check_limit(str(path), len(rest), "bytes in a line")
    if rest:
        yield rest
