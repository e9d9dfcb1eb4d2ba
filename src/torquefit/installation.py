"""Whether the package's files are still the code that this process runs.

They are not after an upgrade under a running notebook. Other processes would then run other code.
"""

import time
from pathlib import Path

_IMPORTED = time.time()


def source_files() -> list[Path]:
    """All that decides what the package computes."""
    package = Path(__file__).parent
    return [*sorted(package.rglob("*.py")), *sorted(package.glob("codegen/*.h"))]


def unchanged() -> bool:
    """Whether the source is on disk, and none of it was written since the package's import."""
    try:
        return max(path.stat().st_ctime for path in source_files()) < _IMPORTED
    except (OSError, ValueError):
        return False
