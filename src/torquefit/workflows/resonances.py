"""The modes in which a fitted robot rings, for shaping its moves."""

import numpy as np
from scipy.linalg import eigh

from torquefit.control.design import flexible_joint_model
from torquefit.control.feedforward import link_encoders
from torquefit.control.margins import poles_of
from torquefit.control.tuning import LinearisedArm, choose_gains, notch_of
from torquefit.logs.motion import Motion
from torquefit.motion.chain import Chain
from torquefit.motion.shaping import Modes, ModesAlong
from torquefit.storage.model_file import ModelFile

_LOWEST, _HIGHEST = 2 * np.pi * np.array([0.5, 100])
"""In rad/s. No position loop passes on a faster vibration, and a slower one is a drift."""
_RINGS = 0.5
"""A mode with more than this share of critical damping is gone within its first swing."""


def modes_along(stored: ModelFile, chain: Chain) -> ModesAlong | None:
    """The links on their gears, the loop of any stated gains, and anything else that rings."""
    keys, joints = ("frequency", "frequency_error", "damping_ratio"), stored.model.joints
    rings = np.reshape([[x[key] for key in keys] for x in stored.about.get("ringing", ())], (-1, 3))
    dynamics, control = flexible_joint_model(stored.model, stored.setup), stored.setup.control
    if dynamics.elasticity is None and not len(rings):
        return None
    chosen = np.array([[own == name for own in joints] for name in chain.joints], float)
    locks = np.array([stored.setup.joint(name).lock or 0.0 for name in joints]) * ~chosen.any(0)
    facts = stored.about.get("elasticity") or {}
    errors = np.array([facts.get(name, {}).get("stiffness_error") or 0.0 for name in joints])

    def along(q: np.ndarray, direction: np.ndarray) -> Modes:
        own, others = [np.zeros((4, 0))], [rings.T * [[2 * np.pi], [2 * np.pi], [1]]]
        if dynamics.elasticity:
            still = np.zeros((2, len(q), len(joints)))
            poses = LinearisedArm.of(dynamics, Motion(q @ chosen + locks, *still))
            own += [
                _of_gears(poses, row, way, errors) for row, way in enumerate(direction @ chosen)
            ]
            if control.position_gain and control.velocity_gain:
                plant = poses.linear(len(q) - 1, link_encoders(control, stored.model))
                gains = choose_gains(poses, control)
                poles = poles_of(plant, gains, notch_of(control, joints), control)
                poles = poles[poles.imag > 0]
                others.append(np.array([abs(poles), 0 * poles.real, -poles.real / abs(poles)]))
        # Nothing says how much a move excites the others, so they count as the strongest gear's.
        gears, rest = np.hstack(own), np.hstack(others)
        rest = np.vstack([rest, np.full(rest.shape[1], gears[3].max(initial=0.0) or 1.0)])
        modes = np.hstack([gears, rest])
        return Modes(
            *modes[:, (modes[0] > _LOWEST) & (modes[0] < _HIGHEST) & (abs(modes[2]) < _RINGS)]
        )

    return along


def _of_gears(poses: LinearisedArm, row: int, way: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The fields of `Modes` with the motors held, for a move along `way`.

    For a shape φ with φᵀ K φ = 1, ω⁻² = φᵀ M φ, and ∂ω/∂kᵢ = ω φᵢ² / 2.
    """
    gears, mass = poses.dynamics.elasticity, poses.link_mass[row]
    assert gears is not None
    bending = poses.dynamics.uncoupling[:, gears.elastic]
    inverse_squares, shapes = eigh(
        bending.T @ mass @ bending, np.diag(gears.stiffness[gears.elastic])
    )
    frequency = np.maximum(inverse_squares, 1e-12) ** -0.5
    error = frequency / 2 * np.linalg.norm(errors[gears.elastic, None] * shapes**2, axis=0)
    size = np.abs(way @ mass @ bending @ shapes) * np.linalg.norm(shapes, axis=0)
    return np.array(
        [frequency, error, gears.damping[gears.elastic] @ shapes**2 * frequency / 2, size]
    )
