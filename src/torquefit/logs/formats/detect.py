"""Which reader a source gets. The content decides, not the file's extension."""

import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from torquefit.errors import InputError
from torquefit.logs.formats.memory import memory_table
from torquefit.logs.formats.stream import LogFile
from torquefit.logs.table import Cells, LogTable
from torquefit.robot.setup.log import LogSetup

FORMATS = (
    "lerobot", "bags", "hdf5", "matlab", "numpy_files", "sheets", "tdms", "unread", "documents",
    "ros_echo", "labview", "twincat", "plotjuggler", "list_cells", "text",
)  # fmt: skip
"""The modules of this package that are asked in turn; the binary formats come first.

Each has `open_tables(file: LogFile)`, which gives a list of tables, empty for another format.
"""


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


def open_tables(source: object, settings: LogSetup, words: Sequence[str] = ()) -> list[LogTable]:
    """A path or data in memory as one table, or one per ROS topic."""
    if not isinstance(source, str | os.PathLike):
        return [memory_table(source)]
    file = LogFile(Path(source), settings, words)

    def guarded(table: LogTable) -> LogTable:
        def load(columns: Sequence[int]) -> Cells:
            with _reading(file.path):
                return table.load(columns)

        return replace(table, load=load)

    with _reading(file.path):
        readers = (importlib.import_module(f"{__package__}.{name}") for name in FORMATS)
        tables = next(filter(None, (reader.open_tables(file) for reader in readers)))
    return [guarded(table) for table in tables]
