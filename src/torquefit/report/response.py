"""The frequency responses that a resonance test measured, beside the fitted ones."""

from collections.abc import Mapping
from typing import Any

from torquefit.report.page import MEASURED, Page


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
    with page.panels(caption, list(responses), xlabel="frequency [Hz]") as panels:
        for panel, each in zip(panels, responses.values(), strict=True):
            panel.semilogy(each["frequency"], each["measured"], color=MEASURED, label="measured")
            panel.semilogy(each["frequency"], each["fitted"], "--", label="fitted")
