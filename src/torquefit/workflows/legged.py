"""`fit` and `predict` for a robot on its feet."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import polars as pl

from torquefit.errors import InputError, notice
from torquefit.estimation.parameters import ParameterSet
from torquefit.estimation.posterior import value_facts
from torquefit.exports.description import file_name
from torquefit.exports.legged import read_back, write_legged
from torquefit.files import PathLike, atomic_folder, plain, write_json
from torquefit.guard import claim_folder
from torquefit.identify.legged.balance import Balance, chunks_of
from torquefit.identify.legged.described import described_model, upright
from torquefit.identify.legged.fit import LeggedFit, fit_walks
from torquefit.identify.legged.residual import learn_residual
from torquefit.identify.legged.scores import check_heading, score, whole_robot
from torquefit.identify.legged.space import space_of
from torquefit.identify.legged.walks import Walk
from torquefit.logs.base import BaseLog, read_base
from torquefit.logs.read import LogSource, read_recording
from torquefit.logs.write import joint_columns
from torquefit.mechanics.joints import FREE_VELOCITIES
from torquefit.models.facts import Facts
from torquefit.models.legged import LeggedModel
from torquefit.progress import Progress
from torquefit.report.legged import DESCRIBED, LeggedOutcome, write_legged_report
from torquefit.robot.description import Robot
from torquefit.robot.left_out import refuse
from torquefit.robot.setup.root import Setup, load_setup
from torquefit.storage.model_file import ModelFile, save
from torquefit.workflows.arguments import Logs, listed
from torquefit.workflows.fit_files import RESULTS
from torquefit.workflows.fit_inputs import gaps_of, lasting

FAMILIES = ("physical", "hybrid")
_SUSPECT = 0.1
"""A smaller contact-projected error leaves no room for a sensor that faces the wrong way."""


def fit_legged(
    robot: Robot,
    setup: Setup,
    logs: Logs,
    validate: Logs,
    families: Sequence[Any],
    start: LeggedModel | None,
    note: str,
    seed: int,
    out: PathLike | None,
    progress: Progress,
) -> tuple[dict[str, ModelFile], dict[str, Any], LeggedOutcome]:
    """The models by name, and the metrics and the outcome of the one that is recommended."""
    if other := [name for name in families if name not in FAMILIES]:
        raise InputError(
            f"--model {other[0]}: this robot's base floats, by [base] or by the columns of its "
            f"logs, and only {' and '.join(FAMILIES)} allow for that and for its contacts."
        )
    names, places = (*RESULTS, file_name(robot)), families if len(families) > 1 else ()
    claim_folder(out, names, [f"{place}/{name}" for place in places for name in names])
    progress("Reading the logs", 0.0)
    if not listed(logs):
        raise InputError("fit needs at least one log.")
    training = _read(listed(logs), robot, setup, start.joints if start else None)
    validation = _read(listed(validate), robot, setup, training[0].recording.joints)
    recordings = [log.recording for log in (*training, *validation)]
    refuse(gaps_of(robot, setup, recordings))
    model = replace(start, learned=None) if start else described_model(robot, setup, training)
    setup = load_setup({"base": {"feet": [foot.link for foot in model.feet]}}, setup)

    progress("Finding the trunk's motion", 0.0)
    balance = Balance(model)
    walks, unseen = (_walks(balance, each, robot, setup) for each in (training, validation))
    fit, without = fit_walks(balance, walks, space_of(balance, walks, robot, setup), progress), None
    words = ", ".join(PurePath(walk.source).name for walk in unseen)
    if not unseen:
        without, unseen, words = fit.held_out()
        notice(f"No --validate log was given, so {words} is held out for the score.")

    progress("Scoring", 0.0)
    tried, posterior = fit.solved(without), fit.posterior()
    plain_score = score(balance, tried, unseen)
    if plain_score.nrmse > _SUSPECT:
        check_heading(balance, walks)
    described = np.where(balance.parameters.having("sensors"), tried, balance.parameters.values)
    described[balance.parameters.select(["torque.scale"])] = model.sensor("torque.scale")
    scores = {DESCRIBED: score(balance, described, unseen, plain_score), "physical": plain_score}
    read = ParameterSet.of(read_back(balance.model_at(tried), robot, setup)).values
    read = np.append(read, tried[balance.sensors])
    scores[file_name(robot)] = score(balance, read, unseen, plain_score)
    outcomes = {}
    for name in families:
        final = balance
        if name == "hybrid":
            progress("Learning the residual", 0.0)
            final = trial = balance.with_learned(learn_residual(fit, seed))
            if without is not None:
                trial = balance.with_learned(learn_residual(fit, seed, without))
            scores[name] = score(trial, tried, unseen, plain_score)
        outcomes[name] = LeggedOutcome(
            *(robot.name, name, final.model_at(fit.values), scores, words),
            training=score(final, fit.values, walks),
            posterior=posterior,
            whole=whole_robot(fit, posterior),
            weighed=setup.base.mass if setup.base else None,
            findings=tuple(dict.fromkeys(x for each in recordings for x in each.findings)),
            remark=note,
        )
    # The folds have chosen the learned part's size, which is zero unless it helps.
    helps = (n for n, x in outcomes.items() if x.model.learned and x.model.learned.weight.any())
    best = next(helps, "physical" if "physical" in outcomes else "hybrid")

    facts = {name: _facts(each, fit, bool(validation), seed) for name, each in outcomes.items()}
    models = {
        name: ModelFile(each.model, name, robot, lasting(setup), about=facts[name])
        for name, each in outcomes.items()
    }
    shared = {"recommended": best, "models": {n: x.scores[n].facts() for n, x in outcomes.items()}}
    metrics = {
        name: plain({key: x for key, x in each.items() if key != "covariance"} | shared)
        for name, each in facts.items()
    }
    with atomic_folder(out, whole=True) if out is not None else nullcontext() as folder:
        for name in outcomes if folder else ():
            progress("Writing the files", 0.0)
            place = Path(folder or "", name if places else "")
            save(models[name], place / "model.tqf")
            write_json(place / "metrics.json", metrics[name])
            write_legged(outcomes[name].model, robot, place / file_name(robot), out)
            write_legged_report(outcomes[name], place / "report.html")
        if folder and places:
            shutil.copytree(folder / best, folder, dirs_exist_ok=True)
    return models, metrics[best], outcomes[best]


def _read(
    sources: Sequence[LogSource], robot: Robot, setup: Setup, joints: tuple[str, ...] | None
) -> list[BaseLog]:
    """Impacts are no faults here, so spikes of torque and speed stay."""
    logs = []
    for source in sources:
        recording = read_recording(source, robot, setup, joints=joints, touched=True)
        logs.append(read_base(source, recording, robot, setup))
        joints = recording.joints
    return logs


def _walks(balance: Balance, logs: Sequence[BaseLog], robot: Robot, setup: Setup) -> list[Walk]:
    return [balance.walk(log, setup.fit.cutoff, upright(robot, setup)) for log in logs]


def _facts(outcome: LeggedOutcome, fit: LeggedFit, validated: bool, seed: int) -> Facts:
    scores, verdict, values = outcome.scores, outcome.verdict, outcome.posterior.facts()
    values["parameters"] |= value_facts(outcome.whole)
    facts: Mapping[str, Any] = {
        "model": outcome.name,
        "joints": outcome.model.joints,
        "feet": [foot.link for foot in outcome.model.feet],
        **scores[outcome.name].facts(),
        "total_mass": outcome.whole["total.mass"].value,
        "baselines": {DESCRIBED: scores[DESCRIBED].facts()},
        "exports": {n: x.facts() for n, x in scores.items() if n not in (DESCRIBED, *FAMILIES)},
        "scored_on": outcome.tested_on,
        "scored_on_validation_logs": validated,
        "training_logs": [PurePath(walk.source).name for walk in fit.walks],
        "seed": seed,
        "notes": [*filter(None, [outcome.remark])],
        "warnings": verdict.warnings,
        "findings": [vars(finding) for finding in (*verdict.findings, *outcome.findings)],
        **values,
    }
    return plain(facts)


def predict_legged(stored: ModelFile, log: LogSource) -> pl.DataFrame:
    """Each foot's contact and force in the trunk's axes, and the torques that go with them."""
    robot, setup, model = stored.robot, stored.setup, stored.model
    assert robot is not None
    (read,), balance = _read([log], robot, setup, model.joints), Balance(model)
    walk = balance.walk(read, setup.fit.cutoff, upright(robot, setup), thinned=False)
    rows = balance.rows(balance.parameters.values, walk)
    down = balance.contacts(rows)
    forces = np.concatenate(
        [balance.solved(part, down[span], balance.variance())[1] for span, part in chunks_of(rows)]
    )
    left = rows.imbalance + np.einsum("rfik,rfi->rk", rows.jacobians, forces)
    columns = joint_columns({"tau": (rows.torque - left)[:, FREE_VELOCITIES:]}, model.joints)
    for index, foot in enumerate(model.feet):
        columns[f"contact_{foot.link}"] = down[:, index].astype(float)
        kinds = ("fx", "fy", "fz", "tx", "ty", "tz")[: 6 if foot.sole else 3]
        columns |= {f"{kind}_{foot.link}": forces[:, index, i] for i, kind in enumerate(kinds)}
    recording = read.recording
    time = recording.time if recording.stamps is None else recording.stamps
    known = {name: np.where(walk.known, values, np.nan) for name, values in columns.items()}
    return pl.DataFrame({"time": time, **known})
