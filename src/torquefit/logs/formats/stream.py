"""A text file of any encoding, packed or not, as blocks of whole UTF-8 lines."""

import bz2
import codecs
import gzip
import lzma
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from torquefit.errors import InputError
from torquefit.logs.limits import LIMITS, check_limit

_PACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_CODE_PAGES = (
    "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gbk", "cp949", "cp950", "cp850",
    "mac_roman",
)  # fmt: skip


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[IO[bytes], bool]]:
    with open(path, "rb") as file:
        magic = file.read(6)
        file.seek(0)
        packer = next((each for start, each in _PACKERS.items() if magic.startswith(start)), None)
        if magic.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive, archive.open(zip_members(archive)[0]) as member:
                yield member, True
        elif packer:
            with packer.open(file) as member:
                yield member, True
        else:
            yield file, False


def zip_members(archive: zipfile.ZipFile) -> list[str]:
    """The files in an archive, without folders and macOS's shadow copies."""
    return [name for name in archive.namelist() if not name.startswith("__MAC") and name[-1] != "/"]


def detect_encoding(path: Path, words: Sequence[str]) -> str:
    """The file's encoding. Among Windows code pages, the one that shows most of `words`."""
    with _unpacked(path) as (file, _):
        head = file.read(2**16)
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > 0.4 * len(head):
        return "utf-16-be" if even > odd else "utf-16-le"
    if sum(head[:1024].rstrip(b"\0").count(code) for code in range(9)) > 8:
        raise InputError(
            f"{path}: is neither text nor a format that torquefit reads. Save it as CSV, xlsx, "
            "Parquet, npz, MAT or a ROS bag."
        )
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        wanted = [word.casefold() for word in (*words, "°") if not word.isascii()]

        def shown(page: str) -> int:
            text = head.decode(page, "replace").casefold()
            return sum(word in text for word in wanted)

        return max(_CODE_PAGES, key=shown)
    return "utf-8"


def _to_line_end(file: IO[bytes], size: int) -> int:
    """How much to read so as to stop where a line ends, which spares a copy of each block."""
    start = file.tell()
    file.seek(start + size)
    extra = len(file.readline(2**16))
    file.seek(start)
    return size + extra


def blocks(path: Path, encoding: str, size: int) -> Iterator[bytes]:
    """Blocks of about `size` bytes that end where a line does, with LF or CRLF endings."""
    decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)("replace")
    rest, total = b"", 0
    with _unpacked(path) as (file, packed):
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
