"""`torquefit compare`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL MODEL...", help="`.tqf` files, the earliest first."),
    ],
    log: Annotated[
        list[Path] | None,
        typer.Option("--log", metavar="LOG", help="A log to score each model on. Repeatable."),
    ] = None,
    setup: options.Setup = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for a report and metrics.json.")
    ] = None,
) -> None:
    """Say what has changed between models beyond their error bars, such as payload or friction."""
    arguments = dict(locals())
    from torquefit.workflows.compare import compare

    result = console.run(compare, arguments)
    console.show(*result.tables)
    console.say(f"\n{result.verdict}")
    console.name_report(out and out / "report.html")
