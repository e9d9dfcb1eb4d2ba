"""`compare`: what has changed between models, and how each does on a log."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_folder, guarded
from torquefit.identify.physical.changes import SIGNIFICANT, Change, Estimate, changes
from torquefit.identify.scoring import joint_mean
from torquefit.logs.read import LogSource
from torquefit.monitoring.thresholds import typical_motion
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.report import comparison
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelFile, ModelSource, load
from torquefit.tables import Table
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.measured import Measured, beside_measurement
from torquefit.workflows.predict import predict


@dataclass(frozen=True)
class CompareResult:
    """`changes` has a sentence for each difference beyond the error bars; `metrics` its figures."""

    changes: tuple[str, ...]
    verdict: str
    metrics: Mapping[str, Any] = field(repr=False)
    tables: tuple[Table, ...] = field(repr=False)


@guarded
@float64
def compare(
    models: ModelSource | Sequence[ModelSource],
    *more: ModelSource,
    log: Logs = (),
    setup: SetupSource = None,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> CompareResult:
    """Compare each model with the first: `compare(old, new)`, or `compare([old, new])`.

    Args:
        log: One or more logs on which every model is scored.
        setup: Laid over each model's own while it reads the logs, for another column layout.
        out: The folder for metrics.json and report.html.
    """
    sources = [*listed(models), *more]
    if len(sources) < 2:
        raise InputError("compare needs two or more models. Give the earlier one first.")
    claim_folder(out, ("metrics.json", "report.html"))
    stored = dict(zip(_names(sources, "model"), map(load, sources), strict=True))
    (first, old), *others = stored.items()

    found: dict[str, list[Change]] = {}
    unjudged = []
    for done, (name, new) in enumerate(others):
        progress("Comparing the parameters", done / len(others))
        if reason := _why_not(first, old, name, new):
            unjudged.append(f"The parameters of {name} and {first} are not compared: {reason}.")
        else:
            found[name] = _changes(old, new)
    logs = dict(zip(_names(listed(log), "log"), listed(log), strict=True))
    scores: dict[str, dict[str, Measured]] = {}
    for done, (title, source) in enumerate(logs.items()):
        progress("Scoring", done / len(logs))
        scores[title] = {name: _scored(m, name, source, title, setup) for name, m in stored.items()}

    changed = {
        name: [c for c in each if c.significance > SIGNIFICANT] for name, each in found.items()
    }
    lines = comparison.sentences(changed, first)
    errors = {t: {n: joint_mean(x.nrmse) for n, x in each.items()} for t, each in scores.items()}
    headline, detail = comparison.verdict(changed, lines, unjudged, errors)
    tables = (*comparison.change_tables(changed, first), *comparison.score_tables(scores))
    metrics = plain(
        {
            "command": "compare",
            "models": list(stored),
            "changes": [{"model": n, **vars(c)} for n, each in changed.items() for c in each],
            "mean_nrmse": errors,
            "notes": unjudged,
        }
    )
    if out is not None:
        progress("Writing the report", 0.0)
        with atomic_folder(out) as draft:
            write_json(draft / "metrics.json", metrics)
            page = comparison.page(list(stored), headline, detail, found, scores, tables)
            page.write(draft / "report.html")
    return CompareResult(tuple(lines), f"{headline} {detail}".strip(), metrics, tables)


def _names(sources: Sequence[object], kind: str) -> list[str]:
    """Short names that differ. `fit` calls every file model.tqf, so its folder says more."""
    names = []
    for number, source in enumerate(sources, 1):
        name = f"{kind} {number}"
        if isinstance(source, str | os.PathLike):
            path = Path(source).absolute()
            name = path.parent.name if path.name == "model.tqf" else path.name.removesuffix(".tqf")
        names.append(f"{name} ({number})" if name in names else name)
    return names


def _why_not(first: str, old: ModelFile, name: str, new: ModelFile) -> str:
    for title, stored in ((first, old), (name, new)):
        if not stored.gives_torque or stored.model.physical is None:
            return f"{title} is no torque model with a physical part"
        if "covariance" not in stored.about and "scored_on" in stored.about:
            return f"the file of {title} holds no error bars"
    a, b = old.model.physical.tree, new.model.physical.tree
    if (a.joints, a.bodies) != (b.joints, b.bodies):
        return "they have different joints or links"
    return ""


def _changes(old: ModelFile, new: ModelFile) -> list[Change]:
    """Friction is compared at the speeds and loads that both fits have seen."""
    top = joint_limits(old.robot, old.setup, old.model.joints).velocity
    speeds, loads = zip(*(typical_motion(each.about, top) for each in (old, new)), strict=True)
    estimates = (Estimate.of(x.model.physical, x.about.get("covariance", {})) for x in (old, new))
    return changes(*estimates, speed=np.min(speeds, axis=0), load=np.mean(loads, axis=0))  # type: ignore[misc]


def _scored(
    stored: ModelFile, name: str, log: LogSource, title: str, setup: SetupSource
) -> Measured:
    warmup = getattr(stored.model, "warmup", None)
    frame = predict(stored, log, setup=setup, warmup=warmup)
    if (measured := beside_measurement(stored, log, frame, setup, warmup)) is None:
        raise InputError(
            f"--log {title}: lacks the measurement of what {name} predicts. Give a recorded log, "
            "and name its columns with --setup."
        )
    return measured
