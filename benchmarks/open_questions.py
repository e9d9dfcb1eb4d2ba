"""Two questions that Geist and Trimpe's survey leaves open.

    python -m benchmarks.open_questions

Do latent and output residuals gain from each other? Can a model be trained on trajectories
alone, with no accelerations? Both on a simulated arm, whose truth is known, and a real pendulum.
"""

import logging
from dataclasses import replace

import numpy as np

from benchmarks.common import print_table
from benchmarks.datasets import splits
from benchmarks.rollouts import HORIZONS, Windows
from tests.robots import two_link
from torquefit import parts
from torquefit.codegen import native
from torquefit.identify.prepare import prepare
from torquefit.logs.conditioning import condition, steps
from torquefit.logs.motion import Motion
from torquefit.logs.read import read_recording
from torquefit.mechanics.friction import Friction
from torquefit.models.base import Predictor
from torquefit.models.nominal import nominal_model
from torquefit.numerics.metrics import nrmse
from torquefit.numerics.precision import float64
from torquefit.robot.setup.root import Setup

LATENT = {"potential": "corrected", "friction": "learned"}
DELAN = {"inertia": "learned", "potential": "learned", "friction": "stribeck"}
MODELS = {
    "analytical": {"friction": "stribeck"},
    "latent": LATENT,
    "output residual": {"friction": "stribeck", "residual": "learned"},
    "latent and output": LATENT | {"residual": "learned"},
    "latent, on trajectories": LATENT | {"objective": "trajectory"},
    "delan": DELAN,
    "delan, on trajectories": DELAN | {"objective": "trajectory"},
}


def simulated(noise, seed=0):
    """An arm with a cable (a potential), friction that varies with the pose, and a drive that
    loses torque as it accelerates hard, which no latent term can hold. Only q and τ are logged.
    """
    robot, rng = two_link(), np.random.default_rng(seed)
    described = nominal_model(robot, Setup())
    friction = Friction.of(2, viscous=1.0, coulomb=0.8, sharpness=30.0)
    true = replace(
        described, inertia=1.3 * described.inertia, rotor=np.array([0.2, 0.1]), friction=friction
    )
    predict, time, recordings = Predictor(true), np.arange(1500) / 100, []
    for index in range(4):
        rates, phases = rng.uniform(0.5, 3, (3, 2)), rng.uniform(0, 6, (3, 2))
        angles = rates * time[:, None, None] + phases
        q, qd, qdd = ((0.6 * rates**k * np.sin(angles + k * np.pi / 2)).sum(1) for k in range(3))
        tau = predict(Motion(q, qd, qdd), steps(time)) + np.sin(3 * q)
        tau += 0.4 * np.cos(2 * q) * np.tanh(30 * qd) + 0.3 * np.sqrt(1 + qdd**2)
        signals = {"q": q, "qd": qd, "qdd": qdd, "tau": tau}
        if index < 3:
            signals = {"q": rng.normal(q, noise), "tau": rng.normal(tau, 0.05)}
        columns = {
            f"{kind}_{joint}": values[:, j]
            for kind, values in signals.items()
            for j, joint in enumerate(true.joints)
        }
        recordings.append(read_recording({"time": time} | columns, robot, Setup()))
    return prepare(robot, Setup(), recordings[:3]), recordings[3], true


def score(model, motion, recording, true):
    def advance(_, state, row):
        state, tau = model.step(state, *row)
        masses = [each.mass_matrix(row[0].q) for each in (model, true or model)]
        return state, (state, tau, *masses)

    rows = (motion, steps(recording.time))
    states, tau, mass, truth = native.scan_rows(advance)(None, model.initial_state(), rows)[1]
    wrong = np.linalg.norm(mass - truth) / np.linalg.norm(truth) if true else None
    return [
        nrmse(tau, recording.tau).mean(),
        wrong,
        *Windows(recording, motion).of_model(model, states),
    ]


@float64
def main():
    logging.disable(logging.WARNING)
    robot, setup, train, (test,) = splits()["pendulum"].read()
    cases = {
        "simulated, 0.1 mrad of noise": simulated(1e-4),
        "simulated, 10 mrad of noise": simulated(1e-2),
        "real pendulum": (prepare(robot, setup, train), test, None),
    }
    for title, (problem, recording, true) in cases.items():
        conditioning = replace(problem.conditioning, logged=True)
        motion, rows = condition(recording, conditioning), []
        for name, terms in MODELS.items():
            model = parts.compose(start="description", hidden=(32, 32), **terms)(problem).model
            rows.append([name, *score(model, motion, recording, true)])
        print_table([title, "NRMSE", "error of M", *(f"{h} s [rad]" for h in HORIZONS)], rows)
        print()


if __name__ == "__main__":
    main()
