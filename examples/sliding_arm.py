"""A two-link arm slides along a wall whose friction is unknown. All of it is simulated.

This is the case study of Geist and Trimpe's survey. The mechanics and the constraint are
analytical, and the friction is learned from noisy accelerations, with no force sensor.

    python examples/sliding_arm.py
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from torquefit import parts

NOISE = 0.01  # On the accelerations, in rad/s².

arm = parts.mechanism(Path(__file__).with_name("geared_arm.urdf"))


def tip(q):
    return arm.position(q, "tip")


def wall(distance, lean=0.0):
    """The constraint that keeps the tip on a plane."""
    return lambda q, t: tip(q) @ np.array([np.cos(lean), 0, np.sin(lean)]) - distance


def wall_friction(q, qd, t):
    """What the model does not know: 60 N of dry friction and 40 N s/m of drag, at the tip."""
    jacobian = jax.jacfwd(tip)(q)
    velocity = jacobian @ qd
    return -(60 / jnp.sqrt(velocity @ velocity + 0.1**2) + 40) * velocity @ jacobian


def record(constraint, rhythm, rng):
    """q, q̇, noisy q̈ and τ at 25 Hz, while a soft controller moves the arm up and down."""

    def controller(q, qd, t):
        goal = jnp.array([0.4 * jnp.sin(rhythm * t) + 0.2 * jnp.sin(2.3 * rhythm * t) - 0.7, 1.6])
        return np.array([550.0, 80.0]) + 1500 * (goal - q) - 200 * qd

    real = arm.constrained(constraint).with_force(wall_friction)
    log = real.simulate([-0.7, 1.6], [0, 0], np.arange(0, 12, 0.01), controller)
    q, qd, qdd, tau = (log[name][::4] for name in ("q", "qd", "qdd", "tau"))
    return q, qd, qdd + rng.normal(0, NOISE, qdd.shape), tau


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def main():
    rng, first_wall, second_wall = np.random.default_rng(0), wall(1.4), wall(1.35, lean=0.1)
    model = arm.constrained(first_wall)
    q, qd, qdd, tau = record(first_wall, 1.1, rng)
    figures = {}

    # A Gaussian process on the force, seen only through the constrained dynamics.
    force = parts.fit_force_gp(model, q, qd, qdd, tau)
    for name, constraint in (("same wall", first_wall), ("another wall", second_wall)):
        known = arm.constrained(constraint)
        test_q, test_qd, test_qdd, test_tau = record(constraint, 0.8, rng)
        learned, _ = force.acceleration(known, test_q, test_qd, test_tau)
        plain = known.acceleration(test_q, test_qd, test_tau)
        matrix, target = known.equation(test_q, test_qd)
        figures[f"{name}: error of q̈ without friction [rad/s²]"] = rms(plain - test_qdd)
        figures[f"{name}: error of q̈ with the GP [rad/s²]"] = rms(learned - test_qdd)
        violation = np.einsum("rci,ri->rc", matrix, learned) - target
        figures[f"{name}: largest |A q̈ - b| [m/s²]"] = np.abs(violation).max()

    # The same friction as a force along the wall, with the wall's reaction projected out.
    def upwards(q):
        return jax.jacfwd(tip)(q)[2]

    measured = model.invariant_residual(q, qd, qdd, tau, directions=upwards)
    speed = np.gradient(tip(q)[:, 2], 0.04)
    mean, deviation = parts.fit_gp(speed, measured[:, 0]).predict([0.5])
    figures["friction at 0.5 m/s, learned [N]"] = -mean[0]
    figures["friction at 0.5 m/s, its standard deviation [N]"] = deviation[0]
    figures["friction at 0.5 m/s, true [N]"] = (60 / np.hypot(0.5, 0.1) + 40) * 0.5
    return figures


if __name__ == "__main__":
    print(f"Simulated, with {NOISE} rad/s² of noise on the accelerations")
    for label, value in main().items():
        print(f"{label:<58}{value:10.3g}")
