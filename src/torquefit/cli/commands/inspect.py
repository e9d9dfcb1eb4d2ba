"""`torquefit inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    robot: options.RobotOrNone,
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG...]", help="Recorded logs.")
    ] = None,
    validate: options.Validate = None,
    setup: options.Setup = None,
    write_setup: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a commented setup file to start from."),
    ] = None,
) -> None:
    """Show what is understood of a robot and its logs, and what looks wrong."""
    arguments = dict(locals())
    from torquefit.logs.lines import block, merged
    from torquefit.workflows.inspect import inspect

    result = console.run(inspect, arguments)
    console.show(*result.tables)
    console.say("")
    console.show_findings(result.findings)
    if not any(finding.level == "warning" for finding in result.findings):
        omitted = any(finding.kind.startswith("left-out") for finding in result.findings)
        console.say("What is left out changes no fit." if omitted else "Nothing looks wrong.")
    if keys := merged(*(finding.setup for finding in result.findings)):
        console.say(
            "\nThese lines were tried on the log. Add those that are true of your robot to the "
            f"setup file (--setup):\n\n{block(keys)}\n"
        )
    if write_setup:
        console.say(f"Wrote {write_setup}. Edit it, then pass it with --setup.")
