"""The verdict, the tables and the page of a servo fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from torquefit.estimation.free_runs import (
    COMMAND,
    DESCRIBED,
    FITTED,
    Estimate,
    FreeRuns,
    estimate_table,
    undetermined,
)
from torquefit.files import PathLike
from torquefit.logs.recording import Finding
from torquefit.report.free_runs import replay_figures
from torquefit.report.page import Page, Tone
from torquefit.report.verdict import about_input, about_test
from torquefit.servo.search import CORE
from torquefit.tables import Table

_GOOD, _FAIR = 1 / 3, 2 / 3
"""The shares of the servos' own tracking error that a good and a fair model leave unexplained."""
_MUCH_WORSE, _NEGLIGIBLE = 1.5, 0.02
"""A file is named if its error is so many times the model's, plus this share of the command's."""


@dataclass(frozen=True)
class ServoOutcome:
    """All that a servo fit has to say.

    Attributes:
        unseen: Runs that shaped nothing. Each written file is in it under its name.
        unit: Of a thousandth of the positions.
        outputs: For each file, how it was scored or why it was not.
    """

    robot: str
    unseen: FreeRuns
    tested_on: str
    validated: bool
    unit: str
    outputs: Mapping[str, str]
    estimates: Sequence[Estimate]
    findings: tuple[Finding, ...]
    notes: Sequence[str]
    assumptions: Sequence[str]
    remark: str = ""

    def verdict(self) -> tuple[str, str, Tone]:
        """The headline, the reasons and the tone."""
        error, lag = self.unseen.error(FITTED), self.unseen.error(COMMAND)
        tone: Tone = "good" if error < _GOOD * lag else "fair" if error < _FAIR * lag else "poor"
        warnings = self.warnings()
        if any(e.parameter.key == "kp" and e.standard_error is None for e in self.estimates):
            warnings.append(
                "Positions show a joint's values only in proportion to its kp, which is enough to "
                "simulate its motion. State kp under [servo] if you know it."
            )
        tone = "fair" if tone == "good" and self._bad_joints() else tone
        before = f"The commands themselves are {1e3 * lag:.3g} {self.unit} off"
        if DESCRIBED in self.unseen.positions:
            before += f", and the description {1e3 * self.unseen.error(DESCRIBED):.3g}"
        headline = f"{tone.capitalize()} fit: {1e3 * error:.3g} {self.unit} on unseen motion."
        basis = about_test(self.tested_on, self.validated), about_input(self.findings)
        sentences = [f"{before}.", *warnings, *basis, self.remark]
        return headline, " ".join(filter(None, sentences)), tone

    def warnings(self) -> list[str]:
        """What the score alone would hide."""
        unseen, found = self.unseen, []
        if joints := self._bad_joints():
            found.append(f"The model does not explain {', '.join(joints)}.")
        for name in (name for name in self.outputs if name in unseen.positions):
            error = unseen.error(name)
            if not error < unseen.error(unseen.before):
                other = "the description" if unseen.before == DESCRIBED else COMMAND
                found.append(f"{name} is no better than {other}.")
            elif error > _MUCH_WORSE * unseen.error(FITTED) + _NEGLIGIBLE * unseen.error(COMMAND):
                found.append(
                    f"{name} cannot hold all of the model, and is {1e3 * error:.3g} "
                    f"{self.unit} off."
                )
        return found + undetermined(e for e in self.estimates if e.parameter.key in CORE)

    def tables(self) -> tuple[Table, ...]:
        """The errors by joint, and each file's own."""
        unseen = self.unseen
        models = [name for name in (COMMAND, DESCRIBED, FITTED) if name in unseen.positions]
        rows = [
            (name, 1e3 * unseen.error(name) if name in unseen.positions else None, how)
            for name, how in self.outputs.items()
        ]
        files = Table("Each file's own error", ("file", self.unit, "simulated by"), rows)
        errors = unseen.table(f"Error on {self.tested_on}", models)
        return (errors, files) if rows else (errors,)

    def _bad_joints(self) -> list[str]:
        error, lag = (self.unseen.by_joint(name) for name in (FITTED, COMMAND))
        bad = ~(error < np.maximum(_FAIR * lag, _GOOD * np.nanmean(lag)))
        return [
            joint for joint, is_bad in zip(self.unseen.runs[0].joints, bad, strict=True) if is_bad
        ]


def write_servo_report(outcome: ServoOutcome, path: PathLike) -> None:
    """The verdict and findings first, then the replays, the errors and the values."""
    page = Page(
        f"{outcome.robot}: servo model", "Position servos, identified from positions alone."
    )
    page.verdict(*outcome.verdict())
    if outcome.findings:
        page.section("Findings")
        page.findings(outcome.findings)
    page.section("Replay")
    replay_figures(page, outcome.unseen)
    page.section("Error")
    for table in outcome.tables():
        page.table(table)
    unseen = outcome.unseen
    if len(unseen.runs) > 1:
        errors = 1e3 * np.array([unseen.by_run(name).mean(axis=1) for name in unseen.positions])
        rows = list(zip(unseen.names, *errors, strict=True))
        page.table(Table(f"Error by log, in {outcome.unit}", ("log", *unseen.positions), rows))
    page.section("Parameters")
    page.bullets([*outcome.notes, *outcome.assumptions])
    page.table(estimate_table(outcome.estimates))
    page.write(path)
