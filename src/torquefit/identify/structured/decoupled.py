"""Starting values from each joint's own signals, where training has nothing better."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torquefit.identify.rows import Rows
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured.scales import CREEP
from torquefit.robot.inertia import from_central

LEAST_SHARE = 0.03
"""No term starts below this share of the joint's torque, as training scales it by factors."""


class DecoupledFit(NamedTuple):
    """The diagonal of M, and viscous and Coulomb friction: each (n,) and positive."""

    inertia: np.ndarray
    viscous: np.ndarray
    coulomb: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "DecoupledFit":
        """By least squares on means over short stretches, so no acceleration is read."""
        scales, (q, qd, change, tau) = rows.scales, rows.window_means
        own = np.stack([change / scales.acceleration, qd / scales.speed, np.sign(qd)])
        pose = np.column_stack([np.sin(q), np.cos(q), np.ones(len(q))])
        shares = [
            np.linalg.lstsq(np.column_stack([own[..., j].T, pose]), column, rcond=1e-3)[0][:3]
            for j, column in enumerate((tau / scales.torque).T)
        ]
        units = scales.torque / np.stack([scales.acceleration, scales.speed, np.ones(len(shares))])
        return cls(*np.clip(np.transpose(shares), LEAST_SHARE, 1.0) * units)


def described_model(rows: Rows) -> PhysicalModel:
    """The description's model, with a rough value for each zero that a factor could not move."""
    problem, scales, decoupled = rows.problem, rows.scales, DecoupledFit.of(rows)
    model = nominal_model(problem.description, problem.setup, problem.joints)
    length = np.linalg.norm(model.tree.placement[:, :3, 3], axis=1).mean() or 0.3
    mass = 0.05 * scales.torque.min() / (9.81 * length)
    filling = from_central(mass, np.zeros(3), mass * length**2 * np.eye(3) / 4)
    friction = replace(
        model.friction,
        viscous=np.where(model.friction.viscous > 0, model.friction.viscous, decoupled.viscous),
        coulomb=np.where(model.friction.coulomb > 0, model.friction.coulomb, decoupled.coulomb),
        sharpness=1 / (CREEP * scales.speed),
    )
    rotor = np.where(model.rotor > 0, model.rotor, 0.2 * decoupled.inertia)
    return replace(model, inertia=model.inertia + filling, rotor=rotor, friction=friction)
