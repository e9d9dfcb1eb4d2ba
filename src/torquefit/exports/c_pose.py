"""Calibrated forward kinematics as a function of a C package."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from torquefit.exports.c_functions import SAMPLES, CArray, CFunction
from torquefit.models.calibrated import CalibratedKinematics, PoseConditions
from torquefit.models.physical import PhysicalModel


def pose_function(kinematics: CalibratedKinematics, physical: PhysicalModel | None) -> CFunction:
    """`physical` is that of the package. A change of its payload changes the sag as well."""
    rng, shape = np.random.default_rng(0), (SAMPLES, len(kinematics.joints))
    inputs = {
        "q": CArray(f"position [rad] of {', '.join(kinematics.joints)}", rng.uniform(-1, 1, shape))
    }
    if "backlash" in kinematics.terms:
        doc = "1 or -1 by the way in which each joint last moved; 0 for the middle of the play"
        inputs["direction"] = CArray(doc, rng.choice([-1.0, 0.0, 1.0], shape))
    if kinematics.terms.keys() & {"expansion", "drift"}:
        doc = f"[degrees Celsius]; {kinematics.temperature:.1f} if it is not measured"
        inputs["temperature"] = CArray(doc, rng.uniform(15, 35, SAMPLES))

    def pose(settings: dict[str, Any], q: Any, **conditions: Any) -> dict[str, Any]:
        model = kinematics
        if physical and physical.payload_link == model.physical.payload_link:
            change = settings["payload"] - physical.payload
            model = model.with_payload(model.physical.payload + change)
        bodies = model.bodies(q, PoseConditions(**conditions), jnp)
        rotation, position = model.link(bodies, model.frame)
        seen = model.view(bodies).then(model.marker(bodies, 0))
        marker = (seen.inverse() if model.inverse else seen).position
        return {"position": position, "rotation": rotation, "marker": marker}

    return CFunction(
        "pose",
        f"The calibrated pose of link '{kinematics.frame}' at rest, sag included.",
        pose,
        inputs,
        {
            "position": "in the root link's frame [m]",
            "rotation": "from the link's frame to the root link's",
            "marker": "x, y and z of the first marker, as the instrument would report them [m]",
        },
    )
