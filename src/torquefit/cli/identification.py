"""The commands that check logs and fit models to them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from torquefit.cli import console, options
from torquefit.errors import JobError

if TYPE_CHECKING:
    from torquefit.workflows.fit import FitResult


def inspect_command(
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


def fit_command(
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
    _show_fit(result, out)


def _show_fit(result: "FitResult", out: Path) -> None:
    """The warnings, the tables, the verdict and where the report is."""
    console.show_findings(finding for finding in result.findings if finding.level == "warning")
    console.show(*result.tables)
    console.say(f"\n{result.verdict}")
    console.show_steps(result.steps)
    console.name_report(out / "report.html")


def demo_command(out: options.OutFolder = Path("out/demo"), seed: options.Seed = 0) -> None:
    """Fit and compare a physical and a hybrid model of a simulated KUKA KR300."""
    arguments = dict(locals())
    from torquefit.workflows.demo import demo

    console.say("Fitting simulated logs of a KUKA KR300 with a 150 kg payload.")
    result = console.run(demo, arguments)
    _show_fit(result, out)


def calibrate_command(
    robot: options.RobotOrModel,
    poses: Annotated[
        list[Path],
        typer.Argument(metavar="POSES...", help="Files of `q_<joint>` with x, y, z or a `point`."),
    ],
    out: options.OutFolder,
    frame: Annotated[
        str | None,
        typer.Option(metavar="LINK", help="The link that carries the marker. Default: the tip."),
    ] = None,
    validate: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Poses that are only scored and choose nothing. Repeatable."
        ),
    ] = None,
    setup: options.Setup = None,
) -> None:
    """Fit the robot's true geometry and its sag to measured poses, and patch its description."""
    arguments = dict(locals())
    from torquefit.workflows.calibrate import calibrate

    result = console.run(calibrate, arguments)
    console.show(*result.tables)
    console.say("\n".join(["", *result.metrics["notes"], result.verdict]))
    console.show_steps(result.steps)
    console.name_report(out / "report.html")


def sweep_command(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The options and the grid.")],
    out: options.OutFolder,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Local processes (default: one for each core).")
    ] = None,
) -> None:
    """Run `learn` or `fit` over a grid of seeds and settings. Run it again to resume."""
    arguments = dict(locals())
    from torquefit.workflows.sweep import sweep

    result = console.run(sweep, arguments)
    console.show(*result.tables)
    console.say(f"\nWrote {out / 'results.csv'}.")
    console.name_report(out / "report.html")
    if result.failed:
        raise JobError(
            f"{result.failed} of {len(result.results)} runs failed; results.csv says why. The "
            "others are kept, and the same command tries the failed ones again."
        )
