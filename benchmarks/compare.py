"""What `compare` names on a real payload, and on fits of an unchanged simulated arm."""

import itertools

import torquefit
from benchmarks.common import DATA
from benchmarks.datasets import UR_LOGGED_GAINS, ur10e_setup
from tests.pushed_arm import PushedArm
from tests.robots import TWO_LINK, two_link

if __name__ == "__main__":
    folder, setup = DATA / "ur10e", ur10e_setup(UR_LOGGED_GAINS)
    logs = (folder / "unloaded.csv", folder / "loaded.csv")
    fits = [torquefit.fit(folder / "ur10e.urdf", x, validate=logs[0], setup=setup) for x in logs]
    print(
        "UR10e, with 2.805 kg:", *torquefit.compare([fit.model for fit in fits]).changes, sep="\n  "
    )

    arm = PushedArm(TWO_LINK, rotor=[0.4, 0.1], dry=[1.0, 0.4], noise=0.03)
    models = [
        torquefit.fit(two_link(), arm.log(k, 15), validate=arm.log(99, 2)).model for k in range(6)
    ]
    named = [torquefit.compare(pair).changes for pair in itertools.combinations(models, 2)]
    print(f"Unchanged, in MuJoCo: {sum(map(bool, named))} of {len(named)} pairs name a change.")
    print(*itertools.chain(*named), sep="\n")
