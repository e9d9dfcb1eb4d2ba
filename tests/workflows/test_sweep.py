import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from tests import systems
from tests.compatibility.metrics import assert_keys_kept
from tests.pages import assert_page
from tests.robots import TWO_LINK
from tests.simulated import simulated_log, true_model
from torquefit.errors import InputError
from torquefit.files import write_text
from torquefit.numerics.workers import ProcessPool, interruptible
from torquefit.robot.setup.root import load_setup
from torquefit.storage.model_file import save
from torquefit.workflows.sources import load_source
from torquefit.workflows.sweep import sweep
from torquefit.workflows.sweeping import local
from torquefit.workflows.sweeping.cluster import run_remotely
from torquefit.workflows.sweeping.study import read_study

STUDY = """
command = "learn"
[options]
logs = ["log.csv"]
inputs = "u"
model = "linear"
states = 2
effort = 0.01
[grid]
"""


def study(folder, grid):
    pl.DataFrame(systems.duffing(150, cubic=0.0)).write_csv(folder / "log.csv")
    (folder / "study.toml").write_text(STUDY + grid)
    return folder / "study.toml"


def test_a_killed_process_and_a_failing_run_lose_nothing_and_a_rerun_skips(tmp_path, monkeypatch):
    started, start = [], ProcessPool.process

    def start_and_kill_the_first(pool, output):
        started.append(Path(output).parent.name)
        process = start(pool, output=output)
        if len(started) == 1:
            os.kill(process.submit(os.getpid).result(), signal.SIGKILL)
        return process

    monkeypatch.setattr(ProcessPool, "process", start_and_kill_the_first)
    path = study(tmp_path, 'outputs = ["y", "=absent"]')
    result = sweep(path, out=tmp_path / "out", workers=1)
    assert_page(tmp_path / "out/report.html")
    assert (started, result.failed) == (result.results["run"][[0, 1, 0]].to_list(), 1)
    assert "absent" in (tmp_path / "out" / "runs" / started[1] / "output.txt").read_text()
    assert result.results["held_out_nrmse"][0] < 0.01
    assert "absent" in result.results["error"][1]
    assert ",'=absent," in (tmp_path / "out" / "results.csv").read_text()
    again = sweep(study(tmp_path, 'outputs = ["y"]'), out=tmp_path / "out")
    assert len(started) == 3
    assert_keys_kept("sweep", tmp_path / "out" / "metrics.json")
    assert again.results["held_out_nrmse"][0] == result.results["held_out_nrmse"][0]


def test_a_run_is_interrupted_when_its_sweep_ends_and_may_finish_its_files(tmp_path):
    def work():
        try:
            (tmp_path / "begun").touch()
            while True:
                time.sleep(0.01)
        except KeyboardInterrupt:
            time.sleep(0.2)
            (tmp_path / "checkpoint").touch()

    pool = ProcessPool(ThreadPoolExecutor(1), {})
    with pool.process() as process:
        pool.threads.submit(process.submit(interruptible, work).exception)
        while not (tmp_path / "begun").exists():
            time.sleep(0.01)
        pool.close()
        assert (tmp_path / "checkpoint").exists()


def test_a_dask_worker_is_killed_and_every_run_still_finishes(tmp_path):
    distributed = pytest.importorskip("distributed")
    path = study(tmp_path, 'outputs = ["y"]\nseed = [0, 1]')
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=tmp_path / "dask",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster:
        first = cluster.workers[0].pid

        def kill_at_work():
            while not any(
                t.state == "processing" and "run_remotely" in str(t.key)
                for t in list(cluster.scheduler.tasks.values())
            ):
                time.sleep(0.02)
            os.kill(first, signal.SIGKILL)

        threading.Thread(target=kill_at_work, daemon=True).start()
        result = sweep(path, out=tmp_path / "out", scheduler=cluster.scheduler_address)
        assert cluster.workers[0].pid != first
    assert result.failed == 0
    for run in result.results["run"]:
        assert (tmp_path / "out" / "runs" / run / "model.tqf").is_file()


def test_a_run_is_named_by_its_options_and_the_content_of_its_logs(tmp_path):
    (tmp_path / "b").mkdir()
    paths = [study(folder, 'outputs = ["y"]') for folder in (tmp_path, tmp_path / "b")]
    assert read_study(paths[0])[0].name == read_study(paths[1])[0].name
    (tmp_path / "log.csv").write_text("time,u,y\n")
    assert read_study(paths[0])[0].name != read_study(paths[1])[0].name


def test_a_fit_study_passes_family_options_on(tmp_path):
    (tmp_path / "log.csv").touch()
    text = (
        'command = "fit"\n[options]\nrobot = "kr300"\nlogs = "log.csv"\n'
        '[grid]\nmodel = ["neural", "physical"]\nneural.hidden = [8]'
    )
    (tmp_path / "study.toml").write_text(text)
    options = read_study(tmp_path / "study.toml")[0].options
    assert options == {
        "robot": "kr300",
        "logs": str(tmp_path / "log.csv"),
        "model": "neural",
        "options": {"neural.hidden": 8},
    }
    (tmp_path / "study.toml").write_text(text.replace("hidden", "hiden"))
    with pytest.raises(InputError, match=r"study\.toml.*Did you mean 'neural\.hidden'"):
        read_study(tmp_path / "study.toml")


