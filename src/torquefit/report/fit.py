"""The report of one fitted model."""

from pathlib import Path, PurePath

import numpy as np

from torquefit.identify.comparison import Entry
from torquefit.identify.problem import Problem
from torquefit.report import fit_tables
from torquefit.report.files import file_section
from torquefit.report.fit_figures import response_section, torque_figures
from torquefit.report.free_runs import replay_figures
from torquefit.report.loading import loading_lines
from torquefit.report.page import Page
from torquefit.report.verdict import verdict

_LEADING_TABLES = 2
"""The errors by joint and by written file come before the plots, and all other tables after."""


def write_fit_report(outcome: fit_tables.Outcome, entry: Entry, path: Path) -> None:
    """The verdict and findings first, then the evidence, then the parameters."""
    comparison, problem = outcome.comparison, outcome.comparison.problem
    name = problem.robot.name if problem.robot else "Robot"
    page = Page(
        f"{name}: {entry.name} model",
        f"{entry.summary[:1].upper()}{entry.summary[1:].rstrip('.')}.",
    )
    page.conclusion(verdict(outcome, entry), outcome.findings)

    own = entry.own_test
    if entry.fitted.score and not own:
        own = entry.fitted.score(problem.recordings)
    if own and own.replays:
        replay_figures(page, own.replays)
        logs = "the validation logs" if entry.own_test else "the training logs, which flatter it"
        page.table(own.replays.table(f"Error on {logs}"))

    page.section("Error")
    shown = [*fit_tables.summary(outcome, entry), *fit_tables.comparisons(comparison)]
    for table in shown[:_LEADING_TABLES]:
        page.table(table)
    torque_figures(page, comparison, entry)
    response_section(page, entry.fitted.details)
    if shown[_LEADING_TABLES:]:
        page.section("Comparisons and assumptions")
    for table in shown[_LEADING_TABLES:]:
        page.table(table)
    page.section("Parameters")
    page.bullets([*_method(problem), *entry.fitted.notes])
    for table in entry.fitted.tables:
        if table not in shown:
            page.table(table)
    file_section(page, comparison, entry)
    page.files(loading_lines(path.parent, "torque"))
    page.write(path)


def _method(problem: Problem) -> list[str]:
    names = ", ".join(PurePath(recording.source).name for recording in problem.recordings)
    seconds = sum(recording.usable.sum() / recording.rate for recording in problem.recordings)
    lines = [f"Fitted to {seconds:.0f} s of {names}, with seed {problem.seed}."]
    if problem.runs:
        cutoffs = np.array(problem.conditioning.cutoff, dtype=object).ravel()
        filters = ", ".join(f"{cutoff:g} Hz" if cutoff else "none" for cutoff in cutoffs)
        each = " for each joint in turn" if len(cutoffs) > 1 else ""
        lines.append(
            f"Choices were made on {problem.folds} folds. The zero-phase low-pass on the "
            f"positions{each}: {filters}. Torques are not filtered."
        )
    return lines
