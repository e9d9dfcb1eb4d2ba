"""The recurrent network of Olaru, Olaru and Păune, their equation (4), for any chain.

It is not trained beforehand. For each target it starts from zero weights and teaches itself while
it iterates. With f(n) = (1 − e⁻ⁿ)/(1 + e⁻ⁿ), teaching gains g and a delay d:

    a₁ = f((W₁ += g ε₁ xᵀ) x + (b₁ += ε₁))     x = p − a₂(t − d)
    a₂ = f((W₂ += g ε₂ xᵀ) x + (b₂ += ε₂))     x = a₁(t − d)
    q  = start + k (a₂ − ε_f)                  k = π
    a₃ = f((W₃ += g δ xᵀ) x + (b₃ += δ))       x = q − start
    ε₁ = t₁ − a₁,  ε₂ = t₂ − a₂,  ε_f = t₂ − a₃

The paper leaves much open:

- It adds a vector to each matrix. The delta rule above stands for that, as the paper names
  back-propagation as its method.
- t₂ = a₃ − δ. Layer 3 then accumulates the joint command, layer 2 learns to follow it, and ε_f
  becomes the proportional term that k is said to control.
- t₁ = a₁ + B ε₂ with a fixed random B, as W₂ᵀ starts at zero and would pass no error back.
- For n joints, layers 2 and 3 have n neurons. p is the position over the reach, then the rotation
  vector over π; the shorter of p and a₂ is padded. A slide's k is π times the reach.
- The zero start is a singular posture, so outside the literal mode the first iteration nudges
  every joint. Limits make local minima, so a poor result starts again around another posture.

The error along x says nothing about joint 1, and the sizes agree only for three joints, so δ
depends on the mode:

    literal     the pose error itself, as printed: the layers are told nothing of the kinematics
    jacobian    Jᵀ times that error, each joint's share over its squared lever
    no-layers   the same δ without the network, q += k δ, to show what the layers add
"""

from functools import partial
from typing import Literal, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from torquefit.codegen import native
from torquefit.motion.chain import Chain, PoseError, Target, rotation_vector
from torquefit.motion.solver import TOLERANCE, Answers
from torquefit.numerics.arrays import Array, Bool, Float, Int, JointVector, Scalar
from torquefit.robot.setup.section import Section

RESTARTS = 8
MAX_DELAY = 8
_OF_REACH, _OF_DISTANCE = 0.005, 0.02
"""It starts anew while its error is above these fractions of the reach or the target's distance."""
_DAMPING = 0.02  # Keeps the step of a joint finite where the tool lies on its axis.
_NUDGE = 0.1  # Of the error. A stretched arm is a saddle for targets beside or below it.

Mode = Literal["jacobian", "literal", "no-layers"]
_Settings: TypeAlias = dict[str, Array]


class Network(Section):
    """The network's settings.

    Attributes:
        neurons: In the first layer. The other two have one for each joint.
        teaching_gain: g, the rate at which the weights learn.
        error_gain: The size of δ. At 1, each of n joints gets 1/n of the step with which it
            alone would come nearest to the target.
        delay: d, in iterations.
        iterations: The most per start.
        mode: What δ is, and whether there are layers.
    """

    neurons: int = Field(default=8, ge=1, le=64)
    teaching_gain: float = Field(default=0.01, ge=0, le=100)
    error_gain: float = Field(default=1.5, gt=0, le=100)
    delay: int = Field(default=1, ge=1, le=MAX_DELAY)
    iterations: int = Field(default=1000, ge=1, le=100_000)
    mode: Mode = "jacobian"


class _Layer(NamedTuple):
    weights: Float[Array, "outputs inputs"]
    bias: Float[Array, " outputs"]

    def taught(self, error: Array, inputs: Array, gain: Scalar) -> tuple["_Layer", Array]:
        """The layer after one correction, and its output. f(n) equals tanh(n/2)."""
        layer = _Layer(self.weights + jnp.outer(gain * error, inputs), self.bias + error)
        return layer, 2 / (1 + jnp.exp(-(layer.weights @ inputs + layer.bias))) - 1


class _State(NamedTuple):
    """`past_1` and `past_2` are ring buffers of a₁ and a₂; `error` is the pose error at `q`."""

    layers: tuple[_Layer, ...]
    past_1: Float[Array, "delay neurons"]
    past_2: Float[Array, "delay n"]
    error_2: JointVector
    error_f: JointVector
    q: JointVector
    error: PoseError
    best: JointVector
    best_error: PoseError
    iteration: Int[Array, ""]


