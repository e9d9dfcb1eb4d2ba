"""The page of `calibrate`: the errors before and after, where they lie, and what changed."""

from dataclasses import replace
from typing import Any

import numpy as np

from torquefit.calibration.described import joint_names
from torquefit.calibration.fit import BEFORE, GEOMETRY
from torquefit.calibration.outcome import AFTER, CalibrationOutcome, Scored
from torquefit.calibration.scores import distances, markers_among, numbered
from torquefit.calibration.solve import Distances
from torquefit.estimation.folds import evenly
from torquefit.estimation.verdict import Step, Verdict, ranked
from torquefit.report import calibration_tables, steps
from torquefit.report.arm import views
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED

_DRAWN = 1500


def calibration_page(outcome: CalibrationOutcome, verdict: Verdict, known: Distances) -> Page:
    """`known` are the distances that the setup states."""
    training, overall = outcome.training, outcome.overall
    subtitle = f"Link {outcome.model.frame}, from {len(training)} rows of {training.files}"
    page = Page(f"Calibration of {outcome.name}", subtitle)
    page.conclusion(verdict)
    if outcome.notes:
        page.bullets(outcome.notes)
    errors, *others = calibration_tables.summary(outcome, known)
    page.section("Before and after")
    _distributions(page, outcome)
    page.table(errors)
    page.section("Over the workspace")
    rows = evenly(np.arange(len(overall.poses)), _DRAWN)
    _workspace(page, outcome, overall, rows)
    _joints(page, outcome, overall, rows)
    page.section("What was fitted")
    _along_the_turn(page, outcome)
    for table in (*others, *calibration_tables.changes(outcome)):
        page.table(table)
    page.table(calibration_tables.placements(outcome))
    return page


def next_steps(outcome: CalibrationOutcome, verdict: Verdict) -> tuple[Step, ...]:
    """More poses where those that were measured fit better than others, and a fair score."""
    call, design = steps.Call.present(), ["--poses", "60", "--frame", outcome.model.frame]
    trained = distances(outcome.model, outcome.calibration.kept).mean()
    more = steps.record_more(call, design, trained, outcome.overall.distances().mean())
    check = steps.validate(call, [*design, "--seed", "1"])
    return ranked([*steps.mend_input(call, verdict.findings), more, *check])


def _distributions(page: Page, outcome: CalibrationOutcome) -> None:
    caption = "The share of the unseen poses that lie within each distance. Further left is better."
    curves = {BEFORE: ("before", MEASURED), GEOMETRY: ("geometry alone", COLOURS[1])}
    curves = {BEFORE: curves[BEFORE]} if not outcome.model.terms else curves
    shares = np.linspace(0.005, 1, 200)
    titles = [each.name for each in outcome.held_out]
    plots = page.figure(caption, titles, "distance [mm]", height=260)
    for plot, each in zip(plots, outcome.held_out, strict=True):
        for stage, look in (curves | {AFTER: (AFTER, COLOURS[0])}).items():
            within = np.maximum(1e3 * np.quantile(each.distances(stage), shares), 1e-6)
            plot.line(within, 100 * shares, *look)
        plot.axis("x", type="log")
        plot.axis("y", "poses [%]")


def _workspace(page: Page, outcome: CalibrationOutcome, overall: Scored, rows: np.ndarray) -> None:
    model, training = outcome.model, outcome.training
    seen = training.rows(evenly(np.arange(len(training)), _DRAWN))
    left = 1e3 * overall.distances()[rows]
    order = np.argsort(left)
    trained, scored = (
        markers_among(model, model.rigid_bodies(poses.q), numbered(model.markers, poses.marker))[1]
        for poses in (seen, overall.poses.rows(rows[order]))
    )
    caption = (
        "The distance left at each unseen pose, in the root link's frame. Grey crosses are the "
        "training poses; away from them, expect larger errors."
    )
    largest = float(np.quantile(left, 0.98))
    caption += f" The colours run from violet at 0 to yellow at {largest:.2g} mm."
    scale: dict[str, Any] = {
        "color": left[order],
        "colorscale": "Viridis",
        "cmin": 0,
        "cmax": largest,
    }
    for plot, x, y in views(page, caption):
        plot.dots(trained[:, x], trained[:, y], colour=MEASURED, size=4, symbol="cross-thin-open")
        plot.dots(scored[:, x], scored[:, y], size=4 if len(rows) > 300 else 7, **scale)


def _joints(page: Page, outcome: CalibrationOutcome, overall: Scored, rows: np.ndarray) -> None:
    model = outcome.model
    columns, sliding = [model.joints.index(name) for name in model.moving], model.tree.prismatic
    titles = [f"{model.joints[i]} [{'m' if sliding[i] else 'deg'}]" for i in columns]
    caption = (
        "The same distances against each joint's position. The grey band is the range in training. "
        "A pattern along one joint points to an effect that the model lacks."
    )
    for plot, index in zip(page.figure(caption, titles, linked=False), columns, strict=True):
        factor = 1 if sliding[index] else 180 / np.pi
        trained = factor * outcome.training.q[:, index]
        plot.spans([(trained.min(), trained.max())])
        plot.dots(factor * overall.poses.q[rows, index], 1e3 * overall.distances()[rows])
        plot.axis("y", "distance [mm]", rangemode="tozero")


def _along_the_turn(page: Page, outcome: CalibrationOutcome) -> None:
    model, q = outcome.model, outcome.training.q
    terms = {name: x for name, x in model.terms.items() if name in ("harmonics", "ripple")}
    if not terms:
        return
    strain = model.strain(np.linspace(q.min(axis=0), q.max(axis=0), _DRAWN))
    errors = (replace(model, terms=terms).twists(strain) * strain.axis).sum(axis=2)
    bodies, names = np.flatnonzero(errors.any(axis=0)), joint_names(model.tree)
    caption = "The true angle less the logged one, by the gear error and the ripple."
    plots = page.figure(caption, [f"{names[body]} [deg]" for body in bodies], linked=False)
    for plot, body in zip(plots, bodies, strict=True):
        plot.line(np.degrees(strain.position[:, body]), 1e3 * errors[:, body], width=0.8)
        plot.axis("y", "error [mrad]")
