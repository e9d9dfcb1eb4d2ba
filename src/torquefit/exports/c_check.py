"""Build an exported C package and run its self-test."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torquefit.errors import JobError
from torquefit.files import PathLike
from torquefit.numerics.codegen.toolchain import find_compiler


def self_test(folder: PathLike, flags: Sequence[str] = ("-O2",)) -> dict[str, float] | None:
    """The mean seconds per call of each function, or None without a C compiler."""
    compiler = find_compiler()
    if compiler is None:
        return None
    sources = sorted(str(path) for path in Path(folder).absolute().glob("*.c"))
    with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        program = str(Path(scratch, "self-test"))
        for command in [*compiler, "-std=c99", *flags, *sources, "-o", program, "-lm"], [program]:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                output = (done.stdout + done.stderr).strip()[:2000]
                raise JobError(f"{folder}: the C package failed its self-test.\n{output}")
    times = re.findall(r"^(\w+) .* mean ([\d.]+) us", done.stdout, re.MULTILINE)
    return {name: float(mean) * 1e-6 for name, mean in times}
