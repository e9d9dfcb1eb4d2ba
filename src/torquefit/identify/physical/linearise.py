"""The model's sensitivity to its parameters, summed over the logs into normal equations."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from torquefit.codegen import native
from torquefit.codegen.traces import name_of
from torquefit.estimation.linear import FoldSums, square_root
from torquefit.estimation.normal import Normal
from torquefit.estimation.parameters import Parameter, ParameterSet
from torquefit.estimation.runs import Run
from torquefit.logs.motion import Motion
from torquefit.mechanics.friction import FIELDS, STATES
from torquefit.mechanics.terms import Declaration
from torquefit.models.physical import PhysicalModel
from torquefit.numerics.threads import in_parallel

# A chunk's tables should stay in the processor's cache, yet be long enough to repay a call.
_CHUNK_CELLS, _SHORTEST_CHUNK, _LONGEST_CHUNK = 600_000, 400, 8192
_KERNELS = ("memory", "sensitivities", "torque")
_OF_ALL_JOINTS = ("timing", "pins")
_SPAN = 0.04
"""In s, to either side: over so long, a torque's slope is not mostly the positions' noise."""
_GAIN = Declaration("", 0.5)
_LEAD = Parameter(
    "torque", "lead", "timing", 0, "s", Declaration("s", terms=("lead",), signed=True)
)
_STATE_SHAPES = [key for key, each in FIELDS.items() if each.is_shape and "state" in each.uses]

Probe = Callable[[np.ndarray], np.ndarray]


class Linearisation:
    """Compiled passes of one model structure over logs, for any values of its parameters.

    The parameters are the model's, then two kinds that belong to the log: a gain for each joint,
    and how much the torques lead the positions. Logged torque = τ / gain + lead · dτ/dt.
    Derivatives come from differentiating `PhysicalModel.step`, through its state as well.
    """

    def __init__(self, model: PhysicalModel) -> None:
        own = ParameterSet.of(model)
        gains = [
            Parameter(name, "gain", "gains", i, "", _GAIN) for i, name in enumerate(model.joints)
        ]
        self.model = model
        self.parameters = ParameterSet(
            (*own.entries, *gains, _LEAD), np.concatenate([own.values, np.ones(len(gains)), [0]])
        )
        self.columns = _columns(model, self.parameters)
        shared = np.flatnonzero(self.parameters.having("inertia", "payload", *_OF_ALL_JOINTS))
        drives = {tuple(np.setdiff1d(columns, shared)) for columns in self.columns}
        self._drives = [np.array(group) for group in sorted(drives)]
        self._not_payload = ~self.parameters.having("payload")
        self._state_shapes = np.array([self.parameters.having(key) for key in _STATE_SHAPES])
        structure = self.model_at(np.zeros(len(self.parameters.values)))

        def kernels() -> tuple[Any, Any, Any]:
            # Another class, such as a user's own, could change without the name changing.
            own = all(type(x).__module__.startswith("torquefit.") for x in (model, model.friction))
            names = [name_of(kind, structure) if own else "" for kind in _KERNELS]
            return (
                native.scan_rows(self._remember, name=names[0]),
                native.map_rows(self._sensitivities, name=names[1]),
                native.scan_rows(lambda v, state, row: self._step(v, state, *row), name=names[2]),
            )

        self._memory, self._jacobian, self._torque = native.kept(
            ("linearisation", structure), kernels
        )

    def model_at(self, values: np.ndarray) -> PhysicalModel:
        """The model with these values."""
        return self.parameters.apply(self.model, values)

    def predict(self, values: np.ndarray, run: Run) -> np.ndarray:
        """The logged torque, (rows, n)."""
        rows = (run.motion.only(self.model.inputs), run.dt)
        torque = self._torque(values * self._present(run), self.model.initial_state(), rows)[1]
        return torque + values[-1] * run.slope if values[-1] else torque

    def with_slope(self, values: np.ndarray, run: Run) -> Run:
        """The run with dτ/dt. Dry friction is left out, as its timing is in doubt anyway."""
        parameters = self.parameters
        dry = parameters.having("friction") & parameters.linear & ~parameters.having("viscous")
        smooth, rows = self.predict(values * ~dry, run), np.arange(len(run.dt))
        span = max(1, round(_SPAN / np.median(run.dt[1:])))
        later, earlier = np.minimum(rows + span, rows[-1]), np.maximum(rows - span, 0)
        seconds = (run.time[later] - run.time[earlier])[:, None]
        return replace(run, slope=(smooth[later] - smooth[earlier]) / seconds)

    def normal(
        self, values: np.ndarray, runs: Sequence[Run], probes: Sequence[Probe] = ()
    ) -> Normal:
        """The normal equations about `values`, in one pass and constant memory.

        `probes` gives, for each run, m further columns of each joint at some rows: (rows, n, m).
        Their coefficients, which are zero, come after the parameters, joint by joint.
        """
        folds, count = 1 + max(int(run.fold.max()) for run in runs), len(self.columns)
        added = probes[0](np.zeros(1, int)).shape[2] if probes else 0
        further = len(values) + np.arange(count * added).reshape(count, added)
        columns = [np.append(*pair) for pair in zip(self.columns, further, strict=True)]
        sums, counts = [FoldSums.empty(folds, len(x)) for x in columns], np.zeros((folds, count))

        def squared(chunk: tuple[int, np.ndarray, Any]) -> tuple[int, list[np.ndarray], Any]:
            index, rows, given = chunk
            present, weights = self._present(runs[index]), given[-1]
            tables = self._jacobian(values * present, given)
            if probes:
                more = (probes[index](rows) * weights[..., None]).swapaxes(0, 1)
                tables = [
                    np.hstack([t[:, :-1], x, t[:, -1:]]) for t, x in zip(tables, more, strict=True)
                ]
            products = [table.T @ table for table in tables]
            for product, own in zip(products, self.columns, strict=True):
                absent = np.flatnonzero(~present[own])
                product[absent] = product[:, absent] = 0
            return runs[index].fold[rows[0]], products, np.square(weights).sum(axis=0)

        for fold, products, rows in in_parallel(squared, self._chunks(values, runs)):
            counts[fold] += rows
            for own, product in zip(sums, products, strict=True):
                own.blocks[fold] += product
        return Normal(np.append(values, 0.0 * further), columns, sums, counts, self._drives)

    def jacobians(self, values: np.ndarray, run: Run) -> list[np.ndarray]:
        """Each joint's J over its `columns`, for all rows of a short run."""
        present = values * self._present(run)
        chunks = [self._jacobian(present, x) for *_, x in self._chunks(values, [run], True)]
        return [np.concatenate(tables)[:, :-1] for tables in zip(*chunks, strict=True)]

    def variance(self, values: np.ndarray, covariance: np.ndarray, run: Run) -> np.ndarray:
        """(rows, n) J Σ Jᵀ: the variance of the torque that the parameters' `covariance` leaves."""
        roots = [square_root(covariance[np.ix_(own, own)]) for own in self.columns]
        roots = [root[:, root.any(axis=0)] for root in roots]

        def of(chunk: tuple[int, np.ndarray, Any]) -> np.ndarray:
            pairs = zip(self._jacobian(values, chunk[2]), roots, strict=True)
            return np.column_stack([np.square(t[:, :-1] @ root).sum(axis=1) for t, root in pairs])

        return np.concatenate(list(in_parallel(of, self._chunks(values, [run], True))))

    def _chunks(
        self, values: np.ndarray, runs: Sequence[Run], every_row: bool = False
    ) -> Iterator[tuple[int, Any, Any]]:
        """The run, rows and inputs of chunks that lie in one fold, with the memory before each row.

        Only the memory must be computed in order. With it, the rows are independent.
        """
        state = self.model.initial_state()
        length = max(_CHUNK_CELLS // sum(map(len, self.columns)), _SHORTEST_CHUNK)
        for index, run in enumerate(runs):
            carry, done = (state, (np.zeros_like(state),) * len(_STATE_SHAPES)), 0
            motion = run.motion.only(self.model.inputs)
            weights = np.ones_like(run.motion.q) if every_row else run.weights
            counting = np.flatnonzero(weights.any(axis=1))
            # A chunk also ends where it would hold the memory of too many rows that do not count.
            group = np.arange(len(counting)) // length + counting // _LONGEST_CHUNK
            ends = np.flatnonzero(np.diff(group) | np.diff(run.fold[counting])) + 1
            for rows in np.split(counting, ends) if len(counting) else ():
                span = slice(done, rows[-1] + 1)
                carry, memory = self._memory(values, carry, (motion.rows(span), run.dt[span]))
                memory = jax.tree.map(operator.itemgetter(rows - done), memory)
                logged = run.dt, run.tau, np.broadcast_to(run.slope, run.tau.shape), weights
                given = (memory, motion.rows(rows), *(each[rows] for each in logged))
                yield index, rows, given
                done = span.stop

    def _present(self, run: Run) -> np.ndarray:
        """(P,) False for the payload's parameters in a log without it."""
        return self._not_payload | run.loaded

    def _step(self, values: Any, state: Any, motion: Motion, dt: Any) -> tuple[Array, Array]:
        state, tau = self.model_at(values).step(state, motion, dt)
        return state, tau / values[-1 - len(tau) : -1]

    def _remember(self, values: Any, memory: Any, row: tuple[Motion, Any]) -> tuple[Any, Any]:
        """The memory after and before one row.

        It is the state and its derivative by each kind of shape that it depends on. A joint's
        state depends on its own shapes alone, so one derivative serves all joints.
        """
        state, drifts = memory
        after, along = jax.linearize(
            lambda v, x: self.model_at(v).next_state(x, *row), values, state
        )
        return (after, tuple(map(along, self._state_shapes.astype(float), drifts))), memory

    def _sensitivities(self, values: Any, row: Any) -> list[Array]:
        """Each joint's [J r] of one row."""
        (state, drifts), motion, dt, measured, slope, weight = row
        torque = lambda v, x: (self._step(v, x, motion, dt)[1],) * 2  # noqa: E731
        (jacobian, by_state), tau = jax.jacrev(torque, (0, 1), has_aux=True)(values, state)
        for kind, drift in zip(self._state_shapes, drifts, strict=True):
            carried = (by_state * drift).reshape(len(tau), STATES, -1).sum(axis=1)
            jacobian = jacobian.at[:, np.flatnonzero(kind)].add(carried)
        table = jnp.column_stack([jacobian[:, :-1], slope, measured - tau - values[-1] * slope])
        table *= weight[:, None]
        places = [
            row * table.shape[1] + np.append(x, len(values)) for row, x in enumerate(self.columns)
        ]
        ends = np.cumsum(list(map(len, places)))
        return jnp.split(table.ravel()[np.concatenate(places)], ends[:-1])


def _columns(model: PhysicalModel, parameters: ParameterSet) -> list[np.ndarray]:
    """For each joint, the parameters that can change its torque."""
    tree, joints = model.tree, len(model.joints)
    carries = np.zeros((joints, len(tree.bodies)), bool)
    for body in range(len(tree.bodies)):
        carries[tree.drivers(body), body] = True
    coupled = np.linalg.matrix_power((model.coupling != 0) | (model.coupling != 0).T, joints)
    weighs_on = coupled @ carries
    reach = [
        (weighs_on if entry.group in ("inertia", "payload") else coupled)[:, entry.index]
        | (entry.group in _OF_ALL_JOINTS)
        for entry in parameters.entries
    ]
    return [np.flatnonzero(row) for row in np.transpose(reach)]
