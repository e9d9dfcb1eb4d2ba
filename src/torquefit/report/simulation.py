"""The page that compares simulated controllers."""

from collections.abc import Mapping, Sequence

import numpy as np

from torquefit.control.feedforward import link_encoders
from torquefit.estimation.verdict import Grade
from torquefit.report.loading import table_lines
from torquefit.report.page import Page
from torquefit.report.plots import COLOURS, MEASURED
from torquefit.simulation.loop import ClosedLoop
from torquefit.simulation.outcome import Performance
from torquefit.simulation.spread import Spread
from torquefit.tables import Table, format_cell


def simulation_page(
    robot: str,
    loop: ClosedLoop,
    outcomes: Mapping[str, Performance],
    best: str,
    tables: Sequence[Table],
    spread: Spread | None,
    *,
    ideal: bool,
) -> Page:
    """`tables` are those of `tables_of`. With `ideal`, `best`'s model is the plant."""
    joints = loop.plant.dynamics.model.joints
    page = Page(f"Closed-loop simulation of {robot}", "Every figure on this page is simulated.")
    page.verdict(*verdict(outcomes, best, spread, ideal))
    others = iter(COLOURS[1:] * len(outcomes))
    colours = {
        name: COLOURS[0] if name == best else MEASURED if name == "none" else next(others)
        for name in outcomes
    }

    if spread:
        page.section("What to expect of the real robot")
        _spread_figure(page, spread, outcomes, colours)
        page.table(spread.table())

    page.section("Tool error on the model itself" if spread else "Tool error")
    page.table(tables[0])
    if endings := [f"{name}: {each.ending}" for name, each in outcomes.items() if each.ending]:
        page.bullets(endings)
    if any((each.traces.tool_error > 0).any() for each in outcomes.values()):
        caption = "The distance of the tool from its reference, in mm, on a logarithmic scale."
        (plot,) = page.figure(caption, [loop.tool], "time [s]", height=300)
        errors = [1e3 * each.traces.tool_error for each in outcomes.values()]
        floor = 1e3 * min(each.tool.rms for each in outcomes.values() if each.tool.rms > 0) / 30
        for (name, outcome), error in zip(outcomes.items(), errors, strict=True):
            plot.line(outcome.traces.time, np.maximum(error, floor), name, colours[name])
        plot.axis("y", type="log")

    page.section("Joint error")
    page.table(tables[1])
    caption = "The reference minus the link's position, in mrad (mm for a sliding joint)."
    for index, plot in enumerate(page.figure(caption, joints, "time [s]")):
        for name, each in outcomes.items():
            plot.line(each.traces.time, 1e3 * each.traces.error[:, index], name, colours[name])

    page.section("Torque")
    traces = outcomes[best].traces
    caption = f"Link-side torque with {best}, in Nm (N). A better model leaves less to feedback."
    for index, plot in enumerate(page.figure(caption, joints, "time [s]")):
        plot.line(traces.time, traces.tau[:, index], "total", MEASURED)
        plot.line(traces.time, traces.feedback[:, index], "feedback")

    page.section("Feedback and monitor")
    for table in tables[2:]:
        page.table(table)
    if not any(each.faults or each.foreseen for each in outcomes.values()):
        page.text("The monitor found no fault. It is no certified safety function.")
    page.section("What was simulated")
    page.bullets(_conditions(loop))
    page.files(table_lines("log.csv", f"is what the robot would have logged with {best}."))
    return page


def _spread_figure(
    page: Page, spread: Spread, outcomes: Mapping[str, Performance], colours: Mapping[str, str]
) -> None:
    caption = "Each dot is the RMS error on one plant that differs from the model."
    height = 70 + 30 * len(spread.errors)
    (plot,) = page.figure(caption, [""], f"error [{spread.unit}]", height=height)
    for place, (name, errors) in enumerate(spread.errors.items()):
        plot.dots(errors, np.full(len(errors), place), "", colours[name], size=8, opacity=0.6)
    own = [outcomes[name].error for name in spread.errors]
    plot.dots(
        own, range(len(own)), "on the model itself", "#000000", size=14, symbol="line-ns-open"
    )
    plot.rows(list(spread.errors))
    plot.axis("x", rangemode="tozero")


def verdict(
    outcomes: Mapping[str, Performance], best: str, spread: Spread | None, ideal: bool
) -> tuple[str, str, Grade]:
    """The error to expect of `best`, what that rests on, and how it rates."""
    outcome, baseline = outcomes[best], outcomes.get("none")
    if outcome.ending:
        return f"{best} did not reach the end.", str(outcome.ending), "poor"
    has_tool = outcome.tool.rms > 0
    tripped = f" The monitor trips, first for {outcome.faults[0]}." if outcome.faults else ""
    what, unit = ("tool", "mm") if has_tool else ("joint", "mrad")
    if spread and best in spread.errors:
        detail = (
            f"That is the range over {spread.plants} simulated plants that differ from the model. "
            f"On the model itself, the best case, the error is {format_cell(outcome.error)} {unit}."
        )
        good = not outcome.faults and bool((spread.gain(best) > 1).all())
        return spread.verdict(best), detail + tripped, "good" if good else "fair"
    detail = "A real robot has effects that this plant lacks."
    if ideal:
        detail = f"The controller knows the plant exactly, so this is the best case. {detail}"
    good = not outcome.faults
    if baseline and baseline is not outcome and not baseline.ending:
        saved = baseline.error - outcome.error
        good &= saved > 0
        detail = (
            f"Feedback alone leaves {format_cell(baseline.error)} {unit}, so this "
            f"{'saves' if saved > 0 else 'costs'} {format_cell(abs(saved))} {unit}. {detail}"
        )
    headline = f"With {best}, the {what} error is {format_cell(outcome.error)} {unit} RMS."
    return headline, detail + tripped, "good" if good else "fair"


def _conditions(loop: ClosedLoop) -> list[str]:
    control, simulation, dynamics = loop.setup.control, loop.setup.simulation, loop.plant.dynamics

    def which(mask: Sequence[bool]) -> str:
        return (
            ", ".join(j for j, on in zip(dynamics.model.joints, mask, strict=True) if on) or "none"
        )

    flaws = [quantity for quantity in ("resolution", "noise") if loop.sensor(quantity).any()]
    flaws += [f"a {control.filter:g} Hz filter"] if control.filter else []
    on_link = link_encoders(control, dynamics.model)
    return [
        f"Position loop every {1e3 * control.position_cycle:g} ms, velocity loop every "
        f"{1e3 * control.step:g} ms, and {1e3 * control.delay:g} ms of delay.",
        f"Elastic joints: {which(dynamics.elastic.tolist())}. "
        f"Position loops on link encoders: {which(on_link.tolist())}.",
        f"Encoders: {'with ' + ', '.join(flaws) if flaws else 'ideal'}. "
        f"Loads on the tool: {len(simulation.forces) or 'none'}.",
        f"Integrator: {simulation.integrator}.",
    ]
