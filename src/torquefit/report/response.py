"""The frequency responses that a resonance test measured, beside the fitted ones."""

from collections.abc import Mapping
from typing import Any

from torquefit.report.page import Page
from torquefit.report.plots import MEASURED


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
