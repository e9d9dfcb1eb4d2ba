"""The manual's commands run, and what it points to exists."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import typer.main

import torquefit
from tests.mujoco_versions import needs_mujoco_4
from torquefit import parts
from torquefit.cli.app import app
from torquefit.cli.options import assignments
from torquefit.identify.families import recipes
from torquefit.motion.path_file import read_path
from torquefit.robot.load import load_robot
from torquefit.robot.setup.root import load_setup
from torquefit.workflows.sweeping.study import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SIMULATED, REAL = (ROOT / "docs" / "tutorial.md").read_text().split("## A real UR10e")
SERVO, REAL_SERVO = (ROOT / "docs" / "servos.md").read_text().split("## A real SO-101")


def follow(text, folder, example="tutorial", **variables):
    """Run the `sh` blocks of `text` in a copy of an example's files."""
    shutil.copytree(ROOT / "examples" / example, folder, dirs_exist_ok=True)
    script = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": search} | variables
    for line in filter(None, script.splitlines()):
        done = subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True)
        assert done.returncode == 0, f"{line}\n{done.stderr.decode()}"
    return lambda name: json.loads((folder / name / "metrics.json").read_text())


def check_arguments(block):
    for line in block.splitlines():
        _, name, *arguments = shlex.split(line)
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if name == "fit":
            recipes(given["model"] or ["physical"], assignments("--set", given["settings"]))


def read_file(kind, block):
    Path("example.toml").write_text(block)
    {"setup": load_setup, "path": read_path, "study": read_study, "dh": load_robot}[kind](
        "example.toml"
    )


def blocks(kind, page):
    return re.findall(rf"```{kind}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_site_builds_with_the_python_reference(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    entries = json.loads((tmp_path / "search" / "search_index.json").read_text())["docs"]
    documented = {x["location"].split(".")[-1] for x in entries if "reference" in x["location"]}
    assert documented >= {*torquefit.__all__, *parts.__all__}


def test_every_command_in_the_manual_is_understood():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"(?m)^(?:    )?(torquefit \w+ [^\n\[]*(?:--|\.csv|\.tqf)[^\n\[]*)$", text)
    assert len(lines) > 80
    check_arguments("\n".join(lines))


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
def test_every_toml_example_is_read(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.csv", "test.csv"):
        Path(name).touch()
    signs = {"[[move]]": "path", "[grid]": "study", "[[joints]]": "dh"}
    for block in blocks("toml", page.name):
        read_file(next((kind for sign, kind in signs.items() if sign in block), "setup"), block)


def test_every_python_example_is_run_by_some_test():
    released = (ROOT / "tests" / "compatibility" / "released_examples.md").read_text()
    here = {"servos.md", "simulators.md", "inverse-kinematics.md"}
    others = [page.name for page in PAGES[1:] if page.name not in here]
    unrun = [block for page in others for block in blocks("python", page) if block not in released]
    assert unrun == []


def test_the_inverse_kinematics_examples_solve_their_poses():
    exec("".join(blocks("python", "inverse-kinematics.md")), names := {})
    assert names["solved"] and names["result"].solved.all()


def test_the_tutorial_leads_to_a_better_controller(tmp_path):
    metrics = follow(SIMULATED, tmp_path)
    assert metrics("fitted")["recommended"] == "physical"
    assert metrics("fitted")["mean_nrmse"] < 0.05
    error = {name: c["tool_error_mm"]["rms"] for name, c in metrics("gain")["controllers"].items()}
    assert 20 * error["fitted"] < error["rigid"] < error["none"]


def test_the_tutorial_fits_the_real_ur10e(data, tmp_path):
    metrics = follow(REAL, tmp_path, UR10E=str(data.resolve() / "ur10e"))
    assert metrics("ur10e")["mean_nrmse"] < 0.15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_table_of_the_papers_names_real_code_and_tests():
    places = re.findall(r"`([\w/]+\.py)::([\w.]+)`", (ROOT / "docs" / "papers.md").read_text())
    assert len(places) > 100
    for file, name in places:
        folder = "tests" if name.startswith("test_") else "src/torquefit"
        last = name.split(".")[-1]
        pattern = rf"^\s*((def|class) {last}\b|{last}(:| =))"
        assert re.search(pattern, (ROOT / folder / file).read_text(), re.MULTILINE), (file, name)


@needs_mujoco_4
def test_the_servo_tutorial_leads_to_a_better_mjcf_and_better_tracking(tmp_path):
    metrics = follow(SERVO, tmp_path, "servo")("fitted")
    described = metrics["baselines"]["description"]["mean_position_error"]
    assert metrics["exports"]["robot.xml"]["mean_position_error"] < 0.1 * described
    wanted, plain, compensated = (
        pl.read_csv(tmp_path / name).select(pl.col("^q_.*$")).to_numpy()
        for name in ("second.csv", "check.csv", "followed.csv")
    )
    assert abs(compensated - wanted).mean() < 0.2 * abs(plain - wanted).mean()

    # Each way into MuJoCo ends where the logged arm does. A plugin stays in its process.
    torquefit.export(tmp_path / "fitted" / "model.tqf", to="mujoco", out=tmp_path / "sim")
    given = "import numpy, polars\nlog = polars.read_csv('check.csv')[:200]\n"
    given += "commands, q = (log.select(f'^{x}_.*$').to_numpy() for x in ('ref', 'q'))\n"
    check = "assert abs(data.qpos - q[-1]).max() < 0.02\n"
    script = given + check.join([*blocks("python", "servos.md"), "command = commands[0]\n"])
    script += "".join(blocks("python", "simulators.md")) + "assert data.time > 0"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_servo_tutorial_fits_the_real_so101(data, tmp_path):
    metrics = follow(REAL_SERVO, tmp_path, SO101=str(data.resolve() / "so101"))("so101")
    described = metrics["baselines"]["description"]["mean_position_error"]
    assert metrics["exports"]["robot.xml"]["mean_position_error"] < 0.7 * described


def test_every_public_name_is_in_the_manual():
    page = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in (*torquefit.__all__, *parts.__all__) if f"`{name}" not in page] == []


def test_the_trotting_quadruped_is_weighed(tmp_path):
    metrics = follow((ROOT / "docs" / "legged-robots.md").read_text(), tmp_path, "legged")
    assert metrics("fitted")["total_mass"] == pytest.approx(14.56, rel=0.01)


def test_the_palletiser_is_excited_simulated_and_fitted(tmp_path):
    metrics = follow((ROOT / "docs" / "closed-chains.md").read_text(), tmp_path, ".")
    assert metrics("fitted")["mean_nrmse"] < 0.05
    assert "<connect" in (tmp_path / "fitted" / "robot.xml").read_text()
