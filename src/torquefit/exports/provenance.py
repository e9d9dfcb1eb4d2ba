"""What an export says of itself: which model it is, and how good that is."""

import hashlib
from importlib.metadata import version
from typing import NamedTuple

import jax
import numpy as np

from torquefit.storage.model_file import ModelFile


class Provenance(NamedTuple):
    """`version` changes with any number in the model. `nrmse` is None without a score."""

    name: str
    family: str
    version: str
    nrmse: float | None
    scored_on: str
    generator: str
    position_error: float | None = None

    @classmethod
    def of(cls, stored: ModelFile) -> "Provenance":
        about, digest = stored.about, hashlib.sha256()
        for leaf in jax.tree.leaves((stored.model, stored.kinematics)):
            digest.update(np.asarray(leaf, float).tobytes())
        name = stored.robot.name if stored.robot else ", ".join(about.get("outputs", ["robot"]))
        logs = ", ".join((about.get("validation") or {}).get("logs", ()))
        scored_on = about.get("scored_on") or logs or "rows held out of the training logs"
        if "watch" in about:
            scored_on += ", before its friction was tracked"
        score, generator = about.get("mean_nrmse"), f"torquefit {version('torquefit')}"
        servo = about.get("mean_position_error")
        if about.get("score_outdated"):
            score = servo = None
        return cls(name, stored.family, digest.hexdigest()[:12], score, scored_on, generator, servo)

    def __str__(self) -> str:
        score = "It has no score on recorded data."
        if self.nrmse is not None:
            score = f"As fitted, its mean NRMSE is {self.nrmse:.3g} on {self.scored_on}."
        elif self.position_error is not None:
            score = f"Its mean position error is {self.position_error:.3g} rad on {self.scored_on}."
        return f"The {self.family} model of {self.name}, version {self.version}. {score}"
