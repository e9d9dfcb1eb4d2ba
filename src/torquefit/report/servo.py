"""The verdict, the tables and the page of a servo fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path, PurePath

import numpy as np

from torquefit.estimation.free_runs import COMMAND, DESCRIBED, FITTED, FreeRuns
from torquefit.estimation.posterior import Posterior, value_table
from torquefit.estimation.verdict import Grade, Step, Verdict, ranked, some_of, value_findings
from torquefit.logs.recording import Finding
from torquefit.report import steps
from torquefit.report.free_runs import replay_figures
from torquefit.report.loading import loading_lines
from torquefit.report.page import Page
from torquefit.report.verdict import about_input, about_test
from torquefit.servo.terms import CORE
from torquefit.tables import Table

_GOOD, _FAIR = 1 / 3, 2 / 3
"""The shares of the servos' own tracking error that a good and a fair model leave unexplained."""
_MUCH_WORSE, _NEGLIGIBLE = 1.5, 0.02
"""A file falls short at so many times the model's error, plus this share of the command's."""
_USES = {
    "for MuJoCo": ("robot_full.xml", "robot.xml"),
    "for MJX or without a loader": ("robot.xml",),
    "for every term in a Python loop": ("c/mujoco_servo.py",),
    "for Isaac Lab": ("isaac_lab.json",),
}
_REMEDY = (
    "Log all that the drives are sent, state what you know of them under [servo], or try "
    "--set residual=true."
)


