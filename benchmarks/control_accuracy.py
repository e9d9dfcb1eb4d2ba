"""The thesis's control experiments on the simulated KR300, and its stiffness from real logs."""

import functools
import logging
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from benchmarks.common import DATA, print_table
from torquefit.models.base import TorqueModel
from torquefit.models.physical import PhysicalModel
from torquefit.robot.load import load_robot
from torquefit.workflows.excite import excite
from torquefit.workflows.fit import fit
from torquefit.workflows.path import path
from torquefit.workflows.simulate import simulate
from torquefit.workflows.sources import load_source

JOINTS = tuple(f"a{i}" for i in range(1, 7))
PAYLOAD = {"payload": {"mass": 150.0, "centre": (0.0, 0.0, 0.1)}}
LINK_ENCODERS = {"link_encoders": JOINTS[:3], "filter": 1000.0, "delay": 0.0002}
FAMILIES, BLACK_BOXES = ("physical", "hybrid", "neural"), ("neural",)
SENSORS = {  # Table 4.
    "motor_resolution": dict(
        zip(JOINTS, np.radians([85.5, 82.2, 87.1, 99.4, 91.7, 240]) / 1e6, strict=True)
    ),
    "link_resolution": np.radians(6e-6),
}


def lemniscate():
    file = Path(__file__).parents[1] / "examples" / "lemniscate.toml"
    return path("kr300", file, rate=1250).trajectory


def every_joint(**sections):
    return {"joints": dict.fromkeys(JOINTS, sections)}


def exactness():
    """Appendix C.1: a perfect model and no feedback."""
    gentle = {"sharpness": 20.0, "degressive_sharpness": 5.0}
    cases = (
        ("motor side, Table 5's slopes", {}, (0.0008, 0.0002, 0.00005)),
        ("motor side, slopes ≤ 20", every_joint(friction=gentle), (0.0008, 0.0004, 0.0002)),
        (
            "link side (4.1b), slopes ≤ 20",
            every_joint(friction=gentle, elastic={"link_friction": 1.0}),
            (0.0008, 0.0004, 0.0002),
        ),
    )
    rows, reference = [], lemniscate()
    for name, setup, cycles in cases:
        for cycle in cycles:
            step = {"position_cycle": cycle, "velocity_cycle": cycle}
            settings = PAYLOAD | setup | {"control": step, "simulation": {"step": cycle}}
            result = simulate(
                "kr300", reference, feedforward=("rigid", "flat"), feedback="none", setup=settings
            )
            rigid, flat = (
                1e6 * max(each["joint_error"]["max"])
                for each in result.metrics["controllers"].values()
            )
            rows.append((name, 1e3 * cycle, rigid, flat, rigid / flat))
    print_table(("Friction", "Step, ms", "rigid, µrad", "flat, µrad", "Ratio"), rows)


def defaults():
    """The built-in robot as it comes: on the model itself, and on plants that differ from it."""
    result = simulate("kr300", lemniscate())
    runs, others = result.metrics["controllers"], result.metrics["mismatch"]["controllers"]
    rows = [
        (
            *(name, run["tool_error_mm"]["rms"]),
            *np.percentile(others[name]["tool_error_mm"], (0, 50, 100)),
            *np.percentile(others[name]["gain"], (0, 100)),
        )
        for name, run in runs.items()
    ]
    header = ("On the model, mm", "Least", "Median", "Most", "Least gain", "Most")
    print_table(("Feed-forward", *header), rows)


def linearisation():
    """(4.29) and (4.30) beside the flatness controller, on the three main axes at 0.2 ms."""
    wrist = {"joints": {name: {"lock": 0.0} for name in JOINTS[3:]}}
    control = {"link_encoders": JOINTS[:3], "position_cycle": 0.0002, "velocity_cycle": 0.0002}
    whole = lemniscate()
    main = type(whole.motion)(*(x[:, :3] for x in whole.motion[:5]))
    result = simulate(
        "kr300",
        replace(whole, joints=JOINTS[:3], motion=main),
        feedforward=("rigid", "flat", "flat"),
        feedback=("linearising", "linearising", "model-based"),
        setup=PAYLOAD | wrist | {"control": control},
    ).metrics
    rows = []
    for name, run in result["controllers"].items():
        found = np.array(result["mismatch"]["controllers"][name]["tool_error_mm"], float)
        others = (*np.nanpercentile(found, (0, 50, 100)), int(np.isnan(found).sum()))
        rows.append((name, run["tool_error_mm"]["rms"], *others))
    print_table(("Controller", "On the model, mm", "Least", "Median", "Most", "Failed"), rows)


