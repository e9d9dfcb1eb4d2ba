"""Is what a user takes away true? Random arms, with MuJoCo as the plant. All simulated.

    python -m benchmarks.random_arms [COUNT [FIRST_SEED [RESULTS.jsonl]]]

Even seeds are arms that the model can describe, and odd ones have an effect that it lacks.
With a results file, an interrupted run goes on where it stopped.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

import mujoco
import numpy as np

import torquefit
from benchmarks.common import print_table
from benchmarks.mujoco_arms import DESCRIBABLE, LACKING, of_kind, random_arm, record
from torquefit.estimation.parameters import ParameterSet

TRAINING, SHORT, CHECKING = 30, 14, 8
SHAPES = 8
"""So many geometries are shared out among the arms, as each needs its own compiled code."""


def trial(seed):
    """One arm's result, through the public interface and the exported MJCF."""
    kinds = LACKING if seed % 2 else ("plain", *DESCRIBABLE)
    kind = kinds[seed // 2 % len(kinds)]
    arm = of_kind(random_arm(seed, shape_seed=seed // 2 % SHAPES), kind)
    train = record(arm, SHORT if seed % 3 == 0 else TRAINING, [seed, 0])
    with tempfile.TemporaryDirectory() as folder:
        urdf, mjcf = Path(folder, "arm.urdf"), Path(folder, "arm.xml")
        urdf.write_text(arm.urdf)
        result = torquefit.fit(urdf, train, validate=record(arm, CHECKING, [seed, 1]))
        off = []
        if kind == "plain":
            torquefit.export(result.model, to="mjcf", out=mjcf)
            exported = mujoco.MjModel.from_xml_path(str(mjcf))
            keys = ("dof_damping", "dof_frictionloss")
            off = np.max([abs(getattr(exported, k) / getattr(arm.plant, k) - 1) for k in keys], 0)
    # Dry friction that holds at rest is the plant's too, and may be reported as `memory`.
    present = {"memory", *DESCRIBABLE.get(kind, ())}
    invented = {
        entry.name: 0.0
        for entry in ParameterSet.of(result.model.model).entries
        if entry.declaration.linear and set(entry.declaration.terms) - present
    }
    found = result.metrics["parameters"]

    def errors(truths):
        return {
            name: (found[name]["value"] - truth) / found[name]["standard_error"]
            for name, truth in truths.items()
            if found.get(name, {}).get("standard_error")
        }

    return {
        "seed": seed,
        "kind": kind,
        "off": list(off),
        "errors": errors(arm.truth),
        "invented": errors(invented),
        "good": result.verdict.startswith("Good fit"),
        "covered": result.metrics["mean_interval_coverage"],
        "warnings": [
            *(finding.kind for finding in result.findings if finding.level == "warning"),
            *result.metrics["warnings"],
        ],
    }


def summarise(trials):
    def worst(trial, key):
        return max(map(abs, trial[key].values()), default=0.0)

    def share(flags):
        return f"{np.mean(flags):.1%} of {len(flags)}" if flags else None

    figures = {
        "Values within two standard errors": lambda t: [abs(z) < 2 for z in t["errors"].values()],
        "Arms called good with a value five errors off": lambda t: [
            t["good"] and worst(t, "errors") > 5
        ],
        "Arms with an invented term beyond three errors": lambda t: [worst(t, "invented") > 3],
        "Arms with a warning": lambda t: [bool(t["warnings"])],
        "Plain joints with exported damping and friction within 10%": lambda t: [
            each < 0.1 for each in t["off"]
        ],
    }
    groups = [[t for t in trials if (t["kind"] in LACKING) == lacks] for lacks in (False, True)]
    rows = [
        [name, *(share([flag for t in group for flag in flags(t)]) for group in groups)]
        for name, flags in figures.items()
    ]
    print_table(["Figure", "Describable", "With an effect that the model lacks"], rows)


def main(count=30, first=0, results=None):
    path = Path(results) if results else None
    lines = path.read_text().splitlines() if path and path.exists() else []
    done = {each["seed"]: each for each in map(json.loads, lines)}
    seeds = range(int(first), int(first) + int(count))
    for seed in seeds:
        if seed not in done:
            print(f"Arm {seed}", file=sys.stderr, flush=True)
            done[seed] = trial(seed)
            if path:
                with path.open("a") as file:
                    print(json.dumps(done[seed]), file=file)
    summarise([done[seed] for seed in seeds])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main(*sys.argv[1:])
