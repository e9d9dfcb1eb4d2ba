"""The choices for each term of a composed model, and the untrained model that they give."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from torquefit.errors import unknown
from torquefit.identify.rows import Rows
from torquefit.models.nominal import nominal_model
from torquefit.models.physical import PhysicalModel
from torquefit.models.structured import energy, forces
from torquefit.models.structured.composed import ComposedModel
from torquefit.models.structured.scales import CREEP
from torquefit.numerics.network import MLP
from torquefit.robot.inertia import from_central

LEAST_SHARE = 0.03
"""No term starts below this share of the joint's torque, as training scales it by factors."""

Inertia = Literal["analytical", "learned", "corrected", "lagrangian", "hamiltonian", "none"]
Potential = Literal["analytical", "learned", "corrected", "none"]
Losses = Literal["analytical", "learned", "corrected", "viscous", "stribeck", "network", "none"]
Actuation = Literal["analytical", "learned", "corrected"]
Residual = Literal["learned", "none"]

CHOICES = {
    "inertia": Inertia,
    "potential": Potential,
    "friction": Losses,
    "actuation": Actuation,
    "residual": Residual,
}
ERROR_SIZE = 0.2
"""A learned error starts out able to reach this share of what a wholly learned term can."""
LEAST_MOBILITY = 0.05
"""A Hamiltonian's inertia stays below 20 times what each joint's own signals suggest."""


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


@dataclass(frozen=True)
class Terms:
    """What each term is. `torquefit.parts.compose` explains the values."""

    inertia: Inertia = "analytical"
    potential: Potential = "analytical"
    friction: Losses = "analytical"
    actuation: Actuation = "analytical"
    residual: Residual = "none"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in get_args(choices):
                raise unknown(name, str(getattr(self, name)), get_args(choices))

    @property
    def analytical(self) -> tuple[str, ...]:
        """The terms with a share that comes from the robot's description."""
        names = ("inertia", "potential", "friction")
        return tuple(name for name in names if getattr(self, name) in ("analytical", "corrected"))


def untrained(
    terms: Terms, rows: Rows, rigid: PhysicalModel | None, hidden: tuple[int, ...]
) -> ComposedModel:
    """Learned errors start at zero, and wholly learned terms at `DecoupledFit` values."""
    scales, count, decoupled = rows.scales, rows.tau.shape[1], DecoupledFit.of(rows)
    rng = np.random.default_rng(rows.problem.seed)
    entries = count * (count + 1) // 2

    def network(per_joint: int, outputs: int, bias: Any = 0.0, last_scale: float = 0.0) -> MLP:
        sizes = (per_joint * count, *hidden, outputs)
        net = MLP.random(rng, sizes, last_scale=last_scale, bias_scale=0.3)
        return replace(net, biases=(*net.biases[:-1], net.biases[-1] + bias))

    def size(choice: str) -> float:
        return ERROR_SIZE if choice == "corrected" else 1.0

    conservative: list[energy.Conservative] = []
    root = np.diag(np.sqrt(decoupled.inertia))
    if terms.inertia == "learned":
        conservative.append(energy.CholeskyInertia(network(2, entries), root))
    elif terms.inertia == "corrected" and rigid:
        # Half the rotors' inertia moves into the learned term, which can then lower M as well.
        rigid = replace(rigid, rotor=rigid.rotor / 2)
        root = np.linalg.cholesky(rigid.rotor_matrix() + 1e-3 * root**2)
        conservative.append(energy.CholeskyInertia(network(2, entries), root))
    elif terms.inertia == "hamiltonian":
        inverse = energy.CholeskyInertia(network(2, entries), np.linalg.inv(root))
        conservative.append(energy.Hamiltonian(inverse, LEAST_MOBILITY))
    elif terms.inertia == "lagrangian":
        slopes = np.column_stack([np.tile(np.eye(count), (2, 1)), np.zeros(2 * count)])
        units = network(2, slopes.size, np.sqrt(2) * slopes.ravel(), last_scale=0.05)
        typical = 2 * np.max(decoupled.inertia * scales.speed**2)
        conservative.append(energy.ConvexLagrangian(units, root, np.asarray(typical)))
    if terms.potential in ("learned", "corrected"):
        strongest = scales.torque.max()
        reach = np.tile(np.sqrt(scales.torque / strongest), 2)
        height = np.asarray(size(terms.potential) * strongest)
        conservative.append(energy.NetworkPotential(network(2, 1), height, reach, np.zeros(count)))

    losses: list[Any] = []
    if terms.friction in ("viscous", "stribeck"):
        start = {"viscous": decoupled.viscous}
        if terms.friction == "stribeck":
            start |= {"coulomb": decoupled.coulomb, "stribeck": 0.1 * decoupled.coulomb}
            start |= {"stribeck_speed": 0.3 * scales.speed}
        losses.append(forces.PassiveFriction(start, dict.fromkeys(start, np.zeros(count))))
    elif terms.friction == "learned":
        losses.append(forces.NetworkFriction(network(4, count, 1.0), decoupled.coulomb))
    elif terms.friction in ("network", "corrected"):
        losses.append(forces.NetworkLoss(network(4, count), size(terms.friction) * scales.torque))

    actuation: Any = None
    if terms.actuation == "corrected":
        actuation = forces.InputMatrix(network(2, 2 * entries))
    elif terms.actuation == "learned":
        actuation = forces.NetworkActuation(network(5, count))
    residual = None
    if terms.residual == "learned":
        reach = (1.0 if terms.inertia == "none" else ERROR_SIZE) * scales.torque
        residual = forces.OutputResidual(network(5, count), np.zeros((5, count)), reach)
    return ComposedModel(
        rows.problem.joints,
        scales,
        rigid,
        terms.analytical,
        tuple(conservative),
        tuple(losses),
        actuation,
        residual,
        definite=terms.inertia != "none",
    )
