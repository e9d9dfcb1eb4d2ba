"""Where jobs run. Both pools yield (job, None) once its files are in place, or (job, why not)."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torquefit.errors import InputError, JobError, notice
from torquefit.files import atomic_folder
from torquefit.guard import running
from torquefit.workflows.sweeping import worker
from torquefit.workflows.sweeping.study import Job

Outcomes = Generator[tuple[Job, str | None], None, None]

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 10
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TORQUEFIT_THREADS"), "1"
)


def run_locally(jobs: Sequence[Job], runs: Path, workers: int) -> Outcomes:
    """One process for each job, so that a crash takes no other job with it."""
    waiting = deque((job, False) for job in jobs)
    active: dict[subprocess.Popen[bytes], tuple[Job, bool]] = {}
    try:
        while waiting or active:
            while waiting and len(active) < workers:
                active[_start(waiting[0][0], runs)] = waiting[0]
                waiting.popleft()
            time.sleep(_POLL_SECONDS)
            for process in [each for each in active if each.poll() is not None]:
                job, retried = active.pop(process)
                _finish(process)
                killed = process.returncode not in (0, 1, 2)
                if killed and not retried:
                    notice(f"The process of run {job.name} was killed; it is started once more.")
                    waiting.append((job, True))
                elif killed:
                    yield job, f"its process was killed twice (status {process.returncode})"
                else:
                    said = (runs / job.name / "output.txt").read_text("utf-8", "replace").strip()
                    reason = said.rpartition("\n")[2] or "it failed"
                    yield job, reason if process.returncode else None
    finally:
        for process in active:
            process.terminate()
        for process in active:
            _finish(process)


def _finish(process: "subprocess.Popen[bytes]") -> None:
    process.wait()
    if process.stdin is not None:
        process.stdin.close()


def _start(job: Job, runs: Path) -> "subprocess.Popen[bytes]":
    folder = runs / job.name
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "output.txt", "wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", worker.__name__, str(folder)],
            stdin=subprocess.PIPE,
            bufsize=0,
            stdout=output,
            stderr=output,
            env=_ONE_THREAD | dict(os.environ),
            start_new_session=True,  # Ctrl-C then reaches it once, through `terminate`.
        )
    assert process.stdin is not None
    with suppress(BrokenPipeError):  # It has died already, and is dealt with like any other.
        process.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
    return process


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
                worker.run_remotely, job, {path: contents[path] for path in job.files}, pure=False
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
        time.sleep(5 * _POLL_SECONDS)
