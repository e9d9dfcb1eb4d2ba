"""`torquefit sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from torquefit.cli import console, options
from torquefit.errors import JobError


def command(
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
