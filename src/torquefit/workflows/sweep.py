"""`sweep`: `learn` or `fit` at every point of a grid of seeds and settings."""

import json
import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from torquefit.errors import notice
from torquefit.files import PathLike, atomic_folder, locked_folder, write_json
from torquefit.guard import claim_folder, guarded
from torquefit.numerics.threads import thread_count
from torquefit.progress import Progress, silent
from torquefit.report.sweep import NRMSE, POSITION, summaries, write_report
from torquefit.tables import Table
from torquefit.workflows.arguments import check_ranges
from torquefit.workflows.sweeping.cluster import run_on_dask
from torquefit.workflows.sweeping.local import run_locally
from torquefit.workflows.sweeping.study import Job, StudySource, read_study

FINISHED = "finished.json"
"""Written last into a run's folder. A run without it is run again."""


@dataclass(frozen=True)
class SweepResult:
    """`results` has a row for each run, as `results.csv` does; `failed` counts the failures."""

    results: pl.DataFrame
    tables: tuple[Table, ...]
    failed: int


@guarded
def sweep(
    study: StudySource,
    *,
    out: PathLike,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> SweepResult:
    """Run what `out` does not hold yet, and compare all runs. A failed run stops no other.

    Args:
        study: A TOML file or a mapping with `command`, `options` and `grid`.
        scheduler: The address of a Dask scheduler. Without one, local processes do the work.
        workers: How many local processes run at once (default: one for each core).
    """
    jobs, runs = read_study(study), Path(out).resolve() / "runs"
    check_ranges(workers=(workers, 1, math.inf))
    claim_folder(out, ("metrics.json", "report.html", "results.csv"))
    with locked_folder(runs, "sweep"):
        errors = _run(jobs, runs, scheduler, workers or thread_count(), progress)
    scores = [_scores(runs / job.name) or {} for job in jobs]
    servos = any(POSITION.held in each for each in scores)
    empty = dict.fromkeys([*NRMSE.columns, *(POSITION.columns if servos else ())])
    rows = [
        _row(job, empty | own, errors.get(job.name)) for job, own in zip(jobs, scores, strict=True)
    ]
    results, keys = pl.DataFrame(rows, infer_schema_length=None), list(jobs[0].point)
    with atomic_folder(out) as draft:
        # A spreadsheet would take text that begins with one of these for a formula.
        harmless = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
        results.with_columns(harmless).write_csv(draft / "results.csv")
        write_json(draft / "metrics.json", {"command": jobs[0].command, "runs": rows})
        write_report(draft / "report.html", jobs[0].command, rows, keys)
    return SweepResult(results, summaries(rows, keys), len(errors))


def _run(
    jobs: list[Job], runs: Path, scheduler: str | None, workers: int, progress: Progress
) -> dict[str, str]:
    """Run the unfinished jobs, and give the errors by the runs' names."""
    open_ = [job for job in jobs if _scores(runs / job.name) is None]
    if len(open_) < len(jobs):
        notice(f"{len(jobs) - len(open_)} of {len(jobs)} runs are finished already, and are kept.")
    errors: dict[str, str] = {}
    if not open_:
        return errors
    pool = run_on_dask(open_, runs, scheduler) if scheduler else run_locally(open_, runs, workers)
    progress("Sweeping", 1 - len(open_) / len(jobs))
    with closing(pool):
        for done, (job, error) in enumerate(pool, 1):
            if error is None:
                write_json(
                    runs / job.name / FINISHED, {"command": job.command, "options": job.options}
                )
            else:
                errors[job.name] = error
                notice(f"Run {job.name} failed: {error}")
            progress("Sweeping", 1 - (len(open_) - done) / len(jobs))
    return errors


def _scores(folder: Path) -> dict[str, float | None] | None:
    """A finished run's mean error on held-out training rows and on the validation logs."""
    try:
        command = json.loads((folder / FINISHED).read_bytes())["command"]
        metrics = json.loads((folder / "metrics.json").read_bytes())
        if command == "learn":
            held, checked = metrics["held_out"]["nrmse"], (metrics["validation"] or {}).get("nrmse")
        elif metrics["model"] == "servo":  # It has no folds, and so one score.
            column = POSITION.checked if metrics["scored_on_validation_logs"] else POSITION.held
            return {POSITION.held: None, column: metrics["mean_position_error"]}
        elif metrics["scored_on_validation_logs"]:
            held, checked = (
                metrics["models"][metrics["model"]].get("fold_nrmse"),
                metrics.get("mean_nrmse"),
            )
        else:
            held, checked = metrics.get("mean_nrmse"), None
    except (OSError, ValueError, KeyError):
        return None
    return {NRMSE.held: held, NRMSE.checked: checked}


def _row(job: Job, scores: dict[str, Any], error: str | None) -> dict[str, Any]:
    point = {
        key: value if isinstance(value, int | float | str) else json.dumps(value)
        for key, value in job.point.items()
    }
    return {"run": job.name, **point, **scores, "error": error}
