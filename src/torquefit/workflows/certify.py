"""`certify`: prove that a learned system is stable, or say why that fails."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from torquefit.errors import InputError
from torquefit.files import PathLike, plain, write_json
from torquefit.guard import claim_file, guarded, join_result_of
from torquefit.numerics.precision import float64
from torquefit.progress import Progress, silent
from torquefit.statespace.models import conditions
from torquefit.statespace.models.certificate import CLAIMS, Certificate, examine
from torquefit.statespace.models.recursive import RecursiveModel
from torquefit.statespace.models.system import LearnedSystem
from torquefit.storage.model_file import ModelFile, ModelSource, load
from torquefit.tables import Table


@dataclass(frozen=True)
class CertifyResult:
    """`certified` is whether every member has a proof; the first without one ends the check.

    `steps` is then the shortest and longest time between rows, in s, for which that is proved.
    `certificate` holds the matrices, as `certificate.json` does.
    """

    certified: bool
    steps: tuple[float, float] | None
    certificate: dict[str, Any]
    tables: tuple[Table, ...]


@guarded
@float64
def certify(
    model: ModelSource,
    *,
    step: float | None = None,
    out: PathLike | None = None,
    progress: Progress = silent,
) -> CertifyResult:
    """Try the thesis's Theorems 5.2.3 and 5.2.4 and the sharper sector conditions.

    Args:
        step: The integrator's step, in s (default: the time between the training rows).
        out: The JSON file for the verdicts and their matrices.
    """
    stored = isinstance(model, str | os.PathLike) and Path(model).resolve()
    if stored and out is not None and Path(out).resolve() == stored.with_name("certificate.json"):
        join_result_of(stored)  # The next `learn` there then removes it with its model.
    claim_file(out)
    system = load(model).model
    name = "The model" if isinstance(model, ModelFile) else f"{model}:"
    if not isinstance(system, LearnedSystem) or not isinstance(system.members[0], RecursiveModel):
        raise InputError(
            f"{name} is not a state-space model from `learn`; only those are certified."
        )
    step = system.step if step is None else step
    if not 0 < step < np.inf:
        raise InputError(f"--step is {step}. Give a positive number of seconds.")
    members = [member for member in system.members if isinstance(member, RecursiveModel)]
    verdicts: list[dict[str, Certificate]] = []
    for member in members:
        progress("Certifying", len(verdicts) / len(members))
        verdicts.append(_examine(member, step))
        if not _steps(verdicts[-1]):
            break
    steps = _common([_steps(each) for each in verdicts])
    rates = [float(conditions.largest_real_part(member.system)) for member in members]
    certificate = plain(
        {
            "certified": steps is not None,
            "step": step,
            "steps": steps,
            "members": [
                {
                    "time_unit": conditions.time_unit(member.system),
                    "largest_real_part": rate,
                    "conditions": {name: _record(verdict) for name, verdict in each.items()},
                }
                for member, rate, each in zip(members, rates, verdicts, strict=False)
            ],
        }
    )
    if out is not None:
        write_json(out, certificate)
    table = _table(verdicts, rates, step, steps, members[0].system.adaptive)
    return CertifyResult(steps is not None, steps, certificate, (table,))


def _examine(member: RecursiveModel, step: float) -> dict[str, Certificate]:
    """The staged condition is slow, so it is tried only where all others fail."""
    found = {
        name: examine(member.system, name, step, member.witness)
        for name in ("iss", "gas", "sector")
    }
    if not _steps(found):
        found["staged"] = examine(member.system, "staged", step, member.witness)
    return found


def _steps(verdicts: dict[str, Certificate]) -> tuple[float, float] | None:
    """The widest range that any condition proves."""
    proved = [verdict.steps for verdict in verdicts.values() if verdict.steps]
    return max(proved, key=lambda steps: steps[1] - steps[0], default=None)


def _common(ranges: list[tuple[float, float] | None]) -> tuple[float, float] | None:
    proved = [steps for steps in ranges if steps]
    if len(proved) < len(ranges):
        return None
    return max(low for low, _ in proved), min(high for _, high in proved)


def _record(verdict: Certificate) -> dict[str, Any]:
    if verdict.witness is None:
        return {"holds": False, "reason": verdict.reason}
    matrices = {"lyapunov": verdict.witness.lyapunov, "multipliers": verdict.witness.multipliers}
    return {"holds": True, "steps": verdict.steps, **matrices}


def _in_words(steps: tuple[float, float]) -> str:
    if steps[1] == np.inf:
        return "the differential equation"
    if steps[0] == steps[1]:
        return f"a step of {steps[0]:.4g} s only"
    digit = 10 ** (np.floor(np.log10(steps[1])) - 3)  # Rounded down, so that the claim is true.
    return f"all steps up to {np.floor(steps[1] / digit + 1e-9) * digit:.4g} s"


def _table(
    verdicts: list[dict[str, Certificate]],
    rates: list[float],
    step: float,
    steps: tuple[float, float] | None,
    adaptive: bool,
) -> Table:
    rows, rate = [], max(rates)
    for name, claim in CLAIMS.items():
        if tried := [each[name] for each in verdicts if name in each]:
            common = _common([verdict.steps for verdict in tried])
            failed = [verdict.reason for verdict in tried if not verdict.holds]
            detail = f"for {_in_words(common)}" if common else failed[0]
            rows.append([claim, f"{len(tried) - len(failed)} of {len(tried)}", detail])
    weak = f"the linear core's eigenvalues have real parts up to {rate:.3g}/s"
    rows.append(
        ["Weak condition (5.54), which proves nothing", "met" if rate < 0 else "not met", weak]
    )
    if steps:
        note = f"Certified for {_in_words(steps)}: bounded inputs give bounded outputs."
        note += " The adaptive solver's own error is not covered." if adaptive else ""
    else:
        note = (
            "Not certified. The conditions are sufficient, not necessary, so the model may still "
            "be stable. `learn --stability sector` keeps one of them during training."
        )
        if len(verdicts) < len(rates):
            note += f" The check ended at member {len(verdicts)} of {len(rates)}."
    return Table(
        f"Stability at a step of {step:g} s", ("Condition", "Members", "Detail"), rows, note
    )
