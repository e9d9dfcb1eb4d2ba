"""The sums of inertial parameters that torques can reveal, whatever the motion."""

from dataclasses import dataclass

import numpy as np

from torquefit.estimation.runs import Run
from torquefit.identify.physical.linearise import Linearisation
from torquefit.logs.motion import Motion
from torquefit.mechanics.loops import Closure, closes
from torquefit.numerics.arrays import JointRows

# The literature's convention: keep these of each body and fold its others into the parent's.
_KEPT_FIRST = ("izz", "ixx", "ixy", "ixz", "iyz", "iyy", "mx", "my", "mz", "mass", "rotor")
_HALVINGS = 12


@dataclass(frozen=True)
class Regrouping:
    """One base parameter: `combination`, (P,), times the parameters."""

    formula: str
    combination: np.ndarray
    unit: str


def regroupings(linearisation: Linearisation) -> list[Regrouping]:
    """The base parameters, from the regressor's dependent columns over random motion."""
    parameters, joints = linearisation.parameters, len(linearisation.model.joints)
    rows = 100
    motion = Motion(*np.random.default_rng(0).normal(size=(7, rows, joints)))
    if closure := linearisation.model.tree.closure:
        motion = motion._replace(q=_where_closed(closure, motion.q))
    zeros = np.zeros(rows)
    # Only the sensitivities count, so any torque that varies will do.
    run = Run(zeros, zeros, motion, motion.qdd, zeros == 0, zeros.astype(int))
    unloaded = parameters.using("load")
    normal = linearisation.normal(np.where(unloaded, 0.0, parameters.values), [run])
    gram = normal.system(np.ones(joints))[0]

    def preference(column: int) -> tuple[bool, int, int]:
        entry = parameters.entries[column]
        return entry.key == "rotor", entry.index, _KEPT_FIRST.index(entry.key)

    columns = sorted(np.flatnonzero(parameters.having("inertia", "rotor")).tolist(), key=preference)
    gram = gram[np.ix_(columns, columns)]
    # Gaussian elimination in the preferred order: a column that the earlier ones explain has no
    # pivot left. The tolerance also absorbs a π/2 that a description rounded to a few digits.
    left, kept = gram.copy(), []
    for column in range(len(columns)):
        if left[column, column] > 1e-6 * gram[column, column] + 1e-9 * gram.diagonal().max():
            kept.append(column)
            left -= np.outer(left[:, column], left[column]) / left[column, column]
    factors = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept])

    groups = []
    for lead, row in zip(kept, factors, strict=True):
        combination = np.zeros(len(parameters.values))
        combination[columns] = row
        formula = parameters.names[columns[lead]]
        for other in np.flatnonzero(np.abs(row) > 2e-4):
            if other != lead:
                size = f"{abs(row[other]):.3g} "
                sign = "+" if row[other] > 0 else "−"
                formula += (
                    f" {sign} {'' if size == '1 ' else size}{parameters.names[columns[other]]}"
                )
        groups.append(Regrouping(formula, combination, parameters.entries[columns[lead]].unit))
    return groups


def _where_closed(closure: Closure, offsets: JointRows) -> JointRows:
    """Postures at `offsets` from the described one, each drawn towards that until it closes."""
    home = closure.home[: offsets.shape[1]]
    for _ in range(_HALVINGS):
        offsets = np.where(closes(closure, home + offsets)[:, None], offsets, offsets / 2)
    return home + offsets
