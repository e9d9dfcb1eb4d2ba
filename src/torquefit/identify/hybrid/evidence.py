"""What the user is told about a hybrid model's learned part."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torquefit.models.hybrid.guarded import HybridModel
from torquefit.models.hybrid.structures import SurrogateCorrection
from torquefit.tables import Table


@dataclass(frozen=True)
class FoldScores:
    """Results on held-out folds.

    Attributes:
        physical: (n,) the NRMSE without the network; `hybrid` with it.
        share: (n,) the learned torque's RMS over the measured torque's standard deviation.
        fade: The mean fade.
    """

    physical: np.ndarray
    hybrid: np.ndarray
    share: np.ndarray
    fade: float


def describe(
    model: HybridModel, evidence: FoldScores
) -> tuple[tuple[str, ...], tuple[Table, ...], dict[str, Any]]:
    """The notes, tables and details of a `Fitted`."""
    guard, kept = model.guard, model.correction is not None
    weight = {"gain": ("Gain", guard.gain)}
    if isinstance(model.correction, SurrogateCorrection):
        weight = {"gamma": ("γ", 1 - guard.gain)}
    columns = {
        "physical_nrmse": ("Physical NRMSE", evidence.physical),
        "hybrid_nrmse": ("With the network", evidence.hybrid),
        **weight,
        "learned_share": ("Learned share", evidence.share),
        "torque_bound": ("Bound [Nm]", guard.bound),
        "rate_bound": ("Rate bound [Nm/s]", guard.rate),
        "interval_at_rest": ("90% at rest [± Nm]", model.interval.resting),
        "interval_in_motion": ("90% in motion [± Nm]", model.interval.moving),
    }
    titles, values = zip(*columns.values(), strict=True)
    table = Table(
        "The learned part, on held-out folds of the training logs",
        ("Joint", *titles),
        list(zip(model.joints, *values, strict=True)),
        "The learned share is the RMS of the learned torque over the standard deviation of the "
        "measured one. For any motion, the model stays within the bound of its physical part.",
    )
    details: dict[str, Any] = {"fell_back": not kept, "mean_fade": evidence.fade}
    for key, (_, column) in columns.items():
        details[key] = dict(zip(model.joints, np.asarray(column).tolist(), strict=True))
    return _notes(model, evidence), (table,), details


def _notes(model: HybridModel, evidence: FoldScores) -> tuple[str, ...]:
    scores = f"NRMSE {evidence.hybrid.mean():.3g} against {evidence.physical.mean():.3g} without it"
    if model.correction is None:
        notes = [
            "Fell back to the physical model: the network did not reliably beat it on the "
            f"training folds ({scores}). Longer and more varied logs give it more to learn from."
        ]
    else:
        notes = [
            f"On the training folds the network gives {scores}. Its torque is bounded, and fades "
            "to zero away from the logged poses, speeds and loads."
        ]
        if idle := [j for j, gain in zip(model.joints, model.guard.gain, strict=True) if not gain]:
            notes.append(f"The network is switched off on {', '.join(idle)}.")
    return tuple(notes)
