"""The figures of a fit's report."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from torquefit.codegen import native
from torquefit.identify.comparison import Comparison, Entry
from torquefit.identify.scoring import HeldOut, Score
from torquefit.models.physical import PhysicalModel
from torquefit.report.fit_tables import torque_units
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED
from torquefit.report.residuals import MOST_LOGS, cloud, residual_figures, worst_joints
from torquefit.tables import thinned

_FRICTION_ROWS = 4000


def torque_figures(page: Page, comparison: Comparison, entry: Entry) -> None:
    """On held-out rows: the torque and its error over time, what that follows, and friction."""
    if (held := comparison.held) is None or (score := entry.score) is None:
        return
    joints, units = entry.fitted.model.joints, torque_units(comparison)
    shown, some = worst_joints(score.nrmse)
    titles = [f"{joints[j]} [{units[j]}]" for j in shown]
    lengths = list(dict.fromkeys("m" if units[j] == "N" else "rad" for j in shown))
    speed = f"speed [{' or '.join(f'{unit}/s' for unit in lengths)}]"
    page.section("Measured and predicted")
    page.text(f"These logs are held out, and the prediction reads their motion alone.{some}")
    _over_time(page, held, score, shown, titles)
    against = {
        speed: held.speed[:, shown],
        "load, as the predicted torque": score.predicted[:, shown],
        f"position [{' or '.join(lengths)}]": held.stack(lambda run: run.motion.q)[:, shown],
    }
    error = (held.measured - score.predicted)[:, shown]
    residual_figures(page, "the measured torque less the predicted one", titles, error, against)
    if (model := entry.fitted.model.physical) is not None:
        _friction(page, held, model, shown, titles, speed)


def response_section(page: Page, details: Mapping[str, Any]) -> None:
    """One panel for each joint, if the fit's `details` have any response."""
    facts = details.get("elasticity", {})
    if not (responses := {joint: x["response"] for joint, x in facts.items() if "response" in x}):
        return
    page.section("Frequency response")
    caption = (
        "Each motor's acceleration over its torque, in rad/s² per Nm, averaged over the poses of "
        "the longest stretch. It dips where the links ring on the gear, and peaks where the motor "
        "rings against them."
    )
    plots = page.figure(caption, list(responses), "frequency [Hz]")
    for plot, each in zip(plots, responses.values(), strict=True):
        plot.line(each["frequency"], each["measured"], "measured", MEASURED, width=2)
        plot.line(each["frequency"], each["fitted"], "fitted")
        plot.axis("y", type="log")


def _over_time(
    page: Page, held: HeldOut, score: Score, shown: np.ndarray, titles: Sequence[str]
) -> None:
    predicted = np.split(score.predicted, np.cumsum([run.use.sum() for run in held.runs])[:-1])
    logs = [
        each for each in zip(held.recordings, held.runs, predicted, strict=True) if len(each[2])
    ]
    logs.sort(key=lambda each: -np.mean(np.abs(each[1].tau[each[1].use] - each[2])))
    logs = logs[:MOST_LOGS]
    names = [PurePath(recording.source).name for recording, *_ in logs]
    for part, name, (_, run, own) in zip(page.choice("Log", names), names, logs, strict=True):
        scored = slice(*(np.flatnonzero(run.use)[[0, -1]] + [0, 1]))
        time, use = run.time[scored] - run.time[0], run.use[scored]
        torques = part.figure(f"The torque in {name}.", titles, "time [s]", columns=1)
        errors = part.figure("Measured less predicted.", titles, "time [s]")
        for joint, torque, error in zip(shown, torques, errors, strict=True):
            measured, model = np.full((2, len(time)), np.nan)
            measured[use], model[use] = run.tau[run.use, joint], own[:, joint]
            torque.line(time, measured, "measured", MEASURED, width=2)
            torque.line(time, model, "predicted", width=1)
            error.line(time, measured - model, width=0.8)


def _friction(
    page: Page,
    held: HeldOut,
    model: PhysicalModel,
    shown: np.ndarray,
    titles: Sequence[str],
    label: str,
) -> None:
    """The steady friction curve over what the other terms leave of the measured torque."""
    rows = thinned(len(held.measured), _FRICTION_ROWS)
    q, qdd = held.stack(lambda run: run.motion.q), held.stack(lambda run: run.motion.qdd)
    motion = q[rows], held.speed[rows], qdd[rows]
    load = native.map_rows(lambda _, row: model.link_torque(*row))(None, motion)
    left = model.drive_load(held.measured[rows] - load - motion[2] @ model.rotor_matrix())
    speed, load = motion[1] @ model.coupling.T, np.abs(model.drive_load(load))
    grid = np.linspace(speed.min(axis=0), speed.max(axis=0), 400)
    curve = native.map_rows(
        lambda weight, v: model.friction.torque(v, weight, model.friction.steady_state(v))
    )
    heavy, light = (curve(np.percentile(load, share, axis=0), grid) for share in (95, 5))
    curves = [("heavy load", COLOURS[1], heavy), ("light load", COLOURS[0], light)]
    if np.allclose(light, heavy):
        curves = [("fitted", COLOURS[0], light)]
    page.section("Friction")
    caption = (
        "Friction at constant speed. The dots are the measured torque less the rigid-body and "
        "spring torques; friction's memory spreads them near zero speed."
    )
    for joint, plot in zip(shown, page.figure(caption, titles, label, linked=False), strict=True):
        cloud(plot, speed[:, joint], np.asarray(left)[:, joint])
        for name, colour, torque in curves:
            plot.line(grid[:, joint], torque[:, joint], name, colour, width=1.6)
