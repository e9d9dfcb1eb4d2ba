"""The verdict, the tables and the page of the fit of a robot on its feet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np

from torquefit.estimation.posterior import Posterior, Value, value_table
from torquefit.estimation.verdict import Grade, Step, Verdict, ranked, some_of, value_findings
from torquefit.identify.legged.scores import LeggedScore, WalkReplay
from torquefit.identify.legged.space import AS_WEIGHED
from torquefit.logs.recording import Finding
from torquefit.models.legged import LeggedModel
from torquefit.models.physical import INERTIA
from torquefit.report import steps
from torquefit.report.loading import loading_lines
from torquefit.report.page import Page
from torquefit.report.plots import MEASURED, Plot
from torquefit.tables import Table

DESCRIBED = "as described"
_GOOD, _FAIR = 0.25, 0.6
"""Of the contact-projected error, as for an arm's NRMSE."""
_SHOWN = 4.0
"""s of a log that the figures show at first, so that single steps can be told apart."""
_NOTICEABLE = 1.25
"""One error is clearly larger than another if it is so many times as large."""
_FAR = 0.5
"""A mass that differs from the described one by more than this share wants an explanation."""


@dataclass(frozen=True)
class LeggedOutcome:
    """All that such a fit has to say of one model.

    Attributes:
        scores: On unseen data: of the description, the model `name`, and the written file.
        whole: The total mass, and the centre of mass in the trunk's frame in the usual posture.
        training: The model on the logs that it was fitted to.
        weighed: The mass that the setup states, in kg. A load may have come on since.
    """

    robot: str
    name: str
    model: LeggedModel
    scores: Mapping[str, LeggedScore]
    tested_on: str
    training: LeggedScore
    posterior: Posterior
    whole: Mapping[str, Value]
    weighed: float | None
    findings: tuple[Finding, ...]
    remark: str = ""

    @property
    def verdict(self) -> Verdict:
        """The error on unseen data, the mass, and what speaks against the values."""
        own, before, mass = self.scores[self.name], self.scores[DESCRIBED], self.whole["total.mass"]
        grade: Grade = "good" if own.nrmse < _GOOD else "fair" if own.nrmse < _FAIR else "poor"
        words = f"the {self.name} model has a contact-projected error of {own.nrmse:.1%}"
        remarks = [f"That is on {self.tested_on}, where the description has {before.nrmse:.1%}."]
        if own.force_balance is not None:
            remarks.append(
                f"The force balance is off by {own.force_balance:.3g} N, and by "
                f"{before.force_balance:.3g} N as described."
            )
        file, written = next(x for x in self.scores.items() if x[0].startswith("robot."))
        if written.nrmse > _NOTICEABLE * own.nrmse:
            remarks.append(f"{file} cannot hold all of the model, and has {written.nrmse:.1%}.")
        scaled = f"the torques are {self.model.sensor('torque.scale'):.3f} times as logged"
        if self.weighed and abs(mass.value / self.weighed - 1) < AS_WEIGHED:
            remarks.append(f"At the weighed {self.weighed:.4g} kg, {scaled}.")
        elif self.weighed:
            remarks.append(
                f"The robot was weighed at {self.weighed:.4g} kg, and has {mass.value:.4g} kg in "
                f"this fit, in which {scaled}."
            )
        elif mass.standard_error:
            remarks.append(
                f"The robot weighs {mass.value:.4g} ± {mass.standard_error:.2g} kg if the logged "
                "torques are true to scale. Logs cannot tell the two apart: weigh the robot, and "
                "state mass under [base]."
            )
        remedy = "Check the feet's places and the IMU's frame, or try --model hybrid."
        drives = [f"{joint}.{key}" for joint in self.model.joints for key in ("coulomb", "viscous")]
        found = (*self._doubts(), *value_findings(self.posterior, self.tested_on, remedy, drives))
        advice = ranked(self._steps(found, drives))
        return Verdict(grade, f"{words} on unseen data", found, (*remarks, self.remark), advice)

    def _steps(self, found: Sequence[Finding], drives: Sequence[str]) -> Iterator[Step]:
        """A gait is the robot's own affair, so only a motion in a fixture can be designed."""
        call, error, misfit = (
            steps.Call.present(),
            self.scores[self.name].nrmse,
            self.posterior.misfit,
        )
        yield from steps.mend_input(call, [*self.findings, *found])
        yield steps.record_more(call, None, self.training.nrmse, error)
        if misfit and not misfit.is_noise and "hybrid" not in self.scores:
            command = call.again("--model", "hybrid", without=("model",))
            yield steps.add_effect("Fit the hybrid model.", misfit, misfit.size, command)
        hanging = steps.Call(call.command, {**call.arguments, "setup": None})
        if names := [name for name in self.posterior.undetermined if name in drives]:
            reason = f"The logs do not determine {some_of(names)}, which this motion is to show."
            commands = (hanging.excite(), *steps.record(call, None))
            yield Step("Record the legs in a fixture too.", reason, commands)
        if not self.weighed:
            reason = "The logs cannot tell its mass from the torques' scale."
            commands = ("# In the setup file, set mass under [base].", call.again())
            yield Step("Weigh the robot.", reason, commands)
        yield from steps.validate(call, None)

    def _doubts(self) -> Iterator[Finding]:
        mass, scale = self.whole["total.mass"], self.model.sensor("torque.scale")
        if abs(mass.value / scale / mass.start - 1) > _FAR:
            evidence = f"The torques carry {mass.value / scale:.3g} kg, not {mass.start:.3g} kg."
            fix = "Check their unit, and that no rope or hand bore part of the weight."
            yield Finding("mass-changed", "warning", self.tested_on, evidence, fix)
        for name, score in self.scores.items():
            if name != DESCRIBED and score.nrmse > _NOTICEABLE * self.scores[DESCRIBED].nrmse:
                evidence = f"On unseen data, {name} is worse than the description."
                yield Finding("no-better", "warning", self.tested_on, evidence, "Keep that.")

    def tables(self) -> tuple[Table, ...]:
        """The errors, the robot as a whole, and how each log was taken."""
        errors = Table(
            f"Error on {self.tested_on}",
            ("model", "contact-projected %", "force balance [N]"),
            [(name, 100 * each.nrmse, each.force_balance) for name, each in self.scores.items()],
            "The first is what no contact force can explain, over the torque that none can. The "
            "second is the force on the trunk that the feet's forces leave, with those found from "
            "the legs' torques. Both are root-mean-square, of means over 0.1 s.",
        )
        feet = [foot.link for foot in self.model.feet]
        rows = [
            (
                PurePath(each.walk.source).name,
                each.walk.moves_by,
                "held" if each.walk.held else "its feet",
                *(100 * each.down[each.walk.use].mean(axis=0)).tolist(),
            )
            for each in self.training.replays
        ]
        header = ("log", "trunk's motion from", "carried by", *(f"{x} down %" for x in feet))
        note = "The centre of mass is in the trunk's frame, in the logs' usual posture."
        whole = value_table("The whole robot", self.whole.items(), note)
        return errors, whole, Table("Contacts in the training logs", header, rows)