def test_a_fit_sweep_reads_the_scores_that_fit_writes(tmp_path, monkeypatch):
    def in_this_process(jobs, runs, _):
        for job in jobs:
            local.run(job, runs / job.name)
            yield job, None

    monkeypatch.setattr("torquefit.workflows.sweep.run_locally", in_this_process)
    (tmp_path / "arm.urdf").write_text(TWO_LINK)
    for seed, name in enumerate(("a.csv", "b.csv")):
        pl.DataFrame(simulated_log(true_model(), seed, seconds=15)).write_csv(tmp_path / name)
    (tmp_path / "study.toml").write_text(
        'command = "fit"\n[options]\nrobot = "arm.urdf"\nlogs = "a.csv"\n'
        '[grid]\nvalidate = [["b.csv"], []]'
    )
    validated, alone = sweep(tmp_path / "study.toml", out=tmp_path / "out").results.to_dicts()
    for score in (
        validated["held_out_nrmse"],
        validated["validation_nrmse"],
        alone["held_out_nrmse"],
    ):
        assert 0 < score < 0.1
    assert alone["validation_nrmse"] is None


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ("seed = [0]", "needs `outputs`"),
        ('outputs = "y"', "list of values"),
        ('outputs = ["y"]\nsede = [1]', "Did you mean 'seed'"),
        ('outputs = ["y"]\nstates = [2, 0]', "--states"),
        ('outputs = ["y"]\nvalidate = ["gone.csv"]', "does not exist"),
        ("outputs = [", "not valid TOML"),
        (f"seed = {list(range(200))}\nlag = {list(range(200))}", "over the limit"),
    ],
    ids=range(7),
)
def test_a_bad_study_is_refused_before_any_work(tmp_path, grid, words):
    with pytest.raises(InputError, match=words):
        sweep(study(tmp_path, grid), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_files_that_logs_and_descriptions_name_are_hashed_and_shipped(tmp_path, monkeypatch):
    (tmp_path / "bag").mkdir()
    include = '<robot name="a" xmlns:xacro="x"><xacro:include filename="parts/arm.urdf"/></robot>'
    texts = {"top.xacro": include, "parts/arm.urdf": TWO_LINK, "q.csv": "q", "q_tau.csv": "tau"}
    texts |= {"bag/metadata.yaml": "facts", "bag/part_0.db3": "rows"}
    for name, text in texts.items():
        write_text(tmp_path / name, text)
    options = {"robot": tmp_path / "top.xacro", "logs": [tmp_path / "q.csv", tmp_path / "bag"]}
    options["setup"] = {"log": {"torque_file": "{stem}_tau.csv"}}
    jobs = read_study({"command": "fit", "options": options})
    for name in ("q_tau.csv", "bag/part_0.db3", "parts/arm.urdf"):
        write_text(tmp_path / name, texts[name] + "\n")
        jobs += read_study({"command": "fit", "options": options})
    assert len({job.name for job in jobs}) == 4

    def fit(robot, logs, setup, out):
        write_text(out / "seen", " ".join(sorted(p.name for p in Path(robot).parent.rglob("*.*"))))
        assert Path(logs[1], "part_0.db3").read_text() == "rows\n"

    monkeypatch.setattr(local, "verb", lambda _: fit)
    contents = {path: Path(path).read_bytes() for path in jobs[-1].files}
    shutil.rmtree(tmp_path)
    seen = run_remotely(jobs[-1], contents)["seen"].decode()
    assert seen.split() == sorted(Path(name).name for name in texts)


def test_a_linked_log_has_its_torque_file_beside_the_link(tmp_path):
    write_text(tmp_path / "store/3f9a", "positions")
    write_text(tmp_path / "run_tau.csv", "torques")
    logs = [tmp_path / "run.csv", tmp_path / "again.csv"]
    for log in logs:
        log.symlink_to("store/3f9a")
    options = {"robot": "kr300", "logs": logs, "setup": {"log": {"torque_file": "{stem}_tau.csv"}}}
    (job,) = read_study({"command": "fit", "options": options})
    assert [Path(log).name for log in job.options["logs"]] == ["run.csv", "again.csv"]
    assert [Path(file).name for file in job.files] == ["run.csv", "run_tau.csv", "again.csv"]


def test_a_model_given_as_the_robot_names_the_torque_file_by_its_own_setup(tmp_path):
    setup = load_setup({"log": {"torque_file": "{stem}_tau.csv"}})
    save(replace(load_source("kr300", None), setup=setup), tmp_path / "arm.tqf")
    write_text(tmp_path / "run.csv", "positions")
    options = {"robot": tmp_path / "arm.tqf", "logs": tmp_path / "run.csv"}

    def name_with(torques):
        write_text(tmp_path / "run_tau.csv", torques)
        return read_study({"command": "fit", "options": options})[0].name

    assert name_with("first") != name_with("second")


def test_a_linked_bag_has_its_torque_file_beside_the_link(tmp_path):
    write_text(tmp_path / "store/3f9a/metadata.yaml", "positions")
    write_text(tmp_path / "bag_tau.csv", "torques")
    (tmp_path / "bag").symlink_to("store/3f9a")
    setup = {"log": {"torque_file": "{stem}_tau.csv"}}
    options = {"robot": "kr300", "logs": tmp_path / "bag", "setup": setup}
    (job,) = read_study({"command": "fit", "options": options})
    assert [Path(file).name for file in job.files] == ["metadata.yaml", "bag_tau.csv"]
