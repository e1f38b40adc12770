import pytest

from tests.engine.project import Project


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path / "project")


@pytest.fixture(autouse=True)
def _portable_kernels(monkeypatch):
    """They build in a third of the time, and the C backend's own tests cover the others."""
    monkeypatch.setenv("CC", "cc -DQ_PORTABLE")
