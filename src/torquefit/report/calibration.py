"""The page of `calibrate`: the errors before and after, where they lie, and what changed."""

from dataclasses import replace

import numpy as np

from torquefit.calibration.described import joint_names
from torquefit.calibration.fit import BEFORE, GEOMETRY
from torquefit.calibration.outcome import AFTER, CalibrationOutcome, Scored
from torquefit.calibration.scores import markers_among, numbered
from torquefit.calibration.solve import Distances
from torquefit.estimation.folds import evenly
from torquefit.estimation.verdict import Verdict
from torquefit.report import calibration_tables
from torquefit.report.page import COLOURS, MEASURED, Page

_DRAWN = 3000
_VIEWS = {"From above": (0, 1), "From the side": (0, 2), "From the front": (1, 2)}


def calibration_page(outcome: CalibrationOutcome, verdict: Verdict, known: Distances) -> Page:
    """`known` are the distances that the setup states."""
    training, overall = outcome.training, outcome.overall
    subtitle = f"Link {outcome.model.frame}, from {len(training)} rows of {training.files}"
    page = Page(f"Calibration of {outcome.name}", subtitle)
    page.verdict(verdict.headline, verdict.detail, verdict.tone)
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


def _distributions(page: Page, outcome: CalibrationOutcome) -> None:
    caption = "The share of the unseen poses that lie within each distance. Further left is better."
    curves = {BEFORE: ("before", MEASURED), GEOMETRY: ("geometry alone", COLOURS[1])}
    curves = {BEFORE: curves[BEFORE]} if not outcome.model.terms else curves
    shares = np.linspace(0.005, 1, 200)
    with page.panels(
        caption, [each.name for each in outcome.held_out], xlabel="distance [mm]"
    ) as panels:
        for panel, each in zip(panels, outcome.held_out, strict=True):
            for stage, (label, colour) in (curves | {AFTER: (AFTER, COLOURS[0])}).items():
                distances = np.maximum(1e3 * np.quantile(each.distances(stage), shares), 1e-6)
                panel.semilogx(distances, 100 * shares, label=label, color=colour)
            panel.set_ylabel("poses [%]")
        if len(panels) == 1:  # A lone panel is otherwise as low as a time series.
            panels[0].figure.set_figheight(3.0)


def _workspace(page: Page, outcome: CalibrationOutcome, overall: Scored, rows: np.ndarray) -> None:
    model, training = outcome.model, outcome.training
    seen = training.rows(evenly(np.arange(len(training)), _DRAWN))
    distances = 1e3 * overall.distances()[rows]
    order = np.argsort(distances)
    trained, scored = (
        markers_among(model, model.rigid_bodies(poses.q), numbered(model.markers, poses.marker))[1]
        for poses in (seen, overall.poses.rows(rows[order]))
    )
    caption = (
        "The distance left at each unseen pose, in the root link's frame. Grey crosses are the "
        "training poses; away from them, expect larger errors."
    )
    with page.figure(caption, 3.4) as figure:
        panels = figure.subplots(1, len(_VIEWS))
        for panel, (title, (across, up)) in zip(panels, _VIEWS.items(), strict=True):
            panel.plot(trained[:, across], trained[:, up], "+", color=MEASURED, ms=4, zorder=1)
            dots = panel.scatter(
                scored[:, across],
                scored[:, up],
                s=9 if len(rows) > 300 else 20,
                c=distances[order],
                vmin=0,
                vmax=np.quantile(distances, 0.98),
                zorder=2,
            )
            panel.set(title=title, xlabel=f"{'xyz'[across]} [m]", ylabel=f"{'xyz'[up]} [m]")
            panel.set_aspect("equal", "datalim")
            panel.locator_params(nbins=5)
        figure.colorbar(dots, ax=panels, label="distance [mm]", extend="max")


def _joints(page: Page, outcome: CalibrationOutcome, overall: Scored, rows: np.ndarray) -> None:
    model = outcome.model
    columns, sliding = [model.joints.index(name) for name in model.moving], model.tree.prismatic
    titles = [f"{model.joints[i]} [{'m' if sliding[i] else 'deg'}]" for i in columns]
    caption = (
        "The same distances against each joint's position. The grey band is the range in training. "
        "A pattern along one joint points to an effect that the model lacks."
    )
    with page.panels(caption, titles) as panels:
        for panel, index in zip(panels, columns, strict=True):
            factor = 1 if sliding[index] else 180 / np.pi
            trained = factor * outcome.training.q[:, index]
            panel.axvspan(trained.min(), trained.max(), color=MEASURED, alpha=0.2, linewidth=0)
            position = factor * overall.poses.q[rows, index]
            panel.plot(
                position, 1e3 * overall.distances()[rows], ".", ms=2 if len(rows) > 300 else 5
            )
            panel.set(ylim=0, ylabel="distance [mm]")


def _along_the_turn(page: Page, outcome: CalibrationOutcome) -> None:
    model, q = outcome.model, outcome.training.q
    terms = {name: x for name, x in model.terms.items() if name in ("harmonics", "ripple")}
    if not terms:
        return
    strain = model.strain(np.linspace(q.min(axis=0), q.max(axis=0), _DRAWN))
    errors = (replace(model, terms=terms).twists(strain) * strain.axis).sum(axis=2)
    bodies, names = np.flatnonzero(errors.any(axis=0)), joint_names(model.tree)
    caption = "The true angle less the logged one, by the gear error and the ripple."
    with page.panels(caption, [f"{names[body]} [deg]" for body in bodies]) as panels:
        for panel, body in zip(panels, bodies, strict=True):
            panel.plot(np.degrees(strain.position[:, body]), 1e3 * errors[:, body], linewidth=0.7)
            panel.set_ylabel("error [mrad]")
