"""How well a model explains a walk, by measures that need no contact force."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from torquefit.codegen import native
from torquefit.errors import InputError
from torquefit.estimation.posterior import Posterior, Value
from torquefit.identify.legged.balance import Balance, windows
from torquefit.identify.legged.fit import LeggedFit
from torquefit.identify.legged.walks import Walk
from torquefit.mechanics.joints import FREE_VELOCITIES
from torquefit.mechanics.kinematics import body_poses
from torquefit.robot.inertia import change_frame

_UNTRUSTED = 100.0
"""In the force balance, the trunk's equations are so uncertain that the legs' alone give f."""
_FAR_BETTER = 0.6
"""An error that falls to this share does not do so by chance."""


@dataclass(frozen=True)
class WalkReplay:
    """One walk under one model, by window.

    Attributes:
        down: (rows, feet) whether the foot touches, at each row of the walk.
        lift: (windows, feet) its upward force by the leg's equations, in N.
        left: (windows, 3) the force on the trunk that these forces leave unexplained, in N.
        error: (windows, k) the imbalance, projected onto the motions that the feet leave free.
        torque: (windows, k) the logged torque, projected likewise.
    """

    walk: Walk
    time: np.ndarray
    down: np.ndarray
    lift: np.ndarray
    left: np.ndarray
    error: np.ndarray
    torque: np.ndarray


@dataclass(frozen=True)
class LeggedScore:
    """Root-mean-square errors over some walks."""

    replays: Sequence[WalkReplay]

    @property
    def nrmse(self) -> float:
        """The contact-projected error over the contact-projected torque."""
        error, torque = (
            sum(np.square(getattr(each, key)).sum() for each in self.replays)
            for key in ("error", "torque")
        )
        return float(np.sqrt(error / torque))

    @property
    def force_balance(self) -> float | None:
        """Of one component of the force on the trunk, in N; None if the robot never stands."""
        left = [each.left for each in self.replays if not each.walk.held]
        return float(np.sqrt(np.mean(np.square(np.vstack(left))))) if left else None

    def facts(self) -> dict[str, float | None]:
        """For metrics.json."""
        return {"mean_nrmse": self.nrmse, "force_balance": self.force_balance}


def score(
    balance: Balance, values: np.ndarray, walks: Sequence[Walk], like: LeggedScore | None = None
) -> LeggedScore:
    """The errors at `values`, with the contacts of `like` so that two models compare fairly."""
    replays = []
    for index, walk in enumerate(walks):
        rows, (mean, middle) = balance.rows(values, walk), windows(walk)
        contacts = like.replays[index].down if like else balance.contacts(rows)
        alike = np.full(len(balance.size), balance.variance()[FREE_VELOCITIES:].min())
        free = balance.solved(rows, balance.widened(walk, contacts), alike)[0]
        down = np.full_like(contacts, not walk.held)
        whole, forces = balance.solved(rows, down, balance.variance(_UNTRUSTED))
        left, error, torque = (
            mean @ np.einsum("rij,rj->ri", *pair)
            for pair in (
                (whole[:, :3], rows.imbalance),
                (free, rows.imbalance),
                (free, rows.torque),
            )
        )
        lift = mean @ np.einsum("rfi,ri->rf", forces[..., :3], walk.up)
        replays.append(WalkReplay(walk, walk.time[middle], contacts, lift, left, error, torque))
    return LeggedScore(replays)


def check_heading(balance: Balance, walks: Sequence[Walk]) -> None:
    """Refuse a log whose IMU or pose explains the torques far better if turned about the vertical.

    Gravity shows whether a sensor is tilted, but not which way it faces.
    """
    values = balance.parameters.values
    for walk in (each for each in walks if each.moves_by in ("IMU", "pose") and not each.held):
        up, own = walk.up.mean(axis=0), score(balance, values, [walk])
        axis = np.sign(up) * (np.abs(up) == np.abs(up).max())
        turns = {
            x: Rotation.from_rotvec(x * axis, degrees=True).as_matrix() for x in (90, 180, -90)
        }
        errors = {x: score(balance, values, [walk.turned(turns[x])], own).nrmse for x in turns}
        if errors[angle := min(errors, key=errors.__getitem__)] < _FAR_BETTER * own.nrmse:
            remedy = "Name a link or site with the IMU's axes as imu under [base]."
            raise InputError(
                f"{walk.source}: the axes of its {walk.moves_by} seem to be turned by {angle}° "
                f"about the vertical: the error then falls from {own.nrmse:.0%} to "
                f"{errors[angle]:.0%}. "
                + (remedy if walk.moves_by == "IMU" else "Log the pose of the trunk's own frame.")
            )


def whole_robot(fit: LeggedFit, posterior: Posterior) -> dict[str, Value]:
    """The total mass, and the centre of mass in the trunk's frame in the walks' usual posture."""
    model, parameters = fit.balance.model.physical, fit.balance.parameters
    usual = np.median(np.vstack([walk.q[walk.use] for walk in fit.walks]), axis=0)
    poses = native.function(lambda q: body_poses(model.tree, q))(np.r_[np.eye(7)[6], usual])
    moved = [change_frame(np.vstack([np.column_stack(pose), np.eye(4)[3]])) for pose in poses]
    # The mass and the first moments of the whole, as sums over all inertial parameters.
    sums = np.hstack([*moved, np.einsum("bij,bjk->ik", moved, model.payload_map)])[:4]
    own = np.flatnonzero(parameters.having("inertia", "payload"))
    names = [parameters.names[index] for index in own]
    now, start = sums @ fit.values[own], sums @ parameters.values[own]
    slopes = np.vstack([sums[0], (sums[1:] - np.outer(now[1:] / now[0], sums[0])) / now[0]])
    found = {}
    for row, (key, unit) in enumerate(zip(("mass", "cx", "cy", "cz"), ("kg", *"mmm"), strict=True)):
        value = posterior.of(dict(zip(names, slopes[row], strict=True)), unit)
        after, before = (float(x[row] / (x[0] if row else 1)) for x in (now, start))
        found[f"total.{key}"] = value._replace(value=after, start=before)
    return found
