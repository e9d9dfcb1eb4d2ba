"""The page of `detect`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torquefit.monitoring.events import Event, Trace
from torquefit.report.loading import table_lines
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS
from torquefit.storage.model_file import ModelFile
from torquefit.tables import Table, thinned

_BINS, _MOST_JOINTS, _MOST_SHADED, _CLOSE_UPS = 2500, 24, 200, 6
_AROUND = 0.6
"""Seconds shown on either side of an event."""


def thresholds_in_words(origin: str, margin: float) -> str:
    """A sentence on where the thresholds come from."""
    return f"The thresholds are {origin}{'' if margin == 1 else f', times {margin:g}'}."


def contact_page(
    stored: ModelFile,
    trace: Trace,
    events: Sequence[Event],
    starts: np.ndarray,
    verdict: str,
    metrics: Mapping[str, Any],
    tables: Sequence[Table],
) -> Page:
    """The verdict, the whole log by joint, the strongest events, and the tables.

    `starts` has each event's time by the log's own stamps, as the tables give it.
    """
    name, joints = stored.robot.name if stored.robot else "the robot", stored.model.joints
    page = Page(f"Contacts of {name}", "This detector is no safety function, and replaces none.")
    detail, origin = metrics["notes"], thresholds_in_words(metrics["thresholds"], metrics["margin"])
    if not any(note.startswith(origin) for note in detail):
        detail = [origin, *detail]
    page.verdict(verdict, " ".join(detail), "fair" if events else "good")

    page.section("The whole log")
    time = trace.time - trace.time[0]
    strongest = sorted(events, key=lambda event: -event.level)
    caption = (
        "The contact torque in Nm or N, or the model's error where nothing touches the robot. "
        "An alarm needs a sudden change by more than the band. Events are shaded."
    )
    plots = page.figure(caption, joints[:_MOST_JOINTS], "time since the log's start [s]", 1)
    few = thinned(len(time), _BINS)
    for joint, plot in enumerate(plots):
        plot.band(time[few], -trace.threshold[few, joint], trace.threshold[few, joint], "threshold")
        plot.line(time, trace.contact[:, joint], "contact torque", width=1)
        plot.spans(((time[e.first], time[e.last]) for e in strongest[:_MOST_SHADED]), COLOURS[1])

    if shown := sorted(strongest[:_CLOSE_UPS], key=lambda event: event.first):
        page.section("The strongest contacts")
        stamps = {event.first: start for event, start in zip(events, starts, strict=True)}
        titles = [f"{joints[event.joint]} at {stamps[event.first]:.3f} s" for event in shown]
        caption = "The joint that felt each most, in Nm or N. The line marks when it was raised."
        plots = page.figure(caption, titles, "time since it was raised [s]", linked=False)
        for event, plot in zip(shown, plots, strict=True):
            ends = time[[event.first, event.last]] + [-_AROUND, _AROUND]
            rows = slice(*time.searchsorted(ends))
            since, limit = time[rows] - time[event.first], trace.threshold[rows, event.joint]
            plot.band(since, -limit, limit)
            plot.line(since, trace.contact[rows, event.joint])
            plot.rule("x", 0, COLOURS[1], "solid")
    page.section("Events and thresholds")
    for table in tables:
        page.table(table)
    page.files(table_lines("events.csv", "has one row for each contact."))
    return page