class Unmodelled(TorqueModel):
    """Physics, a cable that drags with the pose, and friction that varies along each gear."""

    known: PhysicalModel

    @property
    def joints(self):
        return self.known.joints

    @property
    def physical(self):
        return self.known

    def initial_state(self):
        return self.known.initial_state()

    def step(self, state, motion, dt):
        state, tau = self.known.step(state, motion, dt)
        q, direction = motion.q, jnp.tanh(20 * motion.qd)
        size = np.array([350.0, 400, 300, 60, 50, 70])
        return state, tau + size * (0.4 * jnp.sin(3 * q) + 0.4 * jnp.cos(2 * q) * direction)


@functools.cache
def identified():
    """A plant, a motion that no fit saw, and the models fitted to its noisy logs.

    The plant has Table 5's backlash and half of its friction on the links. The fit is told neither
    that share, nor the payload, nor the two extra effects, and starts from 70% of the stiffness.
    """
    noise = {"torque_noise": 20.0, "motor_noise": 1e-6, "link_noise": 2e-7}
    setup = PAYLOAD | {"control": LINK_ENCODERS, "simulation": SENSORS | noise}
    plant = load_source("kr300", setup | every_joint(elastic={"link_friction": 0.5}))
    softer = 0.7 * plant.model.elasticity.stiffness
    stated = {name: {"elastic": {"stiffness": c}} for name, c in zip(JOINTS, softer, strict=True)}
    plant = replace(plant, model=Unmodelled(plant.model))
    motions = [
        excite("kr300", duration=30, criterion="random", rate=250, seed=seed).trajectory
        for seed in range(7)
    ]
    logs = [
        simulate(plant, motion, feedforward="none", rate=50, seed=seed).log
        for seed, motion in enumerate(motions)
    ]
    result = fit("kr300", logs[1:], validate=logs[0], model=FAMILIES, setup={"joints": stated})
    return plant, motions[0], result


def table_6():
    """The four controllers from the fitted physical model, with link encoders on a1 to a3."""
    measured = {
        "C-FB": "0.087, 0.020, 0.106",
        "MB-FB": "0.081, 0.019, 0.101",
        "R-FF + C-FB": "0.052, 0.018, 0.034",
        "FB-FF + MB-FB": "0.044, 0.023, 0.024",
    }
    plant, _, result = identified()
    runs = simulate(
        plant,
        lemniscate(),
        model=result.models["physical"],
        feedforward=("none", "none", "rigid", "flat"),
        feedback=("conventional", "model-based") * 2,
        seed=99,
    ).metrics["controllers"]
    rows = [
        (name, *np.degrees(run["joint_error"]["mean"][:3]), run["tool_error_mm"]["rms"], thesis)
        for (name, thesis), run in zip(measured.items(), runs.values(), strict=True)
    ]
    print_table(("Controller", "a1, deg", "a2", "a3", "Tool RMS, mm", "Table 6, real robot"), rows)


def fitted_models():
    """Section 6.3.2. Models with a stiffness run through the flatness controller, and as rigid."""
    plant, unseen, result = identified()
    models = [result.models[name] for name in (*FAMILIES, "physical")]
    feedback = ["conventional" if name in BLACK_BOXES else "model-based" for name in FAMILIES]
    options = {"feedforward": models, "feedback": [*feedback, "conventional"], "seed": 99}
    columns = [
        simulate(plant, motion, model=models[0], **options).metrics["controllers"].values()
        for motion in (unseen, lemniscate())
    ]
    scores = {name: result.metrics["models"][name]["mean_nrmse"] for name in FAMILIES}
    rows = [
        (name, scores.get(name), *(run["tool_error_mm"]["rms"] for run in runs))
        for name, *runs in zip(("none", *FAMILIES, "physical, as rigid"), *columns, strict=True)
    ]
    print_table(("Feed-forward", "Torque NRMSE", "Random motion, mm", "Lemniscate, mm"), rows)


def stiffness():
    """From the real recordings with both encoders, beside Table 5."""
    setup, rows = load_robot("kr300")[1], []
    for logs in ("A", "B", "AB"):
        files = [DATA / "kr300" / "fast" / f"{name}.csv" for name in logs]
        for joint, found in fit("kr300", files).model.about["elasticity"].items():

            def shown(key, scale, found=found):
                if not found[f"{key}_known"]:
                    return "not determined"
                return f"{found[key] * scale:.2f} ± {found[f'{key}_error'] * scale:.2f}"

            stated = setup.joint(joint).elastic.stiffness / 1e6
            sizes = (1e3 * found[key] for key in ("offset", "skew"))
            rows.append(
                (
                    "+".join(logs),
                    joint,
                    shown("stiffness", 1e-6),
                    stated,
                    shown("play", 1e3),
                    *sizes,
                )
            )
    header = ("Stiffness, MNm/rad", "Table 5", "Play, mrad", "Offset, mrad", "Skew, ms")
    print_table(("Logs", "Joint", *header), rows)


PARTS = (exactness, defaults, linearisation, table_6, fitted_models, stiffness)

if __name__ == "__main__":
    logging.getLogger("torquefit").setLevel(logging.ERROR)
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{part.__doc__}\n")
            part()
