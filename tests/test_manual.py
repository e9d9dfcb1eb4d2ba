"""The manual's commands run, and what it points to exists."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import torquefit
from torquefit import parts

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


def test_the_servo_tutorial_leads_to_a_better_mjcf_and_better_tracking(tmp_path):
    metrics = follow(SERVO, tmp_path, "servo")("fitted")
    described = metrics["baselines"]["description"]["mean_position_error"]
    assert metrics["exports"]["robot.xml"]["mean_position_error"] < 0.1 * described
    wanted, plain, compensated = (
        pl.read_csv(tmp_path / name).select(pl.col("^q_.*$")).to_numpy()
        for name in ("second.csv", "check.csv", "followed.csv")
    )
    assert abs(compensated - wanted).mean() < 0.2 * abs(plain - wanted).mean()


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
