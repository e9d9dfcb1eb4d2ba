"""The few lines that load each written file. They run in the result's folder."""

from pathlib import Path

_PREDICT = 'import torquefit\n\ntable = torquefit.predict("model.tqf", "new.csv"{})'
MODELS = {
    "torque": "import numpy as np\nimport torquefit\n\n"
    'robot = torquefit.dynamics("model.tqf")\nq = qd = qdd = np.zeros(len(robot.joints))\n'
    "tau = robot.torque(q, qd, qdd)",
    "servo": _PREDICT.format(", warmup=1"),
    "calibration": "import numpy as np\nimport torquefit\n\n"
    'robot = torquefit.dynamics("model.tqf")\npose = robot.pose(np.zeros(len(robot.joints)))',
    "other": _PREDICT.format(""),
}
_MUJOCO = 'model = mujoco.MjModel.from_xml_path("robot.xml")\ndata = mujoco.MjData(model)\n'
_FILES = {
    "robot.urdf": (
        "is your description with the fitted values, for Pinocchio and ROS.",
        'import pinocchio\n\nmodel = pinocchio.buildModelFromUrdf("robot.urdf")',
    ),
    "robot.xml": (
        "is for MuJoCo and MJX. A servo's control is its angle.",
        f"import mujoco\n\n{_MUJOCO}mujoco.mj_step(model, data)",
    ),
    "robot_full.xml": (
        "adds what needs a state, such as the delay. Start it once qpos and ctrl are set.",
        "import mujoco\nimport robot_full\n\nmodel, data = robot_full.load()\n"
        "robot_full.start(model, data)\nmujoco.mj_step(model, data)",
    ),
    "c/torquefit.h": (
        "declares the whole model as plain C. This builds its self-test and runs it.",
        "cc -std=c99 -O2 c/torquefit.c c/self-test.c -lm -o self-test && ./self-test",
    ),
    "c/mujoco_servo.py": (
        "gives MuJoCo every term of the servos. Call it before each step.",
        f"import mujoco\nfrom c.mujoco_servo import attach\n\n{_MUJOCO}"
        "servo = attach(model, data)\nservo(data.ctrl.copy())  # The commanded angles.\n"
        "mujoco.mj_step(model, data)",
    ),
    "isaac_lab.py": (
        "gives Isaac Lab the actuators of an ArticulationCfg.",
        "import isaac_lab\n\nactuators = isaac_lab.actuators(dt=0.005)",
    ),
    "isaac_lab.json": (
        "has the same values, with ranges to randomise in.",
        'import json\n\nranges = json.load(open("isaac_lab.json"))["ranges"]',
    ),
    "metrics.json": (
        "has the figures of this page.",
        'import json\n\nmetrics = json.load(open("metrics.json"))',
    ),
}


def loading_lines(folder: Path, model: str, metrics: bool = True) -> dict[str, tuple[str, str]]:
    """Each file's purpose and code, for those in `folder`. `model` is a key of `MODELS`."""
    files = {"model.tqf": ("is the whole model, for every torquefit command.", MODELS[model])}
    return {
        name: lines
        for name, lines in (files | _FILES).items()
        # The metrics hold the time of the C code, and so are written last.
        if (folder / name).exists() or (metrics and name == "metrics.json")
    }


def table_lines(name: str, purpose: str) -> dict[str, tuple[str, str]]:
    """The same for a result that is one table."""
    return {name: (purpose, f"import polars\n\ntable = polars.read_csv({name!r})")}
