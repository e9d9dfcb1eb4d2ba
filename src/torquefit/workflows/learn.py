"""`learn`: a continuous-time model of any system, from a table of its inputs and outputs."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.errors import InputError, JobError, notice
from torquefit.estimation.verdict import Step
from torquefit.exports.c_system import exportable, write_system_c
from torquefit.exports.provenance import Provenance
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_file, claim_folder, guarded
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.report.learn import error_table, next_steps, write_report
from torquefit.robot.setup.root import SetupSource, load_setup
from torquefit.statespace.models.system import Channels, LearnedSystem
from torquefit.statespace.training.prepare import MAX_CHANNELS, assemble, prepare
from torquefit.statespace.training.run import CHECKPOINT, Checkpoint
from torquefit.statespace.training.scores import check_scorable, free_runs, summary
from torquefit.statespace.training.search import Search
from torquefit.statespace.training.settings import LAGGED, read_settings
from torquefit.statespace.training.task import FAILED
from torquefit.storage.model_file import ModelFile, save
from torquefit.tables import Table
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.certify import certify
from torquefit.workflows.fit_files import C_FILES, RESULTS
from torquefit.workflows.system_logs import read_log, with_rate


@dataclass(frozen=True)
class LearnResult:
    """`model` goes to `predict`, `certify` and `export`; `metrics` is what `metrics.json` holds."""

    model: ModelFile
    metrics: dict[str, Any]
    tables: tuple[Table, ...]
    interrupted: bool
    steps: tuple[Step, ...]


@guarded
@float64
def learn(
    logs: Logs,
    *,
    inputs: str | Sequence[str],
    outputs: str | Sequence[str],
    validate: Logs | None = None,
    setup: SetupSource = None,
    rate: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    resume: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> LearnResult:
    """Learn how the columns `outputs` follow from the columns `inputs`.

    Ctrl-C ends training and returns the best model so far.

    Args:
        logs: Files, data frames or mappings of arrays.
        inputs: Column names, as a list or joined by commas.
        outputs: Likewise.
        validate: Logs that are only scored.
        rate: The sampling rate in Hz, for logs without time.
        out: The folder for `model.tqf`, `metrics.json`, `report.html`, `c/` and the checkpoint.
        resume: Go on from the checkpoint that an unfinished run left in `out`.
        options: The command's other options, with underscores: `states=4`, `hidden=(64, 64)`.
    """
    began, settings = time.monotonic(), read_settings(options)
    names, count = _columns(inputs, outputs)
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"--seed: {seed!r} is not a whole number of 0 or more.")
    if resume and out is None:
        raise InputError("`resume` needs `out`, the folder that holds the checkpoint.")
    claim_folder(out, RESULTS, [*C_FILES, *["certificate.json"] * (settings.stability != "none")])
    claim_file(kept_in := None if out is None else Path(out) / CHECKPOINT)
    chosen = load_setup(setup) if rate is None else with_rate(load_setup(setup), rate)
    if chosen.log.keep or chosen.log.leave_out:
        raise InputError(
            "setup, at log: learn takes no stretches to keep or leave_out. Remove them, and empty "
            "the output cells of the rows that are not to count."
        )
    training, validation = (
        [read_log(source, names, chosen) for source in listed(each)] for each in (logs, validate)
    )
    if not training:
        raise InputError("There is no log to learn from. Give at least one.")
    task, drive = prepare(training, count, settings)
    for log in validation:
        check_scorable(log, task, settings.model in LAGGED)
    checkpoint = Checkpoint(kept_in, resume)
    checkpoint.deadline = began + (settings.time_limit or np.inf)

    search = Search(
        task, settings, seed, checkpoint, lambda stage, done: progress(stage, 0.95 * done)
    )
    try:
        search.run()
    except KeyboardInterrupt:
        checkpoint.interrupted = True
    if checkpoint.runs:
        checkpoint.save()
    model, baseline = _assembled(search, drive, checkpoint.interrupted)

    progress("Scoring", 0.95)
    trained, validated = (free_runs(model, baseline, each) for each in (training, validation))
    metrics = plain(
        {
            "inputs": names[:count],
            "outputs": names[count:],
            "seed": seed,
            "warmup": model.warmup,
            "members": len(model.members),
            "parameters": model.size,
            "interrupted": checkpoint.interrupted,
            "validation": summary(validated, model, settings.quantile) if validated else None,
            "training": summary(trained, model, settings.quantile),
            **search.account(),
        }
    )
    metrics["mean_nrmse"] = (metrics["validation"] or metrics["held_out"])["nrmse"]
    about = plain({key: value for key, value in metrics.items() if key != "candidates"})
    stored = ModelFile(model, settings.model, setup=chosen, about=about)
    stability = None
    if settings.stability != "none":
        progress("Checking stability", 0.96)
        certified = certify(stored)
        stability, metrics["certified"] = certified.tables[0], certified.certified
    if out is not None:
        progress("Writing", 0.98)
        with atomic_folder(out, whole=True) as draft:
            save(stored, draft / "model.tqf")
            write_json(draft / "metrics.json", metrics)
            if stability is not None:
                write_json(draft / "certificate.json", certified.certificate)
            if exportable(model):
                write_system_c(model, draft / "c", facts=Provenance.of(stored))
            else:
                notice("No C is written for an adaptive integrator, whose run time has no bound.")
            histories = [trial.scores for trial in search.members()]
            page = draft / "report.html"
            write_report(page, model, metrics, validated, trained, histories, stability)
            if checkpoint.interrupted and checkpoint.runs:  # It stays a part of the result.
                shutil.copyfile(Path(out, CHECKPOINT), draft / CHECKPOINT)
    tables = (error_table(metrics), *([stability] if stability else []))
    return LearnResult(stored, metrics, tables, checkpoint.interrupted, next_steps(metrics))


def _assembled(
    search: Search, drive: Channels, interrupted: bool
) -> tuple[LearnedSystem, LearnedSystem]:
    """The model, and the linear baseline in the same form."""
    if search.baseline is None:
        raise KeyboardInterrupt  # It came before there was any model.
    trials, task = search.members(), search.task
    if trials and min(trial.score for trial in trials) >= FAILED:
        raise JobError(
            "Every model diverged. Check the columns, or try --integrator rk4, a lower "
            "--learning-rate or --stability sector."
        )
    if interrupted:
        notice("Interrupted: the best model so far is kept. Add --resume to go on.")
    members = [trial.member for trial in trials] or [search.baseline]
    model = assemble(task, drive, members, search.aggregate())
    return model, replace(model, members=(search.baseline,))


def _columns(
    inputs: str | Sequence[str], outputs: str | Sequence[str]
) -> tuple[tuple[str, ...], int]:
    """All column names, and how many of them are inputs."""
    sides = []
    for option, given in (("--inputs", inputs), ("--outputs", outputs)):
        parts = given.split(",") if isinstance(given, str) else given
        sides.append([name for part in parts if (name := str(part).strip())])
        if not 1 <= len(sides[-1]) <= MAX_CHANNELS:
            raise InputError(f"{option} names {len(sides[-1])} columns. Give 1 to {MAX_CHANNELS}.")
    names = (*sides[0], *sides[1])
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{name!r} is named twice in --inputs and --outputs. Name it once.")
    if "time" in sides[1]:
        raise InputError("--outputs: `time` is the clock, and cannot be predicted. Leave it out.")
    return names, len(sides[0])
