"""Real signals and real write failures, in forked processes so that none pays for the imports again."""

import json
import multiprocessing
import os
import shutil
import signal
import sys

import pytest

from pipeline.cli.main import main
from pipeline.engine.outputs.folder import recover
from tests.engine.project import Project, contents, shipped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and resource limits")

SECOND = {"quantization.Profile": "PerTensor"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A project with an earlier run in its output folder, and what a second run should ship."""
    project = Project.create(tmp_path_factory.mktemp("interrupted"))
    assert project.command() == 0
    project.run(SECOND, out=project.root / "second")
    assert shipped(project.out) != shipped(project.root / "second")
    return project, shipped(project.root / "second")


@pytest.fixture
def project(results, tmp_path):
    return Project(shutil.copytree(results[0].root, tmp_path / "project"))


def second_run(project, prepare):
    """The exit code and stderr of `quantini run` in a child that first calls `prepare`."""
    receiver, sender = os.pipe()

    def child():
        sys.stderr = os.fdopen(sender, "w", buffering=1)
        sys.argv = ["quantini", "run", str(project.recipe), "--out", str(project.out), "--jobs", "2"]
        sys.argv += [f"--set={name}={value}" for name, value in SECOND.items()]
        prepare()
        main()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    os.close(sender)
    with os.fdopen(receiver) as errors:
        printed = errors.read()
    process.join(60)
    return process.exitcode, printed


def signal_at(number, event, text):
    """Send ourselves a signal at the first audit event that mentions `text`."""
    sent = []

    def hook(name, arguments):
        if name == event and not sent and any(text in str(each) for each in arguments[:2]):
            sent.append(True)
            os.kill(os.getpid(), number)

    return lambda: sys.addaudithook(hook)


BEFORE_THE_COMMIT = [
    ("os.rename", ".stimulus"),
    ("os.rename", ".statistics"),
    ("open", "plan.zip"),
    ("os.rename", ".float-outputs"),
    ("open", "report.html"),
    ("os.rename", ".quantini-committed"),
]


@pytest.mark.parametrize(("event", "text"), BEFORE_THE_COMMIT)
def test_a_killed_run_leaves_earlier_results_whole_and_the_next_one_succeeds(project, results, event, text):
    before = contents(project.out)

    status, _ = second_run(project, signal_at(signal.SIGKILL, event, text))

    assert status == -signal.SIGKILL
    assert contents(project.out) == before
    project.run(SECOND)
    assert shipped(project.out) == results[1]
    assert [path.name for path in project.out.glob(".*")] == [".quantini-files.json"]


def test_a_run_killed_while_its_files_move_into_place_is_completed(project, results):
    status, _ = second_run(project, signal_at(signal.SIGKILL, "os.rename", "committed/onnx/model.onnx"))

    assert status == -signal.SIGKILL
    recover(project.out)
    assert shipped(project.out) == results[1]
    assert json.loads((project.out / "manifest.json").read_text())["recipe"]["quantization"]["Profile"] == ["PerTensor"]


@pytest.mark.parametrize(("number", "expected"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_ctrl_c_stops_the_workers_and_cleans_up_without_a_traceback(project, number, expected):
    before = contents(project.out)

    status, printed = second_run(project, signal_at(number, "os.rename", ".float-outputs"))

    assert (status, printed.splitlines()[-1]) == (expected, "Stopped.")
    assert "Traceback" not in printed
    assert contents(project.out) == before
    assert [path.name for path in project.out.glob(".*")] == [".quantini-files.json"]


@pytest.mark.parametrize("room", [0, 2_000, 20_000])
def test_a_full_disk_is_a_clear_error_that_harms_nothing(project, results, room):
    def fill_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # Any write beyond this fails, as on a full disk.

    before = contents(project.out)

    status, printed = second_run(project, fill_disk)

    assert status == 2
    assert "error: cannot write the results" in printed and "Traceback" not in printed
    assert contents(project.out) == before
    project.run(SECOND)
    assert shipped(project.out) == results[1]


def test_two_runs_share_a_cache_and_an_output_folder(project, results):
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=project.run, args=[SECOND]) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)

    assert [process.exitcode for process in processes] == [0, 0]
    assert shipped(project.out) == results[1]
