"""Which reader a source gets. The content decides, not the file's extension."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torquefit.errors import InputError
from torquefit.logs.formats.arrays import memory_table
from torquefit.logs.formats.bags import open_bag
from torquefit.logs.formats.matlab import open_hdf5, open_mat
from torquefit.logs.formats.numpy_files import open_npy, open_npz
from torquefit.logs.formats.ros_text import open_plotjuggler, open_rostopic
from torquefit.logs.formats.sheets import open_parquet, open_workbook
from torquefit.logs.formats.stream import zip_members
from torquefit.logs.formats.text import open_text
from torquefit.logs.limits import check_limit
from torquefit.logs.table import Cells, Table
from torquefit.robot.setup.log import LogSetup

_BAGS = {b"#ROSBAG": ".bag", b"SQLite format 3": ".db3", b"\x89MCAP": ".mcap"}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """A damaged file makes each format's library fail in a way of its own; say so in one way."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except MemoryError:
        raise InputError(f"{path}: does not fit in memory. Split it into shorter logs.") from None
    except Exception as error:
        cause = (str(error) or type(error).__name__).splitlines()[0][:200]
        raise InputError(
            f"{path}: is damaged or cut short ({cause}). Copy or export it again."
        ) from error


def open_tables(source: Any, settings: LogSetup, words: Sequence[str] = ()) -> list[Table]:
    """A path or data in memory as one table, or one per ROS topic."""
    if not isinstance(source, str | os.PathLike):
        return [memory_table(source)]
    path = Path(source)

    def guarded(table: Table) -> Table:
        def load(columns: Sequence[int]) -> Cells:
            with _reading(path):
                return table.load(columns)

        return replace(table, load=load)

    with _reading(path):
        return [guarded(table) for table in _open(path, settings, words)]


def _open(path: Path, settings: LogSetup, words: Sequence[str]) -> list[Table]:
    if path.name == "metadata.yaml" or path.is_dir():
        return open_bag(path if path.is_dir() else path.parent, settings)
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: is a pipe or a device. Save the log to a file first.")
    with open(path, "rb") as file:
        magic = file.read(520)
    for start, suffix in _BAGS.items():
        if magic.startswith(start):
            if path.suffix != suffix:
                raise InputError(f"{path}: looks like a ROS bag. Rename it to end in {suffix}.")
            return open_bag(path, settings)
    if b"\x89HDF" in (magic[:4], magic[512:516]):
        return [open_hdf5(path)]
    if magic[124:128] in (b"\0\1IM", b"\1\0MI") or (path.suffix == ".mat" and b"\0" in magic[:4]):
        return [open_mat(path)]
    if magic.startswith(b"PAR1"):
        return [open_parquet(path)]
    if magic.startswith(b"\x93NUMPY"):
        return [open_npy(path)]
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return [open_workbook(path, settings)]
    if magic.startswith(b"PK\x03\x04") and (table := _open_zip(path, settings)):
        return [table]
    if magic.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"<?xml", b"<robot")):
        raise InputError(f"{path}: is XML, not a log. The robot comes first, then its logs.")
    table = open_text(path, settings, words)
    if "field.name0" in table.names:
        return open_rostopic(path, table)
    if table.names[0] == "__time" and not settings.columns:
        return open_plotjuggler(table, settings)
    return [table]


def _open_zip(path: Path, settings: LogSetup) -> Table | None:
    """npz and xlsx files are archives. Any other may hold one text file."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        members = zip_members(archive)
    check_limit(str(path), size, "bytes when unpacked")
    if any(name.endswith(".npy") for name in members):
        return open_npz(path)
    if any(name.startswith("xl/") or name == "content.xml" for name in members):
        return open_workbook(path, settings)
    if len(members) != 1:
        raise InputError(f"{path}: is an archive of {len(members)} files. Unpack it first.")
    return None
