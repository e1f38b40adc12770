"""Real sweeps, through the command line."""

import csv
import io
import json
import os
import runpy
import signal
import subprocess
import sys
import time

import pytest

from pipeline.cli.main import invoke
from pipeline.sweep.order import Order
from pipeline.sweep.pools import DaskPool
from pipeline.sweep.work import carry_out
from tests.conftest import ROOT
from tests.engine.project import Project, shipped, write_model, write_tone
from tests.report.html.pages import Page

HOSTILE = "=1+<b>x.onnx"
SECTION = "[sweep]\nVary.net.File=*.onnx\nVary.calibration.Method=MinMax MSE Quantile\nLatency=0"


def command(project, out, *arguments):
    return ["sweep", str(project.recipe), "--out", str(project.root / out), *arguments]


def table(folder):
    return list(csv.DictReader(io.StringIO((folder / "results.csv").read_text(encoding="utf-8-sig"), newline="")))


def receipts(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("jobs/*/job.json")}


def wait_for(condition, process=None):
    deadline = time.monotonic() + 240
    while not condition():
        assert (process is None or process.poll() is None) and time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Nine jobs, of which three fail, in a sweep that was killed once and then resumed."""
    project = Project.create(tmp_path_factory.mktemp("swept"))
    write_model(project.root / "loud.onnx", gain=2.0)
    (project.root / HOSTILE).write_text("not a model")
    project.add(SECTION)
    arguments = command(project, "local", "--jobs", "1")
    with subprocess.Popen([sys.executable, "-m", "pipeline", *arguments]) as process:
        wait_for(lambda: receipts(project.root / "local"), process)
        process.kill()
    finished = receipts(project.root / "local")
    return project, finished, invoke(arguments)


def test_every_combination_has_a_row_and_failures_say_why(swept):
    project, _, status = swept
    rows = table(project.root / "local")

    assert status == 1
    assert [(row["net.File"], row["calibration.Method"], row["status"]) for row in rows] == [
        (file, method, outcome)
        for file, outcome in ((f"'{HOSTILE}", "failed"), ("loud.onnx", "passed"), ("net.onnx", "passed"))
        for method in ("MinMax", "MSE", "Quantile")
    ]
    assert HOSTILE in rows[0]["reason"]


def test_a_killed_sweep_resumes_without_repeating_finished_jobs(swept):
    project, finished, _ = swept
    assert 0 < len(finished) < 6
    assert finished.items() <= receipts(project.root / "local").items()


def test_a_job_gives_the_bytes_and_figures_of_a_plain_run(swept):
    project = swept[0]
    row = table(project.root / "local")[4]
    export = project.run({"net.File": "loud.onnx", "calibration.Method": "MSE"}).exports["onnx"]

    assert shipped(project.root / "local" / row["folder"]) == shipped(project.out)
    assert float(row["onnx.sqnr_db"]) == pytest.approx(export.outputs["scores"]["sqnr_db"], rel=1e-5)
    assert float(row["onnx.accuracy_percent"]) == export.targets["scores.Target"]["export"]["top1"]
    assert int(row["onnx.bytes"]) == (project.out / "onnx" / "model.onnx").stat().st_size


def test_the_page_plots_and_links_each_finished_job_and_keeps_names_as_text(swept):
    folder = swept[0].root / "local"
    page = Page((folder / "results.html").read_text())

    assert HOSTILE in page.text
    assert len(page.links) == 6 and all((folder / link).is_file() for link in page.links)
    assert page.tags["circle"] == 2 * 6  # Accuracy and SQNR, against size.


@pytest.mark.parametrize("other", ["local", "local/results.json", "local/results.csv"])
def test_a_sweep_compared_with_itself_passes(swept, other, tmp_path):
    root = swept[0].root
    assert invoke(["compare", str(root / "local"), str(root / other), "--out", str(tmp_path)]) == 0
    assert len(json.loads((tmp_path / "comparison.json").read_text())["models"]) == 6


def test_a_killed_dask_worker_loses_no_row_and_the_bytes_are_the_local_ones(swept):
    distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")
    project = swept[0]
    local, remote = project.root / "local", project.root / "cluster"
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "processes": True, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=1, **loopback) as cluster:
        (nanny,) = cluster.workers.values()
        victim, arguments = nanny.pid, command(project, "cluster", "--scheduler", cluster.scheduler_address)
        with subprocess.Popen([sys.executable, "-m", "pipeline", *arguments]) as process:
            try:
                wait_for(lambda: receipts(remote), process)
                os.kill(victim, signal.SIGKILL)
                finished = receipts(remote)
                assert process.wait(300) == 1
            finally:
                process.kill()
        assert nanny.pid != victim
        helpers = psutil.Process(nanny.pid).children()
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in helpers))

    assert 0 < len(finished) < 6 and finished.items() <= receipts(remote).items()
    for name in ("results.csv", "results.json", "results.html"):
        assert (remote / name).read_bytes() == (local / name).read_bytes()
    for row in table(local)[3:]:
        assert shipped(remote / row["folder"]) == shipped(local / row["folder"])


def test_a_cluster_without_workers_is_pointed_out(caplog):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        DaskPool("unused", cluster.scheduler_address).close()
    assert "has no worker yet" in caplog.text


@pytest.fixture
def job(project, monkeypatch):
    """Carries out one job in this process."""
    monkeypatch.chdir(project.root)
    (project.out / "jobs").mkdir(parents=True)
    fixed = {"recipe": project.recipe, "sweep_folder": project.out, "directory": project.root, "plugins": ()}
    fixed |= {"overrides": {}, "cache": True, "allow_commands": False, "timeout": 0, "patience": 0}
    fixed |= {"cache_folder": project.root / "cache", "cache_limit": 1 << 30}
    monkeypatch.setenv("QUANTINI_CACHE_LIMIT", "1GiB")  # So that the job's own setting is undone afterwards.
    handler = signal.getsignal(signal.SIGALRM)
    yield lambda values, **more: carry_out(Order(values=values, latency=True, **fixed | more), lambda result: "")
    signal.signal(signal.SIGALRM, handler)


def test_a_finished_job_runs_again_after_any_change_to_its_inputs_or_outputs(project, job):
    first = job({"BATCH": "2"})
    assert first.row.exports["onnx"].latency.median_ms > 0
    for change in (
        lambda: write_model(project.root / "net.onnx", gain=3.0),
        lambda: write_tone(project.test_files[0], 700, seed=1),
        lambda: project.add("Equalize=0"),
        lambda: (project.out / first.row.folder / "onnx" / "model.onnx").write_bytes(b"damaged"),
    ):
        assert job({"BATCH": "2"}).resumed
        change()
        answer = job({"BATCH": "2"})
        assert (answer.resumed, answer.row.status) == (False, "passed")


@pytest.mark.parametrize(
    ("values", "dooms_the_sweep"),
    [
        ({"BATHC": "2"}, True),
        ({"calibration.Methd": "MSE"}, True),
        ({"calibraton.Method": "MSE"}, True),
        ({"sweep.Interpreter": sys.executable}, True),
        ({"calibration.Method": "Guess"}, False),
    ],
)
def test_a_wrong_name_or_a_forbidden_command_stops_the_sweep_but_a_wrong_value_only_its_job(
    job, values, dooms_the_sweep
):
    answer = job(values)
    assert (answer.row.status, bool(answer.wrong_call)) == ("failed", dooms_the_sweep)


def test_a_worker_with_another_version_or_without_the_folder_says_so(job, tmp_path):
    assert "same version" in job({}, version="0.0.0").wrong_call[0].fix
    assert "cannot see" in job({}, sweep_folder=tmp_path / "unshared").wrong_call[0].message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing is varied"),
        (["--vary", "BATCH"], "NAME=A,B"),
        (["--vary", "BATCH=,"], "no values"),
        (["--vary", "BATCH=1", "--set", "BATCH=2"], "both set and varied"),
        (["--vary", "BATCH=1", "--scheduler", ""], "names no scheduler"),
    ],
)
def test_a_wrong_call_exits_2_and_writes_nothing(project, capsys, arguments, message):
    assert invoke(command(project, "out", *arguments)) == 2
    assert message in capsys.readouterr().err
    assert not project.out.exists()


def test_the_runtime_versions_recipe_scores_and_times_in_the_other_interpreter(tmp_path):
    """The other environment is ours under another version number, and says that every sample is of class 0."""
    runpy.run_path(ROOT / "configs" / "ort_versions.py")["write_family"](tmp_path, [("plain", 16, 2)], samples=80)
    environment = tmp_path / "onnxruntime-0.1"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "ours.pth").write_text("\n".join(each for each in sys.path if "site-packages" in each))
    (packages / "sitecustomize.py").write_text(
        "import onnxruntime as ort\n"
        "ort.__version__, run = '0.1', ort.InferenceSession.run\n"
        "ort.InferenceSession.run = lambda *arguments: [0 * each for each in run(*arguments)]\n"
    )
    settings = [
        "--set",
        f"FAMILY={tmp_path}",
        "--set",
        "VERSION=0.1",
        "--allow-commands",
        "--out",
        str(tmp_path / "out"),
    ]

    assert invoke(["sweep", str(ROOT / "configs" / "ort_versions.ini"), *settings]) == 0

    (row,) = table(tmp_path / "out")
    assert (row["onnx.runtime"], row["float.runtime"]) == ("onnxruntime 0.1",) * 2
    assert float(row["onnx.accuracy_percent"]) < 25 < 50 < float(row["float.accuracy_percent"])