@dataclass(frozen=True)
class ServoOutcome:
    """All that a servo fit has to say.

    Attributes:
        unseen: Runs that shaped nothing. Each written file is in it under its name.
        unit: Of a thousandth of the positions.
        outputs: For each file, how it was scored or why it was not.
        read: What the reader of the logs repaired or assumed.
        faults: What is wrong with the logs or missing from them, and so belongs in the verdict.
    """

    robot: str
    unseen: FreeRuns
    training_error: float
    tested_on: str
    validated: bool
    unit: str
    outputs: Mapping[str, str]
    posterior: Posterior | None
    read: tuple[Finding, ...]
    faults: tuple[Finding, ...]
    notes: Sequence[str]
    assumptions: Sequence[str]
    remark: str = ""

    @property
    def findings(self) -> tuple[Finding, ...]:
        """All that there is to say of the logs."""
        return (*self.read, *self.faults)

    @cached_property
    def verdict(self) -> Verdict:
        """The grade is that of the error beside the commands' own."""
        error, lag = self.unseen.error(FITTED), self.unseen.error(COMMAND)
        grade: Grade = "good" if error < _GOOD * lag else "fair" if error < _FAIR * lag else "poor"
        before = f"The commands themselves are {1e3 * lag:.3g} {self.unit} off"
        if DESCRIBED in self.unseen.positions:
            before += f", and the description {1e3 * self.unseen.error(DESCRIBED):.3g}"
        basis = about_test(self.tested_on, self.validated), about_input(self.read)
        faults = map(_as_sentence, self.faults)
        findings = (*faults, *self._unexplained(), *self._of_values(), *self._of_files())
        score = f"{1e3 * error:.3g} {self.unit} on unseen motion"
        remarks = (f"{before}.", *basis, self._files_to_take(), self.remark)
        return Verdict(grade, score, findings, remarks, ranked(self._steps(findings)))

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

    def _steps(self, findings: Sequence[Finding]) -> Iterator[Step]:
        call, unseen = steps.Call.present(), self.unseen
        rate = f"{max(unseen.runs[0].rate, 10):.0f}"
        design = ("--criterion", "servo", "--duration", "60", "--rate", rate)
        yield from steps.mend_input(call, [*self.read, *findings])
        error = unseen.error(FITTED)
        if error > self.training_error + _NEGLIGIBLE * unseen.error(COMMAND):
            yield steps.record_more(call, design, self.training_error, error)
        misfit = self.posterior and self.posterior.misfit
        options = call.arguments.get("options") or {}
        learned = options.get("residual") or options.get("servo.residual")
        if misfit and not misfit.is_noise and not learned:
            command = call.again("--set", "residual=true")
            action = "Log all that the drives are sent, or add a learned torque."
            yield steps.add_effect(action, misfit, unseen.by_joint(FITTED), command)
        files = [name for name in _USES["for MuJoCo"] if name in unseen.positions]
        if files and unseen.error(files[0]) > self._short:
            yield steps.take_plugin(call, files[0], 1 - error / unseen.error(files[0]))
        # No motion gives the size of kp, and so of the other values, at a joint without a load.
        left = self.posterior.undetermined if self.posterior else []
        still = [j for x in self.faults if x.kind == "no-motion" for j in x.joints]
        free = [x[:-3] for x in left if x.endswith(".kp") and x[:-3] not in still]
        parts = [name.rpartition(".") for name in left]
        names = ["".join(each) for each in parts if each[2] in CORE and each[0] not in free]
        yield from steps.determine(call, names, design)
        if free:
            reason = f"No motion determines it at {some_of(free)}. A logged torque does too."
            commands = ("# In the setup file, set kp under [servo].", call.again())
            yield Step(
                "State kp, if you need the values and not only the motion.", reason, commands
            )
        yield from steps.validate(call, (*design, "--seed", "1"))

    @property
    def _short(self) -> float:
        """A file with a larger error than this falls short of the model."""
        return _MUCH_WORSE * self.unseen.error(FITTED) + _NEGLIGIBLE * self.unseen.error(COMMAND)

    def _unexplained(self) -> Iterator[Finding]:
        error, lag = (self.unseen.by_joint(name) for name in (FITTED, COMMAND))
        bad = ~(error < np.maximum(_FAIR * lag, _GOOD * np.nanmean(lag)))
        if joints := tuple(compress(self.unseen.runs[0].joints, bad)):
            evidence = f"The model does not explain {', '.join(joints)}."
            yield Finding("unexplained", "warning", self.tested_on, evidence, "", joints)

    def _of_values(self) -> Iterator[Finding]:
        if self.posterior is None:
            return
        main = [name for name in self.posterior.names if name.rpartition(".")[2] in CORE]
        yield from value_findings(self.posterior, self.robot, _REMEDY, main)
        if any(name.endswith(".kp") for name in self.posterior.undetermined):
            evidence = (
                "Positions show a joint's values only in proportion to its kp, which is enough to "
                "simulate its motion."
            )
            fix = "State kp under [servo] if you know it."
            yield Finding("no-scale", "note", self.robot, evidence, fix)

    def _of_files(self) -> Iterator[Finding]:
        unseen = self.unseen
        for name in (name for name in self.outputs if name in unseen.positions):
            if not unseen.error(name) < max(self._short, unseen.error(unseen.before)):
                other = "the description" if unseen.before == DESCRIBED else COMMAND
                yield Finding("file-error", "note", name, f"{name} is no better than {other}.", "")

    def _files_to_take(self) -> str:
        """For each use, the first of its files that was written."""
        advice = []
        for use, names in _USES.items():
            if name := next((x for x in names if x in self.unseen.positions), None):
                advice.append(f"{use}, {name} ({1e3 * self.unseen.error(name):.3g} {self.unit})")
        if not advice:
            return ""
        others = "`export --to mujoco`, `jax` and `torch` hold every term too."
        return f"Take, {'; '.join(advice)}. {others}"


def _as_sentence(finding: Finding) -> Finding:
    return replace(finding, evidence=f"{PurePath(finding.source).name}: {finding.evidence}.")


def write_servo_report(outcome: ServoOutcome, path: Path) -> None:
    """The verdict and findings first, then the replays, the errors and the values."""
    page = Page(
        f"{outcome.robot}: servo model",
        "Position servos, identified from their commands and motion.",
    )
    page.conclusion(outcome.verdict, outcome.findings)
    page.section("Error")
    for table in outcome.tables():
        page.table(table)
    unseen = outcome.unseen
    if len(unseen.runs) > 1:
        errors = 1e3 * np.array([unseen.by_run(name).mean(axis=1) for name in unseen.positions])
        rows = list(zip(unseen.names, *errors, strict=True))
        page.table(Table(f"Error by log, in {outcome.unit}", ("log", *unseen.positions), rows))
    files = [name for name in reversed(_USES["for MuJoCo"]) if name in unseen.positions]
    replay_figures(page, unseen, files)
    page.section("Parameters")
    page.bullets([*outcome.notes, *outcome.assumptions])
    if found := outcome.posterior:
        values = [(name, found[name]) for name in found.names if found[name].source != "fixed"]
        page.table(value_table("Fitted values", values))
    page.files(loading_lines(path.parent, "servo"))
    page.write(path)