def write_legged_report(outcome: LeggedOutcome, path: Path) -> None:
    """The verdict and findings first, then the contacts, the force balance and the values."""
    page = Page(
        f"{outcome.robot}: {outcome.name} model",
        "A robot on its feet, identified without a force sensor.",
    )
    page.conclusion(outcome.verdict, outcome.findings)
    errors, whole, contacts = outcome.tables()
    page.section("Error")
    page.table(errors)
    pairs = zip(
        outcome.scores[outcome.name].replays, outcome.scores[DESCRIBED].replays, strict=True
    )
    standing = next((pair for pair in pairs if not pair[0].walk.held), None)
    if standing:
        _balance_figure(page, *standing, outcome.name)
    page.section("Contacts")
    page.table(contacts)
    if standing:
        _contact_figure(page, standing[0], outcome.model)
    page.section("Parameters")
    page.table(whole)
    posterior = outcome.posterior
    for title, of_bodies in (("Drives and sensors", False), ("Bodies", True)):
        names = [x for x in posterior.names if (x.rpartition(".")[2] in INERTIA) == of_bodies]
        if names:
            page.table(value_table(title, ((name, posterior[name]) for name in names)))
    page.files(loading_lines(path.parent, "other"))
    page.write(path)


def _excerpt(page: Page, caption: str, titles: Sequence[str], replay: WalkReplay) -> list[Plot]:
    """Plots that begin with some seconds from the log's middle."""
    start = max(min(replay.time[len(replay.time) // 2], replay.time[-1] - _SHOWN), replay.time[0])
    plots = page.figure(f"{caption} Double-click for the whole log.", titles, "time [s]", 1)
    for plot in plots:
        plot.axis("x", range=[float(start), float(min(start + _SHOWN, replay.time[-1]))])
    return plots


def _balance_figure(page: Page, own: WalkReplay, described: WalkReplay, name: str) -> None:
    caption = f"The force balance in {PurePath(own.walk.source).name}: zero for a right model."
    plots = _excerpt(page, caption, [f"along {axis} [N]" for axis in "xyz"], own)
    for plot, before, after in zip(plots, described.left.T, own.left.T, strict=True):
        plot.line(own.time, before, DESCRIBED, MEASURED)
        plot.line(own.time, after, name)


def _contact_figure(page: Page, replay: WalkReplay, model: LeggedModel) -> None:
    caption = "Each foot's upward force by its leg's torques, and where it counts as down."
    plots = _excerpt(page, caption, [f"{foot.link} [N]" for foot in model.feet], replay)
    for plot, lift, down in zip(plots, replay.lift.T, replay.down.T, strict=True):
        plot.band(replay.walk.time, 0.0 * down, np.nanmax(lift) * down, "down")
        plot.line(replay.time, lift, "force")
