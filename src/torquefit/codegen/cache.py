"""The cache on disk. An entry holds the name of a file, which is the checksum of its content.

So a damaged file is noticed without changing a library, which macOS signs, and no library is ever
replaced while it is loaded, which Windows forbids.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs

CACHE_BYTES = 512 * 2**20
_LONGEST_BUILD = 86_400  # s
_BLOCK = 4096  # Bytes that even the smallest file takes.


def folder() -> Path:
    """Where the files are kept; a temporary folder if that place cannot be written."""
    base = os.environ.get("TORQUEFIT_CACHE") or platformdirs.user_cache_dir("torquefit")
    path = Path(base).expanduser().absolute() / "native"
    with contextlib.suppress(OSError):
        path.mkdir(parents=True, exist_ok=True)
    return path if path.is_dir() and os.access(path, os.W_OK) else _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    path = tempfile.mkdtemp(prefix="torquefit-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:40]


def _entry(key: str) -> Path:
    return folder() / f"{_digest(key.encode())}.entry"


def fetch(key: str) -> Path:
    """The file that is kept under `key`. Raises OSError if there is none, or it is not whole."""
    entry = _entry(key)
    path = entry.with_name(entry.read_text("ascii", "replace").strip("\0") or "none")
    if _digest(path.read_bytes()) != path.stem:
        raise FileNotFoundError(path)
    for used in (entry, path):
        with contextlib.suppress(PermissionError):
            os.utime(used)
    return path


@contextlib.contextmanager
def drafted(key: str, ending: str) -> Iterator[Path]:
    """Yield a path in a folder of its own. The file that is written there is kept under `key`."""
    with tempfile.TemporaryDirectory(prefix=".build-", dir=folder()) as scratch:
        yield (draft := Path(scratch, f"draft{ending}"))
        name = _digest(draft.read_bytes()) + ending
        (entry := Path(scratch, "entry")).write_text(name, "ascii")
        # Processes that make the same at once each rename whole files into place.
        for source, target in ((draft, folder() / name), (entry, _entry(key))):
            with contextlib.suppress(PermissionError):  # One is there already, and is in use.
                os.replace(source, target)


def trim() -> None:
    """Delete what killed builds left, and the least recently used files over the limit."""
    total, found = 0, []
    for path in folder().iterdir():
        with contextlib.suppress(OSError):
            found.append((path.stat(), path))
    for status, path in sorted(found, key=lambda each: -each[0].st_mtime):
        total += max(status.st_size, _BLOCK)
        with contextlib.suppress(OSError):
            if path.name.startswith(".build-"):
                if time.time() - status.st_mtime > _LONGEST_BUILD:
                    shutil.rmtree(path)
            elif total > CACHE_BYTES:
                path.unlink()
