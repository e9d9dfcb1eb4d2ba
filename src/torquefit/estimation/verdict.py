"""A fit's conclusion: how small its error is, and whether its values can be believed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

from torquefit.estimation.posterior import Posterior
from torquefit.logs.recording import Finding

Grade = Literal["good", "fair", "poor"]
_NAMED = 6
_WORTH_A_STEP = 0.05
"""A step that removes a smaller share of the error is not advised."""


class Step(NamedTuple):
    """Something to do next.

    Attributes:
        gain: The share of the error that it may remove: infinite for a fault of the input, and
            None for a step that serves the values or the score.
        cause: The part of the error that it is for, as the rest of a sentence.
    """

    action: str
    reason: str
    commands: tuple[str, ...] = ()
    gain: float | None = None
    cause: str = ""


def ranked(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Those that are worth it, the largest gain first. Steps with equal commands become one."""
    worth = (step for step in steps if step.gain is None or step.gain >= _WORTH_A_STEP)
    merged: dict[tuple[str, ...], Step] = {}
    for step in sorted(worth, key=lambda step: -(step.gain or 0.0)):
        if (first := merged.setdefault(step.commands, step)) is not step:
            merged[step.commands] = first._replace(reason=f"{first.reason} {step.reason}")
    return tuple(merged.values())


@dataclass(frozen=True)
class Verdict:
    """Programs read `grade` and `findings`; the words follow from them.

    Attributes:
        grade: Of the error on unseen data; None if there is none.
        score: That error as the rest of a sentence, such as "the model has an NRMSE of 0.1".
        findings: What speaks against the values is a warning, and what limits them a note.
        remarks: Further sentences, such as on the data that gave the score.
        steps: What to do next, as `ranked` orders it.
    """

    grade: Grade | None
    score: str
    findings: tuple[Finding, ...] = ()
    remarks: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def warnings(self) -> list[str]:
        """The cause and the next step of each warning."""
        return [_words(each) for each in self.findings if each.level == "warning"]

    @property
    def tone(self) -> Grade:
        """Good only if the error is small and the values can be believed."""
        return (
            "fair" if self.grade is None or (self.grade == "good" and self.warnings) else self.grade
        )

    @property
    def headline(self) -> str:
        """One sentence."""
        if self.grade is None:
            return f"{self.score[:1].upper()}{self.score[1:]}."
        doubtful = self.warnings and self.grade != "poor"
        return f"{'Doubtful' if doubtful else self.grade.capitalize()} fit: {self.score}."

    @property
    def paragraphs(self) -> list[str]:
        """Each warning, the main cause of a large error, each note, and the remarks."""
        causes = [step.cause for step in self.steps if step.cause or step.gain == inf]
        causes = [] if self.grade == "good" else list(filter(None, causes[:1]))
        against = [*self.warnings, *(f"The main cause is that {cause}." for cause in causes)]
        notes = [_words(each) for each in self.findings if each.level != "warning"]
        return list(filter(None, [*against, *notes, " ".join(filter(None, self.remarks))]))

    def facts(self) -> dict[str, object]:
        """For metrics.json."""
        findings = [vars(each) for each in self.findings]
        return {"error": self.grade, "values_believed": not self.warnings, "findings": findings}

    def __str__(self) -> str:
        return " ".join([self.headline, *self.paragraphs])


def value_findings(
    posterior: Posterior, source: str, remedy: str, names: Sequence[str] | None = None
) -> Iterator[Finding]:
    """What the misfit test says of the values, and which of `names`, or of all, are left open.

    `remedy` is the family's next step for an effect that its model lacks.
    """
    if posterior.misfit is not None:
        found = list(posterior.misfit.findings(source, remedy))
        evidence = "What the fit leaves looks like noise, so its values hold within their errors."
        if not posterior.misfit.is_noise:
            evidence = (
                "What the fit leaves is slower than noise, and the error bars allow for that."
            )
        yield from found or [Finding("no-misfit", "note", source, evidence, "")]
    if left := [name for name in posterior.undetermined if names is None or name in names]:
        evidence = f"The logs do not determine {some_of(left)}."
        yield Finding("undetermined", "note", source, evidence, "")


def some_of(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def _words(finding: Finding) -> str:
    return f"{finding.evidence} {finding.fix}".strip()
