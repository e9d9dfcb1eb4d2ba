"""Search for the unknowns of a stability condition, and check them without trusting the solver."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import clarabel
import jax
import numpy as np
import scipy.linalg
from scipy.sparse import csc_matrix

from torquefit.numerics.arrays import Array
from torquefit.statespace.models import conditions
from torquefit.statespace.models.conditions import Square, Witness
from torquefit.statespace.models.core import StateSpace

MAX_SIZE = 100
"""The most states and neurons for which the semidefinite programme is solved."""
_ROUNDING, _FLOOR = 1e-10, 1e-9
"""An eigenvalue this share of the largest may be 0; a multiplier must exceed the floor."""
_TURNS = 4

CLAIMS = {
    "iss": "Theorem 5.2.3 (input-to-state stable)",
    "gas": "Theorem 5.2.4 (globally asymptotically stable)",
    "sector": "Sector condition (contracting, so input-to-state stable)",
    "staged": "Sector condition on the stages (contracting, so input-to-state stable)",
}


@dataclass(frozen=True)
class Certificate:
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
) -> Certificate:
    """Try `condition` for rows `step` seconds apart; first with the `known` matrices, if any."""
    if reason := conditions.obstacle(model, condition) or _unstable_core(model):
        return Certificate(condition, reason=reason)
    theorem = condition in ("iss", "gas")
    witness = None
    if known is not None and len(known.multipliers) == conditions.neurons(model, condition):
        witness = Witness(condition, known.lyapunov, known.multipliers)
    if witness is None or not proves(model, witness, step):
        size = model.states + conditions.neurons(model, condition)
        if size > MAX_SIZE and not theorem:
            return Certificate(condition, reason=f"{size} states and neurons are over {MAX_SIZE}")
        witness = (_solve_theorem if theorem else _solve_sector)(model, condition, step)
    if witness is None or not proves(model, witness, step):
        return Certificate(condition, reason="no matrices that satisfy it were found")
    if condition == "staged" or not proves(model, witness, 0.0):
        return Certificate(condition, witness, (step, step))
    return Certificate(condition, witness, (0.0, _longest_step(model, witness, step)))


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


def _solve_sector(model: StateSpace, condition: str, step: float) -> Witness | None:
    factors = jax.device_get(conditions.sector_factors(model, step / model.substeps, condition))

    def inequalities(lyapunov: Square, multipliers: Array) -> tuple[list[Array], list[Array]]:
        matrix = conditions.sector_matrix(factors, lyapunov, np.diag(multipliers))
        return [matrix], list(_FLOOR - multipliers[:, None, None])

    found = _widest_margin(model, conditions.neurons(model, condition), inequalities)
    return found and Witness(condition, found[0], np.maximum(found[1], _FLOOR**2))


def _solve_theorem(model: StateSpace, condition: str, step: float) -> Witness | None:
    """The λᵢ multiply P₁, so the two are found in turns: P₁ by an SDP, λᵢ by eigenvalues."""
    factors = jax.device_get(conditions.theorem_factors(model, step / model.substeps))
    _, out, hidden, _, _ = factors
    root = np.linalg.qr(out.T).R.T  # root·rootᵀ = out·outᵀ, with at most n columns.
    shares = np.linalg.norm(out, axis=0) * np.linalg.norm(hidden, axis=1)

    def inequalities(lyapunov: Square, norm: Array) -> tuple[list[Array], list[Array]]:
        base, terms = conditions.theorem_matrices(factors, condition, lyapunov, norm[0])
        shared = [term / share + base for term, share in zip(terms, shares, strict=True)]
        return [base, *shared], [root.T @ lyapunov @ root - norm * np.eye(root.shape[1])]

    for _ in range(_TURNS):
        shares = shares + 1e-6 * shares.sum() + 1e-12
        shares /= shares.sum()
        if (found := _widest_margin(model, 1, inequalities)) is None:
            return None
        if proves(model, witness := Witness(condition, found[0], shares), step):
            return witness
        base, terms = conditions.theorem_matrices(factors, condition, found[0], found[1][0])
        if np.linalg.eigvalsh(base)[-1] >= -_ROUNDING:
            return None
        shares = np.maximum([scipy.linalg.eigvalsh(term, -base)[-1] for term in terms], 0)
    return None


def _widest_margin(
    model: StateSpace, count: int, inequalities: Callable[..., tuple[list[Array], list[Array]]]
) -> tuple[Square, Array] | None:
    """P of trace n, and `count` further unknowns, that maximise the margin t of an SDP.

    `inequalities(P, unknowns)` is affine, and gives matrices that must be ⪯ −t I, as must −P, and
    others that must be ⪯ 0. Its coefficients are read off at the unit vectors.
    """
    entries = np.nonzero(np.tril(conditions.coupling(model)))

    def unpack(vector: Array) -> tuple[Square, Array]:
        lyapunov = np.zeros((model.states, model.states))
        lyapunov[entries] = lyapunov[entries[::-1]] = vector[1 + count :]
        return lyapunov, vector[1 : 1 + count]

    def slacks(vector: Array) -> list[Array]:
        """What must be 0, and then what must be ⪰ 0, as the solver's scaled triangles."""
        lyapunov, unknowns = unpack(vector)
        strict, weak = inequalities(lyapunov, unknowns)
        matrices = [*(m + vector[0] * np.eye(len(m)) for m in (*strict, -lyapunov)), *weak]
        scaled = (-m * np.sqrt(2 - np.eye(len(m))) for m in matrices)
        return [[np.trace(lyapunov) - model.states], *(m[np.tril_indices(len(m))] for m in scaled)]

    units = np.eye(1 + count + len(entries[0]))
    constant = slacks(0 * units[0])
    offset = np.concatenate(constant)
    matrix = csc_matrix(np.array([offset - np.concatenate(slacks(unit)) for unit in units]).T)
    cones = [clarabel.PSDTriangleConeT(math.isqrt(2 * len(part))) for part in constant[1:]]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    problem = csc_matrix(0 * units), -units[0], matrix, offset, [clarabel.ZeroConeT(1), *cones]
    solution = np.array(clarabel.DefaultSolver(*problem, settings).solve().x)
    return unpack(solution) if np.isfinite(solution).all() else None  # `proves` judges the rest.
