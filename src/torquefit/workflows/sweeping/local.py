"""Running a sweep's jobs in processes on this computer."""

import os
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from pathlib import Path

from torquefit.errors import LOGGER, InputError, JobError, notice
from torquefit.numerics.workers import ProcessPool, interruptible
from torquefit.statespace.training.run import CHECKPOINT
from torquefit.workflows.sweeping.study import Job, verb

Outcomes = Generator[tuple[Job, str | None], None, None]
"""Each job with None once its files are in place, or with why they are not."""

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORQUEFIT_THREADS")


def run_locally(jobs: Sequence[Job], runs: Path, workers: int) -> Outcomes:
    """One process for each job. A job whose process is killed is started once more."""
    environment = {name: os.environ.get(name, "1") for name in _THREAD_COUNTS}
    with closing(ProcessPool(ThreadPoolExecutor(workers), environment)) as pool:
        for last in (False, True):
            futures = {pool.threads.submit(_in_process, pool, job, runs): job for job in jobs}
            jobs = []
            for future in as_completed(futures):
                job = futures[future]
                if not isinstance(future.exception(), BrokenExecutor | KeyboardInterrupt):
                    yield job, future.result()
                elif last:
                    yield job, "its process was killed twice"
                else:
                    notice(f"The process of run {job.name} was killed; it is started once more.")
                    jobs.append(job)


def _in_process(pool: ProcessPool, job: Job, runs: Path) -> str | None:
    folder = runs / job.name
    folder.mkdir(parents=True, exist_ok=True)
    with pool.process(output=str(folder / "output.txt")) as process:
        return process.submit(interruptible, partial(_failure, job, folder)).result()


def _failure(job: Job, folder: Path) -> str | None:
    """Run `job`, and say in one line why it failed, if it does."""
    try:
        run(job, folder)
    except (InputError, JobError) as error:
        LOGGER.error("%s", error)
        return " ".join(str(error).split())
    except Exception as error:  # Whatever a job raises is that job's failure alone.
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def run(job: Job, folder: Path) -> None:
    """Write the job's results into `folder`, going on from a checkpoint that lies there."""
    resume = {"resume": True} if (folder / CHECKPOINT).exists() else {}
    result = verb(job.command)(**job.options, **resume, out=folder)
    if getattr(result, "interrupted", False):
        raise KeyboardInterrupt
