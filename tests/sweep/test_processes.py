import os
import time
from pathlib import Path

import pytest

from pipeline.sweep.run import SweepOptions, run_sweep
from tests.conftest import ROOT


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    (tmp_path / "empty.ini").write_text("")

    def run(actions, **options):
        options = SweepOptions(out=tmp_path, worker="tests.sweep.scripted_worker", vary={"DO": actions}, **options)
        return run_sweep(tmp_path / "empty.ini", options).rows

    return run


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_crashes_and_hangs_become_rows_and_leave_no_process_behind(sweep, tmp_path):
    rows = sweep("segfault,exit,hang,fine", workers=1, timeout=2)

    assert [row.status for row in rows] == ["crashed", "crashed", "timed out", "passed"]
    assert "killed by SIGSEGV" in rows[0].reason
    assert "status 3" in rows[1].reason and "noise on stdout" in rows[1].reason
    assert "2 s" in rows[2].reason
    grandchild, deadline = int((tmp_path / "grandchild").read_text()), time.monotonic() + 30
    while is_running(grandchild) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(grandchild)


def test_a_job_that_finds_no_quiet_moment_is_timed_later_and_none_beside_other_work(sweep, tmp_path):
    actions = ["long", "short", *map(str, range(20))]
    rows = sweep(",".join(actions), workers=2)

    assert [(row.values["DO"], row.status) for row in rows] == [(action, "passed") for action in actions]
    spans = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    spans = [(kind, action, float(start), float(end)) for kind, action, start, end in spans]
    overlapping = {(a[0], b[0]) for a in spans for b in spans if a is not b and a[2] < b[3] and b[2] < a[3]}
    assert overlapping == {("work", "work")}
    assert sorted(action for kind, action, *_ in spans if kind == "timing") == sorted(actions)
    assert [kind for kind, action, *_ in spans if action == "short"] == ["work", "work", "timing"]
