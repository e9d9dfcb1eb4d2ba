"""Is what a user takes away true? Random arms, with MuJoCo as the plant. All simulated.

    python -m benchmarks.random_arms [COUNT [FIRST_SEED [RESULTS.jsonl]]]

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
from benchmarks.mujoco_arms import random_arm, record

TRAINING, CHECKING = 30, 8


def trial(seed):
    """One arm's result, through the public interface and the exported MJCF."""
    arm = random_arm(seed)
    train, check = record(arm, TRAINING, [seed, 0]), record(arm, CHECKING, [seed, 1])
    with tempfile.TemporaryDirectory() as folder:
        urdf, mjcf = Path(folder, "arm.urdf"), Path(folder, "arm.xml")
        urdf.write_text(arm.urdf)
        result = torquefit.fit(urdf, train, validate=check)
        torquefit.export(result.model, to="mjcf", out=mjcf)
        exported = mujoco.MjModel.from_xml_path(str(mjcf))
    found = result.metrics["parameters"]
    return {
        "seed": seed,
        "arm": [len(arm.joints), float(arm.plant.body_mass.sum()), arm.rate, arm.bits],
        "damping": (exported.dof_damping / arm.plant.dof_damping - 1).tolist(),
        "friction": (exported.dof_frictionloss / arm.plant.dof_frictionloss - 1).tolist(),
        "errors": {
            name: (found[name]["value"] - truth) / found[name]["standard_error"]
            for name, truth in arm.truth.items()
            if found.get(name, {}).get("standard_error")
        },
        "terms": list(result.metrics["terms"].values()),
        "warnings": [
            *(finding.kind for finding in result.findings if finding.level == "warning"),
            *result.metrics["warnings"],
        ],
    }


def summarise(trials):
    def joined(key):
        return [value for each in trials for value in each[key]]

    off = np.maximum(np.abs(joined("damping")), np.abs(joined("friction")))
    errors = {(e["seed"], name): abs(z) for e in trials for name, z in e["errors"].items()}
    drive = [z for (_, name), z in errors.items() if name.startswith("j")]
    links = [z for (_, name), z in errors.items() if name.startswith("l")]

    def share(name, flags, target=""):
        return [name, f"{np.mean(flags):.1%} of {len(flags)}", target]

    rows = [
        share("Joints with exported damping and friction within 10%", off < 0.1, "90%"),
        ["The median error of the worse of the two", f"{np.median(off):.1%}", ""],
        share("Values within two standard errors", np.less(drive + links, 2), "90 to 99%"),
        share("Of those, rotors and friction", np.less(drive, 2)),
        share("Of those, link parameters", np.less(links, 2)),
        share("Joints with a term that the plant lacks", list(map(bool, joined("terms")))),
        share("Arms with a warning", [bool(each["warnings"]) for each in trials], "0"),
    ]
    print_table(["Figure", "Measured", "Target"], rows)
    for each in trials:
        if each["warnings"]:
            print(f"Seed {each['seed']}: {each['warnings']}")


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
