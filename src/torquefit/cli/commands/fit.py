"""`torquefit fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from torquefit.cli import console, options

if TYPE_CHECKING:
    from torquefit.workflows.fit import FitResult


def command(
    robot: options.RobotOrNone,
    logs: options.Logs,
    out: options.OutFolder,
    validate: options.Validate = None,
    setup: options.Setup = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="physical (the default), hybrid, neural, gp, delan, servo, closed-loop and more; "
            "a wrong name lists them all. Repeat it to compare. Logs with commands and no torque "
            "get servo.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="An option of the models. Repeatable."),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="An earlier `.tqf` file to start from.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Fit only this parameter or group, such as payload. Repeatable."
        ),
    ] = None,
    fixed: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Keep this parameter or group, such as inertia. Repeatable."
        ),
    ] = None,
    loaded: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="LOG",
            help="A log with a payload that the others lack. It gives the payload or, if the "
            "setup file states its mass, the drive gains. Repeatable.",
        ),
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="A remark for the report.")] = "",
    seed: options.Seed = 0,
) -> None:
    """Fit torque or servo models to logs, score them on unseen data, and write a report and C."""
    arguments = dict(locals())
    del arguments["settings"]
    arguments |= {"model": model or "physical", "options": options.assignments("--set", settings)}
    from torquefit.workflows.fit_workers import fit_workers

    with fit_workers() as pool:
        if "servo" not in (model or ()):
            pool.start()
        from torquefit.workflows.fit import fit

        result = console.run(fit, arguments)
    show_result(result, out)


def show_result(result: "FitResult", out: Path) -> None:
    """The warnings, the tables, the verdict and where the report is."""
    console.show_findings(finding for finding in result.findings if finding.level == "warning")
    console.show(*result.tables)
    console.say(f"\n{result.verdict}")
    console.name_report(out / "report.html")
