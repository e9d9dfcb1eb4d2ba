"""Reading small text files, and writing so that a failed run leaves earlier results whole."""

import codecs
import json
import math
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torquefit.errors import InputError, notice
from torquefit.guard import CMAKE, SCRATCH, check_write, is_replaceable, note_input

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 32 * 2**20
_TELLING = (Path("metrics.json"), Path("model.tqf"))
"""These move first. The guard knows the other files by them, should a kill leave some behind."""
_LOCKING_SECONDS = 1.0
"""A hidden folder without drafts that is younger than this may be about to get its lock."""


def read_text(path: PathLike) -> str:
    """A description or settings file as text, however an editor encoded it, with LF endings."""
    note_input(path)
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a description or "
            "settings file. Check the order of the arguments."
        )
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unwritable(target: PathLike, error: OSError) -> InputError:
    return InputError(f"{target}: cannot be written ({error.strerror}). Choose another --out.")


@contextmanager
def _scratch(folder: Path, target: PathLike) -> Iterator[Path]:
    """A hidden folder inside `folder`, so that renaming out of it stays on one file system."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=folder))
    except OSError as error:
        raise _unwritable(target, error) from None
    try:
        with FileLock(scratch / "lock"):
            _remove_abandoned(folder)
            (scratch / "drafts").mkdir()
            yield scratch / "drafts"
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    """Delete what killed runs left. A run holds its lock from before it has drafts to its end."""
    for scratch in folder.glob(f"{SCRATCH}*"):
        with suppress(OSError):
            names, age = set(os.listdir(scratch)), time.time() - scratch.stat().st_mtime
            if "drafts" in names or (names <= {"lock"} and age > _LOCKING_SECONDS):
                with FileLock(scratch / "lock", timeout=0):
                    shutil.rmtree(scratch / "drafts", ignore_errors=True)
                shutil.rmtree(scratch)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and a polite kill until the block has ended."""
    main = threading.current_thread() is threading.main_thread()  # No other is interrupted.
    numbers = [
        n for n in (signal.SIGINT, signal.SIGTERM) if main and signal.getsignal(n) is not None
    ]
    received: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target}: is a folder. Give --out a file name.")
    if target.exists() and not target.is_file():  # A rename would replace the pipe or device.
        with _scratch(Path(tempfile.gettempdir()), target) as scratch:
            yield scratch / target.name
            with open(scratch / target.name, "rb") as whole, open(target, "wb") as stream:
                shutil.copyfileobj(whole, stream)
        return
    final = Path(os.path.realpath(target))  # A link stays a link.
    with _scratch(final.parent, target) as scratch:
        draft = scratch / target.name
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        check_write(target)
        os.replace(draft, final)


@contextmanager
def atomic_folder(path: PathLike, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files move into `path` only if the block succeeds.

    Each file is replaced by a rename. Files of other names in `path` are left alone, except
    those in `stale`: results of an earlier run that would now mislead, as far as the guard finds
    them to be that. A subfolder goes with the last of its files.
    """
    target = Path(path)
    existed = target.exists()
    try:
        with _scratch(target, target) as scratch:
            yield scratch
            drafts = sorted(p.relative_to(scratch) for p in scratch.rglob("*") if p.is_file())
            outdated = [Path(name) for name in stale if not (scratch / name).exists()]
            outdated = [entry for entry in outdated if is_replaceable(target / entry, target)]
            for entry in [each for each in drafts if each.name == CMAKE]:
                if not is_replaceable(target / entry, target):
                    notice(f"{target / entry}: is not from torquefit, and stays as it is.")
                    drafts.remove(entry)
            for entry in drafts:
                check_write(target / entry, target)
            with _uninterrupted():
                _move_in(scratch, target, drafts, outdated)
    finally:
        if not existed and target.is_dir() and not any(target.iterdir()):
            target.rmdir()


def _move_in(scratch: Path, target: Path, drafts: list[Path], outdated: list[Path]) -> None:
    for entry in drafts:
        (target / entry).parent.mkdir(parents=True, exist_ok=True)
    for entry in sorted(drafts, key=lambda each: each not in _TELLING):
        os.replace(scratch / entry, target / entry)
    for entry in outdated:
        with suppress(OSError):
            (target / entry).unlink()
            for emptied in entry.parents[:-1]:
                (target / emptied).rmdir()


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def plain(value: Any) -> Any:
    """`value` in strict JSON's types: arrays become lists, NaN and infinities become None."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if set(map(type, value)) == {float} and math.isfinite(sum(value)):  # A matrix's row.
            return list(value)
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def write_json(path: PathLike, value: Any) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(plain(value), indent=2, allow_nan=False) + "\n")


@contextmanager
def locked_folder(folder: Path, command: str) -> Iterator[Path]:
    """Yield `folder`, created if need be, while no other run of `command` can have it."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{folder}: another {command} is writing here. Wait, or choose another --out."
        ) from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        yield folder
    finally:
        lock.release()
