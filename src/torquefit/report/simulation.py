"""The page that compares simulated controllers."""

from collections.abc import Mapping, Sequence

import numpy as np

from torquefit.control.feedforward import link_encoders
from torquefit.report.page import COLOURS, MEASURED, Page, Tone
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
    """`tables` are those of `simulation.summary`. With `ideal`, `best`'s model is the plant."""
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
        with page.panels(caption, [loop.tool], xlabel="time [s]") as (axes,):
            axes.figure.set_figheight(3.2)
            for name, outcome in outcomes.items():
                time, error = outcome.traces.time, 1e3 * outcome.traces.tool_error
                axes.semilogy(time, error, color=colours[name], label=name)
            smallest = min(each.tool.rms for each in outcomes.values() if each.tool.rms > 0)
            axes.set_ylabel("tool error [mm]")
            axes.set_ylim(bottom=1e3 * smallest / 30)

    page.section("Joint error")
    page.table(tables[1])
    caption = "The reference minus the link's position, in mrad (mm for a sliding joint)."
    with page.panels(caption, joints, xlabel="time [s]") as panels:
        for name, outcome in outcomes.items():
            for axes, error in zip(panels, outcome.traces.error.T, strict=True):
                axes.plot(outcome.traces.time, 1e3 * error, color=colours[name], label=name)

    page.section("Torque")
    traces = outcomes[best].traces
    caption = f"Link-side torque with {best}, in Nm (N). A better model leaves less to feedback."
    with page.panels(caption, joints, xlabel="time [s]") as panels:
        for index, axes in enumerate(panels):
            axes.plot(traces.time, traces.tau[:, index], color=MEASURED, label="total")
            axes.plot(traces.time, traces.feedback[:, index], color=COLOURS[0], label="feedback")

    page.section("Feedback and monitor")
    for table in tables[2:]:
        page.table(table)
    if not any(each.faults or each.foreseen for each in outcomes.values()):
        page.text("The monitor found no fault. It is no certified safety function.")
    page.section("What was simulated")
    page.bullets(_conditions(loop))
    return page


def _spread_figure(
    page: Page, spread: Spread, outcomes: Mapping[str, Performance], colours: Mapping[str, str]
) -> None:
    caption = "Each dot is the RMS error on one plant that differs from the model."
    with page.panels(caption, [""], xlabel=f"error [{spread.unit}]") as (axes,):
        for place, (name, errors) in enumerate(spread.errors.items()):
            axes.plot(errors, np.full(len(errors), place), "o", color=colours[name], alpha=0.6)
        own = [outcomes[name].error for name in spread.errors]
        axes.plot(own, range(len(own)), "k|", markersize=14, label="on the model itself")
        axes.set_yticks(range(len(own)), list(spread.errors))
        axes.set(xlim=(0, None), ylim=(len(own) - 0.5, -0.5))


def verdict(
    outcomes: Mapping[str, Performance], best: str, spread: Spread | None, ideal: bool
) -> tuple[str, str, Tone]:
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
