"""Fixtures for the whole suite."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import pipeline  # noqa: F401  Switches telemetry off before any runtime is imported.
from tests.cpu import cpu_has

ROOT = Path(__file__).resolve().parent.parent
CPU_LACKS = "not run: this CPU lacks"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    folder = (ROOT / os.environ.get("QUANTINI_SHARED", "../shared")).resolve()
    if not (folder / "corpus").is_dir():
        pytest.skip(f"no corpus in {folder}: set QUANTINI_SHARED")
    return folder


@pytest.fixture(scope="session")
def corpus(shared):
    return shared / "corpus"


@pytest.fixture(scope="session")
def program():
    """Finds a program on PATH, or skips the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def needs_cpu():
    """Skips a test of kernels that this CPU cannot run, naming what it lacks. CI allows no other skip."""

    def require(*features):
        if missing := [feature for feature in features if not cpu_has(feature)]:
            pytest.skip(f"{CPU_LACKS} {', '.join(missing)}")

    return require


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_cache(tmp_path_factory):
    os.environ["QUANTINI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _cache_of_its_own(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("QUANTINI_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and CPU_LACKS not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"only a missing CPU feature may skip in CI: {report.longrepr}"
    return report
