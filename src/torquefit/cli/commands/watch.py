"""`torquefit watch`."""

from typing import Annotated

import typer

from torquefit.cli import console, options


def command(
    model: options.Model,
    source: Annotated[
        str, typer.Option(metavar="URL|FILE", help="An opc.tcp:// server, or a growing log.")
    ],
    out: options.OutFolder,
    setup: options.Setup = None,
    batch: Annotated[float, typer.Option(metavar="SECONDS", help="Data per refit.")] = 10.0,
    closed_loop: Annotated[
        bool, typer.Option("--closed-loop", help="Simulate each batch from its reference.")
    ] = False,
    batches: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after this many batches.")
    ] = None,
    idle: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this long without data.")
    ] = None,
) -> None:
    """Follow the friction of a running robot, until stopped. The same `--out` resumes."""
    arguments = dict(locals())
    from torquefit.workflows.watch import WatchResult, watch

    result: WatchResult | None = None

    def show(state: WatchResult) -> None:
        nonlocal result
        result = state
        row, parts = state.last, []
        for joint in state.model.model.joints:
            status = row[f"status_{joint}"]
            remark = "" if status == "updated" else f" ({status})"
            parts.append(f"{joint} {row[f'friction_{joint}']:.4g}{remark}")
        console.say(f"batch {row['batch']} at {row['time']:.1f} s, friction: {', '.join(parts)}")

    if batches is None and idle is None:
        console.say("Watching until Ctrl-C; --idle or --batches stop it by themselves.")
    try:
        result = watch(**arguments, on_batch=show)
    except KeyboardInterrupt:
        console.say(f"Stopped. The same command resumes from {out}.")
    if result is None:
        return
    console.show(*result.tables)
    console.say(f"\n{result.batches} batches so far; the model and the history are in {out}.")
    if (out / "report.html").exists():
        console.name_report(out / "report.html")
