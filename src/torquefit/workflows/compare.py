"""`compare`: what has changed between models, and how each does on a log."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.errors import InputError
from torquefit.estimation.changes import SIGNIFICANT, Change, parameter_changes
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_folder, guarded
from torquefit.identify.physical.changes import changes
from torquefit.identify.scoring import joint_mean
from torquefit.logs.read import LogSource
from torquefit.mechanics.geometry import GEOMETRY
from torquefit.models.servo import KEYS, UNLIMITED, ServoModel
from torquefit.monitoring.thresholds import typical_motion
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.report import comparison
from torquefit.robot.limits import joint_limits
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import CALIBRATION, ModelFile, ModelSource, load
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
        compared, reason = _geometry(old, new), _why_not(first, old, name, new)
        if not reason:
            compared += (
                _servos(old, new) if isinstance(old.model, ServoModel) else _dynamics(old, new)
            )
        elif not (compared and CALIBRATION in (old.family, new.family)):
            what = "dynamics" if compared else "parameters"
            unjudged.append(f"The {what} of {name} and {first} are not compared: {reason}.")
        if compared:
            found[name] = compared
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
    """What keeps the dynamics of the two from being compared, if anything."""
    servos = all(isinstance(each.model, ServoModel) for each in (old, new))
    for title, stored in ((first, old), (name, new)):
        if not servos and (not stored.gives_torque or stored.model.physical is None):
            return f"{title} is no torque model with a physical part"
        if stored.family == CALIBRATION:
            return f"{title} is a calibration, whose dynamics were not fitted"
        if stored.posterior is None and "scored_on" in stored.about:
            return f"the file of {title} holds no error bars"
    a, b = ((x.model.described if servos else x.model.physical).tree for x in (old, new))
    if (a.joints, a.bodies) != (b.joints, b.bodies):
        return "they have different joints or links"
    return ""


def _dynamics(*both: ModelFile) -> list[Change]:
    """Friction is compared at the speeds and loads that both fits have seen."""
    top = joint_limits(both[0].robot, both[0].setup, both[0].model.joints).velocity
    speeds, loads = zip(*(typical_motion(each.about, top) for each in both), strict=True)
    models, posteriors = [x.model.physical for x in both], [x.posterior for x in both]
    return changes(models, posteriors, np.min(speeds, axis=0), np.mean(loads, axis=0))


def _servos(old: ModelFile, new: ModelFile) -> list[Change]:
    """Each value that a fit is uncertain of. A limit that only one log reaches is no change."""
    posteriors = [each for each in (old.posterior, new.posterior) if each]
    units = {n: unit for each in posteriors for n, unit in zip(each.names, each.units, strict=True)}
    names = [f"{joint}.{key}" for key in KEYS for joint in old.model.joints]
    values = np.transpose([each.model.servos.values.ravel() for each in (old, new)])
    pairs = {
        name: (pair[0], pair[1], units[name])
        for name, pair in zip(names, values, strict=True)
        if name in units and pair.max() < UNLIMITED
    }
    return parameter_changes(pairs, *posteriors)


def _geometry(old: ModelFile, new: ModelFile) -> list[Change]:
    """Between two calibrations: how each joint has moved in its own frame, and other effects."""
    posteriors = [each for each in (old.kinematic_posterior, new.kinematic_posterior) if each]
    if not (old.kinematics and new.kinematics) or len(posteriors) < 2:
        return []
    tree, later = old.kinematics.tree, new.kinematics.tree
    if (tree.joints, tree.bodies) != (later.joints, later.bodies):
        return []
    before, after = (dict(zip(x.names, x.values.tolist(), strict=True)) for x in posteriors)
    pairs = {
        name: (before.get(name, 0.0), after.get(name, 0.0), unit)
        for each in posteriors
        for name, unit in zip(each.names, each.units, strict=True)
    }
    # Each calibration's values are changes to its own description, so the placements are compared.
    words = {}
    for body, moved in enumerate(np.linalg.solve(tree.placement, later.placement)):
        joint, turn = tree.joints[tree.coordinates[body]], Rotation.from_matrix(moved[:3, :3])
        zero = np.abs(tree.axis[body]).argmax() + 3 * (not tree.sliding[body])
        for index, (key, size) in enumerate(
            zip(GEOMETRY, [*moved[:3, 3], *turn.as_rotvec()], strict=True)
        ):
            if (name := f"{joint}.{key}") in pairs:
                pairs[name] = (0.0, size, pairs[name][2])
                words[name] = f"the zero of {joint} ({name})" if index == zero else name
    return [
        replace(each, kind="geometry", detail=words[each.name]) if each.name in words else each
        for each in parameter_changes(pairs, *posteriors)
    ]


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
