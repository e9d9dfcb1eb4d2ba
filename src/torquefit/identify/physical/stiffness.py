"""Stiffness, backlash and encoder offsets from two encoders, or from a resonance."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np

from torquefit.codegen import native
from torquefit.estimation.runs import Run
from torquefit.identify.physical.deflection import Deflections, GearboxFit, fit_gearbox
from torquefit.identify.problem import Fitted, Problem
from torquefit.logs.conditioning import derivatives
from torquefit.logs.recording import Finding, Recording
from torquefit.mechanics.driven_links import DrivenLinks
from torquefit.mechanics.stiffness import Elasticity
from torquefit.models.physical import PhysicalModel
from torquefit.robot.setup.drive import ElasticSetup
from torquefit.tables import Table

_MIN_ROWS, _MAX_ROWS = 100, 10_000
_NO_RESONANCE = (
    "the logs have one encoder for each joint, and show no resonance. `excite --criterion sweep` "
    "designs a motion that does."
)
_LOOSE_DAMPING = 0.5  # With a larger relative error, a damping is not determined.
_SAME_PLAY = 2e-5  # In rad; smaller differences are not worth a note.


def why_unsought(problem: Problem) -> str:
    """Why no resonance is sought in the logs of a whole fit, as the end of a sentence; or ""."""
    if any("link_q" in log.channels for log in problem.recordings):
        return "the logs have the links' angles, but not the motors' beside them, as motor_q_."
    if problem.setup.fit.cutoff:
        return "no resonance was sought, as [fit] states a cutoff. Leave that out to find one."
    return ""


def fit_elasticity(problem: Problem, fitted: Fitted) -> Fitted:
    """`fitted` with each gearbox's curve, as far as its two encoders determine it.

    What it leaves open keeps its stated value, and a note says so.
    """
    physical = fitted.model.physical
    if problem.conditioning.gears:
        return _from_resonances(fitted, problem.conditioning.gears)
    pairs = zip(problem.recordings, problem.runs, strict=False)
    logs = [(log, run) for log, run in pairs if {"link_q", "motor_q"} <= log.channels.keys()]
    if problem.setup.fit.only:
        return fitted
    if not logs:
        note = f"The gears' stiffness is not determined: {why_unsought(problem) or _NO_RESONANCE}"
        return replace(fitted, notes=(*fitted.notes, note))
    parts = [_deflections(problem, physical, *log) for log in logs]
    stated, drives, fits = physical.elasticity, [], {}
    for index, joint in enumerate(problem.joints):
        deflections = Deflections(*np.concatenate([part[:, :, index] for part in parts], axis=1))
        rows = np.flatnonzero(np.isfinite(deflections).all(axis=0))
        known = stated.drive(index) if stated and stated.elastic[index] else None
        if len(rows) >= _MIN_ROWS:
            rows = rows[:: -(-len(rows) // _MAX_ROWS)]
            fits[joint] = (fit_gearbox(Deflections(*np.array(deflections)[:, rows]), known), known)
        drive, partial = (
            fits[joint][0].drive if joint in fits else known,
            problem.setup.joint(joint),
        )
        if drive and partial.elastic and not known:
            drive = drive.model_copy(update=partial.elastic.model_dump(exclude_unset=True))
        drives.append(drive)
    if not fits:
        return fitted
    elasticity = Elasticity.of(drives) if any(drives) else None
    where = lambda model: model.physical.elasticity  # noqa: E731
    return replace(
        fitted,
        model=eqx.tree_at(where, fitted.model, elasticity, is_leaf=lambda x: x is None),
        notes=(*fitted.notes, *_notes(problem, fits)),
        tables=(*fitted.tables, _table(fits)),
        details={**fitted.details, "elasticity": {j: fit.facts() for j, (fit, _) in fits.items()}},
    )


def _from_resonances(fitted: Fitted, gears: DrivenLinks) -> Fitted:
    """`fitted` with the stiffness and the damping of each gear whose resonance the logs show."""
    stated, drives, rows, facts = fitted.model.physical.elasticity, [], [], {}
    for index, (joint, found) in enumerate(gears.facts.items()):
        drive = stated.drive(index) if stated and stated.elastic[index] else None
        numbers = {key: x for key, x in found.items() if key not in ("response", "stiffness_known")}
        if not found["stiffness_known"]:
            numbers = dict.fromkeys(numbers)
        else:
            damped = found["damping_error"] < _LOOSE_DAMPING * found["damping"]
            numbers |= {} if damped else {"damping": None, "damping_error": None}
            measured = {key: numbers[key] for key in ("stiffness", "damping") if numbers[key]}
            drive = (drive or ElasticSetup()).model_copy(update=measured)
        drives.append(drive)
        rows.append((joint, *numbers.values()))
        facts[joint] = found | numbers
    table = Table(
        "Gearbox stiffness",
        (
            "joint",
            "stiffness [Nm/rad]",
            "±",
            "damping [Nm s/rad]",
            "±",
            "rotor [kg m²]",
            "±",
            "rings at [Hz]",
        ),
        rows,
        "From the resonances in the motors' angles and torques, on the link side. A link rings at "
        "that frequency in an average pose, with the other joints rigid and its motor held. ± is "
        "one standard error. A dash: not determined.",
    )
    known = {joint: x for joint, x in facts.items() if x["stiffness_known"]}
    each = [
        f"{j} at {x['frequency']:.3g} Hz with {x['stiffness']:.3g} Nm/rad" for j, x in known.items()
    ]
    evidence = f"The links ring on their gears: {', '.join(each)}."
    if left := [joint for joint in facts if joint not in known]:
        evidence += f" The stiffness of {', '.join(left)} is not determined."
    fix = (
        "The scores and `predict` allow for that ringing, as logs have the motors' angles. The "
        "written files and `dynamics` take the motion of the links."
    )
    finding = Finding("resonance", "note", "the fit", evidence, fix, tuple(known))
    where = lambda model: model.physical.elasticity  # noqa: E731
    return replace(
        fitted,
        model=eqx.tree_at(where, fitted.model, Elasticity.of(drives), is_leaf=lambda x: x is None),
        findings=(*fitted.findings, finding),
        tables=(*fitted.tables, table),
        details={**fitted.details, "elasticity": facts},
    )


Fits = dict[str, tuple[GearboxFit, ElasticSetup | None]]


def _deflections(problem: Problem, model: PhysicalModel, log: Recording, run: Run) -> np.ndarray:
    """The fields of `Deflections` by drive, (5, rows, n); NaN where a drive lacks an encoder."""
    difference = log.channels["motor_q"] - log.channels["link_q"]
    lacking = np.isfinite(difference).mean(axis=0) < 0.5
    difference = np.where(lacking, 0.0, difference)
    # The same filter as the motion's, or the torque and the deflection would not be of one signal.
    (deflection,) = derivatives(log.time, difference, problem.conditioning.cutoff, [0], run.time)
    deflection = deflection @ model.coupling.T
    deflection[:, (model.coupling[:, lacking] != 0).any(axis=1)] = np.nan
    deflection[~run.use] = np.nan

    def torques(payload: Any, state: Any, row: Any) -> Any:
        held, (motion, dt) = model.with_payload(payload), row
        load = held.link_torque(*motion[:3])
        state, tau = held.step(state, motion, dt)
        friction = tau - load - held.rotor_matrix() @ motion.qdd
        return state, (held.drive_load(load), held.drive_load(friction))

    rows = (run.motion.only(model.inputs), run.dt)
    load, friction = native.scan_rows(torques)(
        model.payload * run.loaded, model.initial_state(), rows
    )[1]
    q, qd = (run.motion[order] @ model.coupling.T for order in range(2))
    return np.array([deflection, load, friction, q, qd])


def _notes(problem: Problem, fits: Fits) -> list[str]:
    def which(holds: Callable[[str, GearboxFit], bool]) -> str:
        return ", ".join(joint for joint, (fit, _) in fits.items() if holds(joint, fit))

    def off(joint: str, fit: GearboxFit) -> bool:
        known = fits[joint][1]
        if known is None:
            return False
        play = abs(fit.play - known.backlash - known.lost_motion) > 3 * fit.play_error + _SAME_PLAY
        apart = abs(fit.stiffness - (stated := known.stiffness or 0.0)) - 0.1 * stated
        return (fit.play_known and play) or (
            fit.stiffness_known and apart > 3 * fit.stiffness_error
        )

    sentences = {
        "The logs do not determine the stiffness of {}: a stated one is kept, and without one the "
        "joint stays rigid. Record larger accelerations.": lambda _, fit: not fit.stiffness_known,
        "The logs do not determine the backlash of {}, so a stated one is kept. Only a load that "
        "reverses tells it from the encoders' offset.": lambda _, fit: not fit.play_known,
        "The measured stiffness or backlash of {} disagrees with the stated one, and is used.": off,
        "The stiffness of {} rests on how the inertia divides between rotor and link. State gear "
        "and rotor_inertia.": lambda joint, fit: (
            fit.stiffness_known and problem.setup.joint(joint).rotor_inertia is None
        ),
    }
    return [text.format(names) for text, holds in sentences.items() if (names := which(holds))]


def _table(fits: Fits) -> Table:
    rows = []
    for joint, (fit, known) in fits.items():
        stiffness = (fit.stiffness, fit.stiffness_error) if fit.stiffness_known else (None, None)
        play = (1e3 * fit.play, 1e3 * fit.play_error) if fit.play_known else (None, None)
        rows.append(
            (
                *(joint, *stiffness, known and known.stiffness),
                *(*play, known and 1e3 * (known.backlash + known.lost_motion)),
                *(1e3 * fit.offset, 1e3 * fit.skew, 1e3 * fit.residual),
            )
        )
    return Table(
        "Gearbox stiffness",
        (
            *("joint", "stiffness [Nm/rad]", "±", "stated", "play [mrad]", "±", "stated"),
            *("offset [mrad]", "skew [ms]", "residual [mrad]"),
        ),
        rows,
        "Play is backlash plus lost motion, to one side. ± is one standard error, from leaving out "
        "stretches of the logs. Offset and skew are the motor encoder's lead over the link's, in "
        "angle and in time. A dash: not determined.",
    )
