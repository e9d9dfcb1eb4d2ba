"""A fit's conclusion in words: its score, and all that speaks against trusting it."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from torquefit.estimation.free_runs import FITTED
from torquefit.identify.comparison import Entry
from torquefit.identify.scoring import joint_mean
from torquefit.logs.recording import Finding
from torquefit.models.hybrid.interval import coverage_warning
from torquefit.report.files import file_sentences
from torquefit.report.fit_tables import Outcome
from torquefit.report.page import Tone

_GOOD, _FAIR = 0.25, 0.6
"""Mean NRMSE. Textbook least squares reaches about the first on an industrial arm."""
_UNEXPLAINED = 0.9
"""With this NRMSE, a joint's torque is hardly better predicted than by its mean."""
_NEW_CONDITIONS, _NEGLIGIBLE = 2.0, 0.02
"""Held-out data is unlike the training logs if the error grows by this factor, and this NRMSE."""


def warnings_of(outcome: Outcome, entry: Entry) -> list[str]:
    """What speaks against the model's values, whatever its mean score."""
    found = list(entry.fitted.warnings)
    if entry.score is not None:
        poor = np.array(outcome.comparison.problem.joints)[entry.score.nrmse > _UNEXPLAINED]
        # A warning on a joint's parameter, or on a link of the same name, says something else.
        said = " ".join(warning for warning in found if "cannot be explained" in warning)
        if joints := [j for j in poor if not re.search(f" {re.escape(j)}(,| cannot)", said)]:
            found.append(
                f"The model cannot explain the held-out torque of {', '.join(joints)}. That may be "
                "mere noise, or the joint may be logged wrongly or rest throughout."
            )
    return found


def verdict(outcome: Outcome, entry: Entry) -> tuple[str, str, Tone]:
    """A headline, its explanation, and how the result rates."""
    warnings = warnings_of(outcome, entry)
    if entry.score is None or np.isnan(mean := joint_mean(entry.score.nrmse)):
        reason = "No held-out log has both positions and torques that vary."
        headline = f"The {entry.name} model is fitted, but its torque error is unknown."
        if replays := entry.own_test and entry.own_test.replays:
            error, before = (1e3 * replays.error(name) for name in (FITTED, replays.before))
            headline = f"The {entry.name} model replays unseen motion to {error:.3g} mrad."
            reason = f"Before the fit it was {before:.3g} mrad. No held-out log checks its torque."
        return headline, " ".join(filter(None, [outcome.note, *warnings, reason])), "fair"
    tone: Tone = "good" if mean < _GOOD else "fair" if mean < _FAIR else "poor"
    rating = tone.capitalize()
    if warnings and tone != "poor":
        tone, rating = "fair", "Doubtful"
    headline = (
        f"{rating} fit: the {entry.name} model has a mean NRMSE of {mean:.3f} on unseen data."
    )
    on_file, against_file = file_sentences(outcome.comparison, entry)
    if against_file and tone == "good":  # The headline's words rate the model alone.
        tone = "fair"
    sentences = [outcome.note, *warnings, *against_file, *_about_score(outcome, entry), *on_file]
    return headline, " ".join(filter(None, [*sentences, about_input(outcome.findings)])), tone


def about_input(findings: Sequence[Finding]) -> str:
    """A sentence that points to the warnings among `findings`, if there are any."""
    count = sum(finding.level == "warning" for finding in findings)
    return f"The input has {count} warning{'s' * (count > 1)} to read first." if count else ""


def about_test(tested_on: str, validated: bool) -> str:
    """A sentence on the data that gave the score."""
    if validated:
        return f"Scored on {tested_on}, which had no say in the fit."
    return (
        f"No validation log was given, so {tested_on} was held out and scored; the "
        "saved model was then fitted to everything. Another motion is a harder test."
    )


def _about_score(outcome: Outcome, entry: Entry) -> Iterator[str]:
    comparison, score = outcome.comparison, entry.score
    assert score is not None
    if start := comparison.baselines.get("start"):
        better = joint_mean(start.nrmse) < joint_mean(score.nrmse)
        remark = ", so the refit gained nothing there" * better
        yield f"The --start model has {joint_mean(start.nrmse):.3f}{remark}."
    elif "unfitted" in comparison.baselines:
        unfitted = joint_mean(comparison.baselines["unfitted"].nrmse)
        yield f"The unfitted description has {unfitted:.3f}."
    worst = int(np.nanargmax(score.nrmse))
    joint = comparison.problem.joints[worst]
    yield f"The model's worst joint is {joint}, at {score.nrmse[worst]:.3f}."
    yield about_test(outcome.tested_on, outcome.validated)
    # On the training logs' scale, as gentler motion has a larger NRMSE for the same error.
    error = joint_mean(score.rmse / comparison.problem.scale)
    if error > _NEW_CONDITIONS * entry.fold_error + _NEGLIGIBLE and not entry.fitted.warnings:
        yield (
            f"Within the training logs the error is only {entry.fold_error:.3f}, so the scored "
            "data holds motion or conditions that they lack."
        )
    if score.coverage is not None:
        yield coverage_warning(joint_mean(score.coverage), "the held-out torques")
