"""`dynamics`: a robot's equations of motion as fast functions of NumPy arrays."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from torquefit.codegen import native
from torquefit.codegen.batched import Batched, as_numbers, checked_rows, is_traced
from torquefit.control.guiding import SHARE, Guide
from torquefit.errors import InputError, unknown
from torquefit.estimation.parameters import ParameterSet
from torquefit.mechanics.joints import FREE_POSITIONS, FREE_VELOCITIES
from torquefit.mechanics.loops import check_closed
from torquefit.models.equations import SIGNALS, Equations
from torquefit.models.floating import FloatingEquations
from torquefit.models.nominal import nominal_model
from torquefit.models.planned import chain_over
from torquefit.models.servo import ServoModel
from torquefit.models.servo_torque import ServoTorque
from torquefit.motion.solver import nearby
from torquefit.numerics.arrays import Array
from torquefit.numerics.precision import float64
from torquefit.robot.left_out import admitted, of_description, refuse
from torquefit.robot.load import RobotSource, load_robot
from torquefit.robot.setup.root import SetupSource
from torquefit.storage.model_file import ModelFile, ModelSource, load
from torquefit.workflows.predict_servo import restated_servo
from torquefit.workflows.sources import is_model, legged_model, load_source


@float64
def dynamics(
    robot: RobotSource | ModelSource,
    joints: Sequence[str] | None = None,
    threads: int | None = None,
    *,
    setup: SetupSource = None,
    dtype: DTypeLike = np.float64,
) -> "Dynamics":
    """The dynamics and kinematics of a description or a fitted model.

    Args:
        robot: A description, "kr300", or a model from `fit` or `calibrate`.
        joints: The order of every joint vector. Other joints are locked at zero.
        threads: The most threads that one call uses; by default one per core.
        setup: Laid over the robot's own, for another payload or gravity.
        dtype: "float32" computes and returns single precision, at about twice the speed.
    """
    if threads is not None and not (isinstance(threads, int | np.integer) and threads >= 1):
        raise InputError(f"threads is {threads!r}. Give a whole number of 1 or more, or None.")
    precision = next((t for t in (np.float64, np.float32) if np.dtype(t) == dtype), None)
    if precision is None:
        raise InputError(f"dtype is {dtype!r}. Give 'float64' or 'float32'.")
    names = (
        None if joints is None else tuple(map(str, [joints] if isinstance(joints, str) else joints))
    )
    if names is not None and not 0 < len(names) == len(set(names)):
        raise InputError(f"joints is {list(names)}. Name at least one joint, and each only once.")
    if not is_model(robot):
        description, settings = load_robot(robot, setup)  # type: ignore[arg-type]
        if names:
            refuse(of_description(description, settings, names, "torque"))
        else:
            settings = admitted(description, settings, "torque")
        floating = settings.base is not None
        model = nominal_model(description, settings, names, floating=floating)
        kind = FloatingEquations if floating else Equations
        equations = kind(model, model.tree, model.joints, model.payload_link)
        stored = None if floating else ModelFile(model, "physical", description, settings)
        return Dynamics(equations, threads, precision, stored)
    stored = load(robot)  # type: ignore[arg-type]
    if legged := legged_model(stored, setup):
        equations = FloatingEquations.of(legged.model.physical, legged.robot, legged.setup, names)
        return Dynamics(replace(equations, learned=legged.model.learned), threads, precision)  # type: ignore[call-arg]
    if isinstance(stored.model, ServoModel):
        servos, settings = restated_servo(stored, setup)
        stored = replace(stored, model=ServoTorque.of(servos), setup=settings)
    else:
        stored = load_source(stored, setup)
    return Dynamics(
        Equations.of(stored.model, stored.robot, stored.setup, names), threads, precision, stored
    )


class Dynamics:
    """What `torquefit.dynamics` returns. All values are in SI units, on the link side.

    Every method takes one sample, (n,), or rows, (rows, n), and returns NumPy arrays with the same
    leading axis. Inside `jax.jit`, `jax.grad` or `jax.vmap` it is a pure JAX function. A method is
    compiled at its first call, and may be called from several threads at once.

    With a floating base, q begins with the trunk's x, y, z, qx, qy, qz and qw in the world. Every
    other vector begins with its linear and angular parts, in its own axes.
    """

    def __init__(
        self,
        equations: Equations,
        threads: int | None,
        dtype: type,
        stored: ModelFile | None = None,
    ) -> None:
        self._stored = stored
        self._equations, self._threads, self._dtype = equations, threads, dtype
        self._traced = is_traced(equations.model)
        self._functions = _Functions(self._compile)

    def __repr__(self) -> str:
        return f"Dynamics(joints={self.joints}, dtype={self._dtype.__name__!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dynamics, (self._equations, self._threads, self._dtype, self._stored)

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of the n joints, in the order of every vector."""
        return self._equations.joints

    @property
    def frames(self) -> tuple[str, ...]:
        """The links that `pose` and `jacobian` know."""
        return self._equations.geometry.frames

    @property
    def bodies(self) -> tuple[str, ...]:
        """The links that name the B moving bodies, in the order of the regressor's columns."""
        return tuple(self._equations.geometry.bodies[i] for i in self._equations.body_order)

    def inverse_dynamics(self, q: ArrayLike, qd: ArrayLike, qdd: ArrayLike) -> Array:
        """τ = M(q) q̈ + C(q, q̇) q̇ + g(q) of the rigid bodies and rotors, without friction."""
        return self._functions["inverse_dynamics"](q, qd, qdd)

    def forward_dynamics(self, q: ArrayLike, qd: ArrayLike, tau: ArrayLike) -> Array:
        """q̈ = M⁻¹ (τ − C q̇ − g), the inverse of `inverse_dynamics`."""
        return self._functions["forward_dynamics"](q, qd, tau)

    def gravity(self, q: ArrayLike) -> Array:
        """g(q), the torque of the bodies' weight."""
        return self._functions["gravity"](q)

    def mass_matrix(self, q: ArrayLike) -> Array:
        """M(q), (n, n), rotors included."""
        return self._functions["mass_matrix"](q)

    def regressor(self, q: ArrayLike, qd: ArrayLike, qdd: ArrayLike) -> Array:
        """Y, (n, 10 B): the bodies' torque, without the rotors', is Y @ `inertial_parameters`."""
        return self._functions["regressor"](q, qd, qdd)

    def inverse_dynamics_derivatives(
        self, q: ArrayLike, qd: ArrayLike, qdd: ArrayLike
    ) -> tuple[Array, Array, Array]:
        """∂τ/∂q, ∂τ/∂q̇ and ∂τ/∂q̈, each (n, n)."""
        return self._functions["inverse_dynamics_derivatives"](q, qd, qdd)

    def forward_dynamics_derivatives(
        self, q: ArrayLike, qd: ArrayLike, tau: ArrayLike
    ) -> tuple[Array, Array, Array]:
        """∂q̈/∂q, ∂q̈/∂q̇ and ∂q̈/∂τ, each (n, n)."""
        return self._functions["forward_dynamics_derivatives"](q, qd, tau)

    def pose(self, q: ArrayLike, frame: str | None = None) -> Array:
        """The 4×4 pose of the link `frame` in the root link; by default of the robot's tip."""
        return self._functions["pose", frame](q)

    def jacobian(self, q: ArrayLike, frame: str | None = None) -> Array:
        """J in [v; ω] = J q̇, (6, n): the velocity of that link's origin, in the root's axes."""
        return self._functions["jacobian", frame](q)

    def ik(
        self, pose: ArrayLike, start: ArrayLike, frame: str | None = None
    ) -> tuple[Array, Array]:
        """The posture that puts the link `frame` at the 4×4 `pose`, and whether it does so.

        The search stays on the branch of `start` and inside the limits, and takes a bounded time.
        A calibration applies, at the middle of any backlash. What is not solved is the nearest
        posture found.
        """
        q, solved = self._functions["ik", frame](pose, start)
        return q, solved > 0

    def guide(self, q: ArrayLike, qd: ArrayLike, share: float = SHARE) -> Array:
        """The torque for guiding by hand: the weight, and a safe `share` of the friction."""
        return self._functions["guide"](q, qd, np.asarray(share))

    def torque(
        self,
        q: ArrayLike,
        qd: ArrayLike,
        qdd: ArrayLike,
        *,
        time: ArrayLike | None = None,
        **signals: ArrayLike,
    ) -> Array:
        """The whole model's torque: with friction, springs and whatever was learned.

        Without `time`, each sample stands alone, and the model's memory is that of having moved
        at its speed for long. With `time`, (rows,), the rows are one motion from `initial_state`.
        `signals` are `qddd`, `qdddd`, `temperature` and `ref`, for the models that read them.
        With `ref`, a servo model gives the torque with which its servos answer that command.
        """
        if time is None:
            return self._functions[("torque", *signals)](q, qd, qdd, *signals.values())
        return self._along(time, {"q": q, "qd": qd, "qdd": qdd, **signals})

    def initial_state(self) -> np.ndarray:
        """The model's memory before the first sample, for `step`."""
        return np.array(self._equations.model.initial_state(), self._dtype)

    def step(
        self,
        state: ArrayLike,
        q: ArrayLike,
        qd: ArrayLike,
        qdd: ArrayLike,
        dt: ArrayLike,
        **signals: ArrayLike,
    ) -> tuple[Array, Array]:
        """The new state and the whole torque, `dt` seconds after the previous sample.

        A sample that is not finite leaves the state as it was.
        `dt` is 0 for the first sample. Rows are independent robots, each with its own state.
        """
        return self._functions[("step", *signals)](state, q, qd, qdd, dt, *signals.values())

    @property
    def inertial_parameters(self) -> Array:
        """(10 B,) each body's m, m·c, Ixx, Ixy, Iyy, Ixz, Iyz and Izz, with the payload's."""
        return self._equations.rigid.loaded_inertia[self._equations.body_order].ravel()

    @property
    def parameters(self) -> dict[str, float]:
        """Every physical parameter by name, such as "link2.mass" or "a1.viscous"."""
        return dict(zip(self._parameters.names, self._parameters.values.tolist(), strict=True))

    def with_parameters(self, values: Mapping[str, Any]) -> "Dynamics":
        """A copy with other values for some `parameters`. They may be traced, as by `jax.grad`."""
        known, rigid = self._parameters, self._equations.rigid
        for name, value in values.items():
            if name not in known.names:
                raise unknown("parameter", name, known.names)
            if np.shape(value if is_traced(value) else as_numbers(name, value, float)) != ():
                raise InputError(f"The parameter {name} is one number, not {np.shape(value)}.")
        places = np.array([known.names.index(name) for name in values], int)
        if is_traced(dict(values)):
            flat: Array = (
                jnp.asarray(known.values.copy()).at[places].set(jnp.array(list(values.values())))
            )
        else:
            flat = known.values.copy()
            flat[places] = list(values.values())  # type: ignore[index]
        changed = known.apply(rigid, flat)
        thermal = rigid.thermal or bool(known.using("temperature")[places].any())
        equations = self._equations.with_rigid(replace(changed, thermal=thermal))
        return Dynamics(equations, self._threads, self._dtype, self._stored)

    @cached_property
    def _parameters(self) -> ParameterSet:
        if self._traced:
            raise InputError("These parameters are traced. Set them all in one `with_parameters`.")
        return ParameterSet.of(self._equations.rigid)

    def _compile(self, name: str, *options: Any) -> Callable[..., Any]:
        """The method `name`, for a frame or for the names of further signals."""
        if name in ("ik", "guide"):
            return Batched(
                *self._at_run_time(name, *options), self._dtype, self._threads, self._traced
            ).call
        tree, fixed, signals = self._equations.tree, {}, options
        floating = bool(tree and tree.floating)
        vector = (len(self.joints) + FREE_VELOCITIES * floating,)
        if name in ("pose", "jacobian"):
            shapes, fixed, signals = {"q": vector}, {"frame": options[0] or self._equations.tip}, ()
        else:
            named = inspect.signature(getattr(self._equations, name)).parameters.values()
            shapes = {p.name: vector for p in named if p.kind is p.POSITIONAL_OR_KEYWORD}
            if name == "step":
                shapes |= {"state": self.initial_state().shape, "dt": ()}
        _check_signals(signals)
        shapes |= dict.fromkeys(signals, (len(self.joints),))
        shapes["q"] = (len(self.joints) + FREE_POSITIONS * floating,)

        def body(*arrays: Array) -> Any:
            return getattr(self._fresh(), name)(**dict(zip(shapes, arrays, strict=True)), **fixed)

        call = Batched(body, shapes, self._dtype, self._threads, self._traced).call
        place = list(shapes).index("q")
        return (lambda *x: self._closed(x[place], call(*x))) if tree and tree.closure else call

    def _at_run_time(self, name: str, frame: str | None = None) -> tuple[Any, dict[str, Any]]:
        """The body of `ik` or `guide`, and the shapes of its arguments."""
        stored, vector = self._stored, (len(self.joints),)
        if stored is None or (name == "ik" and stored.robot is None):
            raise InputError(f"{name} needs a robot with a description and a fixed base.")
        if name == "guide":
            chosen = np.equal.outer(self.joints, self._equations.model.joints).astype(float)

            def guide(q: Array, qd: Array, share: Array) -> Array:
                whole = stored.model.physical is stored.model
                own = Guide.of(self._fresh().rigid, stored.about, whole)
                return chosen @ own.torque(q @ chosen, qd @ chosen, share)

            return guide, {"q": vector, "qd": vector, "share": ()}
        link = frame or (stored.kinematics.frame if stored.kinematics else self._equations.tip)
        chain, drives = chain_over(stored.robot, stored.setup, self.joints, link, stored.kinematics)  # type: ignore[arg-type]
        order = np.array([self.joints.index(joint) for joint in chain.joints])

        def ik(pose: Array, start: Array) -> tuple[Array, Array]:
            q, solved = nearby(chain, drives, pose, start[order])
            return q[np.argsort(order)], solved

        return ik, {"pose": (4, 4), "start": vector}

    def _closed(self, q: ArrayLike, result: Any) -> Any:
        """`result`, unless it is NaN because a closed chain cannot take a posture of `q`."""
        leaves, model = jax.tree.leaves(result), self._equations.model
        if not is_traced(result) and any(np.isnan(each).any() for each in leaves):
            rows = np.atleast_2d(q)[:, -len(self.joints) :].astype(float)
            whole = rows @ np.equal.outer(self.joints, model.joints)
            check_closed(self._equations.geometry.closure, whole, "dynamics")
        return result

    def _fresh(self) -> Equations:
        """The equations on copies of their arrays, as `numerics.precision` requires."""
        model, tree = jax.tree.map(
            lambda x: x.copy() if isinstance(x, np.ndarray) else x,
            (self._equations.model, self._equations.tree),
        )
        return replace(self._equations, model=model, tree=tree)

    def _along(self, time: ArrayLike, signals: dict[str, Any]) -> Array:
        """The torque along one motion."""
        _check_signals(list(signals)[3:])
        if isinstance(self._equations, FloatingEquations):
            self._equations.step()
        traced = self._traced or is_traced((time, signals))
        given = {"time": time, **signals}
        times, *arrays = [
            jnp.asarray(x, float) if traced else as_numbers(name, x, float)
            for name, x in given.items()
        ]
        shapes = {"time": (), **dict.fromkeys(signals, (len(self.joints),))}
        rows = checked_rows(shapes, [times, *arrays])
        if times.ndim != 1 or not (traced or np.all(np.diff(times) >= 0)):
            raise InputError("time must hold one value in seconds per row, and never fall.")
        xp: Any = jnp if traced else np
        arrays = [xp.broadcast_to(x, (rows, len(self.joints))) for x in arrays]
        columns = (xp.diff(times, prepend=times[:1]), dict(zip(signals, arrays, strict=True)))
        start = self._equations.model.initial_state()
        if traced:
            return jax.lax.scan(self._advance, jnp.asarray(np.array(start), float), columns)[1]
        torque = self._scan(None, start, columns)[1].astype(self._dtype, copy=False)
        return torque if self._equations.tree is None else self._closed(arrays[0], torque)

    def _advance(self, state: Array, row: tuple[Array, dict[str, Array]]) -> tuple[Array, Array]:
        return self._fresh().step(state, dt=row[0], **row[1])

    @cached_property
    def _scan(self) -> native.Step:
        return native.scan_rows(lambda _, state, row: self._advance(state, row))


class _Functions(dict):
    """Compiled methods by name, or by name and options; each is made when first asked for."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> Callable[..., Any]:
        return self.setdefault(key, self._make(key) if isinstance(key, str) else self._make(*key))


def _check_signals(names: Sequence[str]) -> None:
    for name in names:
        if name not in SIGNALS:
            raise unknown("signal", name, SIGNALS)
