"""Every fault, injected into real logs joint by joint: is it named, with its joints and no others?

Also lists the findings on the clean logs. An argument picks faults by a pattern in their name.
"""

import logging
import re
import sys
import time

import numpy as np

from benchmarks import faults
from benchmarks.common import DATA, print_table
from benchmarks.datasets import splits
from torquefit.diagnosis.run import diagnose
from torquefit.logs.read import read_recording
from torquefit.robot.setup.log import LogSetup

# The delay in s, and the payload in kg that a controller or a tilted base would also feel.
LOGS = {"ur10e": (0.05, 0.0), "kr300": (0.2, 150.0), "kr300-fast": (0.05, 150.0)}


def injected(name, robot, setup, log, delay, payload, only):
    """Each fault that matches `only`, and whether it was named."""
    setup = setup.model_copy(update={"log": LogSetup()})
    scales = np.array([setup.joint(j).drive_gain or setup.joint(j).gear for j in log.joints])
    cases = [
        *(f for j, scale in enumerate(scales) for f in faults.joint_faults(log, j, scale, delay)),
        *faults.swaps(len(scales)),
        *faults.log_faults(robot, setup, log, scales, delay, payload),
    ]
    for fault in (each for each in cases if re.search(only, each.name)):
        found = faults.findings(robot, setup, log, fault)
        named = faults.is_named(fault, found, log.joints)
        if not named or len(found) > 1:
            said = [(each.kind, *each.joints) for each in found]
            print(
                "also" if named else "missed", name, fault.name, fault.joints, said, file=sys.stderr
            )
        yield fault, named


def main(only=""):
    logging.disable(logging.WARNING)
    results, clean = {}, []
    for name, (delay, payload) in LOGS.items():
        robot, setup, train, test = splits()[name].read()
        start = time.process_time()
        found = diagnose(robot, setup, train, test)
        alarms = ", ".join(each.kind for each in found if each.kind not in faults.HARMLESS)
        clean.append((name, len(train) + len(test), alarms or "none", time.process_time() - start))
        results[name] = list(injected(name, robot, setup, train[0], delay, payload, only))
    # The bare wrist weighs too little to show its own sign or zero; with a payload it does.
    robot, setup, _, _ = splits()["ur10e"].read()
    log = read_recording(DATA / "ur10e/loaded.csv", robot, setup)
    pattern = f"(?=.*({only}))(sign of both|zero off)"
    results["ur10e, loaded"] = list(injected("loaded", robot, setup, log, 0.05, 2.8, pattern))

    def cell(name, cases):
        tried = [(fault, named) for fault, named in cases if fault.name == name]
        missed = ["+".join(str(j + 1) for j in fault.joints) for fault, named in tried if not named]
        listed = f" (not {', '.join(missed)})" if missed and len(tried) > 1 else ""
        return f"{len(tried) - len(missed)}/{len(tried)}{listed}" if tried else None

    names = dict.fromkeys(fault.name for fault, _ in results["ur10e"])
    rows = [(name, *(cell(name, cases) for cases in results.values())) for name in names]
    print_table(["Fault", *results], rows)
    marks = [named for cases in results.values() for _, named in cases]
    print(f"\n{sum(marks)} of {len(marks)} are named.\n")
    print_table(["Clean logs", "Files", "Findings", "CPU s"], clean)


if __name__ == "__main__":
    main(*sys.argv[1:])
