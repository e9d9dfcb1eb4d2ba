"""A fit's conclusion in words: its score, and all that speaks against trusting it."""

from collections.abc import Iterator, Sequence

import numpy as np

from torquefit.estimation.free_runs import FITTED
from torquefit.estimation.posterior import Posterior
from torquefit.estimation.verdict import Step, Verdict, ranked
from torquefit.exports.fitted import falls_short
from torquefit.identify.comparison import Entry
from torquefit.identify.physical.prospect import SECONDS
from torquefit.identify.scoring import Score, joint_mean
from torquefit.logs.recording import Finding
from torquefit.models.hybrid.interval import coverage_warning
from torquefit.report import steps
from torquefit.report.files import file_sentences
from torquefit.report.fit_tables import Outcome

_GOOD, _FAIR = 0.25, 0.6
"""Mean NRMSE. Textbook least squares reaches about the first on an industrial arm."""
_UNEXPLAINED = 0.9
"""With this NRMSE, a joint's torque is hardly better predicted than by its mean."""
_AT_THE_NOISE = 1.2
"""An error within this multiple of the noise leaves nothing to explain."""
_NEW_CONDITIONS, _NEGLIGIBLE = 2.0, 0.02
"""Held-out data is unlike the training logs if the error grows by this factor, and this NRMSE."""


def verdict(outcome: Outcome, entry: Entry) -> Verdict:
    """The grade of the joints that move, and what the fit found for and against its values."""
    comparison, found = outcome.comparison, entry.fitted.findings
    if entry.score is None or comparison.held is None or np.isnan(joint_mean(entry.score.nrmse)):
        reason = "No held-out log has both positions and torques that vary."
        score = f"the {entry.name} model is fitted, but its torque error is unknown"
        if replays := entry.own_test and entry.own_test.replays:
            error, before = (1e3 * replays.error(name) for name in (FITTED, replays.before))
            score = f"the {entry.name} model replays unseen motion to {error:.3g} mrad"
            reason = f"Before the fit it was {before:.3g} mrad. No held-out log checks its torque."
        advice = ranked(_steps(outcome, entry, found))
        return Verdict(None, score, found, (outcome.note, reason), advice)
    joints, lively = np.array(comparison.problem.joints), comparison.held.lively
    lively = lively & ~_only_noise(entry)
    lively = lively | np.isnan(entry.score.nrmse[lively]).all()
    errors = np.where(lively, entry.score.nrmse, np.nan)
    mean = joint_mean(errors)
    named = [joint for each in found if each.kind == "joint-left-out" for joint in each.joints]
    if poor := tuple(
        joint for joint in joints[errors > _UNEXPLAINED].tolist() if joint not in named
    ):
        evidence = f"The model cannot explain the held-out torque of {', '.join(poor)}."
        fix = "That may be mere noise; check the log with `torquefit inspect`."
        found = (*found, Finding("unexplained", "warning", "the fit", evidence, fix, poor))
    score = f"the {entry.name} model has a mean NRMSE of {mean:.3f} on unseen data"
    if not lively.all():
        score += f", without the resting or unloaded {', '.join(joints[~lively])}"
    on_file, against_file = file_sentences(comparison, entry)
    remarks = (*against_file, *_about_score(outcome, entry, errors), *on_file)
    return Verdict(
        "good" if mean < _GOOD else "fair" if mean < _FAIR else "poor",
        _weighed(outcome, entry) + score,
        found,
        (outcome.note, *remarks, about_input(outcome.findings)),
        ranked([*_for_the_error(outcome, entry, lively), *_steps(outcome, entry, found)]),
    )


def _only_noise(entry: Entry) -> np.ndarray:
    """(n,) the joints whose torque is lost in its noise, as on an upright axis without friction."""
    assert entry.score is not None
    posterior, unexplained = Posterior.from_facts(entry.fitted.details), entry.score.nrmse > _FAIR
    if not (posterior and posterior.misfit and len(posterior.misfit.noise) == len(unexplained)):
        return np.zeros_like(unexplained)
    return unexplained & (entry.score.rmse < _AT_THE_NOISE * posterior.misfit.noise)


