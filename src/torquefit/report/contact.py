"""The page of `detect`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torquefit.monitoring.events import Event, Trace
from torquefit.report.page import COLOURS, MEASURED, Page
from torquefit.storage.model_file import ModelFile
from torquefit.tables import Table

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
    edges = np.unique(np.linspace(0, len(time), _BINS, endpoint=False).astype(int))
    strongest = sorted(events, key=lambda event: -event.level)
    caption = (
        "The contact torque in Nm or N, or the model's error where nothing touches the robot. "
        "An alarm needs a sudden change by more than the band. Events are shaded."
    )
    with page.panels(caption, joints[:_MOST_JOINTS], 1, "time since the log's start, s") as axes:
        for joint, panel in enumerate(axes):
            # Each bin's extremes, so that a short contact in a long log stays visible.
            low, high = (f.reduceat(trace.contact[:, joint], edges) for f in (np.fmin, np.fmax))
            limit = trace.threshold[edges, joint]
            look = {"color": MEASURED, "alpha": 0.3, "lw": 0, "label": "threshold"}
            panel.fill_between(time[edges], -limit, limit, **look)
            panel.plot(
                time[edges].repeat(2), np.c_[low, high].ravel(), lw=0.8, label="contact torque"
            )
            spans = [
                (time[e.first], time[e.last] - time[e.first]) for e in strongest[:_MOST_SHADED]
            ]
            shade = {"color": COLOURS[1], "alpha": 0.2, "transform": panel.get_xaxis_transform()}
            panel.broken_barh(spans, (0, 1), **shade)
            panel.margins(x=0)

    if shown := sorted(strongest[:_CLOSE_UPS], key=lambda event: event.first):
        page.section("The strongest contacts")
        stamps = {event.first: start for event, start in zip(events, starts, strict=True)}
        titles = [f"{joints[event.joint]} at {stamps[event.first]:.3f} s" for event in shown]
        caption = "The joint that felt each most, in Nm or N. The line marks when it was raised."
        with page.panels(caption, titles, xlabel="time since it was raised, s") as axes:
            for event, panel in zip(shown, axes, strict=True):
                first, last = time.searchsorted(
                    time[[event.first, event.last]] + [-_AROUND, _AROUND]
                )
                rows = slice(first, last, 1 + (last - first) // _BINS)
                since, limit = time[rows] - time[event.first], trace.threshold[rows, event.joint]
                panel.fill_between(since, -limit, limit, color=MEASURED, alpha=0.3, lw=0)
                panel.plot(since, trace.contact[rows, event.joint])
                panel.axvline(0, color=COLOURS[1], lw=0.8)
    page.section("Events and thresholds")
    for table in tables:
        page.table(table)
    return page
