"""Running a sweep's jobs on the workers of a Dask scheduler."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torquefit.errors import InputError, JobError, notice
from torquefit.files import atomic_folder
from torquefit.guard import running
from torquefit.manifest import sha256
from torquefit.workflows.sweeping.local import Outcomes, run
from torquefit.workflows.sweeping.study import Job, with_paths

_POLL_SECONDS = 0.5
_CONNECT_SECONDS = 10


def run_on_dask(jobs: Sequence[Job], runs: Path, address: str) -> Outcomes:
    """Each result is written here as it arrives. Dask hands a dead worker's job to another."""
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'torquefit[cluster]'.") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: no Dask scheduler answers there ({error}). Start one with "
            "`dask scheduler`, and give the address that it prints."
        ) from None
    with client:
        # Tasks, not scattered data: a task is run again if the worker that held it dies.
        contents = {
            path: client.submit(bytes, Path(path).read_bytes(), key=f"torquefit-file-{sha}")
            for path, sha in {p: sha for job in jobs for p, sha in job.files.items()}.items()
        }
        futures = {
            client.submit(
                run_remotely, job, {path: contents[path] for path in job.files}, pure=False
            ): job
            for job in jobs
        }
        for future in _as_they_end(
            distributed.as_completed(futures, loop=client.loop), client, address
        ):
            try:
                files = future.result()
            except distributed.client.FutureCancelledError as error:
                raise JobError(
                    f"The scheduler at {address} was lost ({error}). Finished runs are kept; "
                    "run the sweep again to go on."
                ) from None
            except Exception as error:  # Whatever a job raises is that job's failure alone.
                yield futures[future], f"{type(error).__name__}: {error}"
                continue
            job = futures[future]
            with running(job.command), atomic_folder(runs / job.name) as draft:
                for name, content in files.items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).write_bytes(content)
            future.release()
            yield job, None


def _as_they_end(ending: Any, client: Any, address: str) -> Iterator[Any]:
    """The futures of `ending`, with a notice whenever the scheduler is left without workers."""
    staffed = True
    while not ending.is_empty():
        if ending.has_ready():
            yield next(ending)
            continue
        with suppress(Exception):  # A lost scheduler cancels the futures, which is reported there.
            was, staffed = staffed, bool(client.nthreads())
            if was and not staffed:
                notice(f"{address} has no workers. Waiting for `dask worker {address}`.")
        time.sleep(_POLL_SECONDS)


def run_remotely(job: Job, contents: dict[str, bytes]) -> dict[str, bytes]:
    """Files in, files out, so that workers need not share a file system with the client."""
    with tempfile.TemporaryDirectory(prefix="torquefit-") as scratch:
        copies = {}
        expected = {Path(path): sha for path, sha in job.files.items()}
        if not all(path.is_file() and sha256(path) == sha for path, sha in expected.items()):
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