class Recurrent:
    """Runs the network on many targets of one chain. `neurons` and `mode` are compiled in."""

    def __init__(
        self, chain: Chain, tolerance: float = TOLERANCE, restarts: int = RESTARTS, seed: int = 0
    ) -> None:
        self._chain, self._tolerance = chain, tolerance
        self._postures = chain.random(restarts, seed)
        self._run, self._trace = (
            {mode: native.map_rows(partial(body, mode)) for mode in get_args(Mode)}
            for body in (self._run_row, self._trace_row)
        )

    def solve(self, network: Network, targets: Target, starts: np.ndarray) -> Answers:
        """Each target's best iterate from `starts`, (rows, n), and then from other postures."""
        chain, settings, run = self._chain, self._settings(network), self._run[network.mode]
        q, error, iterations = run(settings, (targets, starts))
        allowed = _OF_DISTANCE * np.linalg.norm(targets.position, axis=1) + self._tolerance
        for posture in self._postures:
            rough = np.linalg.norm(error, axis=1) > _OF_REACH
            rows = np.flatnonzero(rough | (chain.misses(error, np)[:, 0] > allowed))
            if not len(rows):
                break
            elsewhere = np.where(chain.moves, posture, starts[rows])
            new_q, new_error, spent = run(settings, (targets.rows(rows), elsewhere))
            better = np.linalg.norm(new_error, axis=1) < np.linalg.norm(error[rows], axis=1)
            q[rows[better]], error[rows[better]] = new_q[better], new_error[better]
            iterations[rows] += spent
        return Answers(q, chain.misses(error, np), iterations, starts)

    def history(self, network: Network, targets: Target, starts: np.ndarray) -> np.ndarray:
        """The misses at each iteration from `starts`, (rows, iterations, 2); NaN after the last."""
        slots = np.zeros((len(starts), min(network.iterations, 2000)))
        return self._trace[network.mode](self._settings(network), (targets, starts, slots))

    def _settings(self, network: Network) -> _Settings:
        # W₂ᵀ is zero at the start and would pass no error back, so a fixed matrix B does.
        shape = (network.neurons, len(self._chain.joints))
        feedback = np.random.default_rng(0).normal(size=shape) / np.sqrt(shape[1])
        return {**network.model_dump(exclude={"neurons", "mode"}), "feedback": feedback}

    def _running(self, settings: _Settings, state: _State) -> Bool[Array, ""]:
        missing = jnp.max(self._chain.misses(state.best_error)) > self._tolerance
        return (state.iteration == 0) | (missing & (state.iteration < settings["iterations"]))

    def _run_row(
        self, mode: Mode, settings: _Settings, row: tuple
    ) -> tuple[JointVector, PoseError, Array]:
        target, start = row
        end = jax.lax.while_loop(
            lambda state: self._running(settings, state),
            lambda state: self._advance(mode, settings, target, start, state),
            _zero_start(settings, target, start),
        )
        return end.best, end.best_error, end.iteration

    def _trace_row(
        self, mode: Mode, settings: _Settings, row: tuple
    ) -> Float[Array, "iterations 2"]:
        target, start, slots = row

        def record(state: _State, _: Scalar) -> tuple[_State, Array]:
            after = self._advance(mode, settings, target, start, state)
            running = self._running(settings, state)
            return after, jnp.where(running, self._chain.misses(after.error), jnp.nan)

        return jax.lax.scan(record, _zero_start(settings, target, start), slots)[1]

    def _advance(
        self, mode: Mode, settings: _Settings, target: Target, start: JointVector, old: _State
    ) -> _State:
        """One pass through equation (4)."""
        chain, gain, t = self._chain, settings["teaching_gain"], old.iteration
        now, then = t % MAX_DELAY, (t + MAX_DELAY - settings["delay"]) % MAX_DELAY
        magnifier = np.pi * chain.unit

        wanted = target.position / chain.reach
        if target.rotation is not None:
            wanted = jnp.concatenate([wanted, rotation_vector(target.rotation) / np.pi])
        width = old.layers[0].weights.shape[1]
        inputs = _padded(wanted, width) - _padded(old.past_2[then], width)
        first, a1 = old.layers[0].taught(settings["feedback"] @ old.error_2, inputs, gain)
        second, a2 = old.layers[1].taught(old.error_2, old.past_1[then], gain)
        origin, command = (old.q, 0.0) if mode == "no-layers" else (start, a2)
        q = chain.project(origin + chain.moves * magnifier * (command - old.error_f), start)

        error, jacobian = chain.linearise(q, target)
        if mode == "literal":
            # The error's first entry goes to the first joint that moves the frame, and so on.
            step = (np.cumsum(chain.moves)[:, None] - 1 == np.arange(len(error))) @ error
        else:
            descent = error @ jacobian
            step = chain.free(q, descent) * descent / (jnp.sum(jacobian**2, axis=0) + _DAMPING)
            step += jnp.where(t == 0, _NUDGE * jnp.sqrt(error @ error), 0.0)
        delta = settings["error_gain"] * chain.moves * step / (np.pi * chain.moves.sum())
        third, a3 = old.layers[2].taught(delta, (q - start) / chain.unit, gain)
        target_2 = a3 - delta

        record = (t == 0) | (error @ error < old.best_error @ old.best_error)
        return _State(
            layers=(first, second, third),
            past_1=old.past_1.at[now].set(a1),
            past_2=old.past_2.at[now].set(a2),
            error_2=target_2 - a2,
            error_f=-delta,  # t₂ − a₃, written so that it reads no layer.
            q=q,
            error=error,
            best=jnp.where(record, q, old.best),
            best_error=jnp.where(record, error, old.best_error),
            iteration=t + 1,
        )


def _zero_start(settings: _Settings, target: Target, start: JointVector) -> _State:
    neurons, joints = settings["feedback"].shape
    error = np.zeros(3 if target.rotation is None else 6)
    shapes = ((neurons, max(len(error), joints)), (joints, neurons), (joints, joints))
    return _State(
        layers=tuple(_Layer(np.zeros(shape), np.zeros(shape[0])) for shape in shapes),
        past_1=np.zeros((MAX_DELAY, neurons)),
        past_2=np.zeros((MAX_DELAY, joints)),
        error_2=np.zeros(joints),
        error_f=np.zeros(joints),
        q=start,
        error=error,
        best=start,
        best_error=error,
        iteration=np.int32(0),
    )


def _padded(vector: Float[Array, " _"], width: int) -> Float[Array, " _"]:
    return jnp.concatenate([vector, np.zeros(width - len(vector))])
