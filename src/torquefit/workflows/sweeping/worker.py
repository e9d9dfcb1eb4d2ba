"""Running one job, in a process of its own or on a Dask worker."""

import json
import os
import signal
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from torquefit.errors import InputError, JobError
from torquefit.workflows.sweeping.study import Job, digest, verb, with_paths


def run(job: Job, folder: Path) -> None:
    """Write the job's results into `folder`, going on from a checkpoint that lies there."""
    resume = {"resume": True} if (folder / "checkpoint.npz").exists() else {}
    result = verb(job.command)(**job.options, **resume, out=folder)
    if getattr(result, "interrupted", False):
        raise KeyboardInterrupt


def run_remotely(job: Job, contents: dict[str, bytes]) -> dict[str, bytes]:
    """Files in, files out, so that workers need not share a file system with the client."""
    with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        copies = {}
        if not all(Path(path).is_file() and digest(path) == sha for path, sha in job.files.items()):
            # All keep their places among each other, as they name each other by those.
            def place(path: str) -> Path:
                return Path(scratch, "files", *Path(path).parts[1:])

            for path, content in contents.items():
                place(path).parent.mkdir(parents=True, exist_ok=True)
                place(path).write_bytes(content)
            copies = {path: str(place(path)) for path in job.named}
        folder = Path(scratch, "out")
        run(replace(job, options=with_paths(job.options, copies)), folder)
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _stop_with_the_sweep() -> None:
    """Standard input ends if the sweep is killed. An orphan would collide with the next sweep."""
    while os.read(0, 1):
        pass
    signal.raise_signal(signal.SIGTERM)


def main() -> None:
    """The job comes as a line of JSON on standard input, and its folder as the argument."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        job = Job(**json.loads(sys.stdin.readline()))
        threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
        run(job, Path(sys.argv[1]))
    except (InputError, JobError) as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
