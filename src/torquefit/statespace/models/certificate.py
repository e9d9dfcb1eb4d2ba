"""Search for the unknowns of a stability condition, and check them without trusting the solver."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from torquefit.statespace.models import conditions
from torquefit.statespace.models.conditions import Witness
from torquefit.statespace.models.core import StateSpace

MAX_SIZE = 100
"""The most states and neurons for which the semidefinite programme is solved."""
_ROUNDING = 1e-10

CLAIMS = {
    "iss": "Theorem 5.2.3 (input-to-state stable)",
    "gas": "Theorem 5.2.4 (globally asymptotically stable)",
    "sector": "Sector condition (contracting, so input-to-state stable)",
    "staged": "Sector condition on the stages (contracting, so input-to-state stable)",
}


@dataclass(frozen=True)
class Verdict:
    """Whether `condition` holds at the step asked for.

    If it does, `witness` proves it for all steps between rows in `steps` (shortest, longest), in s.
    If not, `reason` says why.
    """

    condition: str
    witness: Witness | None = None
    steps: tuple[float, float] | None = None
    reason: str = ""

    @property
    def holds(self) -> bool:
        return self.witness is not None


def proves(model: StateSpace, witness: Witness, step: float) -> bool:
    """Whether `witness` satisfies its condition strictly, for rows `step` seconds apart."""
    lyapunov, multipliers = np.asarray(witness.lyapunov), np.asarray(witness.multipliers)
    formed = np.array_equal(lyapunov, lyapunov.T * conditions.coupling(model))
    if conditions.obstacle(model, witness.condition) or not formed:
        return False
    values = np.asarray(conditions.eigenvalues(model, witness, step / model.substeps))
    if not np.isfinite(values).all() or not multipliers.min() > 0:
        return False
    sizes = np.linalg.eigvalsh(lyapunov)
    margins = values.max(axis=-1) + _ROUNDING * np.abs(values).max(axis=-1)
    return bool(sizes[0] > _ROUNDING * sizes[-1] > 0 and np.all(margins < 0))


def examine(
    model: StateSpace, condition: str, step: float, known: Witness | None = None
) -> Verdict:
    """Try `condition` for rows `step` seconds apart; first with the `known` matrices, if any."""
    if reason := conditions.obstacle(model, condition) or _unstable_core(model):
        return Verdict(condition, reason=reason)
    theorem = condition in ("iss", "gas")
    witness = None
    if known is not None and len(known.multipliers) == conditions.neurons(model, condition):
        witness = Witness(condition, known.lyapunov, known.multipliers)
    if witness is None or not proves(model, witness, step):
        size = model.states + conditions.neurons(model, condition)
        if size > MAX_SIZE and not theorem:
            return Verdict(condition, reason=f"{size} states and neurons are over {MAX_SIZE}")
        witness = (_solve_theorem if theorem else _solve_sector)(model, condition, step)
    if witness is None or not proves(model, witness, step):
        return Verdict(condition, reason="no matrices that satisfy it were found")
    if condition == "staged" or not proves(model, witness, 0.0):
        return Verdict(condition, witness, (step, step))
    return Verdict(condition, witness, (0.0, _longest_step(model, witness, step)))


def _unstable_core(model: StateSpace) -> str | None:
    """Every condition covers the case of neurons with no slope, or the least that they have."""
    network = model.dynamics.network
    may_be_flat = network is None or conditions.SLOPES[network.activation][0] <= 0
    rate = float(conditions.largest_real_part(model))
    if may_be_flat and not rate < 0:
        return f"the linear core has an eigenvalue with real part {rate:.3g}/s"
    return None


def _longest_step(model: StateSpace, witness: Witness, step: float) -> float:
    """The matrices are convex in the step, so they hold up to a limit; bisect for it."""
    if model.adaptive:
        return np.inf
    low, high = step, step * 1e4
    for _ in range(14):
        middle = float(np.sqrt(low * high))
        low, high = (middle, high) if proves(model, witness, middle) else (low, middle)
    return low


def _unknown_lyapunov(model: StateSpace) -> Any:
    import cvxpy as cp

    return cp.multiply(conditions.coupling(model), cp.Variable((model.states,) * 2, symmetric=True))


def _least_margin(lyapunov: Any, matrices: list[Any], others: list[Any]) -> bool:
    """Push all `matrices` as far below zero as a `lyapunov` matrix of trace n allows."""
    import cvxpy as cp

    margin, size = cp.Variable(), lyapunov.shape[0]
    bounds = [matrix << -margin * np.eye(matrix.shape[0]) for matrix in (*matrices, -lyapunov)]
    problem = cp.Problem(cp.Maximize(margin), [*bounds, *others, cp.trace(lyapunov) == size])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An inaccurate solution fails `proves`.
            problem.solve(solver=cp.CLARABEL)
    except cp.SolverError:
        return False
    return lyapunov.value is not None


def _solve_sector(model: StateSpace, condition: str, step: float) -> Witness | None:
    import cvxpy as cp

    factors = conditions.sector_factors(model, step / model.substeps, condition)
    lyapunov = _unknown_lyapunov(model)
    multipliers: Any = cp.Variable(conditions.neurons(model, condition))
    matrix = conditions.sector_matrix(
        tuple(map(np.asarray, factors)), lyapunov, cp.diag(multipliers)
    )
    if not _least_margin(lyapunov, [matrix], [multipliers >= 1e-9]):
        return None
    return Witness(condition, lyapunov.value, np.maximum(multipliers.value, 1e-12))


def _solve_theorem(model: StateSpace, condition: str, step: float) -> Witness | None:
    """The λᵢ multiply P₁, so the two are found in turns: P₁ by an SDP, λᵢ by eigenvalues."""
    import cvxpy as cp

    factors = tuple(map(np.asarray, conditions.theorem_factors(model, step / model.substeps)))
    _, out, hidden, _, _ = factors
    root = np.linalg.qr(out.T).R.T  # root·rootᵀ = out·outᵀ, with at most n columns.
    shares = np.linalg.norm(out, axis=0) * np.linalg.norm(hidden, axis=1)
    for _ in range(4):
        shares = shares + 1e-6 * shares.sum() + 1e-12
        shares /= shares.sum()
        lyapunov, norm = _unknown_lyapunov(model), cp.Variable()
        base, terms = conditions.theorem_matrices(factors, condition, lyapunov, norm)
        shared = [term / share + base for term, share in zip(terms, shares, strict=True)]
        bound = root.T @ lyapunov @ root << norm * np.eye(root.shape[1])
        if not _least_margin(lyapunov, [base, *shared], [bound]):
            return None
        witness = Witness(condition, lyapunov.value, shares)
        if proves(model, witness, step):
            return witness
        if np.linalg.eigvalsh(base.value)[-1] >= -_ROUNDING:
            return None
        needs = [scipy.linalg.eigvalsh(term.value, -base.value)[-1] for term in terms]
        shares = np.maximum(needs, 0)
    return None
