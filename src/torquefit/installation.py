"""Whether the package's files are still the code that this process runs.

They are not after an upgrade under a running notebook. Other processes would then run other code.
"""

import functools
import hashlib
import time
import uuid
from pathlib import Path

_IMPORTED = time.time()


def _source_files(subpackage: str) -> list[Path]:
    """All that decides what the subpackage computes; "" is the whole package."""
    folder = Path(__file__).parent / subpackage
    return sorted([*folder.rglob("*.py"), *folder.rglob("*.h")])


def unchanged(subpackage: str = "") -> bool:
    """Whether the source is on disk, and none of it was written since the package's import."""
    try:
        written = [path.stat().st_ctime for path in _source_files(subpackage)]
    except OSError:
        return False
    now = time.time()  # A robot's computer may have no clock, so that all its files seem newer.
    return bool(written) and not any(_IMPORTED <= moment <= now for moment in written)


@functools.cache
def digest(subpackage: str = "") -> str:
    """A name for the code that this process runs. Only processes with the same code share it."""
    if not unchanged(subpackage):
        return uuid.uuid4().hex
    return hashlib.sha256(b"".join(map(Path.read_bytes, _source_files(subpackage)))).hexdigest()
