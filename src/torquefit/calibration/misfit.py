"""The misfit test for poses: what a calibration leaves, by the instrument's axes and by joint."""

from dataclasses import replace

import numpy as np

from torquefit.calibration.described import joint_names
from torquefit.calibration.noise import joint_effects
from torquefit.calibration.poses import Poses
from torquefit.calibration.scores import carried_by, centres, marker_frames
from torquefit.calibration.solve import KinematicEstimate, whitened
from torquefit.estimation.misfit import Misfit, misfit_of


def joint_shares(estimate: KinematicEstimate, poses: Poses) -> tuple[np.ndarray, np.ndarray]:
    """(rows, bodies) a = uᵀ Σ⁻¹ e, each joint's share of the error e, and its variance uᵀ Σ⁻¹ u."""
    whitening = estimate.whitening(poses)
    effects = whitening @ joint_effects(estimate.model, poses)[:, : estimate.noise.size]
    deviations = whitened(whitening, estimate.errors(poses))[0]
    return np.einsum("rij,ri->rj", effects, deviations), np.square(effects).sum(axis=1)


def pose_misfit(estimate: KinematicEstimate, poses: Poses, gain: float = 1.0) -> Misfit:
    """Of x, y and z, and of the error that each joint would need to explain a row.

    `gain` is by what factor the calibration has reduced the error.
    """
    # The test asks whether stretches of rows agree, so each must be drawn from all of them.
    order = np.random.default_rng(0).permutation(len(poses))
    model, poses = estimate.model, poses.rows(order)
    shares, variances = joint_shares(estimate, poses)
    # A joint whose axis runs through the marker has no effect on it.
    bodies = np.flatnonzero(carried_by(model).any(axis=0) & (variances.min(axis=0) > 0))
    shares, variances = shares[:, bodies], variances[:, bodies]
    left = np.hstack(
        [estimate.errors(poses)[:, :3], shares / np.sqrt(variances * variances.mean(axis=0))]
    )
    strain = model.strain(poses.q, conditions := poses.conditions(model.temperature))
    # A position that held the row's own noise would be followed by the error, which holds it too.
    position, nothing = (
        marker_frames(estimate.residual.start, poses).position,
        np.zeros((len(poses), 3)),
    )
    for label, centre in centres(position, poses.point).items():
        position[poses.point == label] = centre
    signals = {
        "its position": np.hstack([position, strain.position[:, bodies]]),
        "its direction of approach": np.hstack([nothing, strain.direction[:, bodies]]),
        "its load": np.hstack([nothing, strain.torque[:, bodies]]),
        **{joint: poses.q[:, model.joints.index(joint)] for joint in model.moving},
        "the order of the rows": order,
        "the temperature": np.asarray(conditions.temperature),
        "the payload": np.asarray(conditions.payload),
    }
    outputs = [*"xyz", *(joint_names(model.tree)[body] for body in bodies)]
    scale = gain * np.sqrt(np.mean(left**2, axis=0))
    return misfit_of(outputs, left, signals, scale, in_time=False)


def pooled(misfit: Misfit) -> Misfit:
    """For errors in deviations of the noise, as one output. It is as systematic as the worst."""
    worst = int(np.argmax(misfit.inflation))
    own = {key: value[worst : worst + 1] for key, value in vars(misfit).items()}
    share = own["systematic"] / np.maximum(own["size"], np.finfo(float).tiny)
    return replace(Misfit(**own), size=np.ones(1), systematic=share)