def _for_the_error(outcome: Outcome, entry: Entry, lively: np.ndarray) -> Iterator[Step]:
    """The parts of the held-out error: new conditions, a missing effect, noise, and the format."""
    call, comparison, score = steps.Call.present(), outcome.comparison, entry.score
    assert score is not None
    design = ["--criterion", "random", "--duration", "120"]
    if (posterior := Posterior.from_facts(entry.fitted.details)) and entry.fitted.model.physical:
        design = _aimed(call)
    error = _on_training_scale(outcome, score)
    if error > entry.fold_error + _NEGLIGIBLE:
        yield steps.record_more(call, design, entry.fold_error, error)
    if posterior and (misfit := posterior.misfit) and len(misfit.size) == len(lively):
        errors = np.where(lively, score.rmse, np.nan)
        if not misfit.is_noise and "hybrid" not in [each.name for each in comparison.entries]:
            command = call.again("--model", "hybrid", without=("model", "only", "start"))
            yield steps.add_effect("Fit the hybrid model.", misfit, errors, command)
        gain = steps.gain_of(np.square(misfit.noise / errors), errors / misfit.scale)
        if joint_mean(score.nrmse[lively]) >= _GOOD:
            cause = "the torque is noisy beside what this motion takes"
            reason = (
                f"Noise, which no model predicts, causes {gain:.0%} of the error. Larger "
                "torques stand out from it."
            )
            commands = steps.record(call, design)
            yield Step("Record a faster and wider motion.", reason, commands, gain, cause)
    if (robot := comparison.problem.robot) and robot.document.format == "mjcf":
        file = entry.exports["mjcf"].score if "mjcf" in entry.exports else None
        if file and falls_short(*(means := [joint_mean(x.nrmse) for x in (file, score)])):
            yield steps.take_plugin(call, "robot.xml", 1 - means[1] / means[0])


def _aimed(call: steps.Call) -> list[str]:
    """The options of `excite` for a motion that adds most to what the fit knows."""
    return ["--model", call.model, "--duration", str(SECONDS)]


def _steps(outcome: Outcome, entry: Entry, found: Sequence[Finding]) -> Iterator[Step]:
    """For the input, the values and the score."""
    call, details = steps.Call.present(), entry.fitted.details
    yield from steps.mend_input(call, [*outcome.findings, *found])
    names = details.get("determinable")
    if names is None:  # The closed loop has no forecast.
        names = [name for name, x in details.get("parameters", {}).items() if x["from"] == "prior"]
        names = [name for name in names if name.endswith((".viscous", ".coulomb", ".rotor"))]
    yield from steps.determine(call, names, _aimed(call))
    yield from steps.validate(call, ("--criterion", "random"))


def _on_training_scale(outcome: Outcome, score: Score) -> float:
    """The mean NRMSE by the training logs' spread, as gentler motion has a larger one."""
    return joint_mean(score.rmse / outcome.comparison.problem.scale)


def _weighed(outcome: Outcome, entry: Entry) -> str:
    """The start of the headline if the fit was asked for the payload: its mass and its error."""
    payload = entry.fitted.details.get("payload")
    if not payload or not any(
        "payload" in name for name in outcome.comparison.problem.setup.fit.only
    ):
        return ""
    if payload["standard_error"] is None:
        return "the logs do not determine the payload's mass, and "
    return f"the payload weighs {payload['mass']:.3g} ± {payload['standard_error']:.2g} kg, and "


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


def _about_score(outcome: Outcome, entry: Entry, errors: np.ndarray) -> Iterator[str]:
    comparison, score = outcome.comparison, entry.score
    assert score is not None
    if start := comparison.baselines.get("start"):
        better = joint_mean(start.nrmse) < joint_mean(score.nrmse)
        remark = ", so the refit gained nothing there" * better
        yield f"The --start model has {joint_mean(start.nrmse):.3f}{remark}."
    elif "unfitted" in comparison.baselines:
        unfitted = joint_mean(comparison.baselines["unfitted"].nrmse)
        yield f"The unfitted description has {unfitted:.3f}."
    worst = int(np.nanargmax(errors))
    joint = comparison.problem.joints[worst]
    yield f"The model's worst joint is {joint}, at {score.nrmse[worst]:.3f}."
    yield about_test(outcome.tested_on, outcome.validated)
    if _on_training_scale(outcome, score) > _NEW_CONDITIONS * entry.fold_error + _NEGLIGIBLE:
        yield (
            f"Within the training logs the error is only {entry.fold_error:.3f}, so the scored "
            "data holds motion or conditions that they lack."
        )
    if score.coverage is not None:
        yield coverage_warning(joint_mean(score.coverage), "the held-out torques")
